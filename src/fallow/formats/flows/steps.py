"""A workflow as its author writes it, in TOML or in Python: steps, each of which may fan out into many tasks."""

import dataclasses
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fallow.formats.task_sources import SOURCE_CHECKS, as_path
from fallow.formats.toml import TomlFile, read_toml
from fallow.model.errors import InputError
from fallow.model.settings import Parser, as_period_s, as_size_bytes, as_switch, as_text, as_texts, whole_number

PathLike = str | os.PathLike[str]
_HEADER = re.compile(r"\s*\[\[\s*task\s*\]\]")


@dataclass(frozen=True)
class Step:
    """One `[[task]]` table. With `params`, `table`, `range`, `product` or `values` it is a task for each row.

    Durations and sizes are text with a unit, such as "10m" and "2GB".
    """

    name: str
    run: str
    _: dataclasses.KW_ONLY
    after: str | Sequence[str] | None = None
    inputs: PathLike | Sequence[PathLike] | None = None
    outputs: PathLike | Sequence[PathLike] | None = None
    stdout: PathLike | None = None
    keep: bool | None = None  # its outputs always go to the workflow's folder, never to a node's own disk
    params: PathLike | None = None
    table: PathLike | None = None
    range: str | None = None
    product: Mapping[str, str | Iterable[object]] | None = None
    values: Sequence[object] | None = None
    encoding: str | None = None
    decimal_comma: str | None = None
    cores: int | None = None
    gpus: int | None = None
    memory: str | None = None
    time: str | None = None
    retries: int | None = None
    expect: str | None = None  # a guess of a task's length
    output_size: str | None = None  # a guess of each output's size


@dataclass(frozen=True)
class Flow:
    """A workflow. Its commands run in `folder`, by default the current one, and its paths start from there."""

    steps: Sequence[Step]
    _: dataclasses.KW_ONLY
    name: str | None = None
    folder: PathLike | None = None
    env: Mapping[str, str] | None = None
    setup: str | None = None
    shell: str | None = None
    file: TomlFile | None = field(default=None, repr=False, compare=False)  # where it was read from

    @classmethod
    def from_file(cls, path: PathLike) -> "Flow":
        """Read a TOML file. The workflow's folder is the file's."""
        return flow_in(read_toml(path))

    def placed(self, error: InputError, step: int, key: str) -> InputError:
        """The error, at a key of the step with that position."""
        if self.file is not None:
            return self.file.placed(error, "task", step, key)
        return error.at(f"step {self.steps[step].name!r}")

    def lines(self) -> Sequence[int | None]:
        """Where each step begins."""
        text = [] if self.file is None else self.file.lines
        found = [number for number, line in enumerate(text, start=1) if _HEADER.match(line)]
        if len(found) == len(self.steps):
            return found
        return [self.file.line_of("task") if self.file else None] * len(self.steps)

    def checked(self, step: int) -> dict[str, Any]:
        """What the step gives, with durations in seconds and sizes in bytes."""
        if not isinstance(self.steps[step], Step):
            raise InputError(f"{self.steps[step]!r} is not a step", "give a list of fallow.Step")
        checked = {}
        for key, value in vars(self.steps[step]).items():
            if value is not None or key in ("name", "run"):
                try:
                    checked[key] = _CHECKS[key](value)
                except InputError as error:
                    raise self.placed(InputError(f"{key}: {error.cause}", error.remedy), step, key) from None
        return checked


def flow_in(file: TomlFile) -> Flow:
    file.refuse_unknown_keys(file.data, ("task", "name", "env", "setup", "shell"))
    tables = file.data.get("task", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise file.placed(InputError("task is not a list of tables", "begin each task with a line [[task]]"), "task")
    if not tables:
        raise InputError("the workflow has no task", "add a [[task]] with a name and a run", path=file.path, line=1)
    steps = []
    for position, table in enumerate(tables):
        file.refuse_unknown_keys(table, _CHECKS, "task", position)
        for key, example in (("name", "fit"), ("run", "./fit data.csv")):
            if key not in table:
                cause = f"the task {table['name']!r} has no run" if "name" in table else "a task has no name"
                raise file.placed(InputError(cause, f'add a line like {key} = "{example}"'), "task", position)
        steps.append(Step(**file.as_typed(table, "task", position)))
    rest = {key: value for key, value in file.as_typed(file.data).items() if key != "task"}
    folder = os.path.dirname(os.path.abspath(file.path)) if os.path.isfile(file.path) else None
    return Flow(steps, folder=folder, file=file, **rest)


def _as_words(value: object) -> str:
    if not as_text(value).strip():
        raise InputError("it is empty", "fill it in")
    return str(value)


def _as_paths(value: object) -> tuple[str, ...]:
    return tuple(_as_words(as_path(it)) for it in (value if isinstance(value, list | tuple) else [value]))


_CHECKS: dict[str, Parser] = {
    "name": _as_words,
    "run": _as_words,
    "after": as_texts,
    "inputs": _as_paths,
    "outputs": _as_paths,
    "stdout": lambda value: _as_words(as_path(value)),
    "keep": as_switch,
    **SOURCE_CHECKS,
    "cores": whole_number(1),
    "gpus": whole_number(0),
    "memory": as_size_bytes,
    "time": as_period_s,
    "retries": whole_number(0),
    "expect": as_period_s,
    "output_size": as_size_bytes,
}
