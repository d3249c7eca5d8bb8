"""The best-effort side of a simulated cluster: its queue of bundles, and the runner inside each."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import inf

from fallow.engine.bundle import Bundle
from fallow.engine.campaign import Ending
from fallow.engine.engine import Engine
from fallow.formats.scenarios.sections import HarvestSection
from fallow.model.campaign import Outcome
from fallow.model.file_server import TaskIO
from fallow.model.jobs import RunningJob
from fallow.model.platform import Platform
from fallow.sim.file_server import FileServer
from fallow.sim.generator import stream
from fallow.sim.occupancy import Occupancy
from fallow.sim.power.harvesting import PoweredOccupancy
from fallow.sim.served_attempt import ServedAttempt
from fallow.sim.simulation import Simulation
from fallow.sim.tasks import CHECKPOINTED, DONE, KILLED, UNFINISHED, AttemptLog, Tasks


class _Runner:
    __slots__ = ("bundle", "free_cores", "last_serial", "node", "running", "served", "speed")

    def __init__(self, bundle: Bundle, node: str, speed: float) -> None:
        self.bundle = bundle
        self.node = node
        self.speed = speed
        self.free_cores = bundle.state.request.cores
        self.last_serial = 0
        self.running: dict[int, tuple[Tasks, int, float]] = {}  # by serial: the campaign, the task and its start
        self.served: dict[int, ServedAttempt] = {}  # those of them that use the file server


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
        server: FileServer | None = None,
        user: int = 0,
        platform: Platform | None = None,
    ) -> None:
        self._server, self._user = server, user
        self._platform = platform or simulation.platform
        kind = partial(Occupancy, platform=platform) if simulation.energy is None or platform else PoweredOccupancy
        self.occupancy: Occupancy[_Runner] = kind(simulation, section.victims, stream(seed, "victims"), self._preempt)
        if not (user or platform):
            simulation.lend(lambda: sum(bundle.state.request.cores for bundle in self._runners))
        self.attempts = AttemptLog(list(campaigns.values()))
        self.submitted = 0
        self.has_changed = True  # a bundle or a normal job came or went; the reader resets it
        self.end_s = inf  # nothing starts from then on
        self._simulation = simulation
        self._engine = engine
        self._campaigns = campaigns
        self._section = section
        self._is_behind_queue = section.is_behind_queue and not platform
        self._on_campaign_end = on_campaign_end
        self._waiting: dict[Bundle, int | None] = {}  # with the node that each asks for
        self._runners: dict[Bundle, _Runner] = {}
        self._hungry: dict[_Runner, None] = {}  # those with cores to spare, in a fixed order
        self._next_launch_s = -inf
        self._next_start_s = inf  # when a pace next lets a task start
        self._is_launch_due = False

    @property
    def is_working(self) -> bool:
        if self._server is not None and self._server.is_stuck:
            return False
        return any(runner.running for runner in self._runners.values())

    def submit(self, bundles: Sequence[Bundle], drained: Sequence[Bundle]) -> None:
        """Carry out a cycle's plan."""
        for bundle in drained:
            if bundle in self._waiting:
                del self._waiting[bundle]
                self._forget(bundle)
        numbers = self._platform.node_by_name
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
            for serial, (tasks, task, start_s) in runner.running.items():
                _, transfers_s = self._end_io(runner, serial, tasks, start_s)
                tasks.unfinished_core_s += tasks.cores * (now_s - start_s)
                if start_s < now_s:
                    self.attempts.add(tasks, task, start_s, now_s, UNFINISHED, transfers_s)
            runner.running.clear()
        for bundles in (self._runners, self._waiting, self._hungry):
            bundles.clear()

    # The scheduler.

    def _launch(self) -> None:
        """Start every waiting bundle that fits, oldest first."""
        occupancy, now_s = self.occupancy, self._simulation.now_s
        if not (self._waiting and occupancy.idle_cores) or now_s >= self.end_s:
            return
        if self._is_behind_queue and self._simulation.is_any_job_waiting:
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
            served = runner.served.get(serial)
            tasks.save(task, (served.computed_s(start_s + saved_s) if served else saved_s) * runner.speed)
            io, transfers_s = self._end_io(runner, serial, tasks, start_s)
            tasks.kills += 1
            tasks.useful_core_s += tasks.cores * saved_s
            tasks.wasted_core_s += tasks.cores * (run_s - saved_s)
            self.attempts.add(tasks, task, start_s, now_s, CHECKPOINTED if is_saved else KILLED, transfers_s)
            how = Outcome.CHECKPOINTED if is_saved and outcome is Outcome.PREEMPTED else outcome
            self._engine.receipts.ended(runner.bundle, serial, Ending(how, run_s, saved_s=saved_s, io=io), now_s)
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

    def _feed_when_due(self) -> None:
        now_s = self._simulation.now_s
        if now_s != self._next_start_s:
            return
        self._next_start_s = inf
        for runner in list(self._hungry):
            self._feed(runner, now_s)
            if min(self._engine.paced_starts_s(runner.bundle.state.cluster), default=0.0) > now_s:
                break
        self._launch()

    def _waits_for_pace(self, runner: _Runner, now_s: float) -> bool:
        """Whether a start that the runner could take is still to come. It is fed again then."""
        starts_s = self._engine.paced_starts_s(runner.bundle.state.cluster)
        next_s = min((start_s for start_s in starts_s if start_s > now_s), default=inf)
        if next_s < self._next_start_s:
            self._next_start_s = next_s
            self._simulation.at(next_s, self._feed_when_due)
        return next_s < inf and runner.bundle.tasks_allowed != 0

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
            if grant.cores > runner.free_cores:
                break
            tasks = self._campaigns[grant.campaign]
            runner.last_serial = serial
            runner.free_cores -= grant.cores
            runner.running[serial] = tasks, grant.task, now_s
            engine.receipts.started(bundle, serial, now_s)
            compute_s, finish = tasks.left_s(grant.task) / runner.speed, partial(self._finish, runner, serial)
            if self._server is not None and (tasks.read_bytes or tasks.write_bytes):
                served = ServedAttempt(self._simulation, self._server, self._user, tasks, compute_s, finish)
                runner.served[serial] = served
            else:
                self._simulation.at(now_s + compute_s, finish)
        is_paced = bool(engine.clusters[state.cluster].state.last_start_s) and self._waits_for_pace(runner, now_s)
        if not runner.running and (state.is_draining or not (bundle.grants or is_paced)):
            self._leave(runner)
        elif runner.free_cores:
            self._hungry[runner] = None
        elif self._hungry:
            self._hungry.pop(runner, None)

    def _end_io(
        self, runner: _Runner, serial: int, tasks: Tasks, start_s: float
    ) -> tuple[TaskIO | None, Sequence[float | None]]:
        """Free the attempt's thread. Returns what its runner measured, and the times for tasks.csv."""
        served, now_s = runner.served.pop(serial, None), self._simulation.now_s
        if served is None:
            return None, ()
        served.stop(serves_next=now_s < self.end_s)
        tasks.io_core_s += tasks.cores * max(0.0, now_s - start_s - served.computed_s(now_s))
        io = served.measured()
        self._engine.receipts.moved(runner.bundle, io.read_bytes + io.written_bytes)
        return io, served.times_s()

    def _finish(self, runner: _Runner, serial: int) -> None:
        attempt = runner.running.pop(serial, None)
        if attempt is None:
            return
        tasks, task, start_s = attempt
        now_s = tasks.last_end_s = self._simulation.now_s
        tasks.done += 1
        tasks.useful_core_s += tasks.cores * (now_s - start_s)
        runner.free_cores += tasks.cores
        io, transfers_s = self._end_io(runner, serial, tasks, start_s) if runner.served else (None, ())
        self.attempts.add(tasks, task, start_s, now_s, DONE, transfers_s)
        self._engine.receipts.ended(runner.bundle, serial, Ending(Outcome.DONE, now_s - start_s, io=io), now_s)
        self._feed(runner, now_s)
        if tasks.done == tasks.count:
            self.has_changed = True
            self._on_campaign_end()
        if not runner.running:
            self._launch()
