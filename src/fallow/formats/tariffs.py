"""A time series of prices or of carbon intensities: a table with a column of times."""

import re
from itertools import pairwise

from fallow.formats.column_titles import factor_to_per_kwh, time_unit_s
from fallow.formats.recordings import Rows, has_decimal_commas, parse_cell, respell_dates
from fallow.formats.tables import from_table
from fallow.formats.text import Source, display_name
from fallow.model.errors import InputError
from fallow.model.limits import MAX_SERIES_LINES

# A time from here on (1973) is a date.
_FIRST_DATE_S = 1e8
_DAY_S = 86400
_FEWEST_NUMBERED_ROWS = 7
_DAY_NUMBER = re.compile(r"[345]\d{4}(?:[.,]\d*)?")


def read_tariff(path: Source, what: str, epoch_s: float | None) -> tuple[tuple[float, float], ...]:
    """Each time with its value, from the only other column or the one named `what`.

    Dates count from `epoch_s`. Values are for a kWh, whatever unit their title names.
    """
    name, example = display_name(path), f"start it with the header time,{what}"
    try:
        table = from_table(path, ["time", "time_s", "date", what], decimal_comma="keep", most_lines=MAX_SERIES_LINES)
    except InputError as error:
        remedy = example if "header" in error.remedy else error.remedy.partition(", or give --")[0]
        raise InputError(error.cause, remedy, path=name, line=error.line) from None
    titles = [title.casefold() for title in table.columns]
    when = next((position for position, title in enumerate(titles) if re.match("time|date", title)), 0)
    time_columns = [titles.index("date"), titles.index("time")] if {"date", "time"} <= set(titles) else [when]
    others = [position for position in range(len(titles)) if position not in time_columns]
    named = [position for position in others if what in titles[position]] or others
    if len(named) != 1 or re.match(r"\s*\d", titles[when]):
        raise InputError(f"no single column holds the {what}", example, path=name)
    rows: Rows = []
    for line, cells in table.rows:
        time = " ".join(cells[position].strip() for position in time_columns)
        # No tariff changes by the second, so 06:00 is in the morning.
        time += ":00" * bool(re.fullmatch(r"\d+:\d\d", time))
        rows.append((line, {"time": time, what: cells[named[0]].strip().strip("€$£¥").strip()}))
    if not rows:
        raise InputError("the table has no row", f"give a time and a {what} on each line", path=name)
    unit_s, factor = time_unit_s(titles[when]), factor_to_per_kwh(titles[named[0]])
    with_commas, steps = has_decimal_commas(rows, name), list[tuple[float, float]]()
    respell_dates(rows, name)
    for line, row in rows:
        try:
            time_s = parse_cell("time", row["time"], with_commas, unit_s)
            if time_s >= _FIRST_DATE_S:
                if epoch_s is None:
                    raise InputError("the workload has no dates to set this one against", 'write times like "36h"')
                time_s -= epoch_s
            steps.append((time_s, factor * parse_cell(what, row[what], with_commas)))
        except InputError as error:
            raise error.at(name, line) from None
    if all(earlier[0] > later[0] for earlier, later in pairwise(steps)):
        steps.reverse()
    for (earlier, later), (line, row) in zip(pairwise(steps), rows[1:], strict=True):
        if later[0] <= earlier[0]:
            cause = f"the time {row['time']} is not after the last"
            raise InputError(cause, "sort the rows, and remove repeats", path=name, line=line)
    if unit_s in (None, _DAY_S) and all(_DAY_NUMBER.fullmatch(row["time"]) for _, row in rows):
        cause = f"the time {rows[0][1]['time']} could be seconds or a spreadsheet's day number"
        raise InputError(
            cause, "save dates as 2025-01-31T12:00:00, or name the column time_s", path=name, line=rows[0][0]
        )
    if unit_s is None and len(steps) >= _FEWEST_NUMBERED_ROWS and steps[-1][0] - steps[0][0] == len(steps) - 1:
        cause = "the times go up by 1, which would be a second"
        raise InputError(cause, "give their unit in the header, as in time (h)", path=name, line=rows[1][0])
    return tuple(steps)
