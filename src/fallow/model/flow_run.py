"""What a simulation of workflows is given, and what it records."""

from dataclasses import dataclass, field
from typing import NamedTuple

from fallow.model.workflow import Workflow


@dataclass(frozen=True)
class FlowArrival:
    workflow: Workflow
    arrival_s: float = 0.0
    deadline_s: float | None = None  # On the same clock.


@dataclass(frozen=True)
class FlowWorld:
    """The simulated platform. Policies know the first four."""

    nodes: int  # On an elastic platform, the most.
    cores_per_node: int
    bandwidth_bytes_per_s: float | None = None  # None: transfers are free.
    startup_s: float = 0.0
    run_time_spread: float = 0.0  # The coefficient of variation of a task's run time around its estimate.
    mean_time_to_failure_s: float | None = None  # Of each node.
    failures: tuple[tuple[float, int], ...] = ()  # When, and which node.
    seed: int = 1


class FlowAttempt(NamedTuple):
    flow: int  # Positions among the arrivals, and in that workflow.
    task: int
    node: int
    held_s: float  # From here it holds its cores, and may wait for its inputs.
    start_s: float
    end_s: float
    outcome: str  # done, duplicate (another attempt's result stands too) or lost (cut short)


class NodeLease(NamedTuple):
    node: int
    asked_s: float
    ready_s: float
    end_s: float
    has_failed: bool


class FlowTransfer(NamedTuple):
    source: int
    target: int
    start_s: float
    end_s: float
    moved_bytes: float


@dataclass
class FlowRun:
    arrivals: list[FlowArrival]
    world: FlowWorld
    ends_s: list[float] = field(default_factory=list)  # Of each arrival.
    attempts: list[FlowAttempt] = field(default_factory=list)
    leases: list[NodeLease] = field(default_factory=list)
    transfers: list[FlowTransfer] = field(default_factory=list)
    recomputed_tasks: int = 0
