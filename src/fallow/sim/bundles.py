"""The best-effort side of a simulated cluster: its queue of bundles, and the runner inside each."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import inf

from fallow.engine.bundle import Bundle
from fallow.engine.campaign import Ending
from fallow.engine.engine import Engine
from fallow.formats.scenario_sections import HarvestSection
from fallow.model.campaign import Outcome
from fallow.model.jobs import RunningJob
from fallow.sim.generator import stream
from fallow.sim.occupancy import Occupancy
from fallow.sim.simulation import Simulation
from fallow.sim.tasks import CHECKPOINTED, DONE, KILLED, UNFINISHED, AttemptLog, Tasks


class _Runner:
    __slots__ = ("bundle", "free_cores", "gap_ends_s", "last_serial", "node", "running", "speed")

    def __init__(self, bundle: Bundle, node: str, speed: float) -> None:
        self.bundle = bundle
        self.node = node
        self.speed = speed
        self.free_cores = bundle.state.request.cores
        self.last_serial = 0
        self.running: dict[int, tuple[Tasks, int, float]] = {}  # by serial: the campaign, the task and its start
        self.gap_ends_s: dict[str, float] = {}


class Bundles:
    """It tells the engine what receipts would, but at once, so no bundle holds work in hand."""

    def __init__(
        self,
        simulation: Simulation,
        engine: Engine,
        campaigns: Mapping[str, Tasks],
        section: HarvestSection,
        seed: int,
        on_campaign_end: Callable[[], None],
    ) -> None:
        self.occupancy: Occupancy[_Runner] = Occupancy(
            simulation, section.victims, stream(seed, "victims"), self._preempt
        )
        self.attempts = AttemptLog(list(campaigns.values()))
        self.submitted = 0
        self.has_changed = True  # a bundle or a normal job came or went; the reader resets it
        self.end_s = inf  # nothing starts from then on
        self._simulation = simulation
        self._engine = engine
        self._campaigns = campaigns
        self._section = section
        self._on_campaign_end = on_campaign_end
        self._waiting: dict[Bundle, int | None] = {}  # with the node that each asks for
        self._runners: dict[Bundle, _Runner] = {}
        self._hungry: dict[_Runner, None] = {}  # those with cores to spare, in a fixed order
        self._next_launch_s = -inf
        self._is_launch_due = False

    @property
    def is_working(self) -> bool:
        return any(runner.running for runner in self._runners.values())

    def submit(self, bundles: Sequence[Bundle], drained: Sequence[Bundle]) -> None:
        """Carry out a cycle's plan."""
        for bundle in drained:
            if bundle in self._waiting:
                del self._waiting[bundle]
                self._forget(bundle)
        numbers = self._simulation.platform.node_by_name
        for bundle in bundles:
            node = bundle.state.request.node
            self._waiting[bundle] = None if node is None else numbers[node]
        self.submitted += len(bundles)
        self._feed_hungry()
        self._launch()

    def follow(self, started: Sequence[RunningJob], ended: Sequence[RunningJob]) -> None:
        self.has_changed = True
        self.occupancy.follow(started, ended)
        self._feed_hungry()
        self._launch()

    def stop(self) -> None:
        now_s = self.end_s = self._simulation.now_s
        for runner in self._runners.values():
            for tasks, task, start_s in runner.running.values():
                tasks.unfinished_core_s += tasks.cores * (now_s - start_s)
                if start_s < now_s:
                    self.attempts.add(tasks, task, start_s, now_s, UNFINISHED)
            runner.running.clear()
        for bundles in (self._runners, self._waiting, self._hungry):
            bundles.clear()

    # The scheduler.

    def _launch(self) -> None:
        """Start every waiting bundle that fits, oldest first."""
        occupancy, now_s = self.occupancy, self._simulation.now_s
        if not (self._waiting and occupancy.idle_cores) or now_s >= self.end_s:
            return
        for bundle, wanted_node in list(self._waiting.items()):
            request = bundle.state.request
            node = occupancy.node_for(request.cores, wanted_node, request.avoid)
            if node is None:
                continue
            if now_s < self._next_launch_s:
                if not self._is_launch_due:
                    self._is_launch_due = True
                    self._simulation.at(self._next_launch_s, self._launch_when_due)
                return
            del self._waiting[bundle]
            self._start_job(bundle, node, now_s)
            if not occupancy.idle_cores:
                return

    def _launch_when_due(self) -> None:
        self._is_launch_due = False
        self._launch()

    def _start_job(self, bundle: Bundle, node: int, now_s: float) -> None:
        section, request = self._section, bundle.state.request
        speed = section.speeds[node % len(section.speeds)] if section.speeds else 1.0
        runner = self._runners[bundle] = _Runner(bundle, self.occupancy.nodes[node].name, speed)
        self.occupancy.occupy(runner, node, request.cores)
        self.has_changed = True
        if section.launches_per_s:
            self._next_launch_s = now_s + 1 / section.launches_per_s
        time_s = min(request.time_s or inf, section.max_time_s or inf)
        if time_s < inf:
            self._simulation.at(now_s + time_s, partial(self._run_out, runner))
        if section.start_delay_s:
            self._engine.clusters[bundle.state.cluster].note_running(bundle, now_s)
            self._simulation.at(now_s + section.start_delay_s, partial(self._greet_late, runner, now_s + time_s))
        else:
            self._greet(runner, now_s + time_s)

    def _preempt(self, runner: _Runner) -> None:
        self._kill(runner, Outcome.PREEMPTED)

    def _run_out(self, runner: _Runner) -> None:
        if runner.bundle in self._runners:
            self._kill(runner, Outcome.CUT)
            self._launch()

    def _kill(self, runner: _Runner, outcome: Outcome) -> None:
        now_s, notice_s = self._simulation.now_s, self._section.notice_s
        for serial, (tasks, task, start_s) in runner.running.items():
            run_s, is_saved = now_s - start_s, tasks.checkpoints and notice_s > 0
            saved_s = max(0.0, run_s - notice_s) if is_saved else 0.0
            tasks.save(task, saved_s * runner.speed)
            tasks.kills += 1
            tasks.useful_core_s += tasks.cores * saved_s
            tasks.wasted_core_s += tasks.cores * (run_s - saved_s)
            self.attempts.add(tasks, task, start_s, now_s, CHECKPOINTED if is_saved else KILLED)
            how = Outcome.CHECKPOINTED if is_saved and outcome is Outcome.PREEMPTED else outcome
            self._engine.receipts.ended(runner.bundle, serial, Ending(how, run_s, saved_s=saved_s), now_s)
        runner.running.clear()
        self._leave(runner)

    def _leave(self, runner: _Runner) -> None:
        self._hungry.pop(runner, None)
        del self._runners[runner.bundle]
        self.occupancy.vacate(runner)
        self._forget(runner.bundle)

    def _forget(self, bundle: Bundle) -> None:
        self._engine.receipts.close(bundle, self._simulation.now_s)
        self.has_changed = True

    # The runner.

    def _greet(self, runner: _Runner, limit_s: float) -> None:
        now_s = self._simulation.now_s
        self._engine.receipts.greeted(runner.bundle, runner.node, limit_s - now_s if limit_s < inf else None, now_s)
        self._feed(runner, now_s)

    def _greet_late(self, runner: _Runner, limit_s: float) -> None:
        if runner.bundle in self._runners:
            self._greet(runner, limit_s)
            self._launch()

    def _feed_hungry(self) -> None:
        for runner in list(self._hungry):
            self._feed(runner, self._simulation.now_s)

    def _feed(self, runner: _Runner, now_s: float) -> None:
        """Start what the engine grants, oldest first, and leave if there is nothing to do."""
        if now_s >= self.end_s:
            return
        engine, bundle = self._engine, runner.bundle
        state = bundle.state
        engine.refill(bundle, now_s)
        while runner.last_serial < state.last_serial and not state.is_draining:
            serial = runner.last_serial + 1
            grant = bundle.grants[serial]
            if grant.cores > runner.free_cores or (state.gaps_s and self._waits_for_gap(runner, grant.campaign, now_s)):
                break
            tasks = self._campaigns[grant.campaign]
            runner.last_serial = serial
            runner.free_cores -= grant.cores
            runner.running[serial] = tasks, grant.task, now_s
            engine.receipts.started(bundle, serial, now_s)
            self._simulation.at(now_s + tasks.left_s(grant.task) / runner.speed, partial(self._finish, runner, serial))
        if not runner.running and (state.is_draining or not bundle.grants):
            self._leave(runner)
        elif runner.free_cores:
            self._hungry[runner] = None
        elif self._hungry:
            self._hungry.pop(runner, None)

    def _waits_for_gap(self, runner: _Runner, campaign: str, now_s: float) -> bool:
        if now_s < runner.gap_ends_s.get(campaign, now_s):
            return True
        if gap_s := runner.bundle.state.gaps_s.get(campaign):
            runner.gap_ends_s[campaign] = now_s + gap_s
            self._simulation.at(now_s + gap_s, partial(self._end_gap, runner))
        return False

    def _end_gap(self, runner: _Runner) -> None:
        if runner in self._hungry:
            self._feed(runner, self._simulation.now_s)
            self._launch()

    def _finish(self, runner: _Runner, serial: int) -> None:
        attempt = runner.running.pop(serial, None)
        if attempt is None:
            return
        tasks, task, start_s = attempt
        now_s = tasks.last_end_s = self._simulation.now_s
        tasks.done += 1
        tasks.useful_core_s += tasks.cores * (now_s - start_s)
        runner.free_cores += tasks.cores
        self.attempts.add(tasks, task, start_s, now_s, DONE)
        self._engine.receipts.ended(runner.bundle, serial, Ending(Outcome.DONE, now_s - start_s), now_s)
        self._feed(runner, now_s)
        if tasks.done == tasks.count:
            self.has_changed = True
            self._on_campaign_end()
        if not runner.running:
            self._launch()
