"""Opportunistic shutdown, as Grid'5000 runs it: a node that has been idle for long enough is switched off."""

from dataclasses import dataclass
from math import ceil, inf

from fallow.model.errors import InputError
from fallow.model.node_masks import NodeMasks
from fallow.policies.power.observation import PowerDecision, PowerObservation, PowerPolicy


@dataclass
class Opportunistic(PowerPolicy):
    """With `period_only`, idle nodes are looked at only every `period_s`, counted from the first step."""

    idle_s: float = 600.0
    period_s: float = 300.0
    period_only: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.period_s < inf:
            raise InputError("period must be at least 1s", 'write it like "5m"')

    def begin(self, nodes: NodeMasks, now_s: float) -> int | None:
        self._first_s = now_s
        return None

    def step(self, seen: PowerObservation) -> PowerDecision:
        overdue, next_s = self._overdue(seen)
        return PowerDecision(overdue, 0, next_s)

    def _overdue(self, seen: PowerObservation) -> tuple[int, float]:
        """The nodes to switch off now, and when the next are due."""
        now_s, overdue = seen.now_s, 0
        for since_s, nodes in seen.idle_since:
            due_s = since_s + self.idle_s
            if self.period_only and due_s < inf:
                due_s = self._first_s + ceil((due_s - self._first_s) / self.period_s) * self.period_s
            if due_s > now_s:
                return overdue, due_s
            overdue |= nodes
        return overdue, inf
