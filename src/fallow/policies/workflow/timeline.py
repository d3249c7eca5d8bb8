"""When each core of one node is free, for a planner that inserts tasks into gaps."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable
from math import inf

# Sums of run times differ in their last digits, and a task that fills a gap exactly must still fit.
_SLACK_S = 1e-9
_Gap = tuple[float, float, int]  # Its end, its start and its core.


class Timeline:
    def __init__(self, free_from_s: Iterable[float]) -> None:
        self._tails = sorted((time_s, core) for core, time_s in enumerate(free_from_s))
        self.cores = len(self._tails)
        # Two indexes of the same gaps: few are late enough for a late task, and few long enough for an early one.
        self._by_end: list[_Gap] = []
        self._by_length: list[tuple[float, _Gap]] = []

    def earliest_s(self, ready_s: float, time_s: float, cores: int) -> float:
        """The first moment from `ready_s` on at which that many cores stay free for `time_s`."""
        start_s = self._tails[cores - 1][0]
        if start_s <= ready_s:
            return ready_s
        if not self._by_end or self._by_end[-1][0] < ready_s + time_s - _SLACK_S:
            return start_s
        gaps = self._gaps_for(ready_s, time_s)
        if cores == 1:
            return max(ready_s, min([start_s, *[gap[1] for gap in gaps]]))
        gaps += [(inf, free_s, core) for free_s, core in self._tails]
        open_ends_s: list[float] = []
        for end_s, free_s, _ in sorted(gaps, key=lambda gap: gap[1]):
            start_s = max(free_s, ready_s)
            open_ends_s = [open_s for open_s in (*open_ends_s, end_s) if open_s >= start_s + time_s - _SLACK_S]
            if len(open_ends_s) >= cores:
                break
        return start_s

    def reserve(self, start_s: float, time_s: float, cores: int) -> list[int]:
        """Take cores at a time that `earliest_s` gave: gaps first, then the cores that were freed last."""
        taken = []
        for gap in [gap for gap in self._gaps_for(start_s, time_s) if gap[1] <= start_s][:cores]:
            end_s, free_s, core = gap
            del self._by_end[bisect_left(self._by_end, gap)]
            del self._by_length[bisect_left(self._by_length, (end_s - free_s, gap))]
            self._add_gap(free_s, start_s, core)
            self._add_gap(start_s + time_s, end_s, core)
            taken.append(core)
        last = bisect_right(self._tails, (start_s, self.cores))
        first = last - (cores - len(taken))
        tails = self._tails[first:last]
        del self._tails[first:last]
        for free_s, core in tails:
            self._add_gap(free_s, start_s, core)
            insort(self._tails, (start_s + time_s, core))
            taken.append(core)
        return taken

    def _gaps_for(self, ready_s: float, time_s: float) -> list[_Gap]:
        length_s = time_s - _SLACK_S
        end_s = ready_s + length_s
        late, long = bisect_left(self._by_end, (end_s,)), bisect_left(self._by_length, (length_s,))
        if late >= long:
            return [gap for gap in self._by_end[late:] if gap[0] - gap[1] >= length_s]
        return [gap for _, gap in self._by_length[long:] if gap[0] >= end_s]

    def _add_gap(self, start_s: float, end_s: float, core: int) -> None:
        if end_s > start_s + _SLACK_S:
            gap = (end_s, start_s, core)
            insort(self._by_end, gap)
            insort(self._by_length, (end_s - start_s, gap))
