"""A SimGrid host's speeds and wattages, with Batsim's meaning."""

import re
from collections.abc import Mapping

from fallow.formats.batsim.simgrid_units import NUMBER, flops_per_s
from fallow.model.errors import InputError
from fallow.model.network import Host, Wattage
from fallow.model.power import TAURUS, PowerModel


def host_of(attributes: Mapping[str, str], properties: dict[str, str]) -> Host:
    """With no name yet, since a cluster's hosts are all alike."""
    speeds = tuple(map(flops_per_s, attributes["speed"].split(","))) if "speed" in attributes else ()
    first, cores = attributes.get("pstate", "0").strip(), attributes.get("core", "1").strip()
    state = int(first) if re.fullmatch("[0-9]{1,6}", first) else len(speeds) + 1
    if not re.fullmatch("[1-9][0-9]{0,5}", cores):
        raise InputError(f"the host has core = {cores[:40]!r}", "give a whole number from 1 to 999,999")
    text = properties.get("wattage_per_state") or properties.get("watt_per_state")
    watts = tuple(map(_wattage, text.split(","))) if text else ()
    if (watts and len(watts) != len(speeds)) or state >= max(len(speeds), 1):
        cause = f"the host has {len(speeds)} speeds and {len(watts)} wattages, and starts in pstate {first[:40]}"
        raise InputError(cause, "give one speed and one wattage for each power state")
    sleep_states = _sleep_states(properties["sleep_pstates"], speeds) if "sleep_pstates" in properties else {}
    return Host("", speeds, int(cores), state, watts, sleep_states, properties)


def power_model(host: Host) -> PowerModel | None:
    """The figures of the power state in which the host starts, and of its first sleep state."""
    if not (watts := host.wattages):
        return None
    idle_w, computing_w = watts[host.pstate].idle_w, watts[host.pstate].full_w
    if not host.sleep_states:
        switching = (idle_w, TAURUS.switch_on_s, idle_w, TAURUS.switch_off_s)
        return PowerModel(computing_w, idle_w, idle_w, *switching, can_sleep=False)
    off, (halting, booting) = next(iter(host.sleep_states.items()))
    # A switch is one flop of work in its own state.
    boot_s, halt_s = 1 / host.flops_per_s[booting], 1 / host.flops_per_s[halting]
    boot_w, halt_w = watts[booting].at(1 / host.cores), watts[halting].at(1 / host.cores)
    return PowerModel(computing_w, idle_w, watts[off].idle_w, boot_w, boot_s, halt_w, halt_s)


def _sleep_states(text: str, speeds: tuple[float, ...]) -> dict[int, tuple[int, int]]:
    found = {}
    for entry in text.split(","):
        triple = re.fullmatch(r"\s*(\d{1,6})\s*:\s*(\d{1,6})\s*:\s*(\d{1,6})\s*", entry)
        states = [int(number) for number in triple.groups()] if triple else [len(speeds)]
        if max(states) >= len(speeds) or not speeds[states[1]] or not speeds[states[2]]:
            remedy = 'give the states for off, switching off and switching on, such as "2:3:4", each with a speed'
            raise InputError(f"sleep_pstates is {text[:40]!r}", remedy)
        found[states[0]] = (states[1], states[2])
    return found


def _wattage(entry: str) -> Wattage:
    parts = [part.strip() for part in entry.split(":")]
    if len(parts) not in (2, 3) or not all(re.fullmatch(NUMBER, part) for part in parts):
        raise InputError(f"the wattage {entry.strip()[:40]!r} is malformed", 'write idle:full, such as "95:190"')
    return Wattage(float(parts[0]), float(parts[-2]), float(parts[-1]))
