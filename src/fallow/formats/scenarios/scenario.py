"""Scenario files, with the settings that the command line lays over them."""

import copy
import os
from collections.abc import Iterable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

from fallow.formats.scenarios import values as read
from fallow.formats.scenarios.sections import LISTS, TABLES
from fallow.formats.text import STANDARD_INPUT, Source
from fallow.formats.toml import TomlFile, parse_toml, read_toml
from fallow.formats.workloads import is_scenario
from fallow.model.errors import InputError, nearest, unknown_name
from fallow.model.limits import MAX_NESTING
from fallow.model.plugins import anchored

Section = TypeVar("Section")
Keys = tuple[str | int, ...]


class Scenario:
    """Checked settings. It remembers where each came from, so that a later error can name the place."""

    def __init__(self, file: TomlFile | None, data: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        self._file = file
        self.is_file = file is not None
        self._data = copy.deepcopy(dict(data))
        self._set_keys: list[Keys] = []
        self._sections: dict[type, list[Any]] = {}
        for name, value in settings.items():
            self._set(name, value)
        self.seed: int = self._value(read.whole(0, 2**63 - 1), self._data.setdefault("seed", 1), ("seed",))
        for name, value in self._data.items():
            if name != "seed":
                self._read_sections(name, value)

    def has(self, name: str) -> bool:
        return name in self._data

    def section(self, kind: type[Section]) -> Section:
        """A `[name]` section, with its defaults if it is absent."""
        return self.sections(kind)[0] if kind in self._sections else kind()

    def sections(self, kind: type[Section]) -> list[Section]:
        return self._sections.get(kind, [])

    def ignore(self, section: str, key: str) -> None:
        """Leave a key that was meant for another policy out of `resolved`, which could otherwise not be run."""
        self._data[section].pop(key, None)

    def is_overridden(self, *keys: str | int) -> bool:
        """Whether a setting gave this key, and not the scenario itself."""
        return any(keys[: len(given)] == given for given in self._set_keys)

    def placed(self, error: InputError, *keys: str | int) -> InputError:
        """`error` at the line or the flag that gave this key."""
        is_in_file = self._file is not None and keys[0] in self._file.data
        for given in reversed(self._set_keys):
            if given[: len(keys)] == keys[: len(given)] and (len(given) <= len(keys) or not is_in_file):
                return error.at(f"--set {'.'.join(str(k + 1 if isinstance(k, int) else k) for k in given)}")
        return self._file.placed(error, *keys) if self._file else error

    def resolved(self) -> dict[str, Any]:
        """Every setting as a file would write it, with defaults filled in and paths that work from anywhere."""
        data = copy.deepcopy(self._data)
        data.setdefault("scheduler", {})
        if "campaign" in data:
            data.setdefault("harvest", {})
        for name, kind in (TABLES | LISTS).items():
            for table in data.get(name, []) if name in LISTS else [data[name]] if name in data else []:
                for declared in read.keys_of(kind).values():
                    if declared.default is not None:
                        table.setdefault(declared.name, declared.default)
                    if declared.read is read.path and table.get(declared.name, STANDARD_INPUT) != STANDARD_INPUT:
                        table[declared.name] = os.path.abspath(table[declared.name])
        return {"seed": data.pop("seed"), **data}

    def _set(self, name: str, value: Any) -> None:
        """`failure.2.at` is a key of the second `[[failure]]`, and `failure.at` of the first."""
        parts = name.split(".")
        keys: list[str | int] = [*parts]
        if parts[0] in LISTS and len(parts) > 1:
            is_numbered = parts[1].isdecimal() and len(parts[1]) < 10 and len(parts) > 2
            keys[1 : 1 + is_numbered] = [int(parts[1]) - 1 if is_numbered else 0]
        place: Any = self._data
        for key, following in pairwise(keys):
            if isinstance(key, int) and isinstance(place, list) and 0 <= key <= len(place):
                place += [{}] * (key == len(place))
                place = place[key]
            elif isinstance(key, str) and isinstance(place, dict):
                place = place.setdefault(key, [] if isinstance(following, int) else {})
            else:
                place = None
        if not isinstance(place, dict) or not all(parts) or len(parts) > MAX_NESTING:
            raise InputError("there is no such setting", "write section.key, or failure.1.key", path=f"--set {name}")
        place[keys[-1]] = copy.deepcopy(os.fspath(value) if isinstance(value, os.PathLike) else value)
        self._set_keys.append(tuple(keys))

    def _read_sections(self, name: str, value: Any) -> None:
        if name in TABLES and isinstance(value, dict):
            self._sections[TABLES[name]] = [self._read_section(TABLES[name], value, (name,))]
        elif name in LISTS and isinstance(value, list) and all(isinstance(table, dict) for table in value):
            kind = LISTS[name]
            self._sections[kind] = [self._read_section(kind, table, (name, n)) for n, table in enumerate(value)]
        elif name in TABLES or name in LISTS:
            header = f"[{name}]" if name in TABLES else f"[[{name}]]"
            raise self.placed(InputError(f"{name} is a section", f"write {header} above its keys"), name)
        else:
            known = ["seed", *TABLES, *LISTS]
            what = "section" if isinstance(value, dict | list) else "key"
            raise self.placed(_misplaced(name) or unknown_name(what, name, known), name)

    def _read_section(self, kind: type, table: dict[str, Any], at: Keys) -> Any:
        declared = read.keys_of(kind)
        names = [key.name for key in declared.values()]
        others = {name: value for name, value in table.items() if name not in names}
        takes_parameters = "parameters" in kind.__dataclass_fields__  # type: ignore[attr-defined]
        for name in () if takes_parameters else others:
            elsewhere = None if nearest(name, names) else _misplaced(name)
            raise self.placed(elsewhere or unknown_name("key", name, names), *at, name)
        values: dict[str, Any] = {"parameters": others} if takes_parameters else {}
        for field, key in declared.items():
            if key.name in table:
                values[field] = self._value(key.read, table[key.name], (*at, key.name))
                if key.read is read.path and values[field] != STANDARD_INPUT:
                    file = self._folder_of(*at, key.name) / os.path.expanduser(table[key.name])
                    values[field] = table[key.name] = os.fspath(file)
                elif key.name in ("policy", "controller"):
                    values[field] = table[key.name] = anchored(table[key.name], self._folder_of(*at, key.name))
            elif key.is_required:
                raise self.placed(InputError(f"this {at[0]} has no {key.name}", f"add {key.name} = ..."), *at)
        return kind(**values)

    def _value(self, reader: read.Reader, value: Any, keys: Keys) -> Any:
        try:
            return reader(value)
        except InputError as error:
            cause = error.cause if error.cause.startswith("unknown") else f"{keys[-1]}: {error.cause}"
            raise self.placed(InputError(cause, error.remedy), *keys) from None

    def _folder_of(self, *keys: str | int) -> Path:
        """Paths in the file are relative to it, and those on the command line to the current folder."""
        return Path() if self._file is None or self.is_overridden(*keys) else Path(self._file.path).parent


def load_scenario(source: Source | Mapping[str, Any], settings: Mapping[str, Any] | None = None) -> Scenario:
    """From a scenario file, a bare workload, or the data that a file would hold."""
    if isinstance(source, Mapping):
        return Scenario(None, source, settings or {})
    if not is_scenario(source):
        return Scenario(None, {"workload": {"file": os.fspath(source)}}, settings or {})
    file = read_toml(source)
    return Scenario(file, file.data, settings or {})


def parse_settings(assignments: Iterable[str], flag: str = "--set") -> dict[str, Any]:
    """`section.key=value`, by name."""
    settings = {}
    for assignment in assignments:
        name, has_value, value = assignment.partition("=")
        if not has_value:
            remedy = "write section.key=value, such as scheduler.policy=fcfs"
            raise InputError(f"{assignment!r} has no value", remedy, path=flag)
        settings[name.strip()] = parse_value(value)
    return settings


def parse_value(text: str) -> Any:
    """A TOML value, or else the text itself, so that the shell needs no second pair of quotes."""
    try:
        value = parse_toml(f"value = {text}", "").data["value"] if "\n" not in text else text
    except InputError:
        return text.strip()
    # `01:30:00` is a duration here, not a time of day.
    return value if isinstance(value, str | int | float | list | dict) else text.strip()


def _misplaced(name: str) -> InputError | None:
    if name == "seed":
        return InputError("seed belongs to no section", "put it above the first one")
    homes = [
        section for section, kind in TABLES.items() if any(key.name == name for key in read.keys_of(kind).values())
    ]
    return InputError(f"unknown key {name!r} here", f"did you mean {homes[0]}.{name}?") if homes else None
