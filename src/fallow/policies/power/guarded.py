"""A user's own power policy, whose mistakes must not end in a traceback or a wrong count."""

from fallow.model.errors import InputError
from fallow.model.node_masks import NodeMasks
from fallow.model.plugins import file_of, users_code
from fallow.policies.power.observation import PowerDecision, PowerObservation, PowerPolicy


class Guarded(PowerPolicy):
    def __init__(self, inner: PowerPolicy, name: str) -> None:
        self._inner = inner
        self._file = file_of(name, type(inner))
        self.rations = inner.rations

    def begin(self, nodes: NodeMasks, now_s: float) -> int | None:
        with users_code(self._file, now_s):
            return self._inner.begin(nodes, now_s)

    def step(self, seen: PowerObservation) -> PowerDecision:
        with users_code(self._file, seen.now_s):
            return _checked(self._inner.step(seen), seen)


def _checked(decision: object, seen: PowerObservation) -> PowerDecision:
    if not isinstance(decision, PowerDecision):
        raise InputError(f"the power policy returned {decision!r:.80}", "return a PowerDecision from step")
    for verb, nodes, source, allowed in (
        ("off", decision.switch_off, "idle", seen.idle),
        ("on", decision.switch_on, "asleep", seen.asleep),
    ):
        if not isinstance(nodes, int) or nodes & ~allowed or seen.nodes.touched(nodes) != nodes:
            raise InputError(
                f"the power policy switched {verb} what it may not", f"take whole nodes from seen.{source}"
            )
    if not decision.wake_s > seen.now_s:
        raise InputError(f"the power policy asked to be woken at {decision.wake_s!r}", "give a time after seen.now_s")
    if decision.usable_cores is not None and decision.usable_cores < 1:
        raise InputError("the power policy left no core usable", "give usable_cores of at least 1")
    return decision
