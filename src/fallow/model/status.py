"""What a user is told about campaigns and tasks."""

from msgspec import Struct, field

TASK_STATES = ("waiting", "running", "done", "failed", "cancelled")


class TaskCounts(Struct, frozen=True):
    """A campaign's tasks by state."""

    total: int = 0
    done: int = 0
    failed: int = 0
    running: int = 0
    waiting: int = 0
    cancelled: int = 0


class FailureGroup(Struct, omit_defaults=True):
    """Failed tasks with the same cause."""

    cause: str
    stderr_tail: str  # of the first of them
    count: int = 0
    tasks: list[int] = []  # the first few
    names: list[str] = []  # theirs, in a workflow


class CampaignStatus(Struct, frozen=True, kw_only=True):
    """`state` is running, waiting, paused, done, failed (ended with failures) or cancelled."""

    name: str
    state: str
    tasks: TaskCounts = field(default_factory=TaskCounts)
    preemptions: int = 0  # attempts that a preemption cut short
    skipped: int = 0  # of the done tasks, those whose outputs existed, or were not outdated
    cores_held: int = 0
    jobs: int = 0  # bundles that are there for this campaign, waiting or running
    tasks_per_s: float | None = None
    time_left_s: float | None = None
    core_hours: float = 0.0
    wasted_core_hours: float = 0.0
    paused_by: str | None = None  # user, interrupt or fallow
    why: str = ""  # why work is waiting, in words
    notices: tuple[str, ...] = ()
    suggestions: tuple[str, ...] = ()
    failures: tuple[FailureGroup, ...] = ()
    driver: str | None = None  # where the driver runs; None if none is alive
    revision: int = 0

    @property
    def has_ended(self) -> bool:
        return self.state in ("done", "failed", "cancelled") and not self.tasks.running


class TaskStatus(Struct, frozen=True):
    """A task, as `fallow tasks` shows it. `state` is waiting, running, done, failed or cancelled."""

    id: int
    state: str
    exit_code: int | None = None  # of the last attempt; 128 and the signal's number if killed
    attempts: int = 0  # every start
    cluster: str | None = None
    node: str | None = None
    outcome: str | None = None  # of the last attempt that ended
    cause: str | None = None
    run_s: float | None = None
    peak_memory_bytes: int | None = None
    name: str | None = None  # in a workflow
