"""The profiles of a Batsim workload, checked as they are first used."""

import json
import re
from pathlib import Path
from typing import Any

from msgspec import Struct

from fallow.formats.batsim.mpi_traces import read_trace
from fallow.model import profiles as kinds
from fallow.model.errors import InputError, unknown_name
from fallow.model.limits import MAX_NESTING, MAX_STEPS, MAX_TIME_S
from fallow.model.profiles import Profile

_MAX_AMOUNT = 1e30
# With the keys that each reads, besides `type` and `ret`.
_TYPES = {
    "delay": ("delay",),
    "parallel": ("cpu", "com"),
    "parallel_homogeneous": ("cpu", "com"),
    "parallel_homogeneous_total": ("cpu", "com"),
    "parallel_homogeneous_pfs": ("bytes_to_read", "bytes_to_write", "storage"),
    "data_staging": ("nb_bytes", "from", "to"),
    "composed": ("seq", "repeat"),
    "smpi": ("trace",),
    "usage_trace": ("trace",),
    "send": ("msg", "sleeptime"),
    "recv": ("regex", "success", "failure", "timeout", "polltime"),
}


class Outline(Struct, frozen=True, gc=False):
    """What a profile comes to, as far as that is known before it runs."""

    delays_s: float = 0.0
    # On each host.
    flops: float = 0.0
    return_code: int = 0
    # Whether delays and flops are all that it does.
    is_plain: bool = False
    steps: int = 1


class Profiles:
    def __init__(self, entries: dict[str, Any], folder: Path) -> None:
        """Traces are found from `folder`."""
        self.entries, self.folder = entries, folder
        self.parsed: dict[str, Profile] = {}
        self.outlines: dict[str, Outline] = {}

    def outline(self, name: str, depth: int = 0) -> Outline:
        """Also puts the profile, and all that it leads to, into `parsed`."""
        if name not in self.outlines:
            if name not in self.entries:
                raise unknown_name("profile", name, self.entries, 'define it under "profiles"')
            profile = self.parsed[name] = self._parse(self.entries[name], f"profile {name!r}")
            self.outlines[name] = self._outline(name, profile, depth)
        return self.outlines[name]

    def take(self, name: str, trace: kinds.Trace) -> None:
        """One that was read already, since traces can be large."""
        self.parsed[name], self.outlines[name] = trace, self._outline(name, trace, 0)

    def runnable(self) -> dict[str, Profile]:
        """The profiles used so far, with each sequence of mere delays as one delay."""
        return {name: self.shortened(name) for name in self.outlines}

    def unread_keys(self) -> list[str]:
        """Of the profiles used so far."""
        entries = (self.entries[name] for name in self.parsed)
        keys = (key for it in entries if len(it) > 2 for key in it if key not in _TYPES[it["type"]])
        return [key for key in dict.fromkeys(keys) if key not in ("type", "ret")]

    def shortened(self, name: str) -> Profile:
        whole, profile = self.outlines[name], self.parsed[name]
        is_delay = whole.is_plain and not whole.flops and isinstance(profile, kinds.Composed)
        return kinds.Delay(whole.delays_s, return_code=whole.return_code) if is_delay else profile

    def _outline(self, name: str, profile: Profile, depth: int) -> Outline:
        if depth > MAX_NESTING:
            cause = f"profile {name!r} contains itself, or is nested more than {MAX_NESTING} deep"
            raise InputError(cause, 'check the names under "seq"')
        code = profile.return_code
        if isinstance(profile, kinds.Delay):
            return Outline(profile.length_s, 0.0, code, is_plain=True)
        if isinstance(profile, kinds.Homogeneous) and not profile.sent_bytes and not profile.is_total:
            return Outline(0.0, profile.flops, code, is_plain=True)
        if isinstance(profile, kinds.Receive):
            # It may lead back to itself, or to a sequence that is being read.
            self.outlines[name] = Outline(return_code=code)
            for outcome in (profile.on_match, profile.on_mismatch, profile.on_silence):
                if outcome and outcome not in self.parsed:
                    self.outline(outcome, depth + 1)
        if not isinstance(profile, kinds.Composed):
            return Outline(return_code=code)
        steps, repeats = [self.outline(step, depth + 1) for step in profile.steps], profile.repeats
        if repeats and (failing := next((step for step in steps if step.return_code), None)):
            steps, repeats, code = steps[: steps.index(failing) + 1], 1, failing.return_code
        whole = Outline(
            repeats * sum(step.delays_s for step in steps),
            repeats * sum(step.flops for step in steps),
            code,
            all(step.is_plain for step in steps),
            repeats * sum(step.steps for step in steps),
        )
        if whole.delays_s > MAX_TIME_S:
            raise InputError(f"profile {name!r} lasts more than {MAX_TIME_S:.0e} s", "check its repeats")
        if whole.steps > MAX_STEPS and not whole.is_plain:
            raise InputError(f"profile {name!r} has more than {MAX_STEPS:,} steps", "check its repeats")
        return whole

    def _parse(self, entry: Any, what: str) -> Profile:
        kind = entry.get("type") if isinstance(entry, dict) else None
        if not isinstance(kind, str) or kind not in _TYPES:
            remedy = unknown_name("type", str(kind), _TYPES).remedy
            raise InputError(f"{what} has the type {kind!r:.40}, which is not simulated", remedy)
        code = int(number(entry, "ret", what, default=0, lowest=-MAX_TIME_S, is_whole=True)) if "ret" in entry else 0
        if kind == "delay":
            return kinds.Delay(number(entry, "delay", what), return_code=code)

        def amount(key: str, default: float | None = None) -> float:
            return number(entry, key, what, default, limit=_MAX_AMOUNT)

        def text(key: str, default: str | None = None) -> str:
            if not isinstance(value := entry.get(key, default), str):
                raise InputError(f"{what} has no {key}", "give it as a string")
            return value

        match kind:
            case "parallel":
                flops, sent = _amounts(entry, "cpu", what), _amounts(entry, "com", what)
                if not flops or len(sent) not in (0, len(flops) ** 2):
                    cause = f"{what} has {len(flops)} amounts under cpu and {len(sent)} under com"
                    raise InputError(cause, "give n and n x n, for n hosts")
                return kinds.Parallel(flops, sent, return_code=code)
            case "parallel_homogeneous" | "parallel_homogeneous_total":
                return kinds.Homogeneous(amount("cpu"), amount("com"), kind.endswith("total"), return_code=code)
            case "parallel_homogeneous_pfs":
                written = amount("bytes_to_write", 0 if "bytes_to_read" in entry else None)
                return kinds.FileTransfer(amount("bytes_to_read", 0), written, text("storage", "pfs"), return_code=code)
            case "data_staging":
                return kinds.Staging(amount("nb_bytes"), text("from"), text("to"), return_code=code)
            case "composed":
                if not isinstance(entry.get("seq"), list):
                    raise InputError(f"{what} has no seq", 'list other profiles under "seq"')
                repeats = int(number(entry, "repeat", what, default=1, is_whole=True))
                return kinds.Composed(tuple(map(str, entry["seq"])), repeats, return_code=code)
            case "send":
                return kinds.Send(entry.get("msg", {}), number(entry, "sleeptime", what, 1e-7), return_code=code)
            case "recv":
                try:
                    pattern = re.compile(text("regex", ".*")).pattern
                except (re.error, OverflowError, RecursionError) as error:
                    raise InputError(f"{what} has a malformed regex: {error}", "mend it") from None
                outcomes = text("success", ""), text("failure", ""), text("timeout", "")
                poll_s = number(entry, "polltime", what, 0.005, lowest=1e-9)
                return kinds.Receive(pattern, *outcomes, poll_s, return_code=code)
        listing = self.folder / text("trace")
        return kinds.Trace(str(listing), read_trace(listing), return_code=code)


def _amounts(entry: dict[str, Any], key: str, what: str) -> tuple[float, ...]:
    if not isinstance(entry.get(key), list):
        raise InputError(f"{what} has no list under {key}", "give the flops of each host, and the bytes of each pair")
    return tuple(number({key: value}, key, what, limit=_MAX_AMOUNT) for value in entry[key])


def number(
    entry: dict[str, Any],
    key: str,
    what: str,
    default: float | None = None,
    lowest: float = 0,
    is_whole: bool = False,
    limit: float = MAX_TIME_S,
) -> float:
    value: Any = default if entry.get(key) is None else entry[key]
    if type(value) not in (int, float) or not lowest <= value < limit or (is_whole and value % 1):
        found = f"has {key} = {json.dumps(value)[:40]}" if key in entry else f"has no {key}"
        raise InputError(
            f"{what} {found}",
            f"give a {'whole ' * is_whole}number from {lowest:g} to {limit:.0e}, unquoted".replace("e+", "e"),
        )
    return float(value)
