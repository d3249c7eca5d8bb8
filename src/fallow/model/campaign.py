"""What a campaign is: the recipe of its tasks, and the terms on which they run."""

import json
from collections.abc import Mapping
from enum import StrEnum
from typing import Any
from urllib.parse import quote, unquote

from msgspec import Struct
from msgspec.structs import asdict, replace

LOCAL = "local"
DEFAULT_MAX_OUTPUT_BYTES = 100_000_000


class Outcome(StrEnum):
    """How an attempt ended."""

    DONE = "done"
    SKIPPED = "skipped"  # its outputs were there already; it did not start
    FAILED = "failed"
    TIMEOUT = "timeout"  # over the task's own time limit
    MEMORY = "memory"  # over the task's own memory limit
    PREEMPTED = "preempted"  # the scheduler, or someone, signalled the bundle
    CHECKPOINTED = "checkpointed"  # preempted, but its progress was saved
    CUT = "cut"  # the bundle's time ran out
    EVICTED = "evicted"  # killed for memory that others wanted
    STOPPED = "stopped"  # by a pause, a cancel or the operator
    LOST = "lost"  # the bundle died without a word

    @property
    def is_preemption(self) -> bool:
        return self is Outcome.PREEMPTED or self is Outcome.CHECKPOINTED


class ClusterTerms(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Terms that hold on one cluster. None: the campaign's own."""

    cores: int | None = None
    gpus: int | None = None
    time_s: float | None = None
    slots: int | None = None  # a cap on this cluster, besides the campaign's on all together
    prologue_id: str | None = None  # names the script that must have succeeded there before tasks start
    has_epilogue: bool = False


_NO_TERMS = ClusterTerms()


class Terms(Struct, frozen=True, kw_only=True):
    """What each task needs, and where and how eagerly the campaign runs. These may change while it runs."""

    clusters: tuple[str, ...] = (LOCAL,)
    fallback: str | None = None  # the cluster for tasks that keep being cut short, or would miss the deadline
    deadline: float | None = None  # seconds since 1970, or on a simulation's clock
    cores: int = 1
    gpus: int = 0
    memory_bytes: int = 0  # 0: no limit
    max_memory_bytes: int = 0
    time_s: float | None = None
    expect_s: float | None = None  # a first guess of a task's length, until some have ended
    retries: int = 0
    requeue_codes: tuple[int, ...] = ()  # exit codes that ask for another run: at once, and after all other tasks
    slots: int | None = None
    priority: int = 0
    weight: float = 1.0
    max_core_s: float | None = None
    max_output_bytes: int = DEFAULT_MAX_OUTPUT_BYTES
    checkpoint_signal: int | None = None  # sent on notice of preemption; None: tasks cannot save their progress
    checkpoint_time_s: float = 10.0  # how long a task may take to save
    protect: str | None = None  # a folder on the file server, to probe
    controller: str | None = None  # None: the cluster's
    controller_parameters: dict[str, Any] = {}
    by_cluster: dict[str, ClusterTerms] = {}

    @property
    def all_clusters(self) -> tuple[str, ...]:
        return self.clusters if self.fallback in (None, *self.clusters) else (*self.clusters, str(self.fallback))

    def only_on(self, place: str) -> ClusterTerms:
        return self.by_cluster.get(cluster_name(place), _NO_TERMS) if self.by_cluster else _NO_TERMS

    def on(self, place: str) -> "Terms":
        """With what a task needs on that cluster."""
        if not self.by_cluster:
            return self
        own = self.only_on(place)
        gpus = self.gpus if own.gpus is None else own.gpus
        return replace(self, cores=own.cores or self.cores, gpus=gpus, time_s=own.time_s or self.time_s)


class ClusterRecipe(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a task does on one cluster. None: as the campaign says."""

    command: str | None = None
    folder: str | None = None  # as written: `~` and variables mean what they mean there
    shell: str | None = None
    env: dict[str, str] | None = None  # on top of the campaign's
    setup: str | None = None
    prologue: str | None = None  # runs once, before the first task there
    prologue_time_s: float | None = None
    epilogue: str | None = None  # runs once, after the campaign's last task
    epilogue_time_s: float | None = None


class Recipe(Struct, frozen=True, kw_only=True):
    """What a task does with its row of parameters."""

    command: str | None  # None: each row is a command
    columns: tuple[str, ...]  # one empty name for plain lines and numbers
    folder: str
    shell: str = "/bin/sh"
    captured: dict[str, str] = {}  # the environment at submission
    env: dict[str, str] = {}
    setup: str = ""
    stdout: str | None = None
    outputs: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()  # sent to clusters that are reached through ssh
    skip_existing: bool = False
    size: str | None = None  # the column that hints at a task's length
    size_of: str | None = None  # or the file whose size does
    umask: int = 0o022
    by_cluster: dict[str, ClusterRecipe] = {}
    cigri_number: int | None = None  # it came from a JDL, so the words of a row are its command's arguments

    def only_on(self, place: str) -> ClusterRecipe:
        return self.by_cluster.get(cluster_name(place), ClusterRecipe())

    def on(self, place: str) -> "Recipe":
        """With that cluster's command and surroundings. `folder` stays the one that declared files belong to."""
        own = asdict(self.only_on(place))
        changes = {field: own[field] for field in ("command", "shell", "setup") if own[field] is not None}
        return replace(self, env=self.env | (own["env"] or {}), **changes)


class TaskPart(Struct, frozen=True):
    file: str
    count: int


class FlowSpec(Struct, frozen=True, kw_only=True):
    """What a workflow has beyond a campaign."""

    file: str = ""  # its tasks, in the campaign's folder
    source: str = ""  # where it was written
    scheduler: str | None = None  # None: the default
    # Seconds since 1970. It only sizes the platform, so hosts' clocks may differ a little.
    deadline: float | None = None


class CampaignSpec(Struct, frozen=True, kw_only=True):
    """One revision of a campaign. Each change by its owner makes the next."""

    id: str
    name: str
    revision: int
    submitted: float  # seconds since 1970 on the submitting host; shown, never compared
    recipe: Recipe
    terms: Terms
    parts: tuple[TaskPart, ...]
    driver: str = "process"  # or "job" or "tick"
    flow: FlowSpec | None = None

    @property
    def total(self) -> int:
        return sum(part.count for part in self.parts)


def local_on(host: str, cluster: str = LOCAL) -> str:
    """A local cluster is tied to the host that it was chosen on, wherever the driver may run later."""
    return f"{cluster}@{host}"


def cluster_name(place: str) -> str:
    """The name that the user gave, without a host or settings."""
    return place.partition("?")[0].partition("@")[0]


def host_of(place: str) -> str:
    return place.partition("?")[0].partition("@")[2]


def with_settings(place: str, settings: Mapping[str, Any]) -> str:
    """Jobs with other settings see other nodes and limits, so to the engine they are on another cluster."""
    plain = place.partition("?")[0]
    return f"{plain}?{quote(json.dumps(settings, sort_keys=True), safe='')}" if settings else plain


def settings_of(place: str) -> dict[str, Any]:
    settings: dict[str, Any] = json.loads(unquote(place.partition("?")[2]) or "{}")
    return settings
