"""One job per task, which is how the published controllers act."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from fallow.model.cluster import Node
from fallow.model.harvest import BundleRequest, BundleView, Demand, HarvestDecision, HarvestObservation
from fallow.model.units import counted
from fallow.policies.harvest.sizing import Room, bundle_for, task_bytes


class SingleJobs:
    """One cycle's view of our jobs and of the tasks that have none yet, and the jobs to submit for them.

    Where a job gets a whole node, it carries as many tasks as the node runs at once. Where nothing can wait, as on the
    local machine, it carries the whole batch.
    """

    def __init__(self, seen: HarvestObservation) -> None:
        self._seen = seen
        self._submit: list[BundleRequest] = []
        self.submitted_tasks = self.submitted_cores = 0
        self.running_jobs = self.running_cores = 0
        self.waiting: list[BundleView] = []
        unfed = []
        for bundle in seen.bundles:
            if bundle.is_running:
                self.running_jobs += 1
                self.running_cores += bundle.request.cores
                if bundle.spare_cores == bundle.request.cores:
                    unfed.append(bundle)
            elif not bundle.is_leaving:
                self.waiting.append(bundle)
        self.waiting_cores = sum([bundle.request.cores for bundle in self.waiting])
        self._jobless: list[tuple[Demand, int]] = []
        unfed += self.waiting
        for demand in seen.demands:
            left, unfed = _share_out(demand, unfed)
            if left > 0:
                self._jobless.append((demand, left))
        self.withdrawn = [bundle.tag for bundle in unfed if not bundle.is_running]
        limits = seen.limits
        self._job_room = max(0, min(limits.max_waiting_jobs - len(self.waiting), limits.max_jobs - len(seen.bundles)))

    @property
    def most_tasks(self) -> int:
        """How many could be submitted now: a controller's upper limit."""
        tasks = sum([left for _, left in self._jobless])
        return tasks if self._seen.rules.whole_nodes else min(tasks, self._job_room)

    @property
    def most_cores(self) -> int:
        cores, tasks = 0, self.most_tasks
        for demand, left in self._jobless:
            cores += min(left, tasks) * demand.cores
            tasks -= min(left, tasks)
        return cores

    def submit_tasks(self, tasks: int) -> int:
        """Ask for jobs for up to this many tasks, the most deserving first, and return for how many."""
        for demand, left in self._jobless:
            self._place(demand, min(left, tasks - self.submitted_tasks))
        return self.submitted_tasks

    def submit_of(self, campaigns: Collection[str], tasks: int) -> None:
        """Ask for jobs for up to this many more tasks, of these campaigns only."""
        for demand, left in self._jobless:
            if demand.campaign in campaigns:
                tasks -= self._place(demand, min(left, tasks))

    def submit_cores(self, cores: float) -> float:
        """Ask for jobs of up to this many cores, and return what is left over that was too little for a task."""
        for demand, left in self._jobless:
            wanted = int((cores - self.submitted_cores) / demand.cores + 1e-9)
            if self._place(demand, min(left, wanted)) == wanted:
                # Narrower tasks must not take the cores that this one is saving up.
                return max(0.0, cores - self.submitted_cores)
        return 0.0

    def decision(
        self, why: str, *, reference: float | None, output: float | None, input: float, signals: Mapping[str, float]
    ) -> HarvestDecision:
        if self.submitted_tasks:
            why += f": submitted {counted(self.submitted_tasks, 'task')}"
        elif not self._jobless:
            why += "; no task is waiting for a job"
        return HarvestDecision(
            submit=self._submit,
            drain=self.withdrawn,
            reason=why,
            reference=reference,
            output=output,
            input=input,
            signals=signals,
        )

    def _place(self, demand: Demand, tasks: int) -> int:
        if tasks <= 0:
            return 0
        placed = self._in_queue(demand, tasks) if self._seen.rules.has_queue else self._on_idle_nodes(demand, tasks)
        self.submitted_tasks += placed
        self.submitted_cores += placed * demand.cores
        return placed

    def _in_queue(self, demand: Demand, tasks: int) -> int:
        seen = self._seen
        avoid = demand.avoid if seen.limits.wakes_nodes else demand.avoid | {n.name for n in seen.nodes if n.is_asleep}
        node = self._model_node(demand, avoid)
        if node is None:
            return 0
        room = Room(node.cores, node.memory_bytes, node.gpus, None)
        per_job = 1
        if seen.rules.whole_nodes and not demand.is_alone:
            per_job = max(1, room.slots(demand, task_bytes(demand, node, seen)))
        request = replace(bundle_for(demand, 1, node, room, seen), node=None, avoid=tuple(sorted(avoid)))
        full, rest = divmod(tasks, per_job)
        return self._add(request, demand, per_job, full) + self._add(request, demand, rest, 1)

    def _model_node(self, demand: Demand, avoid: frozenset[str]) -> Node | None:
        """The node to size a job by, so that it fits wherever the task does."""
        fitting = (
            node
            for node in self._seen.nodes
            if node.name not in avoid and node.could_hold(demand.cores, demand.memory_bytes, demand.gpus)
        )
        first = next(fitting, None)
        if first is None or (first.memory_bytes is None and not self._seen.rules.whole_nodes):
            return first
        return min(first, *fitting, first, key=lambda node: (node.cores, node.memory_bytes or 0))

    def _on_idle_nodes(self, demand: Demand, tasks: int) -> int:
        seen, placed = self._seen, 0
        taken = {request.node for request in (*self._submit, *(bundle.request for bundle in self.waiting))}
        for node in seen.nodes:
            room = Room.on_node(node)
            is_free = node.name not in taken and node.name not in demand.avoid
            if placed < tasks and is_free and room.slots(demand, task_bytes(demand, node, seen)):
                request = bundle_for(demand, 1, node, room, seen)
                placed += self._add(request, demand, 1 if demand.is_alone else tasks - placed, 1)
        return placed

    def _add(self, request: BundleRequest, demand: Demand, tasks_each: int, jobs: int) -> int:
        jobs = min(jobs, self._job_room) if tasks_each else 0
        if jobs:
            self._job_room -= jobs
            self._submit.append(replace(request, campaigns=(demand.campaign,), most_tasks=tasks_each, count=jobs))
        return jobs * tasks_each


def free_cores(seen: HarvestObservation) -> int:
    """The idle cores, with those of sleeping nodes where jobs may wake them."""
    if seen.limits.wakes_nodes:
        return sum([node.cores if node.is_asleep else node.idle_cores for node in seen.nodes])
    return seen.idle_cores


def _share_out(demand: Demand, bundles: list[BundleView]) -> tuple[int, list[BundleView]]:
    """How many of the demand's tasks these jobs leave over, and the jobs that it does not need."""
    left, others = demand.count, []
    for bundle in bundles:
        request = bundle.request
        if (
            left > 0
            and (request.campaigns is None or demand.campaign in request.campaigns)
            and request.cores >= demand.cores
            and request.gpus >= demand.gpus
            and not 0 < request.memory_bytes < demand.memory_bytes
        ):
            left -= request.most_tasks or request.cores // demand.cores
        else:
            others.append(bundle)
    return left, others
