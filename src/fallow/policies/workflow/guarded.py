"""A user's own workflow scheduler, whose mistakes must not end in a traceback or a run without end."""

from collections.abc import Callable

from fallow.model.errors import InputError
from fallow.model.plugins import file_of, users_code
from fallow.policies.workflow.observation import FlowDecision, FlowObservation, FlowPolicy

_MOST_FRUITLESS_WAKINGS = 100_000


class Guarded:
    def __init__(self, factory: Callable[[], FlowPolicy], name: str) -> None:
        self._file = file_of(name, factory)
        self._fruitless_wakings = 0
        with users_code(self._file):
            self._inner = factory()
        if not callable(getattr(self._inner, "step", None)):
            raise InputError("the scheduler has no step method", "add step(self, seen)", path=self._file)

    def step(self, seen: FlowObservation) -> FlowDecision:
        with users_code(self._file, seen.now_s):
            decision = _checked(self._inner.step(seen), seen)
            self._refuse_endless_waking(decision, seen)
        return decision

    def _refuse_endless_waking(self, decision: FlowDecision, seen: FlowObservation) -> None:
        state = seen.state
        if decision.wake_s is None or decision.start or state.platform.has_shared_storage or not state.flows:
            self._fruitless_wakings = 0
        elif not any(node.running for node in state.nodes.values()):
            self._fruitless_wakings += 1
        if self._fruitless_wakings > _MOST_FRUITLESS_WAKINGS:
            raise InputError("the scheduler keeps asking to be woken, and starts nothing", "start the ready tasks")


def _checked(decision: object, seen: FlowObservation) -> FlowDecision:
    if not isinstance(decision, FlowDecision):
        raise InputError(f"the scheduler returned {decision!r:.80}", "return a FlowDecision from step")
    for task, node in (*decision.withdraw, *decision.assign, *decision.start):
        if not isinstance(task, int) or not 0 <= task < len(seen.state.status) or node not in seen.state.nodes:
            cause = f"the scheduler named task {task!r} and node {node!r}, of which one does not exist"
            raise InputError(cause, "give pairs of a task's number and a key of seen.state.nodes")
    if decision.wake_s is not None and not decision.wake_s > seen.now_s:
        raise InputError(f"the scheduler asked to be woken at {decision.wake_s!r}", "give a time after seen.now_s")
    return decision
