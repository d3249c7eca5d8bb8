"""Harvesting in the simulator: the live driver's cycle, around the same engine and the same controller."""

from collections.abc import Sequence
from itertools import count
from math import inf
from signal import SIGTERM
from typing import Any

from fallow.engine.cluster import Manner
from fallow.engine.engine import Engine
from fallow.formats.run_folder import ControlRow
from fallow.formats.scenarios.scenario import Scenario
from fallow.formats.scenarios.sections import CampaignSection, HarvestSection, WorkloadSection
from fallow.model.campaign import Terms
from fallow.model.cluster import ClusterRules, ClusterView, NormalJob
from fallow.model.errors import InputError
from fallow.model.harvest import HarvestLimits, HarvestPolicy
from fallow.model.jobs import RunningJob
from fallow.model.limits import MAX_CYCLES, MAX_TASKS
from fallow.model.units import counted, format_duration
from fallow.sim.bundles import Bundles
from fallow.sim.control_log import ControlLog
from fallow.sim.controllers import Controller
from fallow.sim.deadline_campaigns import NORMAL_PARTITION, NormalPartition, check_deadlines, deadline_figures
from fallow.sim.file_server import FileServer
from fallow.sim.power.harvesting import PoweredOccupancy
from fallow.sim.simulation import Simulation
from fallow.sim.tasks import Tasks, totals

_CLUSTER = "simulated"
# With no window and no normal job left, a controller that runs nothing for this long never will.
_MOST_FRUITLESS_CYCLES = 10_000


class Harvest:
    """It ends with the window. Without one, it ends once the normal jobs and the finite campaigns all have."""

    def __init__(
        self,
        simulation: Simulation,
        scenario: Scenario,
        policy: HarvestPolicy | None = None,
        server: FileServer | None = None,
        user: int = 0,
    ) -> None:
        """A `user` above 0 is a rival on the file server: the same campaigns, on a copy of the cluster."""
        self._server = server
        section = self._section = scenario.section(HarvestSection)
        self._simulation = simulation
        self._controller = Controller(scenario, [] if user else simulation.notes, policy)
        self._campaigns = _campaigns_of(scenario, simulation, scenario.seed + user)
        if (simulation.window_s or 0.0) / section.cycle_s > MAX_CYCLES:
            error = InputError(f"the window holds more than {MAX_CYCLES:,} cycles", "lengthen the cycle")
            raise scenario.placed(error, "harvest", "cycle")
        is_from_zero = simulation.window_s or scenario.section(WorkloadSection).from_s is not None
        self.start_s = 0.0 if is_from_zero else simulation.first_submit_s
        if user and server is not None:
            self.start_s = max(self.start_s, (server.section.rivals_from_s or ())[user - 1])
        self.is_over = False
        self.control = ControlLog()
        self._engine = Engine()
        self._bundles = Bundles(
            simulation, self._engine, self._campaigns, section, scenario.seed + user, self._end_if_done, server, user
        )
        self._bundles.end_s = simulation.window_s or inf
        self.attempts = self._bundles.attempts
        occupancy = self._bundles.occupancy
        self._powered = occupancy if isinstance(occupancy, PoweredOccupancy) else None
        if self._powered:
            self._powered.begin(section.cycle_s)
        self._cluster = self._engine.cluster(_CLUSTER)
        self._cluster.watch_traffic(server is not None)
        self._sections = scenario.sections(CampaignSection)
        check_deadlines(scenario)
        self._normal = None
        if any(it.has_fallback for it in self._sections):
            self._normal = NormalPartition(
                simulation, self._engine, self._campaigns, scenario, self._end_if_done, server, self.attempts
            )
            self._normal.end_s = self._bundles.end_s
        self._has_deadlines = any(it.deadline_s for it in self._sections)
        self._set_up_engine(self._sections)
        self._tags = map("b{}".format, count(1))
        self._cycles = self._fruitless_cycles = 0
        self._holds_until_s = self._counted_s = self.start_s
        self._free_cores = simulation.idle_cores
        self._idle_core_s = 0.0
        self._chart: list[NormalJob] | None = None
        simulation.watch(self._follow)
        simulation.at(self.start_s, self._cycle)
        if simulation.window_s:
            # Set again when it comes, so as to follow the tasks that end at that very instant.
            simulation.at(simulation.window_s, lambda: simulation.at(simulation.now_s, self._end))
        if not user:
            simulation.run_while(lambda: not self.is_over)

    def _set_up_engine(self, sections: Sequence[CampaignSection]) -> None:
        section, cores = self._section, self._simulation.platform.cores
        # Unless the scenario sets limits, they only stop a runaway controller.
        most_jobs = section.max_jobs or max(10_000, 4 * cores)
        limits = HarvestLimits(
            max_waiting_jobs=section.max_waiting_jobs or most_jobs,
            max_jobs=most_jobs,
            bundle_time_s=section.max_time_s or HarvestLimits().bundle_time_s,
        )
        self._cluster.manner = Manner(limits=limits, cycle_s=section.cycle_s, is_billed=False)
        rules = ClusterRules(max_time_s=section.max_time_s, has_time_limits=section.max_time_s is not None)
        # The list of nodes is kept up to date in place.
        self._cluster.reconcile(ClusterView(self._bundles.occupancy.nodes, (), rules), self.start_s)
        for tasks, given in zip(self._campaigns.values(), sections, strict=True):
            terms = Terms(
                clusters=(_CLUSTER,),
                fallback=NORMAL_PARTITION if given.has_fallback else None,
                deadline=given.deadline_s and self.start_s + given.deadline_s,
                cores=given.cores,
                expect_s=given.expect_s,
                slots=given.slots,
                priority=given.priority,
                weight=given.weight,
                checkpoint_signal=int(SIGTERM) if given.checkpoint and section.notice_s else None,
            )
            campaign = self._engine.set_terms(tasks.name, tasks.name, terms, self.start_s)
            self._engine.add_tasks(campaign, tasks.count, tasks.hints())

    def result(self) -> dict[str, Any]:
        """The result's `harvest` section, so far."""
        self._count_idle_time()
        figures, idle_core_s = totals(list(self._campaigns.values())), self._idle_core_s
        all_core_s = self._simulation.platform.cores * (self._counted_s - self.start_s)
        useful_core_s, wasted_core_s = figures["useful_core_s"], figures["wasted_core_s"]
        return {
            "controller": self._controller.name,
            "idle_core_s": idle_core_s,
            **figures,
            "usage": (useful_core_s + wasted_core_s + figures["unfinished_core_s"] - figures["io_core_s"])
            / (all_core_s or inf),
            "useful_share": useful_core_s / (idle_core_s or inf),
            "wasted_share": wasted_core_s / (idle_core_s or inf),
            "net_share": (useful_core_s - wasted_core_s) / (idle_core_s or inf),
            "bundles": self._bundles.submitted,
            "from_s": self.start_s,
            "to_s": self._counted_s,
            **self.control.tracking(self._section.cycle_s),
            **deadline_figures(list(self._campaigns.values()), self._sections, self.start_s, self._normal),
            "campaigns": {name: totals([tasks]) for name, tasks in self._campaigns.items()},
        }

    def _follow(self, now_s: float, started: Sequence[RunningJob], ended: Sequence[RunningJob]) -> None:
        # A job that starts as the window closes is too late to kill anything.
        if self.is_over or now_s >= self._bundles.end_s:
            return
        self._count_idle_time()
        self._chart = None
        self._bundles.follow(started, ended)
        if not self._simulation.jobs_left:
            self._simulation.at(now_s, self._end_if_done)

    def _count_idle_time(self) -> None:
        now_s = min(self._simulation.now_s, self._bundles.end_s)
        if now_s > self._counted_s:
            self._idle_core_s += self._free_cores * (now_s - self._counted_s)
            self._counted_s = now_s
        self._free_cores = self._simulation.idle_cores

    def _cycle(self) -> None:
        simulation, bundles = self._simulation, self._bundles
        now_s = simulation.now_s
        if now_s >= bundles.end_s:
            return
        is_due = bundles.has_changed or now_s >= self._holds_until_s or self._controller.is_due(now_s)
        is_due = is_due or (self._powered is not None and self._powered.has_rule_changed)
        if self._has_deadlines:
            self._engine.keep_deadlines(now_s, now_s)
            is_due = is_due or any(it.state.capacity for it in self._engine.active())
        self.control.add(now_s, self._decide(now_s) if is_due else None)
        if self._normal:
            self._normal.cycle(now_s)
        self._cycles += 1
        # Multiplied, not summed, so that rounding does not build up.
        simulation.at(self.start_s + self._cycles * self._section.cycle_s, self._cycle)
        if not simulation.window_s and not simulation.jobs_left:
            is_working = bundles.is_working or (self._normal and self._normal.is_working)
            self._fruitless_cycles = 0 if is_working else self._fruitless_cycles + 1
            self._end_if_done()

    def _decide(self, now_s: float) -> ControlRow:
        engine, cluster, bundles = self._engine, self._cluster, self._bundles
        reading = self._server.reading() if self._server else None
        seen = engine.observe(cluster, now_s, self._gantt, reading)
        if self._powered:
            self._powered.note_demand(seen.demands)
        decision = self._controller.step(seen)
        bundles.has_changed, self._holds_until_s = False, now_s + decision.holds_for_s
        submitted = engine.plan(cluster, decision, self._tags.__next__, now_s)
        bundles.submit(submitted, [cluster.bundles[tag] for tag in decision.drain if tag in cluster.bundles])
        engine.changes.clear()
        return ControlRow(decision.reference, decision.output, decision.input, dict(decision.signals))

    def _gantt(self) -> Sequence[NormalJob] | None:
        simulation = self._simulation
        if self._section.hides_jobs:
            return None
        if self._chart is None:
            running = [(run.job, True, run.start_s) for run in simulation.running()]
            starts_s = simulation.expected_starts()
            waiting = [(job, False, start_s if self._section.has_gantt else inf) for job, start_s in starts_s.items()]
            self._chart = [
                NormalJob(job.id, job.user or None, job.cores, is_running, _finite(start_s), _finite(job.requested_s))
                for job, is_running, start_s in running + waiting
            ]
        return self._chart

    def _end_if_done(self) -> None:
        if self.is_over or self._simulation.window_s or self._simulation.jobs_left:
            return
        left = sum(it.unfinished for it in self._engine.campaigns.values() if not self._campaigns[it.id].is_endless)
        if not left or self._fruitless_cycles > _MOST_FRUITLESS_CYCLES:
            self._end()
            if left:
                pause = format_duration(_MOST_FRUITLESS_CYCLES * self._section.cycle_s)
                self._simulation.notes.append(
                    f"Harvesting ended with {counted(left, 'task')} left: none ran for {pause}."
                )

    def _end(self) -> None:
        self.is_over = True
        self._bundles.stop()
        if self._normal:
            self._normal.stop()
        if self._powered:
            self._powered.close()
        self._count_idle_time()
        for campaign in self._engine.campaigns.values():
            for group in campaign.state.failure_groups.values():
                self._simulation.notes.append(f"{counted(group.count, 'task')} of {campaign.id} failed: {group.cause}.")


def _finite(time_s: float) -> float | None:
    return time_s if time_s < inf else None


def _campaigns_of(scenario: Scenario, simulation: Simulation, seed: int) -> dict[str, Tasks]:
    sections = scenario.sections(CampaignSection)
    if not sections:
        error = InputError(
            "there is nothing to harvest with", 'add [[campaign]] with tasks = "endless", duration = "10m"'
        )
        raise scenario.placed(error, "harvest")
    campaigns: dict[str, Tasks] = {}
    widest = max(node.cores for node in simulation.platform.nodes)
    for number, section in enumerate(sections):
        name = section.name or f"campaign{number + 1}"
        if fault := _fault_in(section, name in campaigns, widest, scenario.has("file_server")):
            raise scenario.placed(InputError(*fault[1:]), "campaign", number, *filter(None, fault[:1]))
        campaigns[name] = Tasks(section, name, seed)
    if not simulation.window_s and not simulation.jobs_left and all(it.is_endless for it in campaigns.values()):
        error = InputError("this would never end", 'give a number of tasks, or a window: [workload] length = "1d"')
        raise scenario.placed(error, "campaign", 0, "tasks")
    return campaigns


def _fault_in(
    section: CampaignSection, is_name_taken: bool, widest: int, has_server: bool
) -> tuple[str, str, str] | None:
    """The key at fault, the cause and the remedy."""
    if is_name_taken:
        return "name", f"two campaigns are called {section.name!r}", "give each a name of its own"
    if section.duration_s is None and section.durations_file is None:
        return "", "this campaign has no duration", 'add duration = "10m", or durations = "file"'
    if section.duration_s is not None and section.durations_file is not None:
        return "durations", "the lengths come both from duration and from a file", "keep one of the two"
    if (
        section.duration_s is not None
        and not any(section.duration_s.parameters)
        and section.duration_s.kind != "lognormal"
    ):
        return "duration", "the duration must be above zero", 'write it like "30s"'
    if section.tasks is None and section.durations_file is None:
        return "", "this campaign has no number of tasks", 'add tasks = 1000, or tasks = "endless"'
    if section.cores > widest:
        return "cores", f"no node has {section.cores} cores", f"a task lies on one node, so give at most {widest}"
    if (section.shortest_s or 0.0) > (section.longest_s or inf):
        return "shortest", "shortest is above longest", "swap them"
    if section.size_error is not None and section.tasks == "endless":
        return "size_error", "endless tasks cannot be sorted by size", f"give up to {MAX_TASKS:,} tasks"
    if (section.write_bytes or section.read_bytes) and not has_server:
        key = "write" if section.write_bytes else "read"
        return key, f"there is no file server to {key} on", "add a [file_server] section, or remove the key"
    return None
