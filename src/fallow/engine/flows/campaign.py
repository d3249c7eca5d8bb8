"""A workflow is a campaign whose tasks wait for one another, differ in their needs, and are placed by a policy."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from fallow.engine.bundle import Bundle
from fallow.engine.campaign import UNKNOWN_LENGTH_S, Campaign, Ending
from fallow.engine.cluster import Cluster
from fallow.engine.flows.dispatch import Dispatch
from fallow.engine.flows.graph import FlowGraph
from fallow.engine.flows.needs import FlowNeeds
from fallow.engine.flows.record import FlowRecord
from fallow.engine.flows.tasks import FlowTasks
from fallow.engine.state import CampaignState, Changes, Failure, Grant, Kept, Mark, MarkPage, Setback
from fallow.model.campaign import host_of
from fallow.model.task_recipe import Needs, TaskRecipe
from fallow.model.workflow import Workflow
from fallow.policies.workflow.observation import FlowPolicy
from fallow.policies.workflow.state import FlowPlatform

_MOST_SAMPLED = 2000
# A guess for shared storage. It only tells the policy that moving a file is not free.
_BANDWIDTH_BYTES_PER_S = 125e6


class Outline(NamedTuple):
    """What the driver reads from the workflow's files."""

    workflow: Workflow
    needs: FlowNeeds
    new_policy: Callable[[], FlowPolicy]
    deadline_s: float | None


class Offer(NamedTuple):
    """What a bundle can be granted at this moment."""

    may_wait: bool  # for cores, memory or GPUs that other tasks hold
    most_need_s: float
    most_core_s: float | None  # None: the task is not to be held in hand


class Want(NamedTuple):
    """Ready tasks that are alike, and that a new bundle could run."""

    tasks: int
    needs: Needs
    is_alone: bool
    mean_s: float | None
    need_s: float


class FlowCampaign(Campaign):
    """A `task` counts from 1, as everywhere outside; its `index` in the graph is one less."""

    def __init__(
        self, state: CampaignState, changes: Changes, saved: Iterable[MarkPage | Kept], setbacks: Sequence[Setback]
    ) -> None:
        self._record = FlowRecord(state, saved, changes)
        self._tasks = FlowTasks(state, self._record, setbacks, changes)
        super().__init__(state, changes, self._tasks)
        self.outline: Outline | None = None
        self._policy: FlowPolicy | None = None
        self._dispatch: Dispatch  # there is one whenever there is a graph

    def attach(self, outline: Outline) -> None:
        """At first, and after each change of terms. Nothing is granted before."""
        self.outline, self._tasks.graph = outline, None

    def detach(self) -> None:
        """Let go of all that `attach` led to."""
        self.outline = self._tasks.graph = self._policy = None
        vars(self).pop("_dispatch", None)

    @property
    def recipes(self) -> Sequence[TaskRecipe]:
        return () if self.outline is None else self.outline.needs.recipes

    def retries_of(self, task: int) -> int:
        return super().retries_of(task) if self.outline is None else self.outline.needs.of(task - 1).retries

    def name_of(self, task: int) -> str | None:
        return None if self.outline is None else self.outline.workflow.tasks[task - 1].name

    @property
    def grantable(self) -> int:
        has_followers = self._tasks.graph is not None and self._dispatch.followers
        return self.tasks_left - self.granted if has_followers else self.ready.count

    # What becomes of tasks and files.

    def succeed(self, grant: Grant, ending: Ending) -> None:
        super().succeed(grant, ending)
        index = grant.task - 1
        self._record.mark(index, Mark.DONE)
        if grant.kept is not None:
            self._record.keep(grant.kept)
        if self.outline is not None:
            self.outline.needs.learn(index, ending.run_s)
        if self._tasks.graph is not None:
            self._tasks.graph.succeed(index)
            self._dispatch.followers.done(index)
        if self.state.done == self.state.total:
            self.state.files_on_nodes = sum(len(kept.outputs) for kept in self._record.kept.values())
            self._record.drop_all()

    def shared(self, task: int, position: int) -> None:
        """A runner that is leaving has copied one of the task's outputs to shared storage."""
        if (kept := self._record.kept.get(task - 1)) is not None:
            self._record.keep(replace(kept, outputs=tuple(it for it in kept.outputs if it != position)))

    def restore(self, done: Mapping[int, Sequence[int]], failures: Iterable[Failure]) -> None:
        self.state.done = len(done)
        for task, lost in done.items():
            self._record.mark(task - 1, Mark.DONE)
            self._record.keep(Kept(self.id, task - 1, None, tuple(lost)))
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
            self.state.skipped = min(self.state.skipped, self.state.done)
        else:
            self.ready.ready_setbacks.pop(index + 1, None)
            self.ready.forget(index + 1)

    # A round: the policy decides, and then the bundles take what it gave them.

    def advance(
        self, clusters: Mapping[str, Cluster], bundles: Mapping[str, Bundle], now_s: float, *, is_halted: bool
    ) -> None:
        if not self.is_active:
            # A runner saves its files as it leaves, and these may not be read for a long time.
            for tag in self._record.holders.keys() & bundles.keys():
                bundles[tag].drain()
        if not self.unfinished or self.outline is None:
            self._tasks.graph = self._policy = None
            self._record.give_up_files_of_gone(bundles)
            return
        own = [clusters[place] for place in self.state.terms.all_clusters if place in clusters]
        usable = {tag: it for cluster in own for tag, it in cluster.bundles.items() if self._is_node(cluster, it)}
        graph = self._tasks.graph or self._begin(self.outline, usable, bundles, now_s)
        self._dispatch.follow(usable, bundles)
        graph.lose(self._record.give_up_files_of_gone(bundles))
        self._dispatch.begin_round(now_s)
        if is_halted or not self.is_active:
            return
        try:
            if self._policy is None and (platform := _platform_of(own, usable.values())) is not None:
                self._policy, graph.tracker.platform = self.outline.new_policy(), platform
            if self._policy is not None:
                self._dispatch.decide(self._policy)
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

    def _begin(
        self, outline: Outline, usable: Mapping[str, Bundle], bundles: Mapping[str, Bundle], now_s: float
    ) -> FlowGraph:
        grants = [(tag, it) for tag in bundles for it in bundles[tag].grants.values() if it.campaign == self.id]
        out = [it.task - 1 for it in self.ready.setbacks.values() if not it.is_ready]
        graph = FlowGraph(outline.workflow, self._record, [*out, *(it.task - 1 for _, it in grants)], self._changed)
        graph.tracker.add_workflow(outline.workflow, now_s, outline.deadline_s)
        self._tasks.graph, self._dispatch, self._policy = graph, Dispatch(self.id, graph, outline.needs), None
        self._dispatch.follow(usable, bundles)
        numbers = self._dispatch.numbers
        running = [(grant.task - 1, numbers[tag]) for tag, grant in grants if tag in numbers]
        graph.restore(numbers, running, [grant.kept for _, grant in grants if grant.kept], now_s)
        return graph

    def take(self, cluster: Cluster, bundle: Bundle, offer: Offer, now_s: float) -> Grant | None:
        if self._tasks.graph is None or self.outline is None:
            return None
        manner, dispatch, all_needs = cluster.manner, self._dispatch, self.outline.needs
        # Sooner than the engine would send it home.
        patience_s = 0.0 if manner.is_driver_away else manner.horizon_s / 2
        idle_s = 0.0 if bundle.state.idle_since_s is None else now_s - bundle.state.idle_since_s
        is_idle = bundle.tag not in dispatch.numbers or (idle_s >= patience_s and not bundle.cores)
        for index, after in dispatch.candidates(bundle, is_in_hand=offer.most_core_s is not None, is_idle=is_idle):
            needs, (mean_s, need_s) = all_needs.of(index), all_needs.forecast_s(index, cluster)
            mean_s = mean_s or self.forecast_s(0.0)[0] or UNKNOWN_LENGTH_S
            is_too_long = offer.most_core_s is not None and needs.cores * mean_s > offer.most_core_s
            if is_too_long or need_s > offer.most_need_s or not (offer.may_wait or all_needs.fits_now(index, bundle)):
                continue
            dispatch.grant(index, bundle)
            if (setback := self.ready.ready_setbacks.get(index + 1)) is not None:
                self.ready.take_setback(setback)
            sizes = needs.cores, needs.gpus, needs.memory_bytes
            kept = self._outputs_to_keep(self._tasks.graph, all_needs, index, cluster, bundle)
            bundle.state.keeps_files = bundle.state.keeps_files or kept is not None
            return Grant(self.id, index + 1, *sizes, 0.0, round(need_s, 3), round(mean_s, 5), kept=kept, after=after)
        return None

    def _outputs_to_keep(
        self, graph: FlowGraph, needs: FlowNeeds, index: int, cluster: Cluster, bundle: Bundle
    ) -> Kept | None:
        """Of the files whose readers the policy has put on this node, those that can stay there."""

        def can_stay(file: int) -> bool:
            name, readers = graph.workflow.files[file].name, graph.workflow.files[file].readers
            # The groups were made for whole nodes. A smaller bundle must not tie more readers than it can run at once.
            cores = min(sum(needs.of(it).cores for it in readers), graph.tracker.platform.cores_per_node)
            return (
                cores <= bundle.state.request.cores
                and all(name in needs.recipes[it].movable for it in (index, *readers))
                # What was lost once goes to shared storage, or a task that is often preempted might never get it.
                and all(self._record.mark_of(it) == Mark.WAITING and needs.fits(it, bundle) for it in (index, *readers))
            )

        if not (proposed := graph.tracker.kept_outputs(index)):
            return None
        # This machine has no other node to spare, and a remote cluster's files are fetched from its shared storage.
        files = [] if host_of(cluster.name) or cluster.state.is_remote else list(filter(can_stay, proposed))
        graph.tracker.keep_only(index, files)
        return Kept(self.id, index, bundle.tag, tuple(map(graph.tracker.writes[index].index, files))) if files else None

    def wants(self, cluster: Cluster) -> Iterator[Want]:
        """From a sample, if many are ready. A task whose input lies in a bundle can run nowhere else."""
        if (graph := self._tasks.graph) is None or self.outline is None or not graph.ready:
            return
        needs, dispatch, cores_left = self.outline.needs, self._dispatch, math.inf
        if dispatch.nodes_wanted is not None:
            cores_left = dispatch.nodes_wanted * graph.tracker.platform.cores_per_node
            cores_left -= sum(bundle.state.request.cores for bundle in dispatch.nodes.values())
        stride = math.ceil(len(graph.ready) / _MOST_SAMPLED) if math.isinf(cores_left) else 1
        for index in itertools.islice(graph.ready, 0, None, stride):
            setback = self.ready.setbacks.get(index + 1)
            if self.may_run_on(cluster.name, setback) and not graph.holders_of_inputs(index):
                if cores_left <= 0:
                    return
                cores_left -= needs.of(index).cores
                is_alone = setback is not None and setback.is_alone
                yield Want(stride, needs.of(index), is_alone, *needs.forecast_s(index, cluster))


def _platform_of(clusters: Sequence[Cluster], bundles: Iterable[Bundle]) -> FlowPlatform | None:
    """None until a cluster has answered."""
    widths = [node.cores for cluster in clusters for node in cluster.nodes] or [it.usable_cores for it in bundles]
    if not any(widths):
        return None
    startup_s = max(cluster.manner.cycle_s for cluster in clusters)
    return FlowPlatform(max(widths), len(widths), _BANDWIDTH_BYTES_PER_S, startup_s, has_shared_storage=True)
