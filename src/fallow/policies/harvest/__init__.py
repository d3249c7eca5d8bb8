"""Harvest policies: which bundles to ask a cluster for, and how fast campaigns may go."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fallow.model.errors import InputError
from fallow.model.harvest import HarvestPolicy
from fallow.model.plugins import file_of, find_plugin, users_code
from fallow.policies.parameters import arguments_for

DEFAULT_CONTROLLER = "auto"
BUILT_IN_CONTROLLERS = {
    name: f"fallow.policies.harvest.{place}"
    for name, place in {
        "auto": "auto:Auto",
        "fill": "fill:Fill",
        "tap": "tap:Tap",
        "cigri": "tap:Cigri",
        "queue-pi": "pi:QueuePI",
        "usage-pi": "pi:UsagePI",
        "feedforward": "feedforward:FeedForwardPI",
        "mpc": "mpc:Predictive",
        "scan": "load_strategies:Scan",
        "simple": "load_strategies:Simple",
        "biphasic": "load_strategies:Biphasic",
        "load-pi": "load_laws:LoadPI",
        "load-pid": "load_laws:LoadPID",
        "load-rst": "load_laws:LoadRST",
        "load-adaptive": "load_laws:LoadAdaptivePI",
        "load-model-free": "load_laws:LoadModelFree",
        "staircase": "staircase:Staircase",
    }.items()
}


def find_controller(name: str, folder: Path = Path()) -> Any:
    """The class called `name`. A relative `file.py:Class` is looked for in `folder`."""
    factory = find_plugin(name, what="controller", built_in=BUILT_IN_CONTROLLERS, group="fallow.harvest", folder=folder)
    if not callable(getattr(factory, "step", None)):
        raise InputError(f"the controller {name} has no step method", "define step(self, seen) -> HarvestDecision")
    return factory


def make_harvest_policy(name: str, parameters: Mapping[str, Any] | None = None, folder: Path = Path()) -> HarvestPolicy:
    """`parameters`, as text or as TOML values, go to the constructor. One named `x_s` is given as `x = "30s"`."""
    factory = find_controller(name, folder)
    arguments = arguments_for(factory, parameters or {})
    with users_code(folder / file_of(name, factory)):
        policy: HarvestPolicy = factory(**arguments)
    return policy
