"""Normal jobs under a scheduler, whose every decision is checked."""

from collections import Counter
from collections.abc import Sequence
from heapq import heapify, heappop, heappush
from math import inf

from fallow.model.cores import NO_CORES, CoreSet
from fallow.model.errors import InputError
from fallow.model.jobs import KILLED, Job, LoggedJob, Run, RunningJob
from fallow.model.platform import Outage, Platform
from fallow.model.units import counted
from fallow.policies.scheduling.observation import Decision, Observation, Placed
from fallow.policies.scheduling.orders import Score, rank_of
from fallow.policies.scheduling.scheduler import Scheduler
from fallow.sim.machine import Machine
from fallow.sim.normal_jobs import NormalJobs
from fallow.sim.queue import Queue

# A scheduler that only asks to be woken this often, with nothing else to come, will never start its jobs.
MAX_FRUITLESS_WAKES = 200_000


class BrokenRuleError(InputError):
    """A scheduler decided something that a cluster cannot do."""


def broken_rule(now_s: float, what: str, remedy: str) -> BrokenRuleError:
    return BrokenRuleError(f"at {now_s:.15g} s the scheduler {what}", remedy)


class ScheduledJobs(NormalJobs):
    """Within an instant: completions, then nodes that come and go, then submissions, then one decision."""

    def __init__(
        self,
        platform: Platform,
        jobs: Sequence[LoggedJob],
        outages: Sequence[Outage],
        scheduler: Scheduler,
        score: Score | None = None,
        machine: Machine | None = None,
    ) -> None:
        super().__init__(platform, jobs, outages)
        self._scheduler = scheduler
        self._score = score
        self._machine = machine or Machine(platform.cores)
        self._queue = Queue()
        self._waiting: dict[Job, LoggedJob] = {}
        self._running: dict[Job, RunningJob] = {}
        # A heap of the true end, the rank for ties, and the job as seen and as logged.
        self._ends: list[tuple[float, int, RunningJob, LoggedJob]] = []
        self._arrivals = 0
        self._next_arrival_s = jobs[0].submit_s if jobs else inf
        self._active_outages: dict[int, Outage] = {}
        self._down = NO_CORES
        self._reservations = tuple(o for o in self.outages if o.kind == "reservation" and o.start_s < o.end_s)
        self._lost_attempts: Counter[Job] = Counter()
        self._fruitless_wakes = 0
        self._running_view = self._running.values()
        self._free_set = self._machine.free_set

    def advance(self) -> None:
        now_s, ends, machine = self.next_event_s, self._ends, self._machine
        ended: list[RunningJob] = []
        submitted: list[Job] = []
        while ends and ends[0][0] <= now_s:
            _, _, running, logged = heappop(ends)
            self._end(running, Run(logged, running.start_s, now_s, running.cores, logged.state))
            ended.append(running)
            self.jobs_left -= 1
        freed = bool(ended)
        # Cores that end up on a draining node were expected back.
        changed = bool(self._down.bounds) and any(running.cores & self._down for running in ended)
        if self._next_edge_s <= now_s:
            down = self._down
            self._change_nodes(now_s, ended, submitted)
            freed, changed = True, changed or down != self._down or any(run.cores & down for run in ended)
        if self._next_arrival_s <= now_s:
            self._submit_due(now_s, submitted)

        seen = self._observe(now_s, submitted, ended, freed, changed)
        decision = self._scheduler.step(seen)
        # Copied first, since a scheduler may hand back the queue itself.
        started = [self._start(start, seen) for start in tuple(decision.start)] if decision.start else ()

        next_s = self._next_arrival_s
        if ends and ends[0][0] < next_s:
            next_s = ends[0][0]
        if self._next_edge_s < next_s:
            next_s = self._next_edge_s
        self.next_event_s = next_s if decision.wake_s is None else self._wake_or(next_s, decision, now_s)
        self.idle_cores.set(now_s, machine.free_cores)
        if self.outages:
            self.unusable_cores.set(now_s, machine.withheld_cores)
        for watcher in self.watchers:
            watcher(now_s, started, ended)

    def give_up(self, now_s: float) -> None:
        waiting = self._queue.view
        if not self._active_outages:
            what = (
                f"left {counted(len(waiting), 'job')} waiting for ever, job {waiting[0].id} first, on an idle cluster"
            )
            raise broken_rule(now_s, what, "start a job when nothing else runs, or set wake_s to be asked again")
        self.skipped["waiting for nodes that never came back"] += len(waiting)
        self.jobs_left = 0

    def running(self) -> list[RunningJob]:
        return list(self._running_view)

    @property
    def is_any_waiting(self) -> bool:
        return bool(self._waiting)

    def idle_cores_by_node(self) -> dict[int, int]:
        return self.platform.count_by_node(self._machine.free_set())

    def expected_starts(self, now_s: float) -> dict[Job, float]:
        return self._scheduler.expected_starts(self._observe(now_s, (), (), False, False))

    def _observe(
        self, now_s: float, submitted: Sequence[Job], ended: Sequence[RunningJob], freed: bool, changed: bool
    ) -> Observation:
        return Observation(
            now_s,
            self.platform,
            self._machine.free_cores,
            self._queue.view,
            self._running_view,
            submitted,
            ended,
            freed,
            changed,
            self._down,
            self._reservations,
            self._free_set,
        )

    def _submit_due(self, now_s: float, submitted: list[Job]) -> None:
        jobs, number, score = self.jobs, self._arrivals, self._score
        while number < len(jobs) and (log := jobs[number]).submit_s <= now_s:
            rank = number if score is None else rank_of(score(log.submit_s, log.requested_s, log.partition), number)
            job = Job(log.id, log.submit_s, log.cores, log.requested_s, log.user, log.partition, rank)
            self._waiting[job] = log
            self._queue.add(job)
            submitted.append(job)
            number += 1
        self._arrivals = number
        self._next_arrival_s = jobs[number].submit_s if number < len(jobs) else inf

    def _start(self, start: Job | Placed, seen: Observation) -> RunningJob:
        now_s, machine = seen.now_s, self._machine
        job = start.job if isinstance(start, Placed) else start
        logged = self._waiting.pop(job, None)
        if logged is None:
            raise self._not_waiting(job, now_s)
        if job is start and not self._reservations and job.cores <= machine.free_cores:
            cores = machine.take_lowest(job.cores)
        else:
            cores = self._checked_cores(start, seen) if isinstance(start, Placed) else self._allowed_cores(job, seen)
            machine.take(cores, job.cores)
        self._queue.remove(job)
        running = self._running[job] = RunningJob(job, now_s, now_s + job.requested_s, cores)
        heappush(self._ends, (now_s + logged.run_s, job.rank, running, logged))
        return running

    def _end(self, running: RunningJob, run: Run) -> None:
        del self._running[running.job]
        self._machine.release(running.cores, running.job.cores)
        self.runs.append(run)

    def _change_nodes(self, now_s: float, ended: list[RunningJob], submitted: list[Job]) -> None:
        for begins, number in self._pop_outage_edges(now_s):
            outage = self.outages[number]
            if not begins:
                del self._active_outages[number]
                continue
            self._active_outages[number] = outage
            if outage.kind == "failure":
                self._kill_jobs_on(outage, now_s, ended, submitted)
        active = self._active_outages.values()
        self._machine.close_only(CoreSet.of_spans(span for outage in active for span in outage.cores.spans()))
        self._down = CoreSet.of_spans(span for o in active if o.kind != "reservation" for span in o.cores.spans())
        self._reservations = tuple(outage for outage in self._reservations if outage.end_s > now_s)

    def _kill_jobs_on(self, failure: Outage, now_s: float, ended: list[RunningJob], submitted: list[Job]) -> None:
        for _, _, running, logged in sorted(end for end in self._ends if end[2].cores & failure.cores):
            job, attempt = running.job, 0
            if failure.requeue:
                attempt = self._lost_attempts[job] = self._lost_attempts[job] + 1
                self._waiting[job] = logged
                self._queue.add(job)
                submitted.append(job)
            else:
                self.jobs_left -= 1
            self._end(running, Run(logged, running.start_s, now_s, running.cores, KILLED, attempt))
            ended.append(running)
        self._ends[:] = [end for end in self._ends if end[2].job in self._running]
        heapify(self._ends)

    def _wake_or(self, next_s: float, decision: Decision, now_s: float) -> float:
        wake_s = decision.wake_s
        if not isinstance(wake_s, int | float) or not wake_s > now_s:
            raise broken_rule(now_s, f"asked to be woken at {wake_s!r}", "give a time later than seen.now_s")
        self._fruitless_wakes = self._fruitless_wakes + 1 if next_s == inf else 0
        return next_s if self._fruitless_wakes > MAX_FRUITLESS_WAKES else min(next_s, float(wake_s))

    def _not_waiting(self, job: Job, now_s: float) -> BrokenRuleError:
        unsubmitted = (log.submit_s for log in self.jobs[self._arrivals :] if log.id == job.id)
        if (submit_s := next(unsubmitted, None)) is not None:
            why = f"too early: it is submitted at {submit_s:.15g} s"
        else:
            why = "though it is already running" if job in self._running else "though it is not waiting"
        return broken_rule(now_s, f"started job {job.id} {why}", "start each job of seen.waiting once")

    def _allowed_cores(self, job: Job, seen: Observation) -> CoreSet:
        allowed = self._machine.free_set() - seen.reserved_before(seen.now_s + job.requested_s)
        if len(allowed) < job.cores:
            free = "free and not reserved during its requested time" if self._reservations else "free"
            what = f"started job {job.id}, which needs {counted(job.cores, 'core')}, with only {len(allowed):,} {free}"
            raise broken_rule(seen.now_s, what, "count the jobs that the same decision starts, as Room does")
        return allowed.lowest(job.cores)

    def _checked_cores(self, start: Placed, seen: Observation) -> CoreSet:
        job, now_s = start.job, seen.now_s
        cores = start.cores if isinstance(start.cores, CoreSet) else CoreSet.of(start.cores)
        if len(cores) != job.cores:
            what = f"gave job {job.id} {counted(len(cores), 'core')}, but it needs {job.cores:,}"
            raise broken_rule(now_s, what, "give exactly job.cores different cores")
        allowed = cores & self._machine.free_set()
        if self._reservations:
            allowed -= seen.reserved_before(now_s + job.requested_s)
        if allowed != cores:
            core = (cores - allowed).bounds[0]
            what = f"started job {job.id} on core {core}, which {self._why_not_free(core)}"
            raise broken_rule(now_s, what, "choose among seen.free_set(), less seen.reserved_before(its end)")
        return cores

    def _why_not_free(self, core: int) -> str:
        if not 0 <= core < self.platform.cores:
            return f"does not exist: the last is {self.platform.cores - 1}"
        node = f"(node {self.platform.nodes[self.platform.node_of(core)].name})"
        if holder := next((run.job for run in self._running_view if core in run.cores), None):
            return f"is busy with job {holder.id} {node}"
        return f"is down {node}" if core in self._down else f"is reserved during its requested time {node}"
