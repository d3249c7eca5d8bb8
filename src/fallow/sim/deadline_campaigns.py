"""Campaigns with deadlines in the simulator, and the normal partition that they may move work to."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from fallow.engine.cluster import Manner
from fallow.engine.engine import Engine
from fallow.formats.scenarios.scenario import Scenario
from fallow.formats.scenarios.sections import CampaignSection, HarvestSection, NormalPartitionSection
from fallow.model.cluster import ClusterRules, ClusterView
from fallow.model.errors import InputError
from fallow.model.harvest import HarvestLimits
from fallow.model.platform import Node, Platform
from fallow.policies.harvest.fill import Fill
from fallow.sim.bundles import Bundles, _Runner
from fallow.sim.file_server import FileServer
from fallow.sim.simulation import Simulation
from fallow.sim.tasks import AttemptLog, Tasks

NORMAL_PARTITION = "normal"


def check_deadlines(scenario: Scenario) -> None:
    for number, section in enumerate(scenario.sections(CampaignSection)):
        if section.deadline_s is not None and section.tasks == "endless":
            error = InputError("endless tasks cannot end on time", "give a number of tasks")
            raise scenario.placed(error, "campaign", number, "deadline")
        if section.has_fallback and scenario.section(NormalPartitionSection).nodes is None:
            error = InputError("there is no normal partition to fall back on", "add [normal_partition] with nodes = 10")
            raise scenario.placed(error, "campaign", number, "fallback")


class NormalPartition(Bundles):
    """Nodes of its own, on which a job starts after a fixed wait and is never preempted.

    What is done here is no use of idle time, so it is kept out of the harvest's figures.
    """

    def __init__(
        self,
        simulation: Simulation,
        engine: Engine,
        campaigns: Mapping[str, Tasks],
        scenario: Scenario,
        on_campaign_end: Callable[[], None],
        server: FileServer | None,
        attempts: AttemptLog,
    ) -> None:
        given, harvest = scenario.section(NormalPartitionSection), scenario.section(HarvestSection)
        nodes, cores = given.nodes or 0, max(node.cores for node in simulation.platform.nodes)
        platform = Platform([Node(f"normal{number}", cores) for number in range(nodes)])
        section = replace(harvest, start_delay_s=given.wait_s, launches_per_s=None, speeds=None, max_time_s=None)
        super().__init__(simulation, engine, campaigns, section, 0, on_campaign_end, server, platform=platform)
        self.attempts = attempts
        self.core_s: dict[str, float] = defaultdict(float)
        self.tasks_done: dict[str, int] = defaultdict(int)
        self._tags = map("n{}".format, count(1))
        self._cluster = engine.cluster(NORMAL_PARTITION)
        limits = HarvestLimits(max_waiting_jobs=platform.cores, max_jobs=platform.cores)
        self._cluster.manner = Manner(limits=limits, cycle_s=harvest.cycle_s, is_billed=False)
        view = ClusterView(self.occupancy.nodes, (), ClusterRules(has_time_limits=False))
        self._cluster.reconcile(view, simulation.now_s)

    def cycle(self, now_s: float) -> None:
        decision = Fill().step(self._engine.observe(self._cluster, now_s))
        self.submit(self._engine.plan(self._cluster, decision, self._tags.__next__, now_s), ())

    def stop(self) -> None:
        before_core_s = {tasks: tasks.unfinished_core_s for tasks in self._campaigns.values()}
        super().stop()
        for tasks, core_s in before_core_s.items():
            self.core_s[tasks.name] += tasks.unfinished_core_s - core_s
            tasks.unfinished_core_s = core_s

    def _finish(self, runner: _Runner, serial: int) -> None:
        if attempt := runner.running.get(serial):
            tasks, _, start_s = attempt
            core_s = tasks.cores * (self._simulation.now_s - start_s)
            tasks.useful_core_s -= core_s
            self.core_s[tasks.name] += core_s
            self.tasks_done[tasks.name] += 1
        super()._finish(runner, serial)


def deadline_figures(
    campaigns: Sequence[Tasks], sections: Sequence[CampaignSection], start_s: float, normal: NormalPartition | None
) -> dict[str, Any]:
    """The `deadlines` of the result's `harvest`, if there are any. `end_s` is None if the campaign did not end."""
    figures = {
        tasks.name: {
            "deadline_s": section.deadline_s,
            "end_s": (tasks.last_end_s or start_s) - start_s if tasks.done == tasks.count else None,
            "normal_core_s": normal.core_s[tasks.name] if normal else 0.0,
            "normal_tasks": normal.tasks_done[tasks.name] if normal else 0,
        }
        for tasks, section in zip(campaigns, sections, strict=True)
        if section.deadline_s is not None
    }
    return {"deadlines": figures} if figures else {}
