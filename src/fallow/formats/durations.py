"""A list of task lengths, one a line."""

import math
import re

from fallow.formats.column_titles import time_unit_s
from fallow.formats.text import numbered_lines
from fallow.model.errors import InputError
from fallow.model.limits import MAX_LOG_LINES, MAX_TIME_S
from fallow.model.units import parse_duration_s

# With three digits after it, the comma could mark thousands.
_DECIMAL_COMMA = re.compile(r"(?:0,\d+|\d+,(?!\d{3}\b)\d+) ?[a-z]*")


def read_durations(path: str) -> list[float]:
    """Each line is a number of seconds or a duration such as `10m`.

    Blank lines and `#` comments are passed over. So are titles at the top, and the last may give a unit.
    """
    lengths_s: list[float] = []
    unit_s = 1.0
    for number, line in numbered_lines(path, undecodable_remedy=None, most_lines=MAX_LOG_LINES):
        text = line.partition("#")[0].strip().rstrip(",;").strip('"')
        if not lengths_s and re.match(r"(?!nan$|inf$)[^\W\d]\D*$", text, re.IGNORECASE):
            unit_s = time_unit_s(text) or 1.0
        elif text:
            try:
                lengths_s.append(_length_s(text, unit_s))
            except InputError as error:
                raise error.at(path, number) from None
    if not lengths_s:
        raise InputError("this holds no duration", "write one a line, such as 90 or 10m", path=path)
    return lengths_s


def _length_s(text: str, unit_s: float) -> float:
    if "," in text:
        if not _DECIMAL_COMMA.fullmatch(text):
            cause = f"the comma in {text[:40]!r} could mark decimals, thousands or another column"
            raise InputError(cause, "write one duration a line, with a decimal point and no grouping")
        text = text.replace(",", ".")
    try:
        length_s = float(text) * unit_s
    except ValueError:
        length_s = parse_duration_s(text)
    if not (math.isfinite(length_s) and 0 < length_s <= MAX_TIME_S):
        raise InputError(f"{text!r} is not a task's length", "give a duration above zero")
    return length_s
