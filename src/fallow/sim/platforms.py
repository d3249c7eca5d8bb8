"""The platform of a scenario: as given, as the log's header says, or as far as the log's jobs reveal it."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate

from msgspec.structs import replace

from fallow.formats.scenarios.scenario import Scenario
from fallow.formats.scenarios.sections import PlatformSection
from fallow.formats.slurm.sacct import SACCT_COMMAND
from fallow.formats.slurm.sinfo import SINFO_COMMAND
from fallow.formats.workloads import read_platform
from fallow.model.errors import InputError
from fallow.model.hostlist import expand_hostlist
from fallow.model.jobs import LoggedJob, Workload
from fallow.model.limits import MAX_CORES, MAX_NODES
from fallow.model.platform import Node, Platform
from fallow.model.units import counted


def platform_of(scenario: Scenario, workload: Workload | None, default_cores: int = 0) -> tuple[Platform, list[str]]:
    """The platform, and notes on what had to be assumed."""
    section = scenario.section(PlatformSection)
    per_node = section.cores_per_node or 1
    if section.file:
        platform, notes = read_platform(section.file)
        if section.nodes or section.cores_per_node:
            platform = _resized(platform, section.nodes or len(platform.nodes), section.cores_per_node)
        return _within_limit(platform, section.file), notes
    notes, nodes = [], section.nodes
    if not nodes and workload and workload.cores:
        # Batsim counts hosts, and SWF processors.
        nodes = workload.cores if workload.format == "batsim" else -(-workload.cores // per_node)
    elif not nodes and workload and (ran := [job for job in workload.jobs if job.run_s > 0 and job.cores > 0]):
        if not section.cores_per_node and (revealed := _revealed_nodes(ran, workload.name)):
            return _within_limit(revealed, workload.name), [_revealed_note(revealed)]
        cores = max(_peak((job, job.allocated_cores or job.cores) for job in ran), *(job.cores for job in ran))
        nodes = -(-cores // per_node)
        notes.append(
            f"The log does not give the platform's size, so it has the {counted(cores, 'core')} that the jobs used at"
            " most. Give the real size with --set platform.nodes=N."
        )
    nodes = nodes or -(-default_cores // per_node)
    if not nodes:
        raise scenario.placed(InputError("the platform's size is unknown", "set platform.nodes"), "platform")
    if nodes > MAX_NODES or nodes * per_node > MAX_CORES:
        cause = f"{nodes:,} nodes of {counted(per_node, 'core')} is past the limit"
        remedy = f"set platform.nodes and cores_per_node to at most {MAX_NODES:,} nodes and {MAX_CORES:,} cores in all"
        error = InputError(cause, remedy)
        raise scenario.placed(error, "platform") if section.nodes or not workload else error.at(workload.name)
    return Platform.uniform(nodes, per_node), notes


def nodes_of(job: LoggedJob, log_name: str) -> list[str]:
    if job.nodes.endswith("+"):
        cause = f"the node list of job {job.id} is cut short: {job.nodes}"
        raise InputError(cause, f"dump again with: {SACCT_COMMAND}", path=log_name)
    try:
        return expand_hostlist(job.nodes)
    except InputError as error:
        raise InputError(f"job {job.id}: {error.cause}", error.remedy, path=log_name) from None


def _within_limit(platform: Platform, path: str) -> Platform:
    if platform.cores > MAX_CORES:
        raise InputError(f"the platform has more than {MAX_CORES:,} cores", "check the CPU counts", path=path)
    return platform


def _resized(platform: Platform, count: int, cores_per_node: int | None) -> Platform:
    """The file's first nodes, and then copies of its last."""
    added = (replace(platform.nodes[-1], name=f"added{n}") for n in range(1, count - len(platform.nodes) + 1))
    nodes = [replace(node, cores=cores_per_node or node.cores) for node in (*platform.nodes[:count], *added)]
    if not platform.network or count > len(platform.nodes) or (cores_per_node or 1) > 1:
        return Platform(nodes)
    hosts = platform.network.hosts[:count] + platform.network.hosts[len(platform.nodes) :]
    return Platform(nodes, dataclasses.replace(platform.network, hosts=hosts, compute_hosts=count))


def _revealed_nodes(jobs: list[LoggedJob], log_name: str) -> Platform | None:
    """Each node that the jobs name, with the most cores that they used on it at once."""
    if not any(job.nodes for job in jobs) or any(job.nodes.endswith("+") for job in jobs):
        return None
    shares: dict[str, list[tuple[LoggedJob, int]]] = defaultdict(list)
    for job in jobs:
        names = nodes_of(job, log_name)
        for name in names:
            shares[name].append((job, -(-job.cores // len(names))))
        if len(shares) > MAX_NODES:
            raise InputError(f"the jobs name more than {MAX_NODES:,} nodes", "check their node lists", path=log_name)
    names = sorted(shares, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    return Platform(
        [
            Node(name, max(_peak(shares[name]), 1), partitions=tuple(sorted({j.partition for j, _ in shares[name]})))
            for name in names
        ]
    )


def _revealed_note(platform: Platform) -> str:
    return (
        f"The platform is what the jobs reveal: {counted(len(platform.nodes), 'node')}, each with the most cores ever"
        f" used on it. That hides idle capacity. For the real one, run {SINFO_COMMAND} and add --platform nodes.sinfo."
    )


def _peak(uses: Iterable[tuple[LoggedJob, int]]) -> int:
    changes = sorted(
        change
        for job, cores in uses
        if job.start_s is not None
        for change in ((job.start_s, cores), (job.start_s + job.run_s, -cores))
    )
    return max(accumulate(cores for _, cores in changes), default=0)
