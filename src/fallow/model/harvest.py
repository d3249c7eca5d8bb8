"""What a harvest policy sees and what it decides, live and in simulation alike."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from fallow.model.cluster import ClusterRules, Node, NormalJob
from fallow.model.file_server import FileServerView

# Fetches the normal jobs, running and waiting. None where the site hides them.
Gantt = Callable[[], Sequence[NormalJob] | None]


def no_gantt() -> None:
    return None


class BundleRequest(Struct, frozen=True):
    """`count` bundles to submit, each on one node."""

    cores: int
    time_s: float | None  # None only where the cluster has no time limits
    min_time_s: float | None = None  # the scheduler may shorten it to this, to fit a hole
    memory_bytes: int = 0  # 0: memory is not asked for
    gpus: int = 0
    node: str | None = None  # None: wherever the scheduler finds room first
    avoid: tuple[str, ...] = ()
    campaigns: tuple[str, ...] | None = None  # None: any
    most_tasks: int | None = None
    count: int = 1


class BundleView(Struct, frozen=True, gc=False):
    """One of our bundles, waiting or running."""

    tag: str
    request: BundleRequest
    is_running: bool  # otherwise waiting, or submitted and not yet seen
    age_s: float  # since its submission
    node: str | None = None
    spare_cores: int = 0  # cores that could take a task and have been granted none
    left_s: float | None = None
    is_leaving: bool = False


class Demand(Struct, frozen=True):
    """Ready tasks of one campaign that need the same resources."""

    campaign: str
    count: int  # how many more could run at once, within every cap but the policy's own pace
    cores: int = 1
    memory_bytes: int = 0
    max_memory_bytes: int = 0
    gpus: int = 0
    work_s: float | None = None  # the expected times of all that are ready, added up; None until one has ended
    shortest_need_s: float = 0.0  # the time that a bundle must have left to start the shortest
    longest_need_s: float = 0.0
    time_limit_s: float | None = None
    is_alone: bool = False  # each must have a bundle to itself
    avoid: frozenset[str] = frozenset()
    checkpoints: bool = False  # a preempted task keeps its progress
    is_pressing: bool = False  # a deadline needs all of them to start, so all are worth a place in the queue


class HarvestLimits(Struct, frozen=True, kw_only=True):
    """The user's and the operator's settings. The engine holds a decision to them."""

    max_waiting_jobs: int = 32
    max_jobs: int = 500
    bundle_time_s: float = 3600.0
    wakes_nodes: bool = False


class HarvestObservation(Struct, frozen=True, kw_only=True):
    """A read-only view, valid during one `step`."""

    now_s: float
    period_s: float  # since the last step
    nodes: Sequence[Node]
    bundles: Sequence[BundleView]
    demands: Sequence[Demand]  # the most deserving first
    rules: ClusterRules = ClusterRules()
    limits: HarvestLimits = HarvestLimits()
    started: Sequence[BundleView] = ()  # bundles that began to run since the last step
    tasks_done: int = 0  # since the last step
    tasks_preempted: int = 0
    gantt: Gantt = no_gantt  # worked out when called; live, only for a policy class with `reads_gantt = True`
    mean_task_age_s: Callable[[], float] = float  # of our running tasks: the work that a kill would lose
    file_server: FileServerView | None = None  # None where no sensor watches one

    @property
    def total_cores(self) -> int:
        return sum([node.cores for node in self.nodes])

    @property
    def idle_cores(self) -> int:
        """Cores with no job of any kind."""
        return sum([node.idle_cores for node in self.nodes])

    @property
    def running_cores(self) -> int:
        """Cores that our bundles hold."""
        return sum([bundle.request.cores for bundle in self.bundles if bundle.is_running])

    @property
    def waiting_cores(self) -> int:
        """Cores that our bundles wait for. Unconfirmed submissions count, since they may be in the queue."""
        return sum(it.request.cores for it in self.bundles if not it.is_running and not it.is_leaving)

    @property
    def normal_cores(self) -> int:
        """Cores that are neither idle nor ours: held by normal jobs, or out of service."""
        return max(0, self.total_cores - self.idle_cores - self.running_cores)


class Opening(Struct, frozen=True):
    """A task may start if all our tasks on the cluster then hold at most `cores`, and it needs at most `need_s`."""

    cores: int
    need_s: float | None = None  # None: any


class Pace(Struct, frozen=True):
    """Limits on the starts of one campaign's tasks."""

    most_running: int | None = None  # on this cluster
    least_gap_s: float = 0.0  # between two starts on this cluster
    openings: tuple[Opening, ...] | None = None  # a task must fit one of them; None: any may start


class HarvestDecision(Struct, frozen=True, kw_only=True):
    """What to submit and drain, and how fast each campaign may go."""

    submit: Sequence[BundleRequest] = ()
    drain: Sequence[str] = ()  # tags: a waiting bundle is withdrawn, a running one starts nothing more
    pace: Mapping[str, Pace] = {}  # by campaign; holds until the next decision
    # What the tasks of one bundle may read and write together. Its runner suspends those that run ahead of that.
    bundle_bytes_per_s: float | None = None
    reason: str = ""
    pace_reason: str = ""  # for `status`, if it is the pace that tasks wait for
    # It is good for this long, unless a bundle or a normal job comes or goes. The simulator skips those cycles.
    holds_for_s: float = 0.0
    # In control terms, for control.csv and `fallow explain`: what is wanted, what was measured, and what was done.
    reference: float | None = None
    output: float | None = None
    input: float | None = None
    signals: Mapping[str, float] = {}  # whatever else helps to understand the decision


class HarvestPolicy(Protocol):
    """No I/O, no clock and no hidden randomness. The fields of a dataclass are saved and restored as its memory.

    Those that its constructor takes are also its parameters, and one named `reference` may be changed between steps.
    """

    def step(self, seen: HarvestObservation) -> HarvestDecision: ...
