"""The units that people put in a column's title: `Time (min)`, `price_eur_mwh`, `kgCO2/MWh`."""

import re

from fallow.model.units import SECONDS_BY_UNIT

_SECONDS_BY_UNIT = {
    "ns": 1e-9,
    **dict.fromkeys(("us", "μs", "microseconds"), 1e-6),
    **dict.fromkeys(("msec", "millis", "milliseconds"), 0.001),
    # In a title, W is watts.
    **{unit: seconds for unit, seconds in SECONDS_BY_UNIT.items() if unit != "w"},
}
_KWH_BY_PREFIX = {"": 0.001, "k": 1.0, "m": 1e3, "g": 1e6}
# In the currency's main unit, or in grams.
_AMOUNT_BY_UNIT = {
    **dict.fromkeys(("c", "ct", "cts", "cent", "cents", "p", "pence", "øre", "öre"), 0.01),
    **dict.fromkeys(("lb", "lbs"), 453.59237),
    "kg": 1e3,
    **dict.fromkeys(("t", "tonne", "tonnes"), 1e6),
}


def words_of(title: str) -> list[str]:
    """`Time (s)` and `time_s` alike."""
    return re.findall(r"[^\W_]+", title.casefold()) or [""]


def time_unit_s(title: str) -> float | None:
    """None if it names none. `Hour of day` counts hours, and `Runs of the last days` counts nothing."""
    words = words_of(title)
    if words[1:2] == ["of"] and words[0] in _SECONDS_BY_UNIT:
        return _SECONDS_BY_UNIT[words[0]]
    is_set_off = len(words) <= 2 or words[-2] == "in" or re.search(r"[(\[_,/] ?[^\W_]+[)\]]?$", title.strip())
    return _SECONDS_BY_UNIT.get(words[-1]) if is_set_off and words[-2:-1] != ["of"] else None


def factor_to_per_kwh(title: str) -> float:
    """What turns the column's numbers into the price of a kWh, or its grams of CO2."""
    words = words_of(re.sub("(?i)co[2₂](?:eq?)?", " ", title).replace("¢", " ct "))
    for position, word in enumerate(words):
        if energy := re.fullmatch("([kmg]?)wh", word):
            amounts = (_AMOUNT_BY_UNIT[it] for it in reversed(words[:position]) if it in _AMOUNT_BY_UNIT)
            return next(amounts, 1.0) / _KWH_BY_PREFIX[energy[1]]
    return 0.01 if words[-1] in ("ct", "cents", "pence") else 1.0
