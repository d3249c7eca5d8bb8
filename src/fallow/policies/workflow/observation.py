"""What a workflow policy is told, and what it answers."""

from dataclasses import dataclass, field
from typing import Protocol

from fallow.policies.workflow.state import ArrivedFlow, FlowState

Placement = tuple[int, int]  # A task and a node.


@dataclass(slots=True)
class FlowObservation:
    """The state now, and what changed since the last step.

    Changes come in batches, so a later one may have undone an earlier one: `state` has the last word. A workflow
    may arrive with tasks done or running, as after a restart, and none of its tasks is then listed as a change.
    """

    state: FlowState
    now_s: float = 0.0
    nodes_starting: int = 0  # Asked for, and not here yet.
    arrived: list[ArrivedFlow] = field(default_factory=list)
    joined: list[int] = field(default_factory=list)
    left: list[int] = field(default_factory=list)
    ready: list[int] = field(default_factory=list)  # See `FlowState.is_ready`.
    startable: list[Placement] = field(default_factory=list)  # See `FlowState.is_startable`.
    ended: list[Placement] = field(default_factory=list)  # Gave their cores back, done or not.
    returned: list[int] = field(default_factory=list)  # Need a place again: interrupted, or their output was lost.
    abandoned: list[int] = field(default_factory=list)  # Failed for good, or depend on a task that did.


@dataclass(slots=True)
class FlowDecision:
    """Carried out in the order of the fields."""

    withdraw: list[Placement] = field(default_factory=list)  # Undoes an assignment.
    assign: list[Placement] = field(default_factory=list)  # Will run there, so its inputs go or stay there.
    start: list[Placement] = field(default_factory=list)  # Takes cores now, and waits for any input that it lacks.
    release: list[int] = field(default_factory=list)
    acquire: int = 0  # More nodes, beyond those that are starting.
    nodes_wanted: int | None = None  # In all, if this step sized the platform. Live, nodes come in fractions.
    wake_s: float | None = None  # Step again by then, even if nothing happens. Each decision replaces the last.
    reason: str = ""  # Why nodes are acquired or released.

    def wake_by(self, time_s: float) -> None:
        self.wake_s = time_s if self.wake_s is None else min(self.wake_s, time_s)


class FlowPolicy(Protocol):
    """Places a workflow's tasks on nodes. No I/O, no clock and no hidden randomness."""

    def step(self, seen: FlowObservation) -> FlowDecision:
        """Start only tasks whose parents are done, on nodes that have the cores free, and respect `FlowState.pin`."""
