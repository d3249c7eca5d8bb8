"""The engine's whole memory, as plain records that are saved one by one when they change.

Every unfinished task is in exactly one place: past `next_fresh`, in a ready lot, a ready or requeued setback, held in
a streak, or granted to one bundle. A failed task is in a failed lot. A done task is nowhere.
A workflow has no lots: each of its tasks has a mark, and the graph says which of those that wait are ready.
"""

from enum import IntEnum
from typing import Any

from msgspec import Struct, field

from fallow.engine.usage import Usage
from fallow.model.campaign import Terms
from fallow.model.cluster import ClusterRules, Fate
from fallow.model.harvest import BundleRequest, Pace
from fallow.model.status import FailureGroup
from fallow.policies.deadline.capacity import Capacity


class Failure(Struct, frozen=True):
    task: int
    cause: str
    stderr_tail: str = ""


class Streak(Struct):
    """Failures in a row on one node, not yet blamed on the tasks or on the node."""

    since_s: float
    held: list[Failure] = []
    succeeded_elsewhere: bool = False


class Avoidance(Struct):
    until_s: float
    cause: str
    tasks: list[int] = []  # forgiven because of it; if one fails elsewhere too, the node was not at fault


class CampaignState(Struct, tag="campaign", kw_only=True):
    id: str
    name: str
    terms: Terms
    revision: int = 0
    total: int = 0
    next_fresh: int = 1  # tasks from here to `total` have never been granted
    done: int = 0
    skipped: int = 0
    failed: int = 0
    preemptions: int = 0
    resumes: int = 0  # how often the user has said to go on
    is_cancelled: bool = False
    paused_by: str | None = None
    pause_reason: str = ""
    failures_before_success: int | None = 0  # None once a task has succeeded, or the user said to go on
    failure_groups: dict[str, FailureGroup] = {}
    usage: Usage = field(default_factory=Usage)
    longest_cut_s: float = 0.0  # of the attempts that were cut short
    core_s: float = 0.0
    wasted_core_s: float = 0.0
    share_s: float = 0.0  # core time over weight: who has least goes next
    served_s: float = 0.0
    progress: list[tuple[float, int]] = []  # recent times and counts of ended tasks
    streaks: dict[str, Streak] = {}
    avoided: dict[str, Avoidance] = {}
    proven_nodes: set[str] = set()
    # Only with several clusters. By cluster: how many tasks succeeded and their mean time; how often it was set aside.
    lengths: dict[str, tuple[int, float]] = {}
    times_aside: dict[str, int] = {}
    prologues_done: set[str] = set()
    epilogues_due: set[str] = set()  # by the clusters' names
    epilogues_failed: dict[str, str] = {}  # with the cause
    capacity: Capacity | None = None  # what its deadline calls for
    blames_tasks: bool = False  # failures are everywhere, so no node is suspected until the next success
    is_flow: bool = False
    barred: int = 0  # tasks that depend on a failed one
    outdated: int = 0  # results that were lost with a node, and no longer count as done
    files_on_nodes: int = 0  # once all is done: the outputs that never came to shared storage


class Mark(IntEnum):
    WAITING = 0  # or granted
    DONE = 1
    FAILED = 2
    BARRED = 3
    AGAIN = 4  # waiting, though it was done: a file that it made was lost


class MarkPage(Struct, tag="marks"):
    """The marks of neighbouring tasks of a workflow, from the one at position `first`, counted from 0."""

    campaign: str
    first: int
    marks: bytearray


class Kept(Struct, tag="kept", frozen=True):
    """Outputs of a workflow's task that are not on shared storage. The task and its outputs go by position."""

    campaign: str
    task: int
    bundle: str | None  # None: they are lost
    outputs: tuple[int, ...]


class Lot(Struct, tag="lot"):
    """A few tasks in a fixed order, the next one last. Small, so that saving a change costs little."""

    campaign: str
    rank: int  # lots with lower ranks go first
    tasks: list[int]
    hints: list[float]  # 0: none
    is_failed: bool = False


class Setback(Struct, tag="setback"):
    """What earlier attempts have taught about one unfinished task."""

    campaign: str
    task: int
    hint: float = 0.0
    is_ready: bool = False
    failures: int = 0  # retries used
    forgiven: int = 0  # failures that were blamed on a node
    losses: int = 0  # attempts cut short from outside
    deaths: int = 0  # of those, the bundle died without a reason
    memory_bytes: int = 0
    need_s: float = 0.0
    is_alone: bool = False
    stale: list[str] = []
    checkpoint: str = ""  # where the latest valid checkpoint lies
    saved_s: float = 0.0  # the run time that it holds, over all attempts
    requeues: int = 0
    due_s: float | None = None  # set while it is requeued
    goes_last: bool = False


class Grant(Struct, array_like=True, omit_defaults=True):
    campaign: str
    task: int
    cores: int
    gpus: int
    memory_bytes: int
    hint: float
    need_s: float
    expected_s: float
    started_s: float | None = None
    printed: dict[str, Any] | None = None  # where its output so far lies
    not_before_s: float = 0.0  # its turn, under a pace
    kept: Kept | None = None  # holds if it succeeds
    after: tuple[int, ...] = ()  # the serial numbers of the grants that must succeed before it starts


class GrantPage(Struct, tag="grants"):
    """A bundle's grants with neighbouring serial numbers. A bundle may hold thousands, of which a step changes few."""

    bundle: str
    grants: dict[int, Grant]


class BundleState(Struct, tag="bundle", kw_only=True):
    name: str  # the tag that its job carries
    cluster: str
    folder: str
    request: BundleRequest
    created_s: float
    heard_s: float  # the last sign of life, from the runner or its first listing
    job_id: str | None = None
    node: str | None = None
    waits_for: str = ""
    is_running: bool = False
    was_listed_running: bool = False
    has_greeted: bool = False
    has_left: bool = False  # the runner said goodbye, so its receipts are complete
    runner_s: float = 0.0  # the runner's own clock at its last receipt
    time_s: float | None = None  # what the scheduler granted
    ends_s: float | None = None
    started_s: float = 0.0  # since when its oldest unstarted grant has been next
    idle_since_s: float | None = None
    room_cores: int | None = None  # what a workstation's owner leaves
    room_why: str = ""
    is_stalled: bool = False  # its tasks outlast their forecasts, so it gets none to hold in hand
    keeps_files: bool = False  # of a workflow, so its last receipts matter even if it holds no grant
    missed_polls: int = 0
    gone_s: float | None = None
    fate: Fate | None = None
    last_serial: int = 0
    tasks_granted: int = 0  # without those that came back unstarted
    core_s: dict[str, float] = {}  # by campaign
    # Grants that were taken back while its cluster was out of reach. A success that comes in first still counts.
    written_off: dict[int, Grant] = {}
    receipts_offset: int = 0
    orders_epoch: int = 0
    # What the runner is told. Recalls and stops reach every serial number up to the one given.
    limits: dict[str, int] = {}
    recall: dict[str, int] = {}
    stop: dict[str, int] = {}
    kill: tuple[int, ...] = ()  # single serial numbers, whose tasks the user has given up
    is_draining: bool = False
    must_cancel: bool = False


class ClusterState(Struct, tag="cluster", kw_only=True):
    name: str
    rules: ClusterRules = field(default_factory=ClusterRules)
    node_count: int = 0
    most_memory_bytes: int | None = None
    polled_s: float | None = None
    decided_s: float | None = None
    poll_errors: int = 0
    poll_error: str = ""
    is_remote: bool = False  # it is reached through ssh
    unreachable_since_s: float | None = None
    submit_errors: int = 0
    submit_error: str = ""
    submit_after_s: float = 0.0
    stillborn: int = 0  # bundles in a row that ended before their runner spoke
    avoided_until_s: dict[str, float] = {}
    litter: list[str] = []  # folders of closed bundles, not yet removed
    started: list[str] = []
    tasks_done: int = 0
    tasks_preempted: int = 0
    # The core time of all attempts that have ended there.
    useful_core_s: float = 0.0  # done, or saved in a checkpoint
    failed_core_s: float = 0.0
    wasted_core_s: float = 0.0  # cut short
    pace: dict[str, Pace] = {}
    last_start_s: dict[str, float] = {}  # the latest turn given out, for each campaign whose starts are spaced
    bundle_bytes_per_s: float | None = None
    pace_reason: str = ""
    probed_folder: str = ""
    baselines_ms: dict[int, float] = {}  # the latency probe's median, for each ten minutes
    unmoved_load: tuple[float, float, float] | None = None  # as `live.sensors.staleness` keeps it
    reason: str = ""
    policy_name: str = ""
    policy_memory: Any = None


Saved = CampaignState | Lot | Setback | MarkPage | Kept | GrantPage | BundleState | ClusterState
# What changed since the last save, by key. None: removed.
Changes = dict[str, Saved | None]
