"""The laws that `fallow deadline --controller` can name."""

from collections.abc import Mapping

from fallow.model.deadline import RateLaw
from fallow.model.errors import InputError, unknown_name

DEFAULT_CONTROLLER = "self-tuning"
_BUILT_IN = {
    DEFAULT_CONTROLLER: "fallow.policies.deadline.laws:SelfTuning",
    "pi": "fallow.policies.deadline.laws:FixedPI",
    "open-loop": "fallow.policies.deadline.laws:OpenLoop",
}


def make_law(name: str, parameters: Mapping[str, float]) -> RateLaw:
    """A built-in law, one from the entry point group `fallow.pacing`, or `path/to/file.py:Class`."""
    import inspect

    from fallow.model.plugins import find_plugin

    factory = find_plugin(name, what="controller", built_in=_BUILT_IN, group="fallow.pacing")
    accepted = inspect.signature(factory).parameters
    for key in sorted(parameters.keys() - accepted.keys()):
        raise unknown_name("parameter", key, accepted, "this controller has none").at("--set")
    missing = [key for key, it in accepted.items() if it.default is it.empty and key not in parameters]
    if missing:
        remedy = "give " + " ".join(f"--set {key}=NUMBER" for key in missing)
        raise InputError(f"the controller {name} needs {' and '.join(missing)}", remedy)
    law: RateLaw = factory(**parameters)
    if not callable(getattr(law, "step", None)):
        raise InputError(f"the controller {name} has no step method", "add step(self, seen), returning a cap in cores")
    return law
