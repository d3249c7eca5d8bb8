"""The files that a simulation of workflows leaves, from which `fallow report` draws it."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from fallow.formats.json import parse_json
from fallow.formats.run_folder import RESULT_FILE, TASKS_FILE, read_columns
from fallow.formats.safe_csv import write_table
from fallow.formats.text import read_text
from fallow.formats.writing import plain_number, replacing
from fallow.model.errors import InputError
from fallow.model.flow_run import FlowRun, FlowTransfer, NodeLease
from fallow.model.limits import MAX_DOCUMENT_BYTES

SETTINGS_FILE = "flow-settings.json"
NODES_FILE = "nodes.csv"
TRANSFERS_FILE = "transfers.csv"
SIMULATE_AGAIN = "run fallow flow simulate FILE --out DIR again"

Row = TypeVar("Row")


class TaskRow(NamedTuple):
    workflow: int  # From 1, in order of arrival.
    task: str
    step: str
    node: int
    cores: int
    held_s: float
    start_s: float
    end_s: float
    outcome: str


@dataclass(frozen=True)
class SavedFlowRun:
    name: str
    result: dict[str, Any]
    settings: dict[str, Any]
    attempts: list[TaskRow]
    leases: list[NodeLease]
    transfers: list[FlowTransfer]

    @property
    def cores_per_node(self) -> int:
        return int(self.settings["cores_per_node"])


def is_flow_folder(folder: Path) -> bool:
    return (folder / SETTINGS_FILE).is_file()


def check_flow_folder(folder: Path) -> None:
    """Refuse, before any work is done, a folder where writing would destroy something of the user's."""
    if folder.exists() and not folder.is_dir():
        raise InputError("this is a file, not a folder", "give --out another name", path=folder)
    for name in () if is_flow_folder(folder) else (RESULT_FILE, TASKS_FILE, NODES_FILE, TRANSFERS_FILE, "report.html"):
        if (folder / name).exists():
            raise InputError("the results would overwrite this file", "give --out another folder", path=folder / name)
    folder.mkdir(parents=True, exist_ok=True)


def write_flow_folder(folder: Path, run: FlowRun, result: dict[str, Any], settings: dict[str, Any]) -> SavedFlowRun:
    """The result comes last, so that a folder which has one is whole."""
    attempts = []
    for it in run.attempts:
        task = run.arrivals[it.flow].workflow.tasks[it.task]
        times_s = it.held_s, it.start_s, it.end_s
        attempts.append(TaskRow(it.flow + 1, task.name, task.step, it.node, task.cores, *times_s, it.outcome))
    (folder / RESULT_FILE).unlink(missing_ok=True)
    _write_json(folder / SETTINGS_FILE, settings)
    _write_rows(folder / TASKS_FILE, TaskRow._fields, attempts)
    _write_rows(folder / NODES_FILE, NodeLease._fields, run.leases)
    _write_rows(folder / TRANSFERS_FILE, FlowTransfer._fields, run.transfers)
    _write_json(folder / RESULT_FILE, result)
    return SavedFlowRun(folder.name, result, settings, attempts, run.leases, run.transfers)


def read_flow_folder(folder: Path, name: str) -> SavedFlowRun:
    attempt_kinds = (int, str, str, int, int, _amount, _amount, _amount, str)
    return SavedFlowRun(
        name,
        _read_json(folder / RESULT_FILE),
        _read_json(folder / SETTINGS_FILE),
        list(_read_rows(folder / TASKS_FILE, TaskRow, TaskRow._fields, attempt_kinds)),
        list(_read_rows(folder / NODES_FILE, NodeLease, NodeLease._fields, (int, *[_amount] * 3, "1".__eq__))),
        list(_read_rows(folder / TRANSFERS_FILE, FlowTransfer, FlowTransfer._fields, (int, int, *[_amount] * 3))),
    )


def _write_json(path: Path, data: dict[str, Any]) -> None:
    with replacing(path) as file:
        file.write(json.dumps(data, indent=1) + "\n")


def _read_json(path: Path) -> dict[str, Any]:
    document = parse_json(read_text(path, MAX_DOCUMENT_BYTES), str(path), remedy=SIMULATE_AGAIN)
    if not isinstance(document, dict):
        raise InputError("fallow did not write this", SIMULATE_AGAIN, path=path)
    return document


def _write_rows(path: Path, header: Sequence[str], rows: Iterable[Iterable[str | float]]) -> None:
    write_table(path, header, ([it if isinstance(it, str) else plain_number(it) for it in row] for row in rows))


def _read_rows(
    path: Path, make: Callable[..., Row], columns: Sequence[str], kinds: Sequence[Callable[[str], object]]
) -> Iterator[Row]:
    for line, cells in read_columns(path, list(columns)):
        try:
            yield make(*[kind(cell) for kind, cell in zip(kinds, cells, strict=True)])
        except ValueError:
            raise InputError("the row lacks a number", SIMULATE_AGAIN, path=path, line=line) from None


def _amount(cell: str) -> float:
    if not 0 <= (amount := float(cell)) < math.inf:
        raise ValueError(cell)
    return amount
