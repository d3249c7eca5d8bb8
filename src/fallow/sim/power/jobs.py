"""Normal jobs on nodes that a power policy switches off and on."""

from collections.abc import Mapping, Sequence
from heapq import heappop, heappush
from math import inf

from msgspec.structs import replace

from fallow.model.cores import CoreSet
from fallow.model.jobs import Job, LoggedJob, Run, RunningJob
from fallow.model.node_masks import NodeMasks
from fallow.model.platform import Outage
from fallow.policies.power.limited_easy import LimitedEasy
from fallow.policies.power.observation import PowerDecision, PowerObservation, PowerPolicy
from fallow.policies.scheduling.easy import Easy
from fallow.policies.scheduling.easy_forecast import easy_starts
from fallow.policies.scheduling.observation import NO_CHANGE, Decision, Observation, Placed
from fallow.policies.scheduling.orders import Score
from fallow.policies.scheduling.scheduler import Scheduler
from fallow.sim.power.bundles_say import BundlesSay
from fallow.sim.power.machine import PoweredMachine
from fallow.sim.power.meter import Meter
from fallow.sim.power.unresponsiveness import Unresponsiveness
from fallow.sim.scheduled import MAX_FRUITLESS_WAKES, ScheduledJobs

# Real schedulers also plan only the top of the queue.
_CHARTED_JOBS = 30
# EASY fills a gap from anywhere in the queue. The forecast is made anew at each end, so it need not reach far.
_FORECAST_JOBS, _FORECAST_INSTANTS = 1000, 16


class _Obedient(Scheduler):
    """Starts the job that the power policy has admitted."""

    admitted: Job | None = None

    def step(self, seen: Observation) -> Decision:
        job, self.admitted = self.admitted, None
        return NO_CHANGE if job is None or job.cores > seen.free_cores else Decision([job])


class PoweredJobs(ScheduledJobs):
    """Within an instant: switches end, then the scheduler decides, then the power policy.

    As on Slurm, a job that is given a sleeping node holds all its cores while that node boots.
    """

    def __init__(
        self,
        nodes: NodeMasks,
        jobs: Sequence[LoggedJob],
        outages: Sequence[Outage],
        scheduler: Scheduler,
        score: Score | None,
        policy: PowerPolicy,
        first_s: float,
        loads: Mapping[str, float],
    ) -> None:
        """Every node is on until `first_s`. `loads` has the profiles whose jobs compute only a share of their time."""
        if policy.rations:
            scheduler = LimitedEasy() if policy.rations == "cores" else _Obedient()
        self.machine = PoweredMachine(nodes)
        super().__init__(nodes.platform, jobs, outages, scheduler, score, self.machine)
        self.meter = Meter(nodes)
        self.unresponsiveness = Unresponsiveness(jobs)
        self.waited_for_boot: set[str] = set()
        self.bundles = BundlesSay()
        self._policy, self._first_s, self._loads = policy, first_s, loads
        self._can_sleep = sum(kind for model, kind in nodes.kinds if model.can_sleep)
        self._masks: dict[Job, int] = {}
        self._undrawn_w: dict[Job, float] = {}
        # A heap of the jobs that wait for a boot: when they begin, the rank for ties, and the job as seen and logged.
        self._beginnings: list[tuple[float, int, RunningJob, LoggedJob]] = []
        self._postponed: list[tuple[RunningJob, float]] = []
        self._submitted: Sequence[Job] = ()
        self._idle = 0
        self._idle_since: list[tuple[float, int]] = []
        self._now_s = self._policy_wake_s = first_s
        self._scheduler_s = self.next_event_s
        self._obey(PowerDecision(wake_s=first_s, usable_cores=policy.begin(nodes, first_s)))
        self.next_event_s = min(self._scheduler_s, first_s)
        self.watchers.append(self._after_scheduler)
        self._lone_steps = 0

    def advance(self) -> None:
        now_s = self._now_s = self.next_event_s
        machine, beginnings = self.machine, self._beginnings
        if machine.next_s <= now_s:
            machine.finish_switches(now_s)
        while beginnings and beginnings[0][0] <= now_s:
            self._begin(*heappop(beginnings)[2:])
        if self._scheduler_s <= now_s:
            super().advance()
            self._scheduler_s = min(self._scheduler_s, self.next_event_s)
        else:
            self._step_policy((), ())
            for watcher in self.watchers[1:]:
                watcher(now_s, (), ())
        next_s = self._policy_wake_s
        if self._scheduler_s == inf and self.jobs_left:
            # A policy that keeps asking to be woken must not hide that some jobs will never start.
            self._lone_steps += 1
            next_s = inf if self._lone_steps > MAX_FRUITLESS_WAKES else next_s
        self.next_event_s = min(next_s, self._scheduler_s, machine.next_s)

    def review(self, now_s: float) -> None:
        """Have the policy look again, since bundles or their needs have changed."""
        self._policy_wake_s = now_s
        self.next_event_s = min(self.next_event_s, now_s)

    def idle_cores_by_node(self) -> dict[int, int]:
        return self.platform.count_by_node(CoreSet.of_mask(self.machine.usable_by_bundles))

    def expected_starts(self, now_s: float) -> dict[Job, float]:
        return self._expected_starts(super()._observe(now_s, (), (), False, False))

    def _expected_starts(self, seen: Observation) -> dict[Job, float]:
        if self._postponed:
            # The scheduler has yet to hear of these, so a chart that it keeps is out of date.
            return Scheduler.expected_starts(self._scheduler, seen)
        return self._scheduler.expected_starts(seen)

    # The scheduler's side.

    def _observe(
        self, now_s: float, submitted: Sequence[Job], ended: Sequence[RunningJob], freed: bool, changed: bool
    ) -> Observation:
        self._submitted = submitted
        seen = super()._observe(now_s, submitted, ended, freed, changed)
        if self._postponed:
            seen, self._postponed = replace(seen, capacity_changed=True, postponed=self._postponed), []
        return seen

    def _start(self, start: Job | Placed, seen: Observation) -> RunningJob:
        now_s, machine = seen.now_s, self.machine
        job = start.job if isinstance(start, Placed) else start
        logged = self._waiting.pop(job, None)
        if logged is None:
            raise self._not_waiting(job, now_s)
        if isinstance(start, Placed):
            mask = self._checked_cores(start, seen).mask()
        elif self._reservations or job.cores > machine.free_cores:
            self._allowed_cores(job, seen)
            mask = machine.choose(job.cores, machine.free & ~seen.reserved_before(now_s + job.requested_s).mask())
        else:
            mask = machine.choose(job.cores, machine.free)
        self._masks[job] = mask
        start_s = machine.claim(mask, now_s)
        self._queue.remove(job)
        running = self._running[job] = RunningJob(job, start_s, start_s + job.requested_s, CoreSet.of_mask(mask))
        heappush(self._ends, (start_s + logged.run_s, job.rank, running, logged))
        if start_s > now_s:
            self.waited_for_boot.add(job.id)
            self._postponed.append((running, now_s + job.requested_s))
            heappush(self._beginnings, (start_s, job.rank, running, logged))
        else:
            self._begin(running, logged)
        return running

    def _begin(self, running: RunningJob, logged: LoggedJob) -> None:
        if self._running.get(running.job) is not running:
            return
        mask, nodes = self._masks[running.job], self.machine.nodes
        self.machine.working |= mask
        if self._loads and logged.profile in self._loads:
            full_w = sum((it.computing_w - it.idle_w) * nodes.count(mask & kind) for it, kind in nodes.kinds)
            self._undrawn_w[running.job] = (1 - self._loads[logged.profile]) * full_w
            self.meter.undrawn_w += self._undrawn_w[running.job]

    def _end(self, running: RunningJob, run: Run) -> None:
        del self._running[running.job]
        self.machine.give_back(self._masks.pop(running.job))
        if self._undrawn_w:
            self.meter.undrawn_w -= self._undrawn_w.pop(running.job, 0.0)
        # A failure may come while the job still waits for its nodes.
        self.runs.append(run if run.start_s <= run.end_s else replace(run, start_s=run.end_s))

    def _after_scheduler(self, now_s: float, started: Sequence[RunningJob], ended: Sequence[RunningJob]) -> None:
        self._scheduler_s, self._lone_steps = inf, 0
        if now_s >= self._first_s:
            self._step_policy(started, ended)

    # The policy's side.

    def _step_policy(self, started: Sequence[RunningJob], ended: Sequence[RunningJob]) -> None:
        now_s, machine, nodes = self._now_s, self.machine, self.machine.nodes
        taken = machine.claimed | machine.lent if machine.lent and self.bundles.keeps_nodes else machine.claimed
        taken, switching = nodes.touched(taken), machine.halting | machine.booting
        idle = self._can_sleep & ~(taken | machine.off | switching)
        asleep = machine.asleep
        if machine.closed:
            idle, asleep = self._switch_off_down_nodes(idle), asleep & ~machine.closed
        if idle != self._idle:
            self._follow_idle(idle)
        warm_cores = machine.free_cores - asleep.bit_count()
        seen = PowerObservation(
            now_s,
            nodes,
            idle,
            self._idle_since,
            asleep,
            machine.free & switching & ~(asleep | taken),
            machine.halting,
            (idle | machine.booting | taken) & ~(nodes.touched(machine.working | machine.lent) | machine.halting),
            machine.free_cores,
            warm_cores,
            self._queue.view,
            self._running_view,
            self._submitted,
            started,
            ended,
            self.meter.spent_j(now_s),
            self._chart,
            self._nodes_for,
        )
        self._submitted = ()
        decision = self._policy.step(seen)
        if self.bundles.grace_s:
            decision = self.bundles.amended(decision, seen, machine.lent.bit_count())
        self._obey(decision)
        if now_s >= self.unresponsiveness.next_s:
            self.unresponsiveness.sample(seen, decision.usable_cores)
        computing = nodes.touched(machine.working | machine.lent)
        self.meter.read(now_s, computing, machine.booting, machine.halting, machine.off, machine.switches)

    def _obey(self, decision: PowerDecision) -> None:
        now_s, machine, scheduler = self._now_s, self.machine, self._scheduler
        self._policy_wake_s = decision.wake_s
        if decision.switch_off:
            machine.switch_off(decision.switch_off, now_s)
            self._follow_idle(self._idle ^ decision.switch_off)
        if decision.switch_on:
            machine.switch_on(decision.switch_on, now_s)
        if decision.usable_cores is not None and isinstance(scheduler, LimitedEasy):
            if decision.usable_cores > scheduler.usable_cores and self._waiting:
                self._scheduler_s = now_s
            scheduler.usable_cores = decision.usable_cores
        elif decision.start is not None and isinstance(scheduler, _Obedient):
            scheduler.admitted, self._scheduler_s = decision.start, now_s

    def _switch_off_down_nodes(self, idle: int) -> int:
        """The idle nodes that are left to the policy. Reserved ones stay as they are."""
        if self._policy.switches_nodes and (down := idle & self._down.mask()):
            self.machine.switch_off(down, self._now_s)
        return idle & ~self.machine.closed

    def _follow_idle(self, idle: int) -> None:
        stayed = idle & self._idle
        if stayed != self._idle:
            self._idle_since = [(since_s, still) for since_s, nodes in self._idle_since if (still := nodes & idle)]
        if stayed != idle:
            self._idle_since.append((self._now_s, idle ^ stayed))
        self._idle = idle

    def _chart(self) -> dict[Job, float]:
        seen = super()._observe(self._now_s, (), (), False, False)
        if type(self._scheduler) is Easy and not seen.reservations:
            return easy_starts(replace(seen, waiting=seen.waiting[:_FORECAST_JOBS]), _FORECAST_INSTANTS)
        return self._expected_starts(replace(seen, waiting=seen.waiting[:_CHARTED_JOBS]))

    def _nodes_for(self, cores: int) -> int:
        return self.machine.nodes.touched(self.machine.choose(cores, self.machine.free))
