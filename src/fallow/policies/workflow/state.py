"""What a workflow policy may look at: the graphs, what is done, the nodes, and where the files lie.

Tasks and files are numbered from 0 across all workflows, in order of arrival. A task is *placed* on a node from the
moment that a decision assigns or starts it there, until it ends or is withdrawn.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fallow.model.workflow import Workflow

# Stands in for an unknown size, so that such a file is still worth keeping on its node.
NOMINAL_SIZE_BYTES = 1_000_000

TO_DO, DONE, ABANDONED = 0, 1, 2


@dataclass(frozen=True)
class FlowPlatform:
    """What is known of the platform beforehand."""

    cores_per_node: int  # Of a node that is yet to be acquired.
    max_nodes: int
    bandwidth_bytes_per_s: float | None = None  # Of each node, each way. None: free, or unknown.
    startup_s: float = 0.0  # From asking for a node to having it.
    # True on a real cluster. A task then fetches its inputs itself, a file that was kept on a node cannot leave it,
    # and no task runs in two places. Otherwise files go from node to node, ahead of the tasks that need them.
    has_shared_storage: bool = False


@dataclass(eq=False, slots=True)
class ArrivedFlow:
    """A workflow that has arrived."""

    workflow: Workflow
    tasks: range
    files: range
    arrival_s: float
    deadline_s: float | None  # On the clock of `now_s`.
    due_s: float  # The deadline, or else the end of its critical path. The earlier, the more urgent.
    tasks_left: int
    work_left_core_s: float  # Estimated, running tasks included.


@dataclass(eq=False, slots=True)
class FlowNode:
    """A node that is ready for tasks. On a real cluster it is a bundle."""

    number: int
    cores: int
    free_cores: int
    running: dict[int, float] = field(default_factory=dict)  # Each task that holds cores, and since when.
    assigned: set[int] = field(default_factory=set)  # Placed here, and not started.
    files: set[int] = field(default_factory=set)
    lacking: dict[int, int] = field(default_factory=dict)  # For a placed task, how many inputs are still to come.
    awaited: dict[int, list[int]] = field(default_factory=dict)  # For a file, the placed tasks that lack it.


class FlowState:
    """Policies only read this. `FlowTracker` keeps it up to date."""

    def __init__(self, platform: FlowPlatform) -> None:
        self.platform = platform
        self.flows: dict[ArrivedFlow, None] = {}  # Those with tasks left, in order of arrival.
        self.nodes: dict[int, FlowNode] = {}
        self.nodes_with_room: set[int] = set()
        # By task.
        self.flow_of: list[ArrivedFlow] = []
        self.parents: list[Sequence[int]] = []
        self.children: list[Sequence[int]] = []
        self.reads: list[Sequence[int]] = []
        self.writes: list[Sequence[int]] = []
        self.cores: list[int] = []
        self.times_s: list[float] = []  # Estimates.
        self.tails_s: list[float] = []
        self.status = bytearray()
        self.parents_left: list[int] = []
        self.places: list[tuple[int, ...]] = []  # More than one node only for a duplicate.
        # By file.
        self.producers: list[int] = []
        self.readers: list[Sequence[int]] = []
        self.sizes_bytes: list[int] = []
        self.holders: list[tuple[int, ...]] = []
        self.stored: set[int] = set()  # On shared storage, where no node's loss touches them.
        self.kept: dict[int, int] = {}  # With shared storage: the files that stay on one node, and that node.

    def is_unplaced(self, task: int) -> bool:
        return self.status[task] == TO_DO and not self.places[task]

    def is_ready(self, task: int) -> bool:
        """Its parents are done, and it is not placed."""
        return not self.parents_left[task] and self.status[task] == TO_DO and not self.places[task]

    def is_startable(self, task: int, node: FlowNode) -> bool:
        """It is assigned to the node, its parents are done, and none of its inputs is still to come."""
        return task in node.assigned and not self.parents_left[task] and task not in node.lacking

    def is_running(self, task: int) -> bool:
        nodes = self.nodes
        return any(number not in nodes or task in nodes[number].running for number in self.places[task])

    def latest_start_s(self, task: int) -> float:
        """For its workflow to end when due, if nothing after it has to wait."""
        return self.flow_of[task].due_s - self.tails_s[task]

    def expected_end_s(self, task: int, now_s: float) -> float:
        """Of a running task. One that has outrun its estimate is given a quarter more than it has had."""
        nodes = (self.nodes[number] for number in self.places[task] if number in self.nodes)
        since_s = min((node.running[task] for node in nodes if task in node.running), default=now_s)
        end_s = since_s + self.times_s[task]
        return end_s if end_s >= now_s else now_s + (now_s - since_s) / 4

    def pin(self, task: int) -> int | None:
        """The only node where the task may run, if one of its inputs is kept there."""
        if self.kept:
            for file in self.reads[task]:
                if file in self.kept:
                    return self.kept[file]
        return None

    def is_needed(self, file: int) -> bool:
        if not self.flow_of[self.producers[file]].tasks_left:
            return False
        return any(self.status[reader] == TO_DO or self.places[reader] for reader in reversed(self.readers[file]))

    def local_bytes(self, task: int) -> dict[int, int]:
        """For each node that holds some of the task's inputs, how much."""
        held_bytes: dict[int, int] = {}
        for file in self.reads[task]:
            for number in self.holders[file]:
                held_bytes[number] = held_bytes.get(number, 0) + self.sizes_bytes[file]
        return held_bytes

    def transfer_s(self, size_bytes: float) -> float:
        """On links that carry nothing else."""
        bandwidth = self.platform.bandwidth_bytes_per_s
        return size_bytes / bandwidth if bandwidth else 0.0
