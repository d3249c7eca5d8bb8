"""WfFormat 1.4 to 1.6, the JSON in which WfCommons records workflows."""

import json
import math
import re
from typing import Any

from fallow.formats.json import parse_json
from fallow.formats.key_case import Spellings
from fallow.model.errors import InputError
from fallow.model.workflow import FlowTask, Workflow, build_workflow

_VERSIONS = ("1.4", "1.5", "1.6")
_NUMBERED = re.compile(r"_(?:ID)?\d+$")
_KEYS = Spellings(
    "name schemaVersion workflow specification execution tasks files id parents children inputFiles outputFiles link"
    " size sizeInBytes runtime runtimeInSeconds cores coreCount command category"
)
_LARGEST = 1e18


def read_wfformat(text: str, path: str, default_name: str) -> Workflow:
    document = parse_json(text, path)
    document = _KEYS.keys_in(document) if isinstance(document, dict) else {}
    body = document.get("workflow")
    if not isinstance(body, dict):
        raise InputError('this JSON has no "workflow" object', "give WfFormat, DAX or TOML", path=path, line=1)
    body, name = _KEYS.keys_in(body), document.get("name")
    name = name if isinstance(name, str) and name else default_name
    reader = _Reader(text)
    try:
        if str(document.get("schemaVersion", _VERSIONS[0])) not in _VERSIONS:
            reader.near = "schemaVersion"
            raise InputError(f"WfFormat {document['schemaVersion']} is not supported", "convert it to 1.4 or 1.5")
        tasks = reader.split_tasks(body) if "specification" in body else reader.whole_tasks(body)
    except InputError as error:
        raise error.at(path, reader.line_near()) from None
    try:
        return build_workflow(name, tasks, path, reuses_file_names=True)
    except InputError as error:
        # JSON keeps no lines, and looking them all up would slow down every sound file.
        named = re.search(r"cycle: (\S+)|'(.*?)'", error.cause)
        reader.near = (named[1] or named[2]) if named else "tasks"
        reader.is_second = error.cause.startswith("duplicate")
        raise InputError(error.cause, error.remedy, path=path, line=reader.line_near()) from None


class _Reader:
    def __init__(self, text: str) -> None:
        self._text = text
        self.near = "workflow"  # The name of what is being read, by which an error finds its line.
        self.is_second = False  # Whether that is the name's second entry.

    def line_near(self) -> int:
        quoted = re.escape(json.dumps(self.near, ensure_ascii=False))
        for pattern in (rf'"id"\s*:\s*{quoted}', rf'"name"\s*:\s*{quoted}', quoted):
            if found := [match.start() for match in re.finditer(pattern, self._text)]:
                return self._text.count("\n", 0, found[self.is_second and len(found) > 1]) + 1
        return 1

    def split_tasks(self, body: dict[str, Any]) -> list[FlowTask]:
        """From 1.5 on, it has the graph, the files and the measurements in three lists."""
        specification = _object(body, "specification")
        sizes_bytes = {self._name(file, "id"): _size_bytes(file) for file in _objects(specification, "files")}
        runs = {self._name(run, "id"): run for run in _objects(_object(body, "execution"), "tasks")}
        entries = _objects(specification, "tasks")
        names = [self._name(entry, "id", "name") for entry in entries]
        tasks = []
        for name, entry, after in zip(names, entries, self._parents(names, entries), strict=True):
            self.near = name
            inputs, outputs = _texts(entry, "inputFiles"), _texts(entry, "outputFiles")
            sizes = tuple([sizes_bytes.get(output) for output in outputs])
            try:
                tasks.append(_task(name, runs.get(name, {}), after, inputs, outputs, sizes))
            except InputError:
                self.is_second = True  # The first entry of that id is in the specification.
                raise
        return tasks

    def whole_tasks(self, body: dict[str, Any]) -> list[FlowTask]:
        """1.4 has all of a task in one object."""
        entries = _objects(body, "tasks")
        names = [self._name(entry, "name", "id") for entry in entries]
        tasks = []
        for name, entry, after in zip(names, entries, self._parents(names, entries), strict=True):
            self.near = name
            files = _objects(entry, "files")
            inputs = tuple(self._name(file, "name", "id") for file in files if str(file.get("link")).lower() == "input")
            written = [file for file in files if str(file.get("link")).lower() == "output"]
            outputs = tuple(self._name(file, "name", "id") for file in written)
            self.near = name
            tasks.append(_task(name, entry, after, inputs, outputs, tuple(map(_size_bytes, written))))
        return tasks

    def _name(self, entry: dict[str, Any], *keys: str) -> str:
        for key in keys:
            name = entry.get(key)
            if isinstance(name, str) and name:
                self.near = name
                return name
        raise InputError(f'an entry after {self.near!r} has no "{keys[0]}"', "give it one, as text")

    def _parents(self, names: list[str], entries: list[dict[str, Any]]) -> list[tuple[str, ...]]:
        """An edge counts whichever of its ends declares it, and may name the other by its id or its name."""
        aliases = {
            str(e[key]): name for name, e in zip(names, entries, strict=True) for key in ("id", "name") if key in e
        }
        aliases.update(zip(names, names, strict=True))
        from_parents: dict[str, list[str]] = {}
        for name, entry in zip(names, entries, strict=True):
            self.near = name
            for child in _texts(entry, "children"):
                if child not in aliases:
                    raise InputError(f"task {name!r} has the unknown child {child!r}", "add it, or remove the edge")
                from_parents.setdefault(aliases[child], []).append(name)
        parents = []
        for name, entry in zip(names, entries, strict=True):
            self.near = name
            declared = [aliases.get(parent, parent) for parent in _texts(entry, "parents")]
            parents.append(tuple(dict.fromkeys(declared + from_parents.get(name, []))))
        return parents


def _task(
    name: str,
    run: dict[str, Any],
    after: tuple[str, ...],
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    sizes_bytes: tuple[int | None, ...],
) -> FlowTask:
    time_s = _amount(run, "runtimeInSeconds" if "runtimeInSeconds" in run else "runtime", name)
    cores = max(1, math.ceil(_amount(run, "coreCount" if "coreCount" in run else "cores", name) or 1))
    command = run.get("command")
    program = str(command.get("program", "")) if isinstance(command, dict) else ""
    step = str(run.get("category") or program or _NUMBERED.sub("", name))
    return FlowTask(name, "", cores, time_s, after, inputs, outputs, sizes_bytes, step)


def _size_bytes(file: dict[str, Any]) -> int | None:
    size = _amount(file, "sizeInBytes" if "sizeInBytes" in file else "size", file.get("id") or file.get("name"))
    return None if size is None else round(size)


def _amount(entry: dict[str, Any], key: str, owner: object) -> float | None:
    value = entry.get(key)
    if value is None or (type(value) in (int, float) and 0 <= value <= _LARGEST):
        return value
    raise InputError(f'"{key}" of {owner!r} is {value!r:.40}', "write a number from 0 to 10^18, without quotes")


def _object(entry: dict[str, Any], key: str) -> dict[str, Any]:
    value = entry.get(key) or {}
    if not isinstance(value, dict):
        raise InputError(f'"{key}" is not an object', "write it as WfFormat has it")
    return _KEYS.keys_in(value)


def _objects(entry: dict[str, Any], key: str) -> list[dict[str, Any]]:
    value = entry.get(key) or []
    if not isinstance(value, list) or not all(isinstance(member, dict) for member in value):
        raise InputError(f'"{key}" is not a list of objects', "write it as WfFormat has it")
    return [*map(_KEYS.keys_in, value)]


def _texts(entry: dict[str, Any], key: str) -> tuple[str, ...]:
    value = entry.get(key) or []
    if not isinstance(value, list) or not all(isinstance(member, str) for member in value):
        raise InputError(f'"{key}" is not a list of names', 'write it like ["a", "b"]')
    return tuple(value)
