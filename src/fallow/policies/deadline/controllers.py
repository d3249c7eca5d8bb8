"""The laws that `fallow deadline --controller` can name."""

from collections.abc import Mapping

from fallow.model.deadline import RateLaw
from fallow.model.errors import InputError, placed_at

DEFAULT_CONTROLLER = "self-tuning"
_BUILT_IN = {
    DEFAULT_CONTROLLER: "fallow.policies.deadline.laws:SelfTuning",
    "pi": "fallow.policies.deadline.laws:FixedPI",
    "open-loop": "fallow.policies.deadline.laws:OpenLoop",
}


def make_law(name: str, parameters: Mapping[str, float | str]) -> RateLaw:
    """A built-in law, one from the entry point group `fallow.pacing`, or `path/to/file.py:Class`."""
    import inspect

    from fallow.model.plugins import file_of, find_plugin, users_code

    factory = find_plugin(name, what="controller", built_in=_BUILT_IN, group="fallow.pacing")
    arguments = {}
    if parameters:
        # Only now, since the pacer's start-up counts against the deadline.
        from fallow.policies.parameters import arguments_for

        with placed_at("--set"):
            arguments = arguments_for(factory, parameters)
    accepted = inspect.signature(factory).parameters
    if missing := [key for key, it in accepted.items() if it.default is it.empty and key not in arguments]:
        remedy = "give " + " ".join(f"--set {key}=NUMBER" for key in missing)
        raise InputError(f"the controller {name} needs {' and '.join(missing)}", remedy)
    with users_code(file_of(name, factory)):
        law: RateLaw = factory(**arguments)
    if not callable(getattr(law, "step", None)):
        raise InputError(f"the controller {name} has no step method", "add step(self, seen), returning a cap in cores")
    return law
