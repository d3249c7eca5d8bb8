"""A time series of prices or of carbon intensities: a table with times in its first column."""

import re

from fallow.formats.recordings import has_decimal_commas, parse_cell
from fallow.formats.tables import from_table
from fallow.formats.text import Source, display_name
from fallow.model.errors import InputError

# A time from here on (1973) is a date.
_FIRST_DATE_S = 1e8
_MOST_ROWS = 1_000_000


def read_tariff(path: Source, what: str, epoch_s: float | None) -> tuple[tuple[float, float], ...]:
    """Each time with its value, from the second column or else the one named `what`. Dates count from `epoch_s`."""
    name, example = display_name(path), f"start it with the header time,{what}"
    try:
        table = from_table(path, ["time", "time_s", "date", what], decimal_comma="keep")
    except InputError as error:
        remedy = example if "header" in error.remedy else error.remedy.partition(", or give --")[0]
        raise InputError(error.cause, remedy, path=name, line=error.line) from None
    named = [position for position, title in enumerate(table.columns) if position and what in title.casefold()]
    if len(table.columns) < 2 or re.match(r"\s*\d", table.columns[0]) or (len(table.columns) > 2 and not named):
        raise InputError(f"no column holds the {what}", example, path=name)
    rows: list[tuple[int | None, dict[str, str]]] = []
    for line, cells in table.rows:
        rows.append((line, {"time": cells[0].strip(), what: cells[named[0] if named else 1].strip()}))
        if len(rows) > _MOST_ROWS:
            raise InputError(f"there are more than {_MOST_ROWS:,} rows", "keep the period's", path=name, line=line)
    if not rows:
        raise InputError("the table has no row", f"give a time and a {what} on each line", path=name)
    with_commas, steps = has_decimal_commas(rows, name), list[tuple[float, float]]()
    for line, row in rows:
        try:
            time_s = parse_cell("time", row["time"], with_commas)
            if time_s >= _FIRST_DATE_S:
                if epoch_s is None:
                    raise InputError("the workload has no dates to set this one against", 'write times like "36h"')
                time_s -= epoch_s
            if steps and time_s <= steps[-1][0]:
                raise InputError(f"the time {row['time']} is not after the last", "sort the rows, and remove repeats")
            steps.append((time_s, parse_cell(what, row[what], with_commas)))
        except InputError as error:
            raise error.at(name, line) from None
    return tuple(steps)
