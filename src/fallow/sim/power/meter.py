"""The record of what the nodes did and drew."""

from collections.abc import Sequence

from fallow.model.node_masks import NodeMasks
from fallow.model.power import PowerReading


class Meter:
    def __init__(self, nodes: NodeMasks) -> None:
        self.readings: list[PowerReading] = []
        # Of computing nodes, what their jobs leave undrawn.
        self.undrawn_w = 0.0
        self._count = nodes.count if nodes.platform.cores > len(nodes.platform.nodes) else int.bit_count
        self.all_idle_w = sum(model.idle_w * nodes.count(kind) for model, kind in nodes.kinds)
        # Each kind's nodes, and what each state draws above idle.
        self._kinds = [
            (kind, [w - it.idle_w for w in (it.computing_w, it.switching_on_w, it.switching_off_w, it.off_w)])
            for it, kind in nodes.kinds
        ]
        self._since_s = self._power_w = self._spent_j = 0.0

    def spent_j(self, now_s: float) -> float:
        return self._spent_j + self._power_w * (now_s - self._since_s)

    def read(self, now_s: float, computing: int, booting: int, halting: int, off: int, switches: int) -> None:
        """From now on, these nodes are in these states and all others idle."""
        count = self._count
        counts = count(computing), count(booting), count(halting), count(off)
        power_w = self.all_idle_w - self.undrawn_w
        for kind, (computing_w, booting_w, halting_w, off_w) in self._kinds:
            own: Sequence[int] = counts
            if len(self._kinds) > 1:
                own = [count(nodes & kind) for nodes in (computing, booting, halting, off)]
            power_w += own[0] * computing_w + own[1] * booting_w + own[2] * halting_w + own[3] * off_w
        self.record(now_s, power_w, switches, counts)

    def record(self, now_s: float, power_w: float, switches: int, counts: Sequence[int]) -> None:
        """The same with the power known, and the number of nodes in each of those states."""
        if self.readings and now_s == self._since_s:
            self.readings.pop()
        self._spent_j += self._power_w * (now_s - self._since_s)
        self._since_s, self._power_w = now_s, power_w
        self.readings.append(PowerReading(now_s, power_w, self._spent_j, switches, *counts))
