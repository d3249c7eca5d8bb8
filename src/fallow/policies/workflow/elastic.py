"""Platform management around any scheduler, in the two arrangements of its loops."""

from fallow.policies.workflow.observation import FlowDecision, FlowObservation, FlowPolicy
from fallow.policies.workflow.sizing import Sizer
from fallow.policies.workflow.state import FlowNode, FlowState

# A node gives up the tasks that it waits for only if the wait is this many times that for fetching their inputs again.
_WAIT_PER_REFETCH = 16.0


class SeparateLoops:
    """Croubois's arrangement. An allocation loop acquires nodes once a period, from what the scheduler has waiting.
    A node that has been unused for `linger_s` releases itself, knowing nothing of what is to come.
    """

    def __init__(self, scheduler: FlowPolicy, period_s: float, linger_s: float | None = None) -> None:
        self._scheduler, self._period_s = scheduler, period_s
        self._sizer, self._unused = Sizer(), _UnusedNodes(linger_s)
        self._next_allocation_s = 0.0

    def step(self, seen: FlowObservation) -> FlowDecision:
        decision = self._scheduler.step(seen)
        self._sizer.note(seen, decision)
        self._unused.release(seen, decision, most=len(seen.state.nodes))
        if seen.state.flows:
            if seen.now_s >= self._next_allocation_s:
                self._next_allocation_s = seen.now_s + self._period_s
                ahead_s = seen.state.platform.startup_s + self._period_s
                _acquire(self._sizer, seen, decision, self._sizer.nodes_wanted(seen, decision, ahead_s))
            decision.wake_by(self._next_allocation_s)
        return decision


class MergedLoop:
    """One loop schedules and sizes the platform at every event, so it keeps a node that it is about to need."""

    def __init__(self, scheduler: FlowPolicy, linger_s: float | None = None) -> None:
        self._scheduler = scheduler
        self._sizer, self._unused = Sizer(), _UnusedNodes(linger_s)

    def step(self, seen: FlowObservation) -> FlowDecision:
        decision = self._scheduler.step(seen)
        self._sizer.note(seen, decision)
        ahead_s = seen.state.platform.startup_s
        wanted = self._sizer.nodes_wanted(seen, decision, ahead_s)
        self._unused.release(seen, decision, most=len(seen.state.nodes) - wanted)
        _acquire(self._sizer, seen, decision, wanted)
        held = max(wanted, len(seen.state.nodes) + seen.nodes_starting - len(decision.release))
        if (look_s := self._sizer.next_look_s(seen.now_s, held, ahead_s)) is not None:
            decision.wake_by(look_s)
        return decision


def _acquire(sizer: Sizer, seen: FlowObservation, decision: FlowDecision, wanted: int) -> None:
    decision.nodes_wanted = wanted
    held = len(seen.state.nodes) + seen.nodes_starting - len(decision.release)
    if wanted > held:
        decision.acquire = wanted - held
        decision.reason = f"the waiting work needs {wanted} nodes to end in time, and has {held}"
        sizer.note_acquired(seen, decision.acquire)


class _UnusedNodes:
    """Nodes that run nothing, have nothing to run soon, and hold no file that is still needed from them."""

    def __init__(self, linger_s: float | None) -> None:
        self._linger_s = linger_s
        self._since_s: dict[int, float] = {}
        self._needed: dict[int, list[int]] = {}  # The files that held a node when it was last looked at.

    def release(self, seen: FlowObservation, decision: FlowDecision, most: int) -> None:
        state = seen.state
        # Waiting as long as a new node takes to start never costs more than twice the best choice.
        linger_s = state.platform.startup_s if self._linger_s is None else self._linger_s
        given = {number for _, number in decision.assign + decision.start}
        self._since_s = {
            number: self._since_s.get(number, seen.now_s)
            for number in sorted(state.nodes_with_room, reverse=True)
            if not state.nodes[number].running and number not in given
        }
        if decision.wake_s is not None and decision.wake_s <= seen.now_s:
            return  # The scheduler has not finished with this moment.
        for number, since_s in self._since_s.items():
            if seen.now_s < since_s + linger_s:
                decision.wake_by(since_s + linger_s)
            elif (
                len(decision.release) < most
                and not self._holds_needed_files(state, state.nodes[number], decision)
                and not _has_work_soon(seen, state.nodes[number], decision)
            ):
                decision.release.append(number)
                decision.reason = "unused nodes hold nothing that is still needed"
                self._needed.pop(number, None)

    def _holds_needed_files(self, state: FlowState, node: FlowNode, decision: FlowDecision) -> bool:
        def is_needed_here(file: int) -> bool:
            if file in state.stored or not state.is_needed(file):
                return False
            is_last = all(holder == node.number or holder in decision.release for holder in state.holders[file])
            return is_last or any(file in other.awaited for other in state.nodes.values()) or is_about_to_go(file)

        def is_about_to_go(file: int) -> bool:
            placed = decision.assign + decision.start
            return any(number not in state.holders[file] and file in state.reads[task] for task, number in placed)

        needed = self._needed.setdefault(node.number, [])
        while needed and not is_needed_here(needed[-1]):
            needed.pop()
        if not needed:
            needed += filter(is_needed_here, node.files)
        return bool(needed)


def _has_work_soon(seen: FlowObservation, node: FlowNode, decision: FlowDecision) -> bool:
    """Tasks that were assigned far ahead must not hold a node through a narrow stage of their workflow."""
    state = seen.state
    if not node.assigned:
        return False
    if any(not state.parents_left[task] for task in node.assigned):
        return True
    # None of them can start before some task has ended.
    ends_s = [state.expected_end_s(task, seen.now_s) for other in state.nodes.values() for task in other.running]
    ends_s += [seen.now_s + state.times_s[task] for task, _ in decision.start]
    wait_s = min(ends_s, default=seen.now_s) - seen.now_s
    fetched = {file for task in node.assigned for file in state.reads[task] if state.holders[file]}
    refetch_s = state.transfer_s(sum(state.sizes_bytes[file] for file in fetched))
    return wait_s <= state.platform.startup_s + _WAIT_PER_REFETCH * refetch_s
