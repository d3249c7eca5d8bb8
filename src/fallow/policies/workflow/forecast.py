"""How the workflows under way would run on a given number of nodes, by their estimates and without transfers."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from heapq import heapify, heappop, heappush

from fallow.policies.workflow.state import TO_DO, ArrivedFlow, FlowState

_NEW_NODE = -1
ROUNDING = 1e-6  # Of sums of shares of a node.


def share_of_node(state: FlowState, task: int) -> float:
    """With the cores that tasks of its width leave unusable."""
    return 1 / max(1, state.platform.cores_per_node // state.cores[task])


@dataclass(frozen=True)
class Forecast:
    ends_s: dict[ArrivedFlow, float]
    times_s: list[float]
    busy_nodes: list[float]  # From each of those times on.

    def most_busy(self, from_s: float, to_s: float) -> float:
        first = max(0, bisect_right(self.times_s, from_s) - 1)
        return max(self.busy_nodes[first : bisect_right(self.times_s, to_s)], default=0.0)

    def next_rise_s(self, after_s: float, nodes: int) -> float | None:
        """When it first takes more than that many nodes."""
        later = range(bisect_right(self.times_s, after_s), len(self.times_s))
        return next((self.times_s[point] for point in later if self.busy_nodes[point] > nodes + ROUNDING), None)


class Forecaster:
    def __init__(self, state: FlowState, flows: Iterable[ArrivedFlow], now_s: float) -> None:
        self._state, self._now_s = state, now_s
        self._running: list[tuple[float, int]] = []
        self.ready: list[int] = []
        # By task, worked out once for all the forecasts.
        self._missing: dict[int, int] = {}
        self._shares: dict[int, float] = {}
        self._entries: dict[int, tuple[float, int]] = {}  # Of the tasks that have not started, for the queue.
        for task in (task for flow in flows for task in flow.tasks if state.status[task] == TO_DO):
            self._shares[task] = share_of_node(state, task)
            if state.places[task] and state.is_running(task):
                self._running.append((state.expected_end_s(task, now_s), task))
            else:
                self._entries[task] = state.latest_start_s(task), task
                self._missing[task] = state.parents_left[task]
                if not state.parents_left[task]:
                    self.ready.append(task)

    def forecast(self, nodes_from_s: Sequence[float]) -> Forecast:
        """List scheduling by urgency, on nodes that are there from these times on."""
        state, missing, shares, entries = self._state, self._missing.copy(), self._shares, self._entries
        events = self._running + [(time_s, _NEW_NODE) for time_s in nodes_from_s]
        queue = [entries[task] for task in self.ready]
        heapify(events)
        heapify(queue)
        nodes, busy = 0, sum(shares[task] for _, task in self._running)
        outcome = Forecast({}, [self._now_s], [busy])
        while events:
            time_s, task = heappop(events)
            if task == _NEW_NODE:
                nodes += 1
            else:
                busy -= shares[task]
                outcome.ends_s[state.flow_of[task]] = time_s
                for child in state.children[task]:
                    if missing.get(child) == 1:
                        heappush(queue, entries[child])
                    elif child in missing:
                        missing[child] -= 1
            if not events or events[0][0] > time_s:
                while queue and busy + (share := shares[queue[0][1]]) <= nodes + ROUNDING:
                    task = heappop(queue)[1]
                    busy += share
                    heappush(events, (time_s + state.times_s[task], task))
                outcome.times_s.append(time_s)
                outcome.busy_nodes.append(busy)
        return outcome
