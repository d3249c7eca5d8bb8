"""A SimGrid host's speed and wattages, with Batsim's meaning."""

import re
from collections.abc import Mapping

from fallow.model.errors import InputError
from fallow.model.power import TAURUS, PowerModel

_PREFIXES = {"k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15, "E": 1e18, "": 1.0}
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?"


def speed_and_power(
    attributes: Mapping[str, str], properties: Mapping[str, str]
) -> tuple[float | None, PowerModel | None]:
    """Flops a second and the figures, in the power state in which the host starts."""
    speeds = [_flops_per_s(text) for text in attributes.get("speed", "").split(",")]
    first = attributes.get("pstate", "0").strip()
    state = int(first) if first.isdecimal() else len(speeds)
    text = properties.get("wattage_per_state") or properties.get("watt_per_state")
    if not text:
        return speeds[state] if state < len(speeds) else None, None
    watts = [_watts(entry) for entry in text.split(",")]
    if len(watts) != len(speeds) or state >= len(speeds):
        cause = f"the host has {len(speeds)} speeds and {len(watts)} wattages, and starts in pstate {first}"
        raise InputError(cause, "give one speed and one wattage for each power state")
    idle_w, computing_w = watts[state]
    if "sleep_pstates" not in properties:
        switching = (idle_w, TAURUS.switch_on_s, idle_w, TAURUS.switch_off_s)
        return speeds[state], PowerModel(computing_w, idle_w, idle_w, *switching, can_sleep=False)
    triple = re.fullmatch(r"\s*(\d{1,6}):(\d{1,6}):(\d{1,6})\s*", properties["sleep_pstates"].partition(",")[0])
    states = [int(number) for number in triple.groups()] if triple else [len(speeds)]
    if max(states) >= len(speeds) or not (halt_speed := speeds[states[1]]) or not (boot_speed := speeds[states[2]]):
        remedy = 'give the states for off, switching off and switching on, such as "2:3:4", each with a speed'
        raise InputError(f"sleep_pstates is {properties['sleep_pstates'][:40]!r}", remedy)
    off, halting, booting = (watts[number] for number in states)
    # A switch is one flop of work in its own state.
    return speeds[state], PowerModel(
        computing_w, idle_w, off[0], booting[1], 1 / boot_speed, halting[1], 1 / halt_speed
    )


def _flops_per_s(text: str) -> float | None:
    match = re.fullmatch(rf"\s*({_NUMBER})\s*([kMGTPE]?)(?:f|flops)?\s*", text)
    return float(match[1]) * _PREFIXES[match[2]] if match else None


def _watts(entry: str) -> tuple[float, float]:
    """Idle and at full load."""
    parts = [part.strip() for part in entry.split(":")]
    if len(parts) not in (2, 3) or not all(re.fullmatch(_NUMBER, part) for part in parts):
        raise InputError(f"the wattage {entry.strip()[:40]!r} is malformed", 'write idle:full, such as "95:190"')
    return float(parts[0]), float(parts[-1])
