"""The `[power]` and `[[node_power]]` sections, of a scenario and of `fallow power run` alike."""

from dataclasses import dataclass, field
from typing import Any

from fallow.formats.scenarios import values as read
from fallow.formats.scenarios.values import key
from fallow.model.errors import InputError
from fallow.model.power import MODELS
from fallow.model.units import parse_power_w
from fallow.policies.power import DEFAULT_POLICY

_LEVEL = read.number(-1e9, 1e9)


def _levels(value: Any) -> tuple[tuple[float, float], ...]:
    """As `read.steps`, but prices may be negative."""
    if isinstance(value, str):
        raise InputError(f"{value!r} is not a number", "write one, unquoted; a file goes in price_file or carbon_file")
    return read.steps(value, _LEVEL)


@dataclass(frozen=True)
class PowerSection:
    policy: str = key("policy", read.text, DEFAULT_POLICY)
    model: str = key("model", read.one_of("power model", MODELS), "taurus")
    # Money, and grams of CO2, for a kWh.
    price: tuple[tuple[float, float], ...] | None = key("price", _levels)
    price_file: str | None = key("price_file", read.path)
    carbon: tuple[tuple[float, float], ...] | None = key("carbon", _levels)
    carbon_file: str | None = key("carbon_file", read.path)
    repeat_s: float | None = key("repeat", read.positive_duration)
    bundles: str = key("bundles", read.one_of("rule for bundles", ("yield", "keep", "wake")), "keep")
    bundles_below_price: float | None = key("bundles_below_price", _LEVEL)
    bundles_below_carbon: float | None = key("bundles_below_carbon", _LEVEL)
    # Every other key, for the policy's constructor.
    parameters: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class NodePowerSection:
    """A figure that is not given stays as it was. The fields are those of `PowerModel`."""

    nodes: int | str | None = key("nodes", read.node_choice)
    computing_w: float | None = key("computing", parse_power_w)
    idle_w: float | None = key("idle", parse_power_w)
    off_w: float | None = key("off", parse_power_w)
    switching_on_w: float | None = key("switching_on", parse_power_w)
    switch_on_s: float | None = key("switch_on_time", read.duration)
    switching_off_w: float | None = key("switching_off", parse_power_w)
    switch_off_s: float | None = key("switch_off_time", read.duration)
