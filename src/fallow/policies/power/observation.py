"""What a power policy sees and what it decides, live and in simulation alike."""

from collections.abc import Callable, Collection, Mapping, Sequence
from math import inf
from typing import Literal

from msgspec import Struct

from fallow.model.jobs import Job, RunningJob
from fallow.model.node_masks import NodeMasks
from fallow.model.power import EnergyBudget


class PowerObservation(Struct, frozen=True, gc=False):
    """The cluster once the scheduler has started what it can. Valid during `step`.

    Sets of nodes are masks; see `NodeMasks`. They hold only nodes that may be switched and that no job has claimed.
    """

    now_s: float
    nodes: NodeMasks
    # On, with no job.
    idle: int
    # The same by the time from which they have been so, oldest first.
    idle_since: Sequence[tuple[float, int]]
    # Off, or switching off.
    asleep: int
    # Switching on.
    booting: int
    # Switching off, whoever has claimed them.
    halting: int
    # Drawing power without computing: the idle and booting ones, and those that a job holds until its others are on.
    standby: int
    # Cores that no job has claimed, and those of them on nodes that are on or switching on.
    free_cores: int
    warm_cores: int
    # In the queue's order.
    waiting: Sequence[Job]
    # With those whose nodes are still booting, which start later than now.
    running: Collection[RunningJob]
    # Since the last step.
    submitted: Sequence[Job]
    started: Sequence[RunningJob]
    ended: Sequence[RunningJob]
    # What the cluster has drawn since the first step, by its nodes' figures.
    spent_j: float
    # `seen.expected_starts()`: the scheduler's Gantt chart for the first waiting jobs, worked out when called.
    expected_starts: Callable[[], Mapping[Job, float]]
    # `seen.nodes_for(cores)`: the nodes that a job would get now.
    nodes_for: Callable[[int], int]


class PowerDecision(Struct, frozen=True, gc=False):
    """Which nodes to switch, and what jobs may use."""

    # Out of `seen.idle` and `seen.asleep`. A job wakes the nodes that it is given, whatever the policy says.
    switch_off: int = 0
    switch_on: int = 0
    # Asks for a step at this time even if nothing happens. It holds until the next decision.
    wake_s: float = inf
    # With `rations = "cores"`: jobs may hold this many in all, or else one job as many as it needs.
    usable_cores: int | None = None
    # With `rations = "jobs"`: a job to start. Another step follows at once.
    start: Job | None = None


class PowerPolicy:
    """No I/O, no clock and no hidden randomness. This base leaves every node on.

    The keys of a `[power]` section reach the constructor by name; `idle = "10m"` gives `idle_s=600.0`.
    """

    # How the policy holds jobs back, if it does. It then takes the place of the scheduler's EASY backfilling.
    rations: Literal["cores", "jobs"] | None = None
    # Set by a policy that keeps to one.
    budget: EnergyBudget | None = None

    @property
    def switches_nodes(self) -> bool:
        return type(self) is not PowerPolicy

    def begin(self, nodes: NodeMasks, now_s: float) -> int | None:
        """Called once, before any job starts. It may return the first `usable_cores`."""
        return None

    def step(self, seen: PowerObservation) -> PowerDecision:
        """Called whenever a job or a node has changed, and at the last decision's `wake_s`."""
        return PowerDecision()
