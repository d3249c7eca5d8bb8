"""Croubois's core scheduler: gives the groups of the static analysis to nodes, whose own schedulers run them."""

from heapq import heappop, heappush
from itertools import islice

from fallow.policies.workflow.groups import Group, Groups
from fallow.policies.workflow.node_scheduler import NodeScheduler
from fallow.policies.workflow.observation import FlowDecision, FlowObservation
from fallow.policies.workflow.state import DONE, TO_DO, ArrivedFlow, FlowState

# A task leaves its group's node only if it would wait this many times as long as its data takes to follow.
_WAIT_PER_TRANSFER = 16.0
_CANDIDATES_TO_MOVE = 4
_DRIFT_TOLERATED = 0.02


class _Draft:
    """The decision of one step, and what it leaves free."""

    def __init__(self, seen: FlowObservation) -> None:
        self.state, self.now_s = seen.state, seen.now_s
        self.decision = FlowDecision()
        self.placed: set[int] = set()
        self.free = {number: seen.state.nodes[number].free_cores for number in seen.state.nodes_with_room}

    def is_unplaced(self, task: int) -> bool:
        return task not in self.placed and self.state.is_unplaced(task)

    def fits(self, task: int, number: int | None) -> bool:
        node = None if number is None else self.state.nodes.get(number)
        return node is not None and self.state.cores[task] <= node.cores

    def assign(self, task: int, number: int) -> None:
        self.placed.add(task)
        self.decision.assign.append((task, number))
        if not self.state.parents_left[task]:
            # The node's scheduler sees it in the next step, which comes at once.
            self.free.pop(number, None)
            self.decision.wake_s = self.now_s

    def start(self, task: int, number: int) -> None:
        self.placed.add(task)
        self.decision.start.append((task, number))
        self.free[number] -= self.state.cores[task]
        if not self.free[number]:
            del self.free[number]

    def nodes_for(self, task: int) -> list[int]:
        """Those with room for it: by how much of its input they hold, then by how much room they have."""
        held_bytes, free = self.state.local_bytes(task), self.free
        numbers = [number for number, cores in free.items() if cores >= self.state.cores[task]]
        return sorted(numbers, key=lambda number: (-held_bytes.get(number, 0), -free[number], number))


class Locality:
    """A node takes one group of a workflow at a time. Ready tasks of groups that no node can take run wherever there
    is room. An idle node relieves a crowded one, once the run has left the plan that the analysis balanced.
    """

    def __init__(self, is_elastic: bool = False) -> None:
        # On an elastic platform a group gets a node only when it has work, so that none is held for later.
        self._is_elastic = is_elastic
        self._groups = Groups(is_elastic)
        self._schedulers: dict[int, NodeScheduler] = {}
        self._crowded: dict[int, NodeScheduler] = {}  # Those with waiting tasks.
        self._homeless: dict[int, list[tuple[float, int]]] = {}  # Ready tasks without a node: a heap for each width.
        self._planned_ends_s: dict[tuple[int, int], float] | None = None  # None when off the plan.

    def step(self, seen: FlowObservation) -> FlowDecision:
        draft = _Draft(seen)
        self._watch_plan(seen)
        self._take_in(seen, draft)
        for flow in seen.arrived:
            self._admit(flow, seen, draft)
        for task in seen.returned + seen.ready:
            self._place(task, draft)
        self._fill_cores(draft)
        if self._planned_ends_s is not None:
            for task, number in draft.decision.start:
                self._planned_ends_s[task, number] = seen.now_s + seen.state.times_s[task]
        elif draft.decision.wake_s is None:
            while draft.free and self._crowded and self._relieve(draft):
                pass
        return draft.decision

    def _watch_plan(self, seen: FlowObservation) -> None:
        if self._planned_ends_s is None:
            return
        has_drifted = any(
            abs(seen.now_s - self._planned_ends_s.pop((task, number), 0.0))
            > _DRIFT_TOLERATED * seen.state.times_s[task] + 1e-6
            for task, number in seen.ended
        )
        if has_drifted or seen.arrived or seen.joined or seen.left or seen.returned:
            self._planned_ends_s = None

    def _take_in(self, seen: FlowObservation, draft: _Draft) -> None:
        state = seen.state
        for number in seen.left:
            self._schedulers.pop(number, None)
            self._crowded.pop(number, None)
        for number in seen.joined:
            if number in state.nodes:
                self._schedulers[number] = NodeScheduler(state, state.nodes[number])
        spare_copies = {
            copy: None
            for flow in {state.flow_of[task]: None for task, _ in seen.ended}
            if not flow.tasks_left
            for copy in self._groups.forget(flow, state)
        }
        for task, number in seen.startable:
            if number in state.nodes and task in state.nodes[number].assigned:
                if state.status[task] == DONE and state.nodes[number].awaited.keys().isdisjoint(state.writes[task]):
                    spare_copies[task, number] = None
                else:
                    self._schedulers[number].add(task)
                    self._crowded[number] = self._schedulers[number]
        for task, number in spare_copies:
            self._schedulers[number].remove(task)
            draft.decision.withdraw.append((task, number))

    def _admit(self, flow: ArrivedFlow, seen: FlowObservation, draft: _Draft) -> None:
        state = seen.state
        groups, is_refined = self._groups.add(flow, seen)
        is_fresh = flow.tasks_left == len(flow.tasks) and not any(node.running for node in state.nodes.values())
        if self._groups.is_alone(seen) and is_fresh and not self._is_elastic and len(groups) <= len(state.nodes):
            for group, number in zip(groups, state.nodes, strict=False):
                self._give(group, number, draft)
            if is_refined and not state.platform.has_shared_storage:
                self._planned_ends_s = {}
        for task in flow.tasks:
            self._place(task, draft)

    def _place(self, task: int, draft: _Draft) -> None:
        """A task without a place goes to its pin, or its group's node, or among the homeless."""
        if not draft.is_unplaced(task):
            return
        state = draft.state
        for number in (state.pin(task), self._groups.of_task[task].node):
            if number is not None and draft.fits(task, number):
                draft.assign(task, number)
                return
        if not state.parents_left[task]:
            heappush(self._homeless.setdefault(state.cores[task], []), (state.latest_start_s(task), task))

    def _give(self, group: Group, number: int, draft: _Draft) -> None:
        state, group.node = draft.state, number
        tasks = [task for task in group.tasks if draft.is_unplaced(task) and state.pin(task) in (None, number)]
        tasks += [task for task in group.copies if state.status[task] == TO_DO and number not in state.places[task]]
        assigned = set(draft.decision.assign + draft.decision.start) if group.copies else ()
        for task in dict.fromkeys(tasks):
            if draft.fits(task, number) and (task, number) not in assigned:
                draft.assign(task, number)

    def _fill_cores(self, draft: _Draft) -> None:
        """In order of urgency, whether a task is a node's own or homeless."""
        while draft.free:
            homeless = self._first_homeless(draft)
            for number in sorted(self._crowded.keys() & draft.free.keys()):
                self._run_own_tasks(number, homeless, draft)
            if homeless is None:
                return
            task = homeless[1]
            numbers = draft.nodes_for(task) if draft.is_unplaced(task) else []
            group = self._groups.of_task[task]
            vacant = [] if group.node in draft.state.nodes else self._groups.vacant(task, numbers, draft.state)
            if vacant:
                self._give(group, vacant[0], draft)
            elif numbers:
                draft.start(task, numbers[0])
                for follower in _chain_after(draft.state, task):
                    if draft.is_unplaced(follower) and draft.fits(follower, numbers[0]):
                        draft.assign(follower, numbers[0])

    def _run_own_tasks(self, number: int, rival: tuple[float, int] | None, draft: _Draft) -> None:
        scheduler = self._crowded[number]
        while number in draft.free and (first := scheduler.first()) and (rival is None or first < rival):
            if draft.state.cores[first[1]] > draft.free[number]:
                del draft.free[number]  # Its cores are saved up for that task.
            else:
                scheduler.remove(first[1])
                draft.start(first[1], number)
        if not scheduler.waiting:
            del self._crowded[number]

    def _first_homeless(self, draft: _Draft) -> tuple[float, int] | None:
        """The most urgent of those that some node has room for."""
        state, firsts = draft.state, []
        for cores, heap in list(self._homeless.items()):
            while heap and (heap[0][1] in draft.placed or not state.is_ready(heap[0][1])):
                heappop(heap)
            if not heap:
                del self._homeless[cores]
            elif any(free >= cores for free in draft.free.values()):
                firsts.append(heap[0])
        return min(firsts, default=None)

    def _relieve(self, draft: _Draft) -> bool:
        """Move a task, with the chain that follows it, from the most crowded node to a free core, if that pays."""
        state = draft.state
        source, scheduler = max(self._crowded.items(), key=lambda item: item[1].backlog_core_s)
        node = state.nodes[source]
        starting = [task for task, number in draft.decision.start if number == source]
        moves = []
        for task in islice(reversed(scheduler.waiting), _CANDIDATES_TO_MOVE):
            is_free_to_go = state.places[task] == (source,) and task not in draft.placed and state.pin(task) is None
            if is_free_to_go and state.status[task] == TO_DO and state.is_startable(task, node):
                for number in draft.nodes_for(task)[:1]:
                    chain = [task]
                    for follower in _chain_after(state, task):
                        if state.places[follower] != (source,) or not draft.fits(follower, number):
                            break
                        chain.append(follower)
                    cost_s = state.transfer_s(_bytes_to_move(state, chain, number))
                    gain_s = scheduler.wait_s(task, starting, draft.now_s) - _WAIT_PER_TRANSFER * cost_s
                    if gain_s >= 0:
                        moves.append((cost_s, chain, number))
        if not moves:
            return False
        _, chain, number = min(moves)
        scheduler.remove(chain[0])
        if not scheduler.waiting:
            del self._crowded[source]
        draft.decision.withdraw += [(task, source) for task in chain]
        draft.start(chain[0], number)
        for follower in chain[1:]:
            draft.assign(follower, number)
        return True


def _chain_after(state: FlowState, task: int) -> list[int]:
    """The tasks that follow it one by one, each reading from the one before and from no other."""
    chain: list[int] = []
    while len(readers := {reader for file in state.writes[task] for reader in state.readers[file]}) == 1:
        follower = readers.pop()
        is_open = state.status[follower] == TO_DO and not state.is_running(follower) and state.pin(follower) is None
        if not is_open or any(state.producers[file] != task for file in state.reads[follower]):
            break
        chain.append(task := follower)
    return chain


def _bytes_to_move(state: FlowState, chain: list[int], number: int) -> int:
    """If the chain runs on that node: its inputs go there, and its outputs to readers elsewhere."""
    held = state.nodes[number].files
    files = [file for file in state.reads[chain[0]] if file not in held]
    files += [file for file in state.writes[chain[-1]] if state.readers[file]]
    return sum(state.sizes_bytes[file] for file in files)
