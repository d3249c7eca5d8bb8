"""The staircase experiments of `fallow identify` on a real cluster: campaigns of tasks that sleep."""

import os
from dataclasses import dataclass
from itertools import repeat
from statistics import median

from fallow.api.campaigns import history, steering, watching
from fallow.api.campaigns.following import OnProgress
from fallow.api.campaigns.options import CampaignOptions
from fallow.api.identify.experiments import Shape
from fallow.clusters.kinds import open_scheduler
from fallow.formats.recordings import Recorded
from fallow.formats.site import read_site, site_file
from fallow.live.manner import manner_of
from fallow.model.campaign import cluster_name
from fallow.model.errors import FallowError, InputError
from fallow.model.units import counted, format_duration
from fallow.policies.harvest.staircase import Staircase
from fallow.report.figures import core_hours
from fallow.store import clusters
from fallow.store.campaigns import folder_of, read_spec
from fallow.store.home import Home

# Small, since the cluster is other people's too.
_DEFAULT_RISE, _MOST_CORES_A_STAIR = 2.0, 8


@dataclass(frozen=True)
class LivePlan:
    cluster: str
    staircase: Staircase
    cycle_s: float
    task_s: float

    @property
    def tasks(self) -> int:
        return max(1, int(sum(self.staircase.levels()) * (1 if self.staircase.once else self.staircase.hold)))

    def parameters(self) -> dict[str, float | bool]:
        return {key: getattr(self.staircase, key) for key in ("rise", "stairs", "hold", "once")}

    def describe(self) -> str:
        levels = self.staircase.levels()
        return (
            f"On {self.cluster}: {counted(self.tasks, 'job')} of one core, each sleeping for"
            f" {format_duration(self.task_s)}, up to {max(levels):.3g} in a cycle. That uses"
            f" {core_hours(self.tasks * self.task_s)} and takes about"
            f" {format_duration(len(levels) * self.staircase.hold * self.cycle_s)}."
        )


def plan_staircase(
    cluster: str, shape: Shape, task_s: float | None = None, *, is_disturbance: bool = False
) -> LivePlan:
    """Tasks last a cycle by default. For the disturbance, a stair's jobs are submitted once and last as it does."""
    home, site = Home.find(), read_site(site_file())
    scheduler = open_scheduler(clusters.read(home, cluster, site))
    if not scheduler.is_batch:
        raise InputError(f"{cluster} has no batch scheduler to identify", "name a cluster from fallow cluster list")
    cycle_s = manner_of(home, scheduler, site, None).cycle_s
    task_s = cycle_s if task_s is None or is_disturbance else task_s
    staircase = shape.staircase(min(_DEFAULT_RISE, _MOST_CORES_A_STAIR * cycle_s / task_s), task_s / cycle_s)
    staircase.once = is_disturbance
    return LivePlan(cluster, staircase, cycle_s, staircase.hold * cycle_s if is_disturbance else task_s)


def run_staircase(plan: LivePlan, on_progress: OnProgress | None = None) -> Recorded:
    """Run the campaign to its end. It is kept, under a name that starts with `identify-`."""
    home = Home.find()
    for status in watching.statuses():
        terms = read_spec(folder_of(home, status.name)).terms
        if status.state in ("running", "waiting") and plan.cluster in map(cluster_name, terms.all_clusters):
            cause = f"the campaign {status.name!r} runs on {plan.cluster}, and would be measured too"
            raise InputError(cause, "wait for it, or pause it")
    options = CampaignOptions(
        command="sleep {}",
        name=f"identify-{os.urandom(3).hex()}",
        values=repeat(round(plan.task_s, 3), plan.tasks),
        cluster=plan.cluster,
        controller="staircase",
        controller_parameters=plan.parameters(),
    )
    status = steering.run(options, on_progress=on_progress)
    if status.state != "done":
        raise FallowError(f"the experiment is {status.state}; see fallow status {status.name}")
    return recorded_staircase(status.name)


def recorded_staircase(campaign: str) -> Recorded:
    """The first pass through both staircases of a campaign that ran under `staircase`."""
    cycles = {
        int(cycle.signals["cycle"]): cycle
        for cycle in history.cycles(campaign)
        if cycle.controller == "staircase" and cycle.signals.get("round") == 1
    }
    if len(cycles) < 2:
        raise InputError(f"the campaign {campaign!r} has no staircase on record", "run fallow identify --cluster NAME")
    # The history thins out older cycles. Their outputs are missing, and a stair's input lasts.
    drive = [0.0]
    for number in range(max(cycles) + 1):
        drive.append((cycles[number].input or 0.0) if number in cycles else drive[-1])
    period_s = median(cycle.signals["period_s"] for cycle in cycles.values())
    return Recorded(
        f"the campaign {campaign}",
        {"disturbance" if cycles[max(cycles)].signals["once"] else "input": drive[1:]},
        [cycles[number].output if number in cycles else None for number in range(max(cycles) + 1)],
        [number * period_s for number in range(max(cycles) + 1)],
    )
