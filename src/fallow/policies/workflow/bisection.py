"""Splits a workflow by recursive spectral bisection, which sees the large shapes that merging neighbours misses.

Averaging a random value over linked tasks, again and again, leaves it smooth along the data. The tasks on the low side
then go to half of the nodes, as far as those have room in each stage.
"""

import random
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.intp]
Floats = NDArray[np.float64]

_AVERAGINGS = 300
_MOST_LINKS_AVERAGED = 20_000_000


class Bisector:
    def __init__(
        self,
        links: Sequence[Mapping[int, float]],
        stages: Sequence[int],
        loads: Sequence[float],
        rooms: Sequence[float],
    ) -> None:
        """`rooms` gives for each stage the load that one node has room for."""
        self._stages, self._loads, self._rooms = np.array(stages), np.array(loads), np.array(rooms)
        self._sources = np.repeat(np.arange(len(links)), [len(neighbours) for neighbours in links])
        self._targets = np.array([other for neighbours in links for other in neighbours], dtype=np.intp)
        self._weights = np.array([weight for neighbours in links for weight in neighbours.values()], dtype=float)
        self._averagings = min(_AVERAGINGS, len(links), _MOST_LINKS_AVERAGED // (1 + len(self._targets)))

    def split(self, count: int, seed: int) -> list[int]:
        draws = random.Random(seed)
        groups = np.zeros(len(self._stages), dtype=np.intp)
        spans = [(0, count)]  # Each is a first group, which holds the tasks, and how many it is to become.
        while spans := [span for span in spans if span[1] > 1]:
            values = self._smoothed(np.array([draws.random() for _ in groups]), groups)
            for first, size in spans:
                members = np.flatnonzero(groups == first)
                if members.size:
                    groups[self._high_side(members, values, size // 2, size)] += size // 2
            spans = [
                half for first, size in spans for half in ((first, size // 2), (first + size // 2, size - size // 2))
            ]
        return [int(group) for group in groups]

    def _smoothed(self, values: Floats, groups: Ints) -> Floats:
        inside = groups[self._sources] == groups[self._targets]
        sources, targets, weights = self._sources[inside], self._targets[inside], self._weights[inside]
        totals = np.bincount(sources, weights, len(values))
        shares = weights / np.maximum(totals[sources], np.finfo(float).tiny) / 2
        own_shares = np.where(totals > 0, 0.5, 1.0)
        for _ in range(self._averagings):
            values = own_shares * values + np.bincount(sources, shares * values[targets], len(values))
        return values

    def _high_side(self, members: Ints, values: Floats, low_nodes: int, nodes: int) -> Ints:
        members = members[np.argsort(values[members], kind="stable")]
        stages, loads = self._stages[members], self._loads[members]
        is_low = loads.cumsum() - loads / 2 < loads.sum() * low_nodes / nodes
        totals = np.bincount(stages, loads, len(self._rooms))
        rooms = np.maximum(self._rooms, totals / nodes)
        wanted = np.bincount(stages, loads * is_low, len(rooms))
        allowed = np.clip(wanted, totals - rooms * (nodes - low_nodes), rooms * low_nodes)
        by_stage = np.argsort(stages, kind="stable")
        stages, loads = stages[by_stage], loads[by_stage]
        before = loads.cumsum() - loads / 2 - (totals.cumsum() - totals)[stages]
        high: Ints = members[by_stage][before > allowed[stages]]
        return high
