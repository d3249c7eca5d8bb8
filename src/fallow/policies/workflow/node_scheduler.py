"""A node's own scheduler: gives the tasks that can start there to its cores, the most urgent first."""

from heapq import heapify, heappop, heappush

from fallow.policies.workflow.state import FlowNode, FlowState


class NodeScheduler:
    def __init__(self, state: FlowState, node: FlowNode) -> None:
        self._state, self._node = state, node
        self._heap: list[tuple[float, int]] = []  # May hold tasks that have left `waiting`.
        self.waiting: dict[int, None] = {}  # In the order in which they came.
        self.backlog_core_s = 0.0

    def add(self, task: int) -> None:
        if task not in self.waiting:
            self.waiting[task] = None
            self.backlog_core_s += self._state.times_s[task] * self._state.cores[task]
            heappush(self._heap, (self._state.latest_start_s(task), task))

    def remove(self, task: int) -> None:
        if task not in self.waiting:
            return
        del self.waiting[task]
        self.backlog_core_s -= self._state.times_s[task] * self._state.cores[task]
        if len(self._heap) > 2 * len(self.waiting) + 16:
            self._heap = [entry for entry in self._heap if entry[1] in self.waiting]
            heapify(self._heap)

    def first(self) -> tuple[float, int] | None:
        """The most urgent task, after its latest start."""
        while self._heap:
            task = self._heap[0][1]
            if task in self.waiting and self._state.is_startable(task, self._node):
                return self._heap[0]
            heappop(self._heap)
            self.remove(task)
        return None

    def wait_s(self, task: int, starting: list[int], now_s: float) -> float:
        """How long the task would wait here if it came last, behind those that run and those that start now."""
        state, node = self._state, self._node
        ends_s = [state.expected_end_s(running, now_s) for running in node.running]
        ends_s += [now_s + state.times_s[other] for other in starting]
        others_core_s = max(0.0, self.backlog_core_s - state.times_s[task] * state.cores[task])
        return min(ends_s, default=now_s) - now_s + others_core_s / node.cores
