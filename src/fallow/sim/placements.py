"""The placement that a scenario names."""

from fallow.formats.scenarios.scenario import Scenario
from fallow.formats.scenarios.sections import PlatformSection, SchedulerSection
from fallow.model.errors import InputError
from fallow.model.platform import Platform
from fallow.policies.scheduling.placement import FIRST_FIT, Placing
from fallow.policies.scheduling.scheduler import Scheduler

_PLAN_ON_HOSTS = ("batsched-easy", "batsched-conservative", "slurm", "oar")


def with_placement(
    scenario: Scenario, scheduler: Scheduler | None, platform: Platform, rations: bool
) -> Scheduler | None:
    """`rations` tells that the power policy starts the jobs itself."""
    section = scenario.section(SchedulerSection)
    if section.placement == FIRST_FIT:
        return scheduler
    if scheduler is None or section.policy in _PLAN_ON_HOSTS or scenario.has("reservation") or rations:
        who = "this power policy" if rations else section.policy + " with reservations" * scenario.has("reservation")
        error = InputError(f"{who} chooses each job's nodes itself", "remove the placement, or use plain easy or fcfs")
        raise scenario.placed(error, "scheduler", "placement")
    if section.placement == "contiguous":
        return Placing(scheduler)
    nodes = range(len(platform.nodes))
    if size := scenario.section(PlatformSection).nodes_per_switch:
        return Placing(scheduler, [platform.cores_of(nodes[first : first + size]) for first in nodes[::size]])
    if platform.network is None:
        error = InputError("the platform has no switches", "set platform.nodes_per_switch, or give a SimGrid file")
        raise scenario.placed(error, "scheduler", "placement")
    return Placing(scheduler, [platform.cores_of(hosts) for hosts in platform.network.switches()])
