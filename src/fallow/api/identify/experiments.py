"""The staircase experiments of `fallow identify`, in simulation."""

import math
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from fallow.api.simulating.simulations import ScenarioSource, simulate
from fallow.formats.recordings import Recorded
from fallow.formats.scenarios.scenario import Scenario, load_scenario
from fallow.formats.scenarios.sections import CampaignSection, HarvestSection
from fallow.formats.workloads import write_workload
from fallow.model.errors import InputError
from fallow.model.jobs import LoggedJob, Workload
from fallow.model.units import counted, format_duration
from fallow.policies.harvest.staircase import Staircase
from fallow.sim.building import workload_and_platform
from fallow.sim.tasks import Tasks

_THESIS_NODES = 100
_THESIS_CAMPAIGN = {"duration": "30s"}
# Jobs take a moment to start, so one that lasts a cycle is still there at the next reading.
_START_DELAY = {"start_delay": "2s"}
# The thesis found the cluster linear up to this share of it.
_TOP_SHARE = 0.4
_CLUSTER_KEYS = ("cycle", "start_delay", "launches_per_second", "node_speeds", "max_time", "max_jobs")
_TASK_KEYS = ("duration", "durations", "spread", "shortest", "longest", "cores")


@dataclass(frozen=True)
class Shape:
    """Of a staircase, as `Staircase` takes it. None leaves the choice to the experiment."""

    rise: float | None = None
    stairs: int = 4
    hold: int | None = None

    def staircase(self, default_rise: float, task_cycles: float) -> Staircase:
        """A stair has to outlast a task, or the output would never level off."""
        hold = max(10, math.ceil(3 * task_cycles)) if self.hold is None else self.hold
        return Staircase(default_rise if self.rise is None else self.rise, self.stairs, hold)


@dataclass(frozen=True)
class Experiments:
    recordings: list[Recorded]
    cycle_s: float | None  # None: as far apart as the rows are
    notes: list[str]


def simulate_staircases(
    source: ScenarioSource | None = None, settings: Mapping[str, Any] | None = None, shape: Shape | None = None
) -> Experiments:
    """Step the tasks submitted with no normal job, then the normal jobs with no task.

    The cluster and the first campaign's tasks are those of `source`: by default, the thesis's.
    """
    shape = shape or Shape()
    scenario = load_scenario({"campaign": [_THESIS_CAMPAIGN]} if source is None else source, settings)
    base, cores = bare_cluster(scenario)
    cycle_s, campaign = scenario.section(HarvestSection).cycle_s, Scenario(None, base, {}).section(CampaignSection)
    sample = Tasks(campaign, "sample", scenario.seed)
    task_s = fmean(sample.left_s(task) for task in range(1, 201))
    # What one more task a cycle adds to the output in the end.
    cores_per_task = campaign.cores * max(1.0, task_s / cycle_s)
    rise = _TOP_SHARE * cores / max(shape.stairs, 1) / cores_per_task
    staircase = shape.staircase(rise, task_s / cycle_s)
    levels = [level for level in staircase.levels() for _ in range(staircase.hold)]
    base["workload"] = {"length": f"{len(levels) * cycle_s:f}s"}
    notes = [
        f"Simulated on {counted(cores, 'core')}, with tasks of about {format_duration(task_s)}: up to"
        f" {max(levels):.3g} a cycle, on stairs of {staircase.hold} cycles."
    ]
    if max(levels) * cores_per_task > cores:
        notes.append("The top stairs ask for more than the cluster has, so the model takes in a growing queue.")
    notes.append("A simulated normal job starts at once, so its model has no lag.")
    rows = simulate(base, controller=staircase).harvest
    assert rows is not None
    times_s, cycles = zip(*rows.cycles, strict=True)
    outputs = [row.output for row in cycles]
    if not any(outputs):
        cause = f"tasks of {format_duration(task_s)} are gone by the next reading, {format_duration(cycle_s)} later"
        raise InputError(cause, "give a longer --task, or a shorter --cycle")
    by_input = Recorded("the input's staircase", {"input": [row.input for row in cycles]}, outputs, list(times_s))
    normal = Staircase(max(1, round(_TOP_SHARE * cores / shape.stairs)), shape.stairs, staircase.hold)
    return Experiments([by_input, _disturb(base, normal, cycle_s, cores)], cycle_s, notes)


def bare_cluster(scenario: Scenario, number: int = 0) -> tuple[dict[str, Any], int]:
    """The scenario without its normal jobs, outages and controller, with the campaign of that number; and its cores."""
    data = scenario.resolved()
    size = {key: value for key, value in data.get("platform", {}).items() if key != "events"}
    if not (scenario.has("workload") or scenario.has("generator") or size.keys() & {"file", "nodes"}):
        size["nodes"] = _THESIS_NODES
        scenario = Scenario(None, data | {"platform": size}, {})
    platform = workload_and_platform(scenario)[1]
    if "file" not in size:
        size = {"nodes": len(platform.nodes), "cores_per_node": max(1, platform.cores // len(platform.nodes))}
    given = data.get("harvest", {})
    if not scenario.section(HarvestSection).start_delay_s and not scenario.is_overridden("harvest", "start_delay"):
        given.pop("start_delay", None)
    campaign = data["campaign"][number] if data.get("campaign") else _THESIS_CAMPAIGN
    if not campaign.keys() & {"duration", "durations"}:
        raise scenario.placed(InputError("this campaign has no duration", 'add duration = "10m"'), "campaign", number)
    return {
        "seed": scenario.seed,
        "platform": size,
        "harvest": _START_DELAY | {key: it for key, it in given.items() if key in _CLUSTER_KEYS},
        "campaign": [{"tasks": "endless"} | {key: value for key, value in campaign.items() if key in _TASK_KEYS}],
    }, platform.cores


def _disturb(base: dict[str, Any], staircase: Staircase, cycle_s: float, cores: int) -> Recorded:
    """A normal job for each stair, submitted just after a reading, as the input is."""
    stair_s, levels = staircase.hold * cycle_s, [min(round(level), cores) for level in staircase.levels()]
    # The first stair's job has no cores. It is skipped, and only sets the window's start.
    jobs = [
        LoggedJob(str(stair + 1), stair * stair_s + bool(stair) * cycle_s / 100, level, stair_s, stair_s)
        for stair, level in enumerate(levels)
    ]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "staircase.swf"
        write_workload(Workload(file.name, "swf", jobs), file, "swf")
        # With no gain, the PI only measures.
        rows = simulate(
            base, {"workload.file": file, "harvest.controller": "usage-pi", "harvest.kp": 0, "harvest.ki": 0}
        ).harvest
    assert rows is not None
    times_s, cycles = zip(*rows.cycles, strict=True)
    drive = [float(levels[min(cycle // staircase.hold, len(levels) - 1)]) for cycle in range(len(cycles))]
    return Recorded("the disturbance's staircase", {"disturbance": drive}, [it.output for it in cycles], list(times_s))
