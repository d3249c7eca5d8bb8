"""How many nodes the work under way calls for: the fewest with which every workflow is forecast to end in time."""

import math
from collections import deque
from functools import cache

from fallow.policies.workflow.forecast import ROUNDING, Forecast, Forecaster, share_of_node
from fallow.policies.workflow.observation import FlowDecision, FlowObservation
from fallow.policies.workflow.state import TO_DO, ArrivedFlow

# Without a deadline, a workflow may take this much longer than it would on all the nodes allowed.
_PATIENCE = 0.03
# The share of the time to a deadline that is planned with, since a forecast knows no transfer and no overrun.
_PLANNED_SHARE = 0.85
# A forecast costs in proportion to the tasks left, so it is renewed when this share of them, or of its time, has gone.
_RENEWAL_SHARE = 0.2
_MANY_TASKS, _RENEWAL_SHARE_OF_MANY = 10_000, 0.5


class Sizer:
    def __init__(self) -> None:
        self._targets_s: dict[ArrivedFlow, float | None] = {}
        self._starting_s: deque[float] = deque()  # When each node that was asked for is expected.
        self._waiting: dict[int, float] = {}  # Tasks that could run, with their shares of a node.
        self._waiting_nodes = 0.0
        self._forecast = Forecast({}, [], [])
        self._enough_nodes = 0
        self._ends_until_renewal = 0.0
        self._renewal_s = 0.0

    def note(self, seen: FlowObservation, decision: FlowDecision) -> None:
        """Follow each step of the scheduler."""
        state = seen.state
        self._targets_s.update(dict.fromkeys(seen.arrived))
        self._ends_until_renewal -= len(seen.ended)
        if seen.arrived or seen.returned or seen.abandoned:
            self._ends_until_renewal = 0
        for task in seen.ready + [task for task, _ in seen.startable]:
            if task not in self._waiting and state.status[task] == TO_DO and not state.is_running(task):
                self._waiting[task] = share_of_node(state, task)
                self._waiting_nodes += self._waiting[task]
        for task, _ in decision.start:
            self._waiting_nodes -= self._waiting.pop(task, 0.0)
        while len(self._starting_s) > seen.nodes_starting:
            self._starting_s.popleft()

    def note_acquired(self, seen: FlowObservation, nodes: int) -> None:
        self._starting_s += [seen.now_s + seen.state.platform.startup_s] * nodes

    def nodes_wanted(self, seen: FlowObservation, decision: FlowDecision, ahead_s: float) -> int:
        """Enough for the deadlines, and no more than the work can fill now or within `ahead_s`."""
        state = seen.state
        if self._ends_until_renewal <= 0 or seen.now_s >= self._renewal_s or not state.flows:
            self._renew(seen, decision)
        if not self._targets_s:
            return 0
        if len(state.nodes) - len(state.nodes_with_room) + self._waiting_nodes >= self._enough_nodes:
            return self._enough_nodes  # The usual case under load, known without looking at each node.
        busy_cores = sum([node.cores - node.free_cores for node in state.nodes.values()])
        starting = sum(share_of_node(state, task) for task, _ in decision.start)
        fillable = busy_cores / state.platform.cores_per_node + starting + self._waiting_nodes
        if self._waiting:
            # Cores may be free and yet of no use, when tasks differ in width.
            fillable = max(fillable, len(state.nodes) - self._nodes_with_room(seen) + self._waiting_nodes)
        if fillable < self._enough_nodes:
            fillable = max(fillable, self._forecast.most_busy(seen.now_s + ahead_s / 2, seen.now_s + ahead_s))
        return max(1, min(self._enough_nodes, math.ceil(fillable - ROUNDING)))

    def next_look_s(self, now_s: float, nodes: int, ahead_s: float) -> float | None:
        """When the answer may change though no task ends."""
        if not self._targets_s:
            return None
        rise_s = self._forecast.next_rise_s(now_s + ahead_s, nodes) if ahead_s and nodes < self._enough_nodes else None
        return self._renewal_s if rise_s is None else min(self._renewal_s, rise_s - ahead_s + ROUNDING)

    def _nodes_with_room(self, seen: FlowObservation) -> int:
        cores = seen.state.cores[next(reversed(self._waiting))]
        return sum(seen.state.nodes[number].free_cores >= cores for number in seen.state.nodes_with_room)

    def _renew(self, seen: FlowObservation, decision: FlowDecision) -> None:
        state, now_s, platform = seen.state, seen.now_s, seen.state.platform
        self._targets_s = {flow: target_s for flow, target_s in self._targets_s.items() if flow.tasks_left}
        forecaster = Forecaster(state, self._targets_s, now_s)
        started = {task for task, _ in decision.start}
        self._waiting = {task: share_of_node(state, task) for task in forecaster.ready if task not in started}
        self._waiting_nodes = sum(self._waiting.values())
        tasks_left = sum(flow.tasks_left for flow in self._targets_s)
        nodes_from_s = [now_s] * len(state.nodes) + [max(now_s, time_s) for time_s in self._starting_s]
        nodes_from_s += [now_s + platform.startup_s] * min(platform.max_nodes, tasks_left)

        @cache
        def forecast_on(nodes: int) -> Forecast:
            return forecaster.forecast(nodes_from_s[:nodes])

        most = min(platform.max_nodes, len(nodes_from_s))
        limits_s = self._limits_s(forecast_on(most), now_s)
        too_few, enough = 0, max(1, math.ceil(max(forecast_on(most).busy_nodes) - ROUNDING))
        enough = min(most, enough)
        # The last answer is the likeliest, and two forecasts confirm it.
        guesses = [self._enough_nodes - 1, self._enough_nodes]
        while enough - too_few > 1:
            guess = guesses.pop() if guesses else (too_few + enough) // 2
            if too_few < guess < enough:
                is_in_time = all(end_s <= limits_s[flow] for flow, end_s in forecast_on(guess).ends_s.items())
                too_few, enough = (too_few, guess) if is_in_time else (guess, enough)
        self._enough_nodes, self._forecast = enough, forecast_on(enough)
        share = _RENEWAL_SHARE if tasks_left <= _MANY_TASKS else _RENEWAL_SHARE_OF_MANY
        self._ends_until_renewal = share * tasks_left
        span_s = max(self._forecast.ends_s.values(), default=now_s) - now_s
        age_s = now_s - min((flow.arrival_s for flow in self._targets_s), default=now_s)
        self._renewal_s = now_s + max(share * span_s, _RENEWAL_SHARE**2 * age_s, 1.0)

    def _limits_s(self, fastest: Forecast, now_s: float) -> dict[ArrivedFlow, float]:
        """A target is set once, so that delays do not add up. One that is out of reach becomes the earliest end."""
        limits_s = {}
        for flow, end_s in fastest.ends_s.items():
            target_s = self._targets_s[flow]
            if flow.deadline_s is not None:
                target_s = now_s + _PLANNED_SHARE * (flow.deadline_s - now_s)
            elif target_s is None:
                target_s = self._targets_s[flow] = end_s + _PATIENCE * (end_s - flow.arrival_s)
            limits_s[flow] = max(target_s, end_s + ROUNDING)
        return limits_s
