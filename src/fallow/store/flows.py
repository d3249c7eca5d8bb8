"""A workflow's tasks, written once into its campaign's folder, with what it takes over from the run before."""

from pathlib import Path

import msgspec
from msgspec import Struct

from fallow.model.errors import InputError
from fallow.model.task_recipe import TaskRecipe
from fallow.runner import records
from fallow.runner.records import Record
from fallow.runner.stamps import Stamp
from fallow.store import files


class StoredFlow(Struct, frozen=True):
    recipes: list[TaskRecipe]
    stamps: dict[str, Stamp | None]  # of the inputs that no task writes, when it was accepted
    carried: list[Record] = []  # the results of an earlier version that still stand, under their new numbers
    output_folders: list[str] = []  # where what those printed lies


def write_flow(folder: Path, flow: StoredFlow) -> str:
    """Returns the file's name."""
    name = f"flow.{files.unique_name()}"
    files.create_whole(folder / name, records.encode(records.header("flow", **msgspec.to_builtins(flow))))
    return name


def read_flow(folder: Path, name: str) -> StoredFlow:
    record = files.read_record(folder / name)
    if record is None:
        remedy = "restore it from a backup, or run `fallow remove` on the workflow and run it again"
        raise InputError("the workflow's tasks are missing or damaged", remedy, path=folder / name)
    return msgspec.convert(record, StoredFlow)
