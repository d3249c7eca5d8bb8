"""What a cluster says about itself. Whatever it hides is None, never zero."""

from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct

from fallow.model.errors import FallowError


class ClusterUnavailable(FallowError):
    """The scheduler did not answer, or not in a way that can be trusted. Its state is unknown, not empty."""


class LoginNeeded(ClusterUnavailable):
    """ssh would have to ask a person: for a password, a second factor, or trust in a host key."""


class Node(Struct, frozen=True):
    """A node that bundles may use."""

    name: str
    cores: int
    idle_cores: int  # 0 on a node that is down, reserved or asleep
    memory_bytes: int | None = None
    free_memory_bytes: int | None = None  # None where memory is not scheduled
    gpus: int = 0
    idle_gpus: int = 0
    free_for_s: float | None = None  # until a reservation or a waiting job is due; None if none is known
    is_asleep: bool = False

    def could_hold(self, cores: int, memory_bytes: int, gpus: int) -> bool:
        """Whether a task would fit, were the node empty."""
        fits_memory = self.memory_bytes is None or memory_bytes <= self.memory_bytes
        return cores <= self.cores and gpus <= self.gpus and fits_memory


class JobState(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"  # also any state that we do not know: it may hold cores
    SUSPENDED = "suspended"
    ENDING = "ending"
    ENDED = "ended"


class Fate(StrEnum):
    """Why a job ended, as far as its scheduler knows."""

    EXITED = "exited"
    PREEMPTED = "preempted"
    CANCELLED = "cancelled"
    TIME_LIMIT = "time limit"
    OUT_OF_MEMORY = "out of memory"
    NODE_FAILED = "node failed"
    VANISHED = "vanished"


class TaggedJob(Struct, frozen=True):
    """One of fallow's own jobs. Ids get reused, so the tag is what identifies it."""

    tag: str
    id: str
    state: JobState
    fate: Fate | None = None  # may be known before it has ended
    node: str | None = None
    reason: str = ""  # why it waits, in the scheduler's words


class NormalJob(Struct, frozen=True):
    """Anybody's ordinary job, as the scheduler's Gantt chart has it."""

    id: str
    user: str | None
    cores: int
    is_running: bool
    start_s: float | None  # on the observation's clock; for a waiting job a prediction, or None if there is none
    limit_s: float | None  # the time requested
    nodes: tuple[str, ...] = ()  # where it runs or is planned, if that is known


class ClusterRules(Struct, frozen=True, kw_only=True):
    """What a cluster allows a bundle."""

    max_time_s: float | None = None
    memory_per_core_bytes: int | None = None  # what a job gets if it asks for none
    whole_nodes: bool = False  # a bundle takes all that is idle on its node
    has_queue: bool = True  # a bundle can wait for cores to come free
    has_time_limits: bool = True
    is_list_certain: bool = False  # a job that is not listed is gone for sure
    # Where the user's scheduler options say what a task needs:
    task_cores: int = 1  # what that takes of a node
    packs_tasks: bool = True  # whether a job can ask for a multiple of it


class ClusterView(Struct, frozen=True):
    nodes: Sequence[Node]
    jobs: Sequence[TaggedJob]
    rules: ClusterRules = ClusterRules()
    normal_jobs: Sequence[NormalJob] | None = None  # with starts counted from the poll; None if hidden or not asked for


class Submission(Struct, frozen=True):
    """What came of one submission. With neither an id nor `is_refused`, the job may or may not exist."""

    tag: str
    job_id: str | None = None
    error: str = ""
    is_refused: bool = False
    is_node_at_fault: bool = False  # the same job might be taken on another node
