"""TOML files, with errors that name the line of the key at fault."""

import functools
import operator
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from fallow.formats.nesting import is_too_deep, too_deep
from fallow.formats.text import Source, display_name, read_text
from fallow.formats.typing_slips import remedy_for_characters
from fallow.model.errors import InputError, unknown_name
from fallow.model.limits import MAX_NESTING, MAX_TOML_BYTES

# tomllib takes time and memory by the square of a key's parts, so these are refused before it sees them.
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\]|\\.)*+"|'[^']*+')"""
_DEEP_KEY = re.compile(rf"(?:^|[\[{{,])(?:\s*+{_KEY_PART}\s*+\.){{{MAX_NESTING}}}")
# Python reads a hexadecimal number of any length, and then fails to print it.
_MOST_DIGITS = 3000
_ENDLESS_NUMBER = re.compile(rf"(?:^|[=,\[])\s*+0[xob][0-9A-Fa-f_]{{{_MOST_DIGITS}}}")

_PASSED_TO_TASKS = ("product", "values", "env")
# By what the line at fault looks like.
_REMEDIES = {
    r"\\": "double each backslash, or put the text in single quotes",
    r"=\s*+(?i:true|false|yes|no)\s*+(?:#|$)": "write true or false, in lower case",
    r"=\s*+[-+]?\d++[, ]\d": "write a number with a decimal point and no grouping, and a list within [ ]",
    r"^\s*+[\w-]++\s*+:": "put = after the key",
    r"^\s*+(?:;|//)": "begin a comment with #",
}


@dataclass(frozen=True)
class TomlFile:
    path: str
    lines: list[str]
    data: dict[str, Any]

    def line_of(self, *keys: str | int) -> int | None:
        """The line of a key such as `("campaign", 1, "tasks")`, or else of the nearest table around it."""
        line, table = None, ""
        for position, key in enumerate(keys):
            if isinstance(key, int):
                continue
            table = f"{table}.{key}" if table else key
            following = keys[position + 1] if position + 1 < len(keys) else 0
            header = re.compile(rf"\s*\[\[?\s*{re.escape(table)}\s*[\].]")
            assignment = re.compile(rf"""(?:^|[{{,.])\s*["']?{re.escape(key)}["']?\s*[=.]""")
            rest = [
                (number, text)
                for number, text in enumerate(self.lines, start=1)
                if number >= (line or 1) and not text.lstrip().startswith("#")
            ]
            found = [number for number, text in rest if header.match(text)]
            if isinstance(following, int) and following:
                # The sub-tables of an array's entries are not entries.
                found = [number for number in found if self.lines[number - 1].lstrip().startswith("[[")]
            found = found or [number for number, text in rest if assignment.search(text)]
            if not found:
                break
            line = found[min(following, len(found) - 1) if isinstance(following, int) else 0]
        return line

    def as_typed(self, table: Mapping[str, Any], *keys: str | int) -> dict[str, Any]:
        """`table`, which lies at `keys`. What it passes to tasks has its fractions as text, since 3.10 is not 3.1."""
        if not (passed := [key for key in _PASSED_TO_TASKS if _has_fraction(table.get(key))]):
            return dict(table)
        typed = functools.reduce(operator.getitem, keys, self._with_fractions_as_text)
        return {**table, **{key: typed[key] for key in passed}}

    @functools.cached_property
    def _with_fractions_as_text(self) -> Any:
        return tomllib.loads("\n".join(self.lines) + "\n", parse_float=lambda number: number.replace("_", ""))

    def placed(self, error: InputError, *keys: str | int) -> InputError:
        return error.at(self.path, self.line_of(*keys))

    def refuse_unknown_keys(self, table: Mapping[str, Any], known: Iterable[str], *keys: str | int) -> None:
        """Raise for the first key of `table`, which lies at `keys`, that is not known."""
        names = list(known)
        for key in table:
            if key not in names:
                raise self.placed(unknown_name("key", key, names), *keys, key)


def read_toml(path: Source) -> TomlFile:
    return parse_toml(read_text(path, MAX_TOML_BYTES), display_name(path))


def parse_toml(text: str, name: str) -> TomlFile:
    lines = text.removesuffix("\n").split("\n")
    for number, line in enumerate(lines, start=1):
        if line.count(".") >= MAX_NESTING and _DEEP_KEY.search(line):
            raise too_deep(name, number)
        if len(line) > _MOST_DIGITS and _ENDLESS_NUMBER.search(line):
            raise InputError(f"a number has over {_MOST_DIGITS:,} digits", "put it in quotes", path=name, line=number)
    try:
        data = tomllib.loads(text + "\n" * (not text.endswith("\n")))
    except RecursionError:
        raise too_deep(name) from None
    except ValueError as error:
        cause, _, place = str(error).partition(" (at ")
        found = re.match(r"line (\d+)", place)
        number = int(found[1]) if found else len(lines)
        remedy = _remedy(cause, lines[min(number, len(lines)) - 1])
        raise InputError(f"not valid TOML: {cause}", remedy, path=name, line=number) from None
    if is_too_deep(data):
        raise too_deep(name)
    return TomlFile(name, lines, data)


def _has_fraction(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_fraction, value.values() if isinstance(value, dict) else value))
    return isinstance(value, float)


def _remedy(cause: str, line: str) -> str:
    if cause.startswith(("Cannot overwrite", "Cannot declare")):
        return "it stands twice, so remove one"
    fitting = (remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, line))
    usual = 'write key = "text", with straight quotes around text and durations'
    return remedy_for_characters(line) or next(fitting, usual)
