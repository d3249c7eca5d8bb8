"""Write CSV that is safe to open in a spreadsheet."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

from fallow.formats.writing import replacing

_NUMBER = r"[-+]?(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?[0-9]++)?"
_PLAIN_NUMBER = re.compile(_NUMBER)
# Spreadsheets pass over spaces and control characters, and some take the full-width signs too.
_FORMULA = re.compile(r"[\t\r]|[\s\x00-\x1f\ufeff]*+[-+=@－＋＝＠]")
# Where the separator is a semicolon or a tab, our quotes stand within a cell and hold nothing together. So a cell may
# also begin after one of these, or after a line's end. There a sign is harmless before numbers alone.
_INNER_FORMULA = re.compile(rf"""(?<=[;\t\r\n])(?=[ "]*+(?:[=@]|[-+](?!(?:{_NUMBER}|[ ,:])*+(?:[;\t\r\n]|$))))""")
_NEEDS_QUOTES = re.compile('[,"\r\n]')


def spreadsheet_safe(cell: object) -> object:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    if not isinstance(cell, str):
        return cell
    is_formula = _FORMULA.match(cell) and not _PLAIN_NUMBER.fullmatch(cell)
    return "'" * bool(is_formula) + _INNER_FORMULA.sub("'", cell)


def cell(text: str) -> str:
    """Safe, and quoted where it needs to be. The csv module would leave a lone carriage return bare."""
    text = str(spreadsheet_safe(text))
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def write_rows(file: TextIO, rows: Iterable[Iterable[object]]) -> None:
    """None is an empty cell."""
    for row in rows:
        file.write(",".join("" if it is None else cell(it) if isinstance(it, str) else str(it) for it in row) + "\n")


def write_table(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    with replacing(path) as file:
        write_rows(file, [header])
        write_rows(file, rows)
