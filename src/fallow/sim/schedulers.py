"""Make the scheduler that a scenario names, and keep a user's mistakes from ending in a traceback."""

import inspect
from collections.abc import Callable
from operator import index
from typing import Any

from fallow.formats.scenarios import values
from fallow.formats.scenarios.scenario import Scenario
from fallow.formats.scenarios.sections import SchedulerSection
from fallow.model.cores import CoreSet
from fallow.model.errors import InputError, nearest, unknown_name
from fallow.model.jobs import Job
from fallow.model.plugins import file_of, find_plugin, users_code
from fallow.policies.parameters import arguments_for, parameter_names
from fallow.policies.scheduling import BUILT_IN_SCHEDULERS
from fallow.policies.scheduling.observation import Decision, Observation, Placed
from fallow.policies.scheduling.scheduler import Scheduler

RECORDED = "recorded"
ENTRY_POINT_GROUP = "fallow.scheduling"


def scheduler_of(scenario: Scenario, notes: list[str]) -> Scheduler | None:
    """None for `recorded`, which replays and decides nothing. Keys that go unused are added to `notes`."""
    section = scenario.section(SchedulerSection)
    if section.policy == RECORDED:
        _arguments(scenario, lambda: None, notes)
        return None
    try:
        # `recorded` is listed only so that a slip for it is recognised.
        built_in = {**BUILT_IN_SCHEDULERS, RECORDED: ""}
        factory = find_plugin(section.policy, what="policy", built_in=built_in, group=ENTRY_POINT_GROUP)
        if not callable(factory):
            raise InputError(f"{section.policy} is not a class", "name a class with a step method")
        arguments = _arguments(scenario, factory, notes)
        if section.policy in BUILT_IN_SCHEDULERS:
            scheduler: Scheduler = factory(**arguments)
            return scheduler
        return _Guarded(factory, arguments, section.policy)
    except InputError as error:
        raise scenario.placed(error, "scheduler", "policy") from None


def _arguments(scenario: Scenario, factory: Callable[..., Any], notes: list[str]) -> dict[str, Any]:
    takes_any = any(it.kind is it.VAR_KEYWORD for it in inspect.signature(factory).parameters.values())
    by_key = parameter_names(factory)
    known = [*(declared.name for declared in values.keys_of(SchedulerSection).values()), *by_key]
    policy = scenario.section(SchedulerSection).policy.rpartition(":")[2]
    is_replaced = scenario.is_overridden("scheduler", "policy")
    arguments: dict[str, Any] = {}
    for key, value in scenario.section(SchedulerSection).parameters.items():
        try:
            if takes_any or key in by_key or key in by_key.values():
                arguments |= arguments_for(factory, {key: value})
            elif is_replaced and not scenario.is_overridden("scheduler", key) and not nearest(key, known, 0.75):
                # It was meant for the scenario's own policy, which another is now compared with.
                notes.append(f"scheduler.{key} was ignored, since the policy {policy} has no such key.")
                scenario.ignore("scheduler", key)
            elif key == "period":
                raise InputError("this policy has no period", 'remove it, or set policy = "batch"')
            else:
                raise unknown_name("key", key, known)
        except InputError as error:
            raise scenario.placed(error, "scheduler", key) from None
    return arguments


class _Guarded(Scheduler):
    """A scheduler from a file or another package. Its exceptions are reported at their line, with the time."""

    def __init__(self, factory: Callable[..., Any], arguments: dict[str, Any], name: str) -> None:
        self._file = file_of(name, factory)
        with users_code(self._file):
            self._inner = factory(**arguments)
        if not callable(getattr(self._inner, "step", None)):
            raise InputError(f"{name.rpartition(':')[2]} has no step method", "add step(self, seen)", path=self._file)
        self.needs_time_limit = getattr(self._inner, "needs_time_limit", False)

    def step(self, seen: Observation) -> Decision:
        with users_code(self._file, seen.now_s):
            return _settled(self._inner.step(seen))

    def expected_starts(self, seen: Observation) -> dict[Job, float]:
        with users_code(self._file, seen.now_s):
            return dict(getattr(self._inner, "expected_starts", super().expected_starts)(seen))


def _settled(decision: object) -> Decision:
    """The decision with its types checked, and any generator in it run while its errors are still caught."""
    if not isinstance(decision, Decision):
        raise InputError(f"the scheduler returned {decision!r:.80}", "return Decision(start=[...]) from step")
    starts: list[Job | Placed] = []
    for start in decision.start:
        if not isinstance(start.job if isinstance(start, Placed) else start, Job):
            raise InputError(f"the scheduler tried to start {start!r:.80}, not a job", "take jobs from seen.waiting")
        if isinstance(start, Placed):
            cores = start.cores
            spans = cores.spans() if isinstance(cores, CoreSet) else ((index(n), index(n) + 1) for n in cores)
            start = Placed(start.job, CoreSet.of_spans(spans))
        starts.append(start)
    return Decision(starts, decision.wake_s)
