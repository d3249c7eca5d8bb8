"""A workflow is a campaign whose tasks wait for one another, differ in their needs, and are placed by a policy."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from fallow.engine import health
from fallow.engine.bundle import TIME_MARGIN_S, Bundle
from fallow.engine.campaign import UNKNOWN_LENGTH_S, Campaign, Ending
from fallow.engine.cluster import Cluster
from fallow.engine.flow_dispatch import Dispatch
from fallow.engine.flow_graph import FlowGraph
from fallow.engine.flow_record import FlowRecord
from fallow.engine.ready import ReadyTasks
from fallow.engine.state import CampaignState, Changes, Failure, Grant, Kept, Mark, MarkPage, Setback
from fallow.engine.usage import Usage
from fallow.model.campaign import host_of
from fallow.model.task_recipe import Needs, TaskRecipe, graph_of
from fallow.model.workflow import Workflow
from fallow.policies.workflow.observation import FlowPolicy
from fallow.policies.workflow.state import FlowPlatform
from fallow.runner.worklist import EVERY

_MOST_SAMPLED = 2000
# A guess for shared storage. It only tells the policy that moving a file is not free.
_BANDWIDTH_BYTES_PER_S = 125e6


class Offer(NamedTuple):
    """What a bundle can be granted at this moment."""

    may_wait: bool  # for cores, memory or GPUs that other tasks hold
    most_need_s: float
    most_core_s: float | None  # None: the task is not to be held in hand


class Want(NamedTuple):
    """Ready tasks that are alike, and that a new bundle could run."""

    count_of_tasks: int
    needs: Needs
    is_alone: bool
    mean_s: float | None
    need_s: float


class FlowTasks(ReadyTasks):
    """Stands in for a campaign's queue. Until there is a graph, only the marks are kept."""

    def __init__(self, state: CampaignState, record: FlowRecord, setbacks: Iterable[Setback], changes: Changes) -> None:
        super().__init__(state, (), setbacks, changes)
        self.graph: FlowGraph | None = None
        self._record = record

    @property
    def plain_count(self) -> int:
        return 0

    @property
    def count(self) -> int:
        return 0 if self.graph is None else len(self.graph.ready)

    def add(self, count: int, hints: Sequence[float] | None) -> None:
        self._state.total, self._state.next_fresh = count, count + 1
        self._record.begin(count)

    def put_back(self, task: int, hint: float) -> None:
        if task in self.setbacks:
            super().put_back(task, hint)
        if self.graph is not None:
            self.graph.come_back(task - 1)

    def fail(self, task: int, hint: float) -> None:
        self.forget(task)
        self._record.mark(task - 1, Mark.FAILED)
        if self.graph is not None:
            self.graph.fail(task - 1)

    def retry_failed(self) -> None:
        for task in self._record.marked(Mark.FAILED, Mark.BARRED):
            self._record.mark(task, Mark.WAITING)
            self.graph = None

    def clear(self) -> None:
        super().clear()
        self._record.clear()


class FlowCampaign(Campaign):
    """Task numbers count from 1, as everywhere outside; a task's `index` in the graph is one less."""

    def __init__(
        self,
        state: CampaignState,
        changes: Changes,
        saved: Iterable[MarkPage | Kept] = (),
        setbacks: Sequence[Setback] = (),
    ) -> None:
        self.record = FlowRecord(state, saved, changes)
        self._tasks = FlowTasks(state, self.record, setbacks, changes)
        super().__init__(state, changes, self._tasks)
        self.recipes: Sequence[TaskRecipe] = ()
        self._workflow: Workflow | None = None
        self._new_policy: Callable[[], FlowPolicy] | None = None
        self._policy: FlowPolicy | None = None
        self._dispatch: Dispatch
        self._clusters: Mapping[str, Cluster] = {}
        self._now_s = 0.0
        self._usage: dict[str, Usage] = defaultdict(Usage)  # by step; a new driver learns it anew
        self._needs: dict[Needs, Needs] = {}

    def attach(self, recipes: Sequence[TaskRecipe], new_policy: Callable[[], FlowPolicy]) -> None:
        """Give it its tasks, at first and after each change of terms. Nothing is granted before."""
        self.recipes, self._new_policy, self._needs = recipes, new_policy, {}
        self._workflow = graph_of(self.state.name, recipes, least_cores=self.state.terms.cores)
        self._tasks.graph = None

    def needs_of(self, task: int) -> Needs:
        own, terms = self.recipes[task - 1].needs if self.recipes else Needs(), self.state.terms
        if own not in self._needs:
            self._needs[own] = Needs(
                max(own.cores, terms.cores),
                max(own.gpus, terms.gpus),
                max(own.memory_bytes, terms.memory_bytes),
                max(own.time_s, terms.time_s or 0.0),
                max(own.retries, terms.retries),
            )
        return self._needs[own]

    def retries_of(self, task: int) -> int:
        return self.needs_of(task).retries

    def name_of(self, task: int) -> str | None:
        return self.recipes[task - 1].name if self.recipes else None

    def reader_counts(self, task: int) -> list[int]:
        """For each output of the task, how many tasks read it."""
        workflow = self._workflow
        assert workflow is not None
        return [len(workflow.files[file].readers) for file in workflow.writes[task - 1]]

    # What becomes of tasks and files.

    def succeed(self, grant: Grant, ending: Ending) -> None:
        super().succeed(grant, ending)
        index = grant.task - 1
        self.record.mark(index, Mark.DONE)
        if grant.kept is not None:
            self.record.keep(grant.kept)
        if self._tasks.graph is not None:
            self._tasks.graph.succeed(index)
            self._usage[self.recipes[index].step].learn(ending.run_s, 0.0, 0)
        if self.state.done == self.state.total:
            for task in list(self.record.kept):
                self.record.drop(task)

    def shared(self, task: int, position: int) -> None:
        """A runner that is leaving has copied one of the task's outputs to shared storage."""
        if (kept := self.record.kept.get(task - 1)) is not None:
            self.record.keep(replace(kept, outputs=tuple(it for it in kept.outputs if it != position)))

    def restore(self, done: Mapping[int, Sequence[int]], failures: Iterable[Failure]) -> None:
        self.state.done = len(done)
        for task, lost in done.items():
            self.record.mark(task - 1, Mark.DONE)
            self.record.keep(Kept(self.id, task - 1, None, tuple(lost)))
        for failure in failures:
            self._give_up(self.ready.setback(failure.task, 0.0), failure)

    def _give_up(self, setback: Setback, failure: Failure) -> None:
        # However many fail, the tasks that do not depend on them go on.
        self.state.failures_before_success = None
        super()._give_up(setback, failure)

    def _changed(self, index: int, mark: Mark) -> None:
        if mark is Mark.AGAIN:
            self.state.done -= 1
            self.state.outdated += 1
        else:
            self.ready.ready_setbacks.pop(index + 1, None)
            self.ready.forget(index + 1)

    # A round: the policy decides, and then the bundles take what it gave them.

    def advance(
        self, clusters: Mapping[str, Cluster], bundles: Mapping[str, Bundle], now_s: float, *, is_halted: bool
    ) -> None:
        self._clusters, self._now_s = clusters, now_s
        for tag in [tag for tag in self.record.holders if tag in bundles and not self.is_active]:
            # A runner saves its files as it leaves, and these may not be read for a long time.
            bundles[tag].drain()
        if not self.unfinished or self._new_policy is None:
            self._tasks.graph = self._policy = None
            self._give_up_files(bundles)
            return
        places = self.state.terms.all_clusters
        usable = {
            tag: bundle
            for place in places
            if place in clusters
            for tag, bundle in clusters[place].bundles.items()
            if self._is_node(clusters[place], bundle)
        }
        if self._tasks.graph is None:
            self._begin(usable, bundles)
        self._dispatch.follow(usable, bundles)
        self._give_up_files(bundles)
        self._dispatch.begin_round()
        if not is_halted and self.is_active and usable:
            try:
                self._decide()
            except Exception as error:
                self.pause("fallow", f"its scheduler failed: {type(error).__name__}: {error}")
                self._tasks.graph = None

    def _is_node(self, cluster: Cluster, bundle: Bundle) -> bool:
        request = bundle.state.request
        return (
            not bundle.is_leaving
            and cluster.can_order(bundle)
            and request.most_tasks is None
            and (request.campaigns is None or self.id in request.campaigns)
        )

    def _begin(self, usable: Mapping[str, Bundle], bundles: Mapping[str, Bundle]) -> None:
        grants = [
            (tag, it) for tag, bundle in bundles.items() for it in bundle.grants.values() if it.campaign == self.id
        ]
        out = [it.task - 1 for _, it in grants] + [
            it.task - 1 for it in self.ready.setbacks.values() if not it.is_ready
        ]
        workflow = self._workflow
        assert workflow is not None
        graph = self._tasks.graph = FlowGraph(workflow, self.record, out, self._changed)
        self._dispatch, self._policy = Dispatch(graph, self._suits), None
        graph.tracker.add_workflow(workflow, self._now_s)
        self._dispatch.follow(usable, bundles)
        numbers = self._dispatch.numbers
        running = [(grant.task - 1, numbers[tag]) for tag, grant in grants if tag in numbers]
        graph.restore(numbers, running, [grant.kept for _, grant in grants if grant.kept], self._now_s)

    def _give_up_files(self, bundles: Mapping[str, Bundle]) -> None:
        record = self.record
        gone = [tag for tag in record.holders if tag not in bundles or bundles[tag].state.has_left]
        lost = [replace(record.kept[task], bundle=None) for tag in gone for task in sorted(record.holders[tag])]
        for kept in lost:
            record.keep(kept)
        if lost and self._tasks.graph is not None:
            self._tasks.graph.lose(lost)
            self.touch()

    def _decide(self) -> None:
        assert self._new_policy is not None and self._tasks.graph is not None
        dispatch = self._dispatch
        if self._policy is None:
            self._policy = self._new_policy()
            self._tasks.graph.tracker.platform = self._platform()
        rooms = {number: it.state.request.cores - self._cores_in(it) for number, it in dispatch.nodes.items()}
        dispatch.step(self._policy, rooms, self._now_s)
        if (left := dispatch.undecided_count) > 0:
            # Short tasks would wait for the driver longer than they run, so a node is shown more cores than it has.
            share = left / sum(bundle.state.request.cores for bundle in dispatch.nodes.values())
            extras = {
                number: min(
                    self._most_in_hand(bundle), math.ceil(share * bundle.state.request.cores) - min(rooms[number], 0)
                )
                for number, bundle in dispatch.nodes.items()
            }
            if any(extras.values()):
                dispatch.step(self._policy, {number: rooms[number] + extras[number] for number in rooms}, self._now_s)

    def _most_in_hand(self, bundle: Bundle) -> int:
        cluster, cores, mean_s = (
            self._clusters[bundle.state.cluster],
            bundle.state.request.cores,
            self.forecast_s(0.0)[0],
        )
        most = 0 if bundle.state.is_stalled else cluster.most_in_hand(self.state.usage.count, cores)
        return min(most, int(cluster.manner.horizon_s * cores / mean_s)) if mean_s else most

    def _platform(self) -> FlowPlatform:
        clusters = [self._clusters[place] for place in self.state.terms.clusters if place in self._clusters]
        widths = [node.cores for cluster in clusters for node in cluster.nodes]
        widths = widths or [bundle.state.request.cores for bundle in self._dispatch.nodes.values()]
        return FlowPlatform(max(widths), len(widths), _BANDWIDTH_BYTES_PER_S, has_shared_storage=True)

    def _cores_in(self, bundle: Bundle) -> int:
        if bundle.counts.get(self.id, 0) == bundle.counts[EVERY]:
            return bundle.cores
        return sum([grant.cores for grant in bundle.grants.values() if grant.campaign == self.id])

    def _forecast_s(self, index: int, cluster: Cluster) -> tuple[float | None, float]:
        """The task's mean time if known, and the time that a bundle must have left to start it."""
        recipe, setback = self.recipes[index], self.ready.setbacks.get(index + 1)
        mean_s, need_s = recipe.expect_s, recipe.expect_s or 0.0
        if recipe.step in self._usage:
            mean_s, need_s = self._usage[recipe.step].forecast_s(0.0)
        if setback is not None:
            mean_s, need_s = mean_s and max(mean_s, setback.need_s), max(need_s, setback.need_s)
        return mean_s, min(need_s, cluster.longest_need_s(self.needs_of(index + 1).time_s))

    def _needs_now(self, index: int) -> Needs:
        needs, setback = self.needs_of(index + 1), self.ready.setbacks.get(index + 1)
        is_raised = setback is not None and setback.memory_bytes > needs.memory_bytes
        return replace(needs, memory_bytes=setback.memory_bytes) if setback and is_raised else needs

    def _is_large_enough(self, bundle: Bundle, index: int) -> bool:
        request, needs = bundle.state.request, self._needs_now(index)
        fits_memory = not 0 < request.memory_bytes < needs.memory_bytes
        return needs.cores <= request.cores and needs.gpus <= request.gpus and fits_memory

    def _suits(self, bundle: Bundle, index: int) -> bool:
        assert self._tasks.graph is not None
        state, setback, left_s = bundle.state, self.ready.setbacks.get(index + 1), bundle.left_s(self._now_s)
        return (
            self._is_large_enough(bundle, index)
            and self.may_run_on(state.cluster, setback)
            and (setback is None or not setback.is_alone or state.request.most_tasks == 1)
            and (left_s is None or self._forecast_s(index, self._clusters[state.cluster])[1] <= left_s - TIME_MARGIN_S)
            and self._tasks.graph.holders_of_inputs(index) <= {bundle.tag}
            and not ((self.state.avoided or self.state.streaks) and health.is_benched(self, bundle.place))
        )

    def take(self, bundle: Bundle, offer: Offer) -> Grant | None:
        if self._tasks.graph is None:
            return None
        state, cluster = bundle.state, self._clusters[bundle.state.cluster]
        patience_s = 0.0 if cluster.manner.is_driver_away else cluster.manner.horizon_s / 2
        idle_s = 0.0 if state.idle_since_s is None else self._now_s - state.idle_since_s
        is_free = offer.most_core_s is None
        is_idle = is_free and (bundle.tag not in self._dispatch.numbers or (idle_s >= patience_s and not bundle.cores))
        for index in self._dispatch.candidates(bundle, is_free=is_free, is_idle=is_idle):
            needs, (mean_s, need_s) = self._needs_now(index), self._forecast_s(index, cluster)
            mean_s = self.forecast_s(0.0)[0] or UNKNOWN_LENGTH_S if mean_s is None else mean_s
            is_too_long = offer.most_core_s is not None and needs.cores * mean_s > offer.most_core_s
            if is_too_long or need_s > offer.most_need_s or not (offer.may_wait or _has_room(bundle, needs)):
                continue
            self._dispatch.grant(index, bundle, self._now_s)
            if (setback := self.ready.ready_setbacks.get(index + 1)) is not None:
                self.ready.take_setback(setback)
            sizes = needs.cores, needs.gpus, needs.memory_bytes
            kept = self._outputs_to_keep(index, bundle)
            return Grant(self.id, index + 1, *sizes, 0.0, round(need_s, 3), round(mean_s, 5), kept=kept)
        return None

    def _outputs_to_keep(self, index: int, bundle: Bundle) -> Kept | None:
        """Of the files whose readers the policy has put on this node, those that the commands allow to move."""
        assert self._tasks.graph is not None
        workflow, files = self._tasks.graph.workflow, self._tasks.graph.tracker.kept_outputs(index)
        if not files:
            return None
        # What was lost once goes to shared storage, or a node that is often preempted might never get past it.
        # And a remote cluster's files are fetched from its shared storage.
        is_elsewhere = self._clusters[bundle.state.cluster].manner.is_remote
        may_keep = not (host_of(bundle.state.cluster) or is_elsewhere) and self.record.mark_of(index) != Mark.AGAIN
        files = [
            file
            for file in files
            if may_keep
            and (name := workflow.files[file].name) in self.recipes[index].movable
            and all(
                name in self.recipes[reader].movable
                and self.record.mark_of(reader) == Mark.WAITING
                and self._is_large_enough(bundle, reader)
                for reader in workflow.files[file].readers
            )
        ]
        self._dispatch.share_outputs(index, but=files)
        return Kept(self.id, index, bundle.tag, tuple(map(workflow.writes[index].index, files))) if files else None

    def wants(self, cluster: Cluster) -> Iterator[Want]:
        """From a sample, if many are ready. A task whose input lies in a bundle can run nowhere else."""
        if (graph := self._tasks.graph) is None or not graph.ready:
            return
        stride = math.ceil(len(graph.ready) / _MOST_SAMPLED)
        for index in itertools.islice(graph.ready, 0, None, stride):
            setback = self.ready.setbacks.get(index + 1)
            if self.may_run_on(cluster.name, setback) and not graph.holders_of_inputs(index):
                is_alone = setback is not None and setback.is_alone
                yield Want(stride, self._needs_now(index), is_alone, *self._forecast_s(index, cluster))


def _has_room(bundle: Bundle, needs: Needs) -> bool:
    request = bundle.state.request
    return not bundle.counts[EVERY] or (
        needs.cores <= bundle.spare_cores
        and bundle.gpus + needs.gpus <= request.gpus
        and not 0 < request.memory_bytes < bundle.memory_bytes + needs.memory_bytes
    )
