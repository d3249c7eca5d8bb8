"""Graham's list scheduling: a free core takes the first task of the list that is ready."""

from collections.abc import Callable
from heapq import heappop, heappush

from fallow.model.errors import unknown_name
from fallow.policies.workflow.observation import FlowDecision, FlowObservation
from fallow.policies.workflow.state import FlowState

# Lowest first. Ties go by the order in which the tasks arrived and are written.
ORDERS: dict[str, Callable[[FlowState, int], float]] = {
    "arrival": lambda state, task: 0.0,
    "critical-path": lambda state, task: -state.tails_s[task],
    "longest": lambda state, task: -state.times_s[task],
    "shortest": lambda state, task: state.times_s[task],
    "deadline": FlowState.latest_start_s,
}


class ListScheduler:
    """Leaves no core free that a ready task could use. Among nodes with room, it prefers the one with the inputs."""

    def __init__(self, order: str = "arrival") -> None:
        if order not in ORDERS:
            raise unknown_name("order", order, ORDERS)
        self._key = ORDERS[order]
        # A heap for each width and pin, so that tasks that fit nowhere are passed over all at once.
        self._queues: dict[tuple[int, int | None], list[tuple[float, int]]] = {}

    def step(self, seen: FlowObservation) -> FlowDecision:
        state = seen.state
        ready = seen.ready + [task for flow in seen.arrived for task in flow.tasks if state.is_ready(task)]
        for task in ready:
            queue = self._queues.setdefault((state.cores[task], state.pin(task)), [])
            heappush(queue, (self._key(state, task), task))
        started: dict[int, int] = {}
        free = {number: state.nodes[number].free_cores for number in state.nodes_with_room} if self._queues else {}
        open_queues = dict(self._queues)
        while free and open_queues:
            (cores, pin), queue = min(open_queues.items(), key=lambda item: item[1][0])
            task = queue[0][1]
            if task not in started and state.is_ready(task) and state.pin(task) == pin:
                number = _node_for(state, task, free if pin is None else {pin: free.get(pin, 0)})
                if number is None:
                    del open_queues[cores, pin]
                    continue
                started[task] = number
                free[number] -= cores
                if not free[number]:
                    del free[number]
            heappop(queue)
            if not queue:
                del open_queues[cores, pin], self._queues[cores, pin]
        return FlowDecision(start=list(started.items()))


def _node_for(state: FlowState, task: int, free: dict[int, int]) -> int | None:
    cores = state.cores[task]
    held = [(-size, number) for number, size in state.local_bytes(task).items() if free.get(number, 0) >= cores]
    if held:
        return min(held)[1]
    return min((number for number, count in free.items() if count >= cores), default=None)
