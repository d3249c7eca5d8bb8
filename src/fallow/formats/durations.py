"""A list of task lengths, one a line."""

import math

from fallow.formats.text import numbered_lines
from fallow.model.errors import InputError
from fallow.model.limits import MAX_LOG_LINES, MAX_TIME_S
from fallow.model.units import parse_duration_s


def read_durations(path: str) -> list[float]:
    """Each line is a number of seconds or a duration such as `10m`. Blank lines and `#` comments are passed over."""
    lengths_s = []
    for number, line in numbered_lines(path, undecodable_remedy=None, most_lines=MAX_LOG_LINES):
        if text := line.partition("#")[0].strip():
            try:
                lengths_s.append(_length_s(text))
            except InputError as error:
                raise error.at(path, number) from None
    if not lengths_s:
        raise InputError("this holds no duration", "write one a line, such as 90 or 10m", path=path)
    return lengths_s


def _length_s(text: str) -> float:
    try:
        length_s = float(text)
    except ValueError:
        length_s = parse_duration_s(text)
    if not (math.isfinite(length_s) and 0 < length_s <= MAX_TIME_S):
        raise InputError(f"{text!r} is not a task's length", "give a duration above zero")
    return length_s
