"""Make the controller that a scenario names, move its reference, and keep its mistakes from ending in a traceback."""

import msgspec

from fallow.formats.scenarios import values
from fallow.formats.scenarios.scenario import Scenario
from fallow.formats.scenarios.sections import HarvestSection
from fallow.model.errors import InputError, nearest, unknown_name
from fallow.model.harvest import HarvestDecision, HarvestObservation, HarvestPolicy
from fallow.model.plugins import file_of, users_code
from fallow.policies.harvest import BUILT_IN_CONTROLLERS, find_controller, make_harvest_policy
from fallow.policies.parameters import arguments_for, parameter_names


class Controller:
    def __init__(self, scenario: Scenario, notes: list[str], policy: HarvestPolicy | None = None) -> None:
        """`policy` takes the place of the scenario's controller. Keys that go unused are added to `notes`."""
        section = scenario.section(HarvestSection)
        self.name = type(policy).__name__ if policy else section.controller
        self.policy = policy or _policy_of(scenario, notes)
        self._is_trusted = policy is None and self.name in BUILT_IN_CONTROLLERS
        if getattr(self.policy, "needs_load", False) and not scenario.has("file_server"):
            error = InputError(
                f"the controller {self.name} acts on a file server's load", "add a [file_server] section"
            )
            raise scenario.placed(error, "harvest", "controller")
        self._steps = list(reversed(section.reference or ()))
        if self._steps and not hasattr(self.policy, "reference"):
            if not _was_meant_for_another(scenario, "reference"):
                error = InputError(f"the controller {self.name} has no reference", "remove it, or choose another")
                raise scenario.placed(error, "harvest", "reference")
            notes.append(f"harvest.reference was ignored, since the controller {self.name} has none.")
            self._steps = []

    def is_due(self, now_s: float) -> bool:
        """Whether the reference is about to step."""
        return bool(self._steps) and self._steps[-1][0] <= now_s

    def step(self, seen: HarvestObservation) -> HarvestDecision:
        while self.is_due(seen.now_s):
            level = self._steps.pop()[1]
            # A controller may count with it.
            self.policy.reference = int(level) if float(level).is_integer() else level  # type: ignore[attr-defined]
        if self._is_trusted:
            return self.policy.step(seen)
        with users_code(file_of(self.name, self.policy.step), seen.now_s):
            return _checked(self.policy.step(seen), seen)


def _policy_of(scenario: Scenario, notes: list[str]) -> HarvestPolicy:
    section = scenario.section(HarvestSection)
    try:
        factory = find_controller(section.controller)
    except InputError as error:
        raise scenario.placed(error, "harvest", "controller") from None
    own = parameter_names(factory)
    known = [*(declared.name for declared in values.keys_of(HarvestSection).values()), *own]
    parameters = {}
    for key, value in section.parameters.items():
        try:
            arguments_for(factory, {key: value})
            parameters[key] = value
        except InputError as error:
            is_unknown = key not in own and key not in own.values()
            if not is_unknown or nearest(key, known, 0.75) or not _was_meant_for_another(scenario, key):
                cause = unknown_name("key", key, known) if is_unknown else error
                raise scenario.placed(cause, "harvest", key) from None
            notes.append(f"harvest.{key} was ignored, since the controller {section.controller} has no such key.")
            scenario.ignore("harvest", key)
    if section.reference and section.reference[0][0] == 0 and "reference" in own:
        parameters["reference"] = section.reference[0][1]
    try:
        return make_harvest_policy(section.controller, parameters)
    except InputError as error:
        blamed = [key for key in parameters if key in error.cause] or ["controller"]
        raise scenario.placed(error, "harvest", blamed[0]) from None


def _was_meant_for_another(scenario: Scenario, key: str) -> bool:
    """Whether the key belongs to the scenario's own controller, which another is now compared with."""
    return scenario.is_overridden("harvest", "controller") and not scenario.is_overridden("harvest", key)


def _checked(decision: object, seen: HarvestObservation) -> HarvestDecision:
    if not isinstance(decision, HarvestDecision):
        raise InputError(f"the controller returned {decision!r:.80}", "return a HarvestDecision from step")
    try:
        # As the live driver does. NumPy's numbers pass as plain ones.
        checked = msgspec.convert(msgspec.to_builtins(decision, enc_hook=lambda value: value.item()), HarvestDecision)
    except (msgspec.ValidationError, TypeError, AttributeError) as error:
        raise InputError(f"the controller's decision is malformed: {error}", "mend that field") from None
    if checked.submit:
        sizes = {node.name: node.cores for node in seen.nodes}
        for request in checked.submit:
            most_cores = max(sizes.values()) if request.node is None else sizes.get(request.node)
            if most_cores is None:
                raise InputError(f"the controller asked for the node {request.node!r}", "take names from seen.nodes")
            if request.count > 0 and not 1 <= request.cores <= most_cores:
                cause = f"the controller asked for a bundle of {request.cores} cores"
                raise InputError(cause, f"a bundle lies on one node, so give from 1 to {most_cores}")
            if request.time_s is not None and not request.time_s > 0:
                raise InputError(f"the controller asked for a bundle of {request.time_s} s", "give a time above zero")
    return checked
