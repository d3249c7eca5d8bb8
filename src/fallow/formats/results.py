"""A campaign's results as CSV that is safe to open in a spreadsheet, or as JSON Lines."""

import csv
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, TextIO

# The most that a spreadsheet's cell holds is 32,767 characters.
CSV_OUTPUT_BYTES = 32_000
_NUMBER = r"[-+]?(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?[0-9]++)?"
_PLAIN_NUMBER = re.compile(_NUMBER)
# Spreadsheets pass over spaces and control characters, and some take the full-width signs too.
_FORMULA = re.compile(r"[\t\r]|[\s\x00-\x1f\ufeff]*+[-+=@－＋＝＠]")
# Where the separator is a semicolon or a tab, our quotes stand within a cell and hold nothing together. So a cell may
# also begin after one of these, or after a line's end. There a sign is harmless before numbers alone.
_INNER_FORMULA = re.compile(rf"""(?<=[;\t\r\n])(?=[ "]*+(?:[=@]|[-+](?!(?:{_NUMBER}|[ ,:])*+(?:[;\t\r\n]|$))))""")


def spreadsheet_safe(cell: object) -> object:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    if not isinstance(cell, str):
        return cell
    is_formula = _FORMULA.match(cell) and not _PLAIN_NUMBER.fullmatch(cell)
    return "'" * bool(is_formula) + _INNER_FORMULA.sub("'", cell)


def write_csv(rows: Iterable[Mapping[str, Any]], file: TextIO) -> None:
    """Each row's `parameters` become columns after its id."""
    writer = csv.writer(file)
    for number, row in enumerate(rows):
        rest = {key: value for key, value in row.items() if key not in ("id", "parameters")}
        if not number:
            names = [f"parameter_{name}" if name in row else name for name in row["parameters"]]
            writer.writerow(map(spreadsheet_safe, ["id", *names, *rest]))
        writer.writerow(map(spreadsheet_safe, [row["id"], *row["parameters"].values(), *rest.values()]))


def write_json_lines(rows: Iterable[Mapping[str, Any]], file: TextIO) -> None:
    file.writelines(json.dumps(row) + "\n" for row in rows)
