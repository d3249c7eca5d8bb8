"""Follows HEFT's plan: inputs are sent ahead, and each core runs its tasks in the planned order."""

from collections import deque

from fallow.policies.workflow.heft_plan import HeftTask, Input, Slot, plan_heft
from fallow.policies.workflow.observation import FlowDecision, FlowObservation, Placement
from fallow.policies.workflow.state import DONE, TO_DO, ArrivedFlow, FlowState
from fallow.policies.workflow.timeline import Timeline


class Heft:
    """All that has not started is planned anew when a workflow or a node arrives, or a task comes back."""

    def __init__(self) -> None:
        self._flows: list[ArrivedFlow] = []
        self._turns: dict[int, list[deque[int]]] = {}  # For each task, the queues of its cores.
        self._short_of_room: list[int] = []  # On a real cluster, other work may hold a node's cores.

    def step(self, seen: FlowObservation) -> FlowDecision:
        state, decision = seen.state, FlowDecision()
        self._flows += seen.arrived
        if seen.arrived or seen.joined or seen.returned:
            self._flows = [flow for flow in self._flows if flow.tasks_left]
            turns = self._replan(seen, decision)
        else:
            turns = self._next_turns(seen)
        self._short_of_room = []
        free: dict[int, int] = {}
        for task, number in turns:
            if free.setdefault(number, state.nodes[number].free_cores) >= state.cores[task]:
                free[number] -= state.cores[task]
                decision.start.append((task, number))
            else:
                self._short_of_room.append(task)
        return decision

    def _next_turns(self, seen: FlowObservation) -> list[Placement]:
        state = seen.state
        candidates = self._short_of_room + [task for task, _ in seen.startable]
        for task in [task for task, _ in seen.ended] + seen.abandoned:
            for queue in self._turns.pop(task, ()):
                queue.remove(task)
                if queue:
                    candidates.append(queue[0])
        return [
            (task, number)
            for task in dict.fromkeys(candidates)
            for number in state.places[task]
            if number in state.nodes and state.is_startable(task, state.nodes[number]) and self._is_next(task)
        ]

    def _is_next(self, task: int) -> bool:
        return task in self._turns and all(queue[0] == task for queue in self._turns[task])

    def _replan(self, seen: FlowObservation, decision: FlowDecision) -> list[Placement]:
        """Fills in the assignments, and returns the tasks that can start at once."""
        state = seen.state
        self._turns = {}
        queues = {number: [deque[int]() for _ in range(node.cores)] for number, node in state.nodes.items()}
        timelines = {}
        for number, node in state.nodes.items():
            free_from_s: list[float] = []
            for task in node.running:
                self._queue_up(task, queues[number][len(free_from_s) : len(free_from_s) + state.cores[task]])
                free_from_s += [state.expected_end_s(task, seen.now_s)] * state.cores[task]
            timelines[number] = Timeline((free_from_s + [seen.now_s] * node.cores)[: node.cores])
        # One order over all cores, with parents first, so that no two cores wait for each other.
        slots: list[tuple[Slot, int]] = []
        for flow in sorted(self._flows, key=lambda flow: flow.due_s):
            numbers, tasks = _tasks_to_plan(state, flow, seen.now_s)
            slots += zip(plan_heft(tasks, timelines), numbers, strict=True)
        starts = []
        for slot, task in sorted(slots):
            self._queue_up(task, [queues[slot.node][core] for core in slot.cores])
            if state.places[task] != (slot.node,):
                decision.withdraw += [(task, number) for number in state.places[task]]
                decision.assign.append((task, slot.node))
            if not state.parents_left[task] and self._is_next(task):
                starts.append((task, slot.node))
        return starts

    def _queue_up(self, task: int, queues: list[deque[int]]) -> None:
        self._turns[task] = queues
        for queue in queues:
            queue.append(task)


def _tasks_to_plan(state: FlowState, flow: ArrivedFlow, now_s: float) -> tuple[list[int], list[HeftTask]]:
    """Leaves out what runs, and what has to wait for a larger node."""
    most_cores = max((node.cores for node in state.nodes.values()), default=0)
    positions: dict[int, int] = {}
    tasks: list[HeftTask] = []
    for task in (flow.tasks[member] for member in flow.workflow.order):
        places = state.places[task]
        if state.status[task] != TO_DO or state.cores[task] > most_cores or (places and state.is_running(task)):
            continue
        costs_s = dict.fromkeys(state.parents[task], 0.0)
        inputs: list[Input] = []
        for file in state.reads[task]:
            if state.status[state.producers[file]] == DONE:
                inputs.append((now_s, state.holders[file], state.transfer_s(state.sizes_bytes[file])))
            else:
                costs_s[state.producers[file]] += state.transfer_s(state.sizes_bytes[file])
        parents = {}
        for parent, cost_s in costs_s.items():
            if parent in positions:
                parents[positions[parent]] = cost_s
            elif state.is_running(parent):
                inputs.append((state.expected_end_s(parent, now_s), state.places[parent], cost_s))
            elif state.status[parent] != DONE:
                break
        else:
            pin = state.pin(task)
            nodes = [pin] if pin is not None and pin in state.nodes else [*places, *state.nodes] if places else None
            positions[task] = len(tasks)
            tasks.append(HeftTask(state.times_s[task], state.cores[task], parents, inputs, nodes))
    return list(positions), tasks
