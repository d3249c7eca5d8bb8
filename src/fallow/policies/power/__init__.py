"""Power policies: which nodes to switch off and on, and how much of the cluster jobs may use."""

from typing import Any

from fallow.model.errors import InputError
from fallow.model.plugins import find_plugin

DEFAULT_POLICY = "auto"
BUILT_IN_POLICIES = {
    name: f"fallow.policies.power.{place}"
    for name, place in {
        "none": "observation:PowerPolicy",
        "opportunistic": "opportunistic:Opportunistic",
        "proportional": "proportional:Proportional",
        "inertial": "inertial:Inertial",
        "budget": "budget:Budget",
        "auto": "auto:Auto",
    }.items()
}


def find_power_policy(name: str) -> Any:
    from fallow.policies.power.observation import PowerPolicy

    factory = find_plugin(name, what="power policy", built_in=BUILT_IN_POLICIES, group="fallow.power")
    if not (isinstance(factory, type) and issubclass(factory, PowerPolicy)):
        raise InputError(f"{name} is not a power policy", "derive it from fallow.power.PowerPolicy")
    return factory
