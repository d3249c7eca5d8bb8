"""Whether a scenario needs Batsim's machinery, and the jobs that use it."""

from collections.abc import Sequence

from msgspec.structs import replace

from fallow.formats.batsim.workload import SHORTEST_RUN_S
from fallow.formats.scenarios.scenario import Scenario
from fallow.formats.scenarios.sections import ProtocolSection, SchedulerSection, WorkloadSection
from fallow.model.errors import InputError
from fallow.model.jobs import LoggedJob, Workload
from fallow.model.network import Host, Network
from fallow.model.platform import Platform
from fallow.sim.batsim.external import ExternalJobs
from fallow.sim.power.energy import Energy
from fallow.sim.power.meter import Meter

_NOT_WITH_A_SOCKET = ("harvest", "campaign", "power", "node_power", "failure", "reservation")


def network_to_run_on(scenario: Scenario, workload: Workload, platform: Platform) -> Network | None:
    """None if each job's run time and power are known beforehand, which is much faster to simulate."""
    network, kills = platform.network, scenario.section(WorkloadSection).overrun == "kill"
    for host in network.hosts[: network.compute_hosts] if network and not scenario.has("protocol") else ():
        is_stopped = any(host.flops_per_s) and not host.flops_per_s[host.pstate]
        if is_stopped or host.pstate in host.sleep_states:
            cause = f"{host.name} starts in pstate {host.pstate}, in which it does not compute"
            remedy = "give it another, or use an external scheduler"
            raise InputError(cause, remedy, path=network.file if network else None)
    if workload.has_run_times:
        if not (network and kills and any(host.wattages for host in network.hosts)):
            return None
        is_multicore = any(host.cores > 1 for host in network.hosts)
        return network if any(load and (load < 1 or is_multicore) for load in workload.loads.values()) else None
    if not kills:
        error = InputError("these jobs' run times are not known beforehand", 'leave overrun at "kill"')
        raise scenario.placed(error, "workload", "overrun")
    if network is None and not scenario.has("protocol"):
        cause = "profiles that compute or communicate need the speed of their hosts and links"
        remedy = "give --platform a SimGrid file, with no more nodes or cores than it has, or use delay profiles"
        raise InputError(cause, remedy, path=workload.name)
    workload.jobs = [replace(job, run_s=SHORTEST_RUN_S) for job in workload.jobs]
    return network


def external_jobs(
    scenario: Scenario, workload: Workload, jobs: Sequence[LoggedJob], platform: Platform, energy: Energy | None
) -> ExternalJobs:
    for name in filter(scenario.has, _NOT_WITH_A_SOCKET):
        error = InputError(f"[{name}] is not simulated with an external scheduler", "remove it, or the socket")
        raise scenario.placed(error, "protocol", "socket")
    if scenario.section(SchedulerSection) != SchedulerSection():
        error = InputError("the external scheduler takes the place of these settings", "remove them, or the socket")
        raise scenario.placed(error, "scheduler")
    if platform.cores > len(platform.nodes):
        error = InputError("Batsim's protocol gives out whole hosts", "set platform.cores_per_node = 1")
        raise scenario.placed(error, "protocol", "socket")
    network = platform.network or Network("", [Host(node.name) for node in platform.nodes], len(platform.nodes))
    if energy and not all(host.wattages for host in network.hosts[: network.compute_hosts]):
        error = InputError("an external scheduler needs wattages from all hosts or none", "use the platform as it is")
        raise scenario.placed(error, "platform", "file")
    external = ExternalJobs(platform, network, workload, jobs, scenario.section(ProtocolSection))
    if energy:
        energy.meter = external.meter = Meter(energy.nodes)
        energy.policy_name, energy.switches = "external", external.states.log
        energy.before_j = lambda: external.before_j
    return external
