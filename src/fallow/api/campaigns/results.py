"""What became of each task, and what it printed."""

import base64
import contextlib
import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

from fallow.api.campaigns.snapshot import Snapshot
from fallow.clusters.exchange import LocalExchange, Read
from fallow.model.errors import FallowError, unknown_name
from fallow.model.status import TASK_STATES, TaskStatus
from fallow.model.units import format_size
from fallow.runner.records import Record
from fallow.store.task_list import TaskList

log = logging.getLogger("fallow")

_CHUNK_BYTES = 1 << 20


def tasks(name: str, state: str | None = None) -> Iterator[TaskStatus]:
    """The campaign's tasks in order, or only those in `state`."""
    return (task for task, _ in _snapshot_for(name, state).walk(state))


def labelled_tasks(name: str, state: str | None) -> Iterator[tuple[TaskStatus, str]]:
    """The same, each with what a person knows it by: its name in a workflow, or else its parameters."""
    snapshot = _snapshot_for(name, state)
    rows, shown = TaskList(snapshot.folder, snapshot.spec.parts), shown_columns(snapshot.spec.recipe.columns)

    def label(task: TaskStatus) -> str:
        row = rows.row(task.id)
        return " ".join(f"{column}={row[index]}" if shown[1:] else row[index] for index, column in shown)

    return ((task, task.name or label(task)) for task, _ in snapshot.walk(state))


def _snapshot_for(name: str, state: str | None) -> Snapshot:
    if state is not None and state not in TASK_STATES:
        raise unknown_name("state", state, TASK_STATES)
    return Snapshot(name)


def logs(name: str, task: int | str | None = None, *, stderr: bool = False) -> Iterator[bytes]:
    """What a task's last attempt printed, in chunks; without `task`, what all did, in order. A workflow's
    task also goes by its name.

    A cut at the cap is reported as a warning of the logger `fallow`.
    """
    snapshot, stream = Snapshot(name), "stderr" if stderr else "stdout"
    if task is None:
        return (chunk for status, attempt in snapshot.walk() for chunk in chunks_of(status.id, attempt, stream))
    with contextlib.closing(snapshot):
        number = _number_of(task, snapshot) if isinstance(task, str) else task
        return chunks_of(number, snapshot.one(number)[1], stream)


def _number_of(text: str, snapshot: Snapshot) -> int:
    """Digits are a task's number if there is such a task, since a workflow's names may be digits too."""
    names = snapshot.names()
    named = names.index(text) + 1 if text in names else None
    if not re.fullmatch(r"-?\d{1,30}", text):
        if named is None:
            raise unknown_name("task", text, names, "give its number")
        return named
    if named is None:
        return int(text)
    if text == str(int(text)) and 1 <= int(text) <= snapshot.spec.total and named != int(text):
        log.warning("this is task number %s; the task named %r is number %d", text, text, named)
        return int(text)
    return named


def results(name: str, *, max_output_bytes: int | None = None) -> Iterator[dict[str, Any]]:
    """A row for each task: its parameters, how it ended, and its standard output as text, less one last newline."""
    snapshot = Snapshot(name)
    return _rows(snapshot, max_output_bytes)


def shown_columns(columns: Sequence[str]) -> list[tuple[int, str]]:
    """The places in a row, and the names, of the parameters that a user is shown."""
    return [(index, column or "value") for index, column in enumerate(columns) if column or len(columns) == 1]


def _rows(snapshot: Snapshot, most_output_bytes: int | None) -> Iterator[dict[str, Any]]:
    shown = shown_columns(snapshot.spec.recipe.columns)
    for (task, attempt), row in zip(
        snapshot.walk(), TaskList(snapshot.folder, snapshot.spec.parts).rows(), strict=True
    ):
        data = bytearray()
        try:
            for chunk in chunks_of(task.id, attempt, "stdout", reports_cut=False):
                data += chunk
                if most_output_bytes is not None and len(data) > most_output_bytes:
                    break
        except FallowError as error:
            log.warning("%s", error)
        kept = data[:most_output_bytes]
        yield {
            "id": task.id,
            "parameters": {column: row[index] for index, column in shown},
            "state": task.state,
            "exit_code": task.exit_code,
            "attempts": task.attempts,
            "run_s": task.run_s,
            "peak_memory_bytes": task.peak_memory_bytes,
            "cluster": task.cluster,
            "node": task.node,
            "cause": task.cause,
            "output_is_cut": len(kept) < max(len(data), attempt.get("stdout", {}).get("bytes", 0)),
            "output": kept.decode("utf-8", "backslashreplace").removesuffix("\n"),
        }


def chunks_of(task: int, attempt: Record, stream: str, *, reports_cut: bool = True) -> Iterator[bytes]:
    place = attempt.get(stream, {})
    path = place.get("file") or attempt.get("output_file", "")
    kept_bytes = 0
    for offset, length in [(0, 1 << 62)] if "file" in place else place.get("extents", ()):
        for start in range(offset, offset + length, _CHUNK_BYTES):
            wanted = min(_CHUNK_BYTES, offset + length - start)
            (reply,) = LocalExchange().perform([Read(path, start, wanted)])
            if reply.error:
                raise FallowError(f"the output of task {task} is no longer there ({reply.error})")
            kept_bytes += len(reply.data)
            yield reply.data
            if len(reply.data) < wanted:
                break
    if inline := base64.b64decode(place.get("inline", "")):
        yield inline
    kept_bytes += len(inline)
    if reports_cut and kept_bytes < place.get("bytes", 0):
        sizes = format_size(kept_bytes), format_size(place["bytes"])
        log.warning("the output of task %d was cut: %s of %s were kept; --max-output raises the cap", task, *sizes)
