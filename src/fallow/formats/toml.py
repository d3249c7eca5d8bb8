"""TOML files, with errors that name the line of the key at fault."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from fallow.formats.text import Source, display_name, numbered_lines
from fallow.model.errors import InputError, unknown_name
from fallow.model.limits import MAX_TOML_BYTES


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

    def placed(self, error: InputError, *keys: str | int) -> InputError:
        return error.at(self.path, self.line_of(*keys))

    def refuse_unknown_keys(self, table: Mapping[str, Any], known: Iterable[str], *keys: str | int) -> None:
        """Raise for the first key of `table`, which lies at `keys`, that is not known."""
        names = list(known)
        for key in table:
            if key not in names:
                raise self.placed(unknown_name("key", key, names), *keys, key)


def read_toml(path: Source) -> TomlFile:
    return parse_toml(numbered_lines(path), display_name(path))


def parse_toml(numbered: Iterable[tuple[int, str]], name: str) -> TomlFile:
    lines, chars = [], 0
    for number, line in numbered:
        lines.append(line)
        chars += len(line) + 1
        if chars > MAX_TOML_BYTES:
            cause = f"the file is longer than {MAX_TOML_BYTES:,} characters"
            raise InputError(cause, "check that this is the right file", path=name, line=number)
    try:
        return TomlFile(name, lines, tomllib.loads("\n".join(lines) + "\n"))
    except (ValueError, RecursionError) as error:
        cause, _, place = str(error).partition(" (at ")
        found = re.match(r"line (\d+)", place)
        raise InputError(
            f"not valid TOML: {cause}",
            'write key = "text", with straight quotes around text and durations',
            path=name,
            line=int(found[1]) if found else max(len(lines), 1),
        ) from None
