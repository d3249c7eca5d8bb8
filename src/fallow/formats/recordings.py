"""A recorded experiment: a table with an output, an input or a disturbance, and perhaps times."""

import contextlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from fallow.formats.column_titles import time_unit_s, words_of
from fallow.formats.dates import DATES, MOMENTS, only_format
from fallow.formats.tables import from_table
from fallow.formats.text import Source, display_name
from fallow.formats.writing import plain_number, replacing
from fallow.model.errors import InputError, placed_at, unknown_name
from fallow.model.limits import MAX_SERIES_LINES
from fallow.model.units import parse_duration_s

_CYCLE_NAMES = ("cycle", "cycles", "k", "iteration", "step", "sample", "tick")
# The first of each role's names that the header has is taken.
_NAMES = {
    "time": ("time", "t", "timestamp", "seconds", "date", "datetime", "elapsed", *_CYCLE_NAMES),
    "input": ("input", "u", "submitted"),
    "disturbance": ("disturbance", "d"),
    "output": ("output", "y", "measured"),
}
_MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none"}
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_GROUPED_BY_POINTS = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+")
_LOCAL_DATE = re.compile(r"\d\d?([-/.])\d\d?\1\d{2,4}\b|\d{4}[/.]\d\d?[/.]|(\d\d?[ -])?[A-Z][a-z]{2,8}[ -]\w")
_COMPACT_DATE = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:[012]\d(?:[0-5]\d){1,2})?")
# In seconds this is the year 5138, so a Unix time from here on counts thousandths, or less.
_LAST_UNIX_TIME_S = 1e11

# Each row's line, and its cells by role.
Rows = list[tuple[int | None, dict[str, str]]]


@dataclass(frozen=True)
class Recorded:
    """A row's output is read first, and its input and disturbance then hold until the next row."""

    name: str
    # By role: input, disturbance or both.
    drives: dict[str, list[float]]
    outputs: list[float | None]
    times: list[float]
    are_times_cycles: bool = False  # otherwise seconds


def read_recording(path: Source, columns: Mapping[str, str]) -> Recorded:
    """`columns` gives, by role, the names that are not the usual ones."""
    name = display_name(path)
    usual = [title for titles in _NAMES.values() for title in titles[:2]]
    try:
        wanted = [*columns.values(), *usual, "time_s", "cycle"]
        table = from_table(path, wanted, decimal_comma="keep", most_lines=MAX_SERIES_LINES)
    except InputError as error:
        is_headless = "header" in error.remedy
        remedy = "start it with a header such as time_s,input,output" if is_headless else error.remedy
        raise InputError(error.cause, remedy.partition(", or give --")[0], path=name, line=error.line) from None
    positions = _positions(table.columns, columns, name)
    rows = [(line, {role: cells[at].strip() for role, at in positions.items()}) for line, cells in table.rows]
    if len(rows) < 2:
        raise InputError("the table has fewer than two rows", "record a row for each cycle", path=name)
    title = table.columns[positions["time"]] if "time" in positions else "cycle"
    words, unit_s, with_commas = words_of(title), time_unit_s(title), has_decimal_commas(rows, name)
    respell_dates(rows, name)
    values: dict[str, list[float]] = {role: [] for role in positions}
    for line, row in rows:
        try:
            for role, text in row.items():
                values[role].append(parse_cell(role, text, with_commas, unit_s))
            if len(times := values.get("time", [])) > 1 and times[-1] <= times[-2]:
                raise InputError(f"the time {row['time']} is not after the last", "sort the rows, and remove repeats")
        except InputError as error:
            raise error.at(name, line) from None
    return Recorded(
        name,
        {role: values[role] for role in ("input", "disturbance") if role in values},
        [None if math.isnan(output) else output for output in values["output"]],
        values.get("time") or [float(cycle) for cycle in range(len(rows))],
        words[0] in _CYCLE_NAMES or words[-1] in ("cycle", "cycles"),
    )


def write_recording(path: Path, recorded: Recorded) -> None:
    with replacing(path) as file:
        file.write(",".join(["time_s", *recorded.drives, "output"]) + "\n")
        for row in zip(recorded.times, *recorded.drives.values(), recorded.outputs, strict=True):
            file.write(",".join("" if value is None else plain_number(value) for value in row) + "\n")


def _positions(header: tuple[str, ...], columns: Mapping[str, str], name: str) -> dict[str, int]:
    positions = {}
    for role, title in columns.items():
        if title not in header:
            raise unknown_name("column", title, header).at(name)
        positions[role] = header.index(title)
    for role in (role for role in _NAMES if role not in columns):
        free = [(at, words_of(title)) for at, title in enumerate(header) if at not in positions.values()]
        found = [at for usual in _NAMES[role] for at, words in free if words == [usual]]
        found += [at for usual in _NAMES[role] for at, words in free if words[0] == usual]
        if found:
            positions[role] = found[0]
    for role, others in (("output", ()), ("input", ("disturbance",))):
        if not positions.keys() & {role, *others}:
            remedy = f"name it with --{role}-column: the columns are {', '.join(header[:40])}"
            raise InputError(f"no column is called {role} or {_NAMES[role][1]}", remedy, path=name)
    return positions


def respell_dates(rows: Rows, name: str) -> None:
    """Write local dates among the times as ISO 8601 has them."""
    if all(_COMPACT_DATE.fullmatch(row.get("time", "")) for _, row in rows):
        for _, row in rows:
            day, clock = row["time"][:8], row["time"][8:]
            row["time"] = f"{day[:4]}-{day[4:6]}-{day[6:]}T{clock or '00'}"
    dated = [(line, row) for line, row in rows if _LOCAL_DATE.match(row.get("time", ""))]
    with placed_at(name, dated[0][0] if dated else None):
        remedy = "save the dates like 2025-01-31T12:00:00"
        time_format = only_format((row["time"] for _, row in dated), (*MOMENTS, *DATES), remedy)
    for _, row in dated:
        with contextlib.suppress(ValueError):
            row["time"] = datetime.strptime(row["time"], time_format or "").isoformat()


def has_decimal_commas(rows: Rows, name: str) -> bool:
    numbers = [(line, text) for line, row in rows for text in row.values() if not _LOCAL_DATE.match(text)]
    with_commas = [(line, text) for line, text in numbers if "," in text]
    if not with_commas or not all(_GROUPED.fullmatch(text) for _, text in with_commas):
        return bool(with_commas)
    if any("." in text for _, text in numbers):
        return False
    line, text = with_commas[0]
    cause = f"the comma in {text} could mark decimals or thousands"
    raise InputError(cause, "save the numbers with a decimal point and no grouping", path=name, line=line)


def parse_cell(role: str, text: str, with_commas: bool, unit_s: float | None = None) -> float:
    """NaN for an output that is missing. A time is in seconds, and `unit_s` is that of a bare number, if known."""
    if role == "output" and text.casefold() in _MISSING:
        return math.nan
    plain = re.sub(r"[\s']", "", text).replace("\N{MINUS SIGN}", "-")
    if "," in plain or (with_commas and _GROUPED_BY_POINTS.fullmatch(plain)):
        plain = plain.replace(".", "").replace(",", ".") if with_commas else plain.replace(",", "")
    try:
        value = float(plain)
    except ValueError:
        value = _time_s(text) if role == "time" else math.nan
    else:
        value = _bare_time_s(value, unit_s) if role == "time" else value
    if not abs(value) < 1e15:
        kinds = "seconds, 01:30:00 or 2025-01-31T12:00:00" if role == "time" else "a number"
        raise InputError(f"the {role} is {repr(text[:40]) if text else 'missing'}", f"write {kinds}")
    return value


def _bare_time_s(number: float, unit_s: float | None) -> float:
    while unit_s is None and _LAST_UNIX_TIME_S <= number < 1e9 * _LAST_UNIX_TIME_S:
        number /= 1000
    return number * (unit_s or 1)


def _time_s(text: str) -> float:
    try:
        if not re.match(r"\d{4}-\d\d-", text):
            return parse_duration_s(text)
        moment = datetime.fromisoformat(re.sub(" (?:UTC|GMT)$", "", text))
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, InputError):
        return math.nan
