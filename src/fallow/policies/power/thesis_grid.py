"""The settings that Poquet's thesis (2017) explored, and its names for their families."""

from collections.abc import Mapping
from itertools import product
from random import Random

_PERIODS = ("60s", "120s", "300s", "600s")
_STRONG_IDLES = ("0s", "30s", "60s", "600s")
_WEAK_IDLES = ("6000s", "never")
_SHARES = ("1.0", "0.95", "0.9", "0.85")
_SWITCH = ("false", "true")
KEYS = ("policy", "idle", "period", "period_only", "share", "growth", "bound", "future_switches")
FAMILIES = ("EASY", "opp. (weak)", "opp.", "prop.", "prop. + opp.", "inertial", "inertial + opp.", "auto")


def thesis_settings() -> list[dict[str, str]]:
    """The thesis's 768 combinations, less those that differ only in a setting with no effect: 632.

    Plain EASY and opportunistic shutdown come first. The rest are shuffled, so that any beginning is a fair sample.
    """
    settings = []
    for idle, period, period_only in product(_STRONG_IDLES + _WEAK_IDLES, _PERIODS, _SWITCH):
        if idle == "never" and period_only == "true":
            continue
        shared = {"idle": idle, "period": period, "period_only": period_only}
        if period_only == "true" or period == _PERIODS[0]:
            settings += [{"policy": "proportional", **shared, "share": share} for share in _SHARES]
        settings += [
            {"policy": "inertial", **shared, "growth": growth, "bound": bound, "future_switches": future}
            for growth, bound, future in product(("n+1", "2n"), ("10000s", "100000s", "200000s"), _SWITCH)
        ]
    Random(0).shuffle(settings)
    return sorted(settings, key=lambda it: FAMILIES.index(family_of(it)) if it.get("share") == "1.0" else len(FAMILIES))


def family_of(setting: Mapping[str, str]) -> str:
    if setting["policy"] == "auto":
        return "auto"
    is_strong = setting["idle"] in _STRONG_IDLES
    if setting.get("share") == "1.0":
        return "opp." if is_strong else "EASY" if setting["idle"] == "never" else "opp. (weak)"
    return ("prop." if setting["policy"] == "proportional" else "inertial") + " + opp." * is_strong
