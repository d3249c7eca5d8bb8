"""Tasks that ask, by their exit code, to be run again. That is not failure, and uses up no retry."""

import heapq

from fallow.engine.ready import ReadyTasks
from fallow.engine.state import Grant, Setback

# A task that only looks whether its input has come must not spin, so its starts get further apart.
_FIRST_GAP_S, _LONGEST_GAP_S = 0.25, 60.0


class Requeued:
    def __init__(self, ready: ReadyTasks) -> None:
        self._ready = ready
        # By when they are due: those that go to the front, and those that wait for all fresh tasks.
        self._heaps: dict[bool, list[tuple[float, int]]] = {False: [], True: []}
        for setback in ready.setbacks.values():
            self._push(setback)

    def __len__(self) -> int:
        return len(self._heaps[False]) + len(self._heaps[True])

    def add(self, grant: Grant, run_s: float, now_s: float, *, goes_last: bool) -> None:
        setback = self._ready.setback(grant.task, grant.hint)
        gap_s = min(_FIRST_GAP_S * (2 ** min(setback.requeues, 10) - 1), _LONGEST_GAP_S)
        setback.requeues += 1
        setback.due_s, setback.goes_last = now_s + gap_s - run_s, goes_last
        self._push(setback)

    def release(self, now_s: float) -> None:
        for goes_last, heap in self._heaps.items():
            while heap and heap[0][0] <= now_s and not (goes_last and self._ready.plain_count):
                setback = self._ready.setbacks[heapq.heappop(heap)[1]]
                setback.due_s = None
                self._ready.put_back(setback.task, setback.hint)

    def _push(self, setback: Setback) -> None:
        if setback.due_s is not None:
            heapq.heappush(self._heaps[setback.goes_last], (setback.due_s, setback.task))
