"""From OAR's resources and jobs to nodes, their holes, and the normal jobs that bear on them."""

import math
from collections import defaultdict
from collections.abc import Iterable

from fallow.clusters.batch import BUNDLE_TAG
from fallow.clusters.oar.options import OarsubOptions
from fallow.clusters.oar.replies import Job, Resource, memory_per_core_bytes
from fallow.clusters.oar.survey import Survey
from fallow.model.cluster import JobState, Node, NormalJob
from fallow.model.harvest import BundleRequest

# As shipped, OAR plans no job into a hole under 5 minutes, and keeps a minute free after each job.
# Half a minute more is for the time until it has seen ours.
_SHORTEST_HOLE_S, _GAP_S = 300.0, 90.0


def by_node(resources: Iterable[Resource]) -> dict[str, list[Resource]]:
    nodes = defaultdict(list)
    for resource in resources:
        nodes[resource.node].append(resource)
    return nodes


class Layout:
    """The part of a cluster that its settings give to fallow."""

    def __init__(self, survey: Survey, options: OarsubOptions) -> None:
        self._survey = survey
        self._options = options
        matching = survey.matching
        self.resources = by_node(
            it
            for it in survey.resources
            if (it.takes_best_effort or not options.is_best_effort) and (matching is None or it.id in matching)
        )
        self._node_of = {it.id: name for name, resources in self.resources.items() for it in resources}
        self._core_bytes = {
            name: memory_per_core_bytes(resources)
            for name, resources in by_node(survey.resources).items()
            if name in self.resources
        }

    def nodes(self, overhead_s: float, *, wakes_nodes: bool) -> list[Node]:
        """`overhead_s` is the part of a job's walltime that its runner cannot use."""
        survey = self._survey
        held = {it for job in survey.jobs if job.state is not JobState.WAITING for it in job.resources or ()}
        due: dict[int, float] = {it.id: end for it in survey.resources if (end := it.available_until or 0) > survey.now}
        for job in map(self._as_planned, survey.jobs):
            if job.state is JobState.WAITING and not job.is_best_effort and job.start is not None:
                due |= {it: min(job.start, due.get(it, math.inf)) for it in job.resources or ()}
        nodes = []
        for name, resources in self.resources.items():
            idle = [
                it
                for it in resources
                if it.id not in held
                and not it.is_draining
                and (it.state == "Alive" or (wakes_nodes and it.is_asleep(survey.now)))
            ]
            holes_s = {it.id: due.get(it.id, math.inf) - survey.now for it in idle}
            # Cores that are about to be taken must not bar the node's others.
            idle = [it for it in idle if holes_s[it.id] >= _SHORTEST_HOLE_S] or idle
            hole_s = min((holes_s[it.id] for it in idle), default=math.inf)
            free_for_s = max(0.0, hole_s - _GAP_S - overhead_s) if hole_s >= _SHORTEST_HOLE_S else 0.0
            core_bytes, idle_ids = self._core_bytes[name], {it.id for it in idle}
            gpus = {it.gpu for it in resources} - {None}
            node = Node(
                name=name,
                cores=len(resources),
                idle_cores=len(idle),
                memory_bytes=core_bytes and core_bytes * len(resources),
                free_memory_bytes=core_bytes and core_bytes * len(idle),
                gpus=len(gpus),
                idle_gpus=len(gpus - {it.gpu for it in resources if it.id not in idle_ids}),
                free_for_s=free_for_s if hole_s < math.inf else None,
                is_asleep=all(it.is_asleep(survey.now) for it in resources),
            )
            nodes.append(node)
        return nodes

    def _as_planned(self, job: Job) -> Job:
        return (self._survey.planned or {}).get(job.id, job) if job.state is JobState.WAITING else job

    def normal_jobs(self) -> list[NormalJob] | None:
        """None if the chart would be incomplete, and so mislead."""
        survey, found = self._survey, []
        if survey.planned is None:
            return None
        for job in map(self._as_planned, survey.jobs):
            if job.is_best_effort or BUNDLE_TAG.fullmatch(job.name) or job.state is JobState.ENDING:
                continue
            nodes = [self._node_of[it] for it in job.resources or () if it in self._node_of]
            # One that the scheduler has not sized is new, on hold or cannot run.
            if cores := len(nodes) if job.resources else job.width:
                start_s = None if job.start is None else job.start - survey.now
                limit_s = survey.planned.get(job.id, job).walltime_s
                is_running, where = job.state is not JobState.WAITING, tuple(sorted(set(nodes)))
                found.append(NormalJob(job.id, job.user, cores, is_running, start_s, limit_s, where))
        return found

    def node_of(self, job: Job) -> str | None:
        return next((self._node_of[it] for it in sorted(job.resources or ()) if it in self._node_of), None)

    @property
    def plain_cores(self) -> tuple[str, int] | None:
        """The unit and the count of what a task asks for, if that is just cores of one node."""
        plain = self._options.plain_cores if self._options.resources else ("resource_id", 1)
        return plain if plain and plain[1] <= max(map(len, self.resources.values())) else None

    @property
    def task_cores(self) -> int:
        """About how many of a node's cores the user's request for resources takes."""
        if plain := self.plain_cores:
            return plain[1]
        levels = self._options.levels

        def on(node: list[Resource]) -> int:
            units = math.prod(count or len(node) for _, count in levels)
            units_on_node = len({it.fields.get(levels[-1][0], it.id) for it in node})
            return min(len(node), units * (len(node) // units_on_node))

        return min(map(on, self.resources.values()))

    def request_for(self, request: BundleRequest) -> tuple[str, str | None]:
        """The resources to ask for, and on which node."""
        if (plain := self.plain_cores) is None:
            return self._options.resources, None
        nodes = [
            (node, self._core_bytes[name]) for name, node in self.resources.items() if request.node in (None, name)
        ]
        # Memory goes with cores, so tasks that need much of it take more cores than they use.
        shares = [min(len(node), -(-request.memory_bytes // core_bytes)) for node, core_bytes in nodes if core_bytes]
        cores = max(request.cores, min(shares, default=0))
        if not request.gpus:
            return f"/network_address=1/{plain[0]}={cores}", request.node
        # Each GPU comes with its cores. Asking for only some of them would let another job in on the same device.
        tied = ([it.gpu for it in node if it.gpu is not None] for node, _ in nodes)
        gpus = [min(len(set(it)), math.ceil(cores * len(set(it)) / len(it))) for it in tied if it]
        return f"/network_address=1/gpu={max(request.gpus, min(gpus, default=0))}", request.node
