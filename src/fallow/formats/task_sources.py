"""The options that give the rows of a campaign, or of a workflow's step: checked, found and opened."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fallow.formats import parameters as sources
from fallow.formats.parameters import WHOLE, Parameters
from fallow.formats.tables import from_table
from fallow.model.errors import InputError
from fallow.model.limits import MAX_VALUE_BYTES
from fallow.model.settings import Parser, as_text, one_of
from fallow.model.template import Row, Value
from fallow.runner.environment import to_bytes

SOURCES = ("params", "table", "range", "product", "values")


def as_path(value: object) -> str:
    return as_text(os.fspath(value) if isinstance(value, os.PathLike) else value)


def _as_lists(value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping) or not value:
        raise InputError("this is not a table of lists", "write it like { alpha = [0.1, 0.5] }")
    return value


def _as_values(value: object) -> Iterable[object]:
    if not isinstance(value, Iterable) or isinstance(value, str | bytes | Mapping):
        raise InputError("this is not a list", 'write it like ["a", "b"]')
    return value


SOURCE_CHECKS: dict[str, Parser] = {
    "params": as_path,
    "table": as_path,
    "range": as_text,
    "product": _as_lists,
    "values": _as_values,
    "encoding": as_text,
    "decimal_comma": one_of("choice", "convert", "keep"),
}


def from_folder(folder: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The same options, with their paths starting from `folder`."""
    found = dict(given)
    for name in given.keys() & {"params", "table", "folder"}:
        found[name] = os.path.join(folder, os.path.expanduser(given[name]))
    if "product" in given:
        found["product"] = {
            name: f"@{os.path.join(folder, axis[1:])}" if isinstance(axis, str) and axis.startswith("@") else axis
            for name, axis in given["product"].items()
        }
    return found


def open_parameters(given: Mapping[str, Any], columns_in_use: list[str]) -> Parameters | None:
    """None if no tasks were given."""
    chosen = [source for source in SOURCES if source in given]
    if len(chosen) > 1:
        raise InputError(f"--{chosen[0]} and --{chosen[1]} both give the tasks", "give one; --product combines lists")
    encoding = given.get("encoding")
    if "table" in given:
        return from_table(given["table"], columns_in_use, encoding, given.get("decimal_comma"))
    if "params" in given:
        return sources.from_lines(given["params"], encoding)
    if "range" in given:
        return sources.from_range(given["range"])
    if not chosen:
        return None
    named = (
        sources.from_product(given["product"], encoding) if "product" in given else sources.from_values(given["values"])
    )
    return sources.with_whole_column(named) if WHOLE in columns_in_use else named


def check_values(task: int | str, row: Row, numbers: Sequence[Value]) -> None:
    """Refuse what cannot reach a task as data. `numbers` are the values that stand in an arithmetic expression."""
    for cell in row:
        if "\0" in cell or (len(cell) > MAX_VALUE_BYTES // 4 and len(to_bytes(cell)) > MAX_VALUE_BYTES):
            cause = f"task {task} has a value with a NUL byte, or of over {MAX_VALUE_BYTES:,} bytes"
            raise InputError(cause, "put the data in a file, and pass the file's name")
    for number in numbers:
        if not re.fullmatch(r"[-+]?\d+", number.of(row), re.ASCII):
            raise InputError(f"{number.of(row)!r} stands in $((...)) and is no whole number", "use it outside")
