"""A campaign a page at a time. Each answer takes about as long for a million tasks as for a hundred."""

import contextlib
import itertools
import os
import re
import stat
import time
from collections.abc import Iterator, Sequence
from typing import BinaryIO, Literal

from msgspec import Struct
from msgspec.structs import asdict

from fallow.api.campaigns.results import chunks_of, shown_columns
from fallow.api.campaigns.snapshot import Snapshot
from fallow.model.campaign import CampaignSpec, cluster_name
from fallow.model.errors import FallowError
from fallow.model.status import TaskStatus
from fallow.model.task_maker import TaskMaker
from fallow.model.template import Row
from fallow.runner.records import Record
from fallow.store import campaigns
from fallow.store.home import Home
from fallow.store.task_list import TaskList

Stream = Literal["stdout", "stderr"]

# What a caller in a hurry waits for: about a tenth of a second of each.
_HURRIED_INDEX_BYTES, _HURRIED_SEARCH_S = 3_000_000, 0.1
_CHUNK_BYTES = 1 << 20


class CampaignDetails(Struct, frozen=True, kw_only=True):
    """What was asked for. The environment is left out, since it may hold secrets."""

    name: str
    command: str | None
    folder: str
    columns: list[str]
    submitted: float  # seconds since 1970
    clusters: list[str]
    priority: int
    cores: int
    memory_bytes: int | None
    time_s: float | None
    retries: int
    slots: int | None
    gpus: int
    deadline: float | None  # seconds since 1970
    protect: str | None
    controller: str | None  # None: the cluster's
    is_workflow: bool  # its tasks have names, and resources of their own


class TaskRow(TaskStatus, frozen=True, kw_only=True):
    parameters: dict[str, str]
    command: str


class TaskPage(Struct, frozen=True):
    items: list[TaskRow]
    next_after: int | None  # where the next page begins; None at the end
    indexed_share: float  # below 1, the tasks' attempts are not all known yet


def details(name: str) -> CampaignDetails:
    spec = campaigns.read_spec(campaigns.folder_of(Home.find(), name))
    terms = spec.terms
    return CampaignDetails(
        name=name,
        command=spec.recipe.command,
        folder=spec.recipe.folder,
        columns=[column for _, column in shown_columns(spec.recipe.columns)],
        submitted=spec.submitted,
        clusters=list(map(cluster_name, terms.all_clusters)),
        priority=terms.priority,
        cores=terms.cores,
        memory_bytes=terms.memory_bytes or None,
        time_s=terms.time_s,
        retries=terms.retries,
        slots=terms.slots,
        gpus=terms.gpus,
        deadline=terms.deadline,
        protect=terms.protect,
        controller=terms.controller,
        is_workflow=spec.flow is not None,
    )


def task_page(
    name: str, state: str | None = None, search: str = "", after: int = 0, limit: int = 50, *, hurry: bool = False
) -> TaskPage:
    """The first tasks past `after` that are in `state` and match `search`.

    Each word of `search` must occur in a parameter, in any letter case; `column=value` must be that parameter's whole
    value; `#12` is task 12. With `hurry` the page may be short before the end, and `indexed_share` below 1.
    """
    with contextlib.closing(_snapshot(name, hurry)) as snapshot:
        task_list = TaskList(snapshot.folder, snapshot.spec.parts)
        reached = None
        if search.strip():
            deadline_s = time.monotonic() + _HURRIED_SEARCH_S if hurry else float("inf")
            ids, reached = _search(snapshot, task_list, state, search, after, limit + 1, deadline_s)
        else:
            ids = list(itertools.islice(snapshot.ids(state, after + 1), limit + 1))
        rows = _rows(snapshot.spec, task_list, [status for status, _ in snapshot.look_up(ids[:limit])])
        return TaskPage(rows, ids[limit - 1] if ids[limit:] else reached, snapshot.indexed_share)


def task(name: str, number: int) -> TaskRow:
    with contextlib.closing(Snapshot(name)) as snapshot:
        return _rows(snapshot.spec, TaskList(snapshot.folder, snapshot.spec.parts), [snapshot.one(number)[0]])[0]


def _snapshot(name: str, hurry: bool) -> Snapshot:
    return Snapshot(name, most_indexed_bytes=_HURRIED_INDEX_BYTES if hurry else None)


def _rows(spec: CampaignSpec, task_list: TaskList, statuses: Sequence[TaskStatus]) -> list[TaskRow]:
    makers = {it: TaskMaker(spec.recipe.on(it or spec.terms.clusters[0])) for it in {it.cluster for it in statuses}}
    columns = shown_columns(spec.recipe.columns)
    return [
        TaskRow(
            **asdict(status),
            parameters={name: row[at] for at, name in columns},
            command=makers[status.cluster].spelled_out(row),
        )
        for status in statuses
        for row in [task_list.row(status.id)]
    ]


class _Query:
    def __init__(self, text: str, columns: Sequence[str]) -> None:
        places = {name: at for at, name in shown_columns(columns)}
        self._cells: list[tuple[int, str]] = []
        self._words: list[str] = []
        for word in text.split():
            column, equals, value = word.partition("=")
            if equals and column in places:
                self._cells.append((places[column], value))
            else:
                self._words.append(word.lower())
        # What must show in the stored JSON: the stretches that it does not escape, and a whole value's quotes.
        quoted = [f'"{value}"' for _, value in self._cells if re.fullmatch(r"[ !#-\[\]-~]*", value)]
        plain = re.findall(r"[!#-\[\]-~]+", " ".join([*self._words, *(value for _, value in self._cells)]))
        self.fragments = [fragment.lower().encode() for fragment in (*quoted, *plain)]

    def matches(self, row: Row) -> bool:
        text = " ".join(row).lower()
        return all(word in text for word in self._words) and all(row[at] == value for at, value in self._cells)


def _search(
    snapshot: Snapshot, task_list: TaskList, state: str | None, text: str, after: int, most: int, deadline_s: float
) -> tuple[list[int], int | None]:
    """The matches, and the last task that was looked at if time ran out."""
    if number := re.fullmatch(r"#(\d{1,12})", text.strip()):
        wanted = int(number[1])
        return [wanted] * (after < wanted == next(snapshot.ids(state, wanted), None)), None
    query, found, candidate = _Query(text, snapshot.spec.recipe.columns), [], 0
    for span in task_list.spans_with(query.fragments, after + 1):
        if candidate < span.start:
            candidate = next(snapshot.ids(state, span.start), snapshot.spec.total + 1)
        if candidate >= span.stop:
            continue
        in_state = (task for task in span if state in (None, snapshot.state_of(task)))
        found += [task for task in in_state if query.matches(task_list.row(task))]
        if len(found) >= most:
            break
        if time.monotonic() > deadline_s and span[-1] < snapshot.spec.total:
            return found, span[-1]
    return found, None


def log(name: str, number: int, stream: Stream, tail_bytes: int | None = None) -> Iterator[bytes]:
    """Like `results.output`, or about its last `tail_bytes`, for a reader who may not see the user's other files."""
    with contextlib.closing(Snapshot(name)) as snapshot:
        attempt = snapshot.one(number)[1]
    place = attempt.get(stream, {})
    if "file" in place:
        return _file_chunks(_opened_within(snapshot.spec.recipe.folder, place["file"]), tail_bytes)
    if tail_bytes is not None:
        attempt = {**attempt, stream: _tail_of(place, tail_bytes)}
    chunks = chunks_of(number, attempt, stream, reports_cut=False)
    # Output that is gone is an error now, and not in the middle of an answer.
    return itertools.chain([next(chunks, b"")], chunks)


def _tail_of(place: Record, tail_bytes: int) -> Record:
    extents: list[tuple[int, int]] = []
    for offset, length in reversed(place.get("extents", ())):
        kept = min(length, tail_bytes)
        extents.insert(0, (offset + length - kept, kept))
        tail_bytes -= kept
    return {**place, "extents": extents}


def _opened_within(folder: str, path: str) -> BinaryIO:
    """A `--stdout` file lies where others may be able to write, so it could have become a link to anything."""
    inner = os.path.relpath(path, folder)
    if os.path.realpath(path) != os.path.join(os.path.realpath(folder), inner):
        raise FallowError(f"{path} is outside the campaign's folder, or behind a link; read it with `fallow logs`")
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        raise FallowError(f"{path} cannot be read here ({error.strerror}); try `fallow logs`") from None
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise FallowError(f"{path} is no longer a plain file")
    return os.fdopen(descriptor, "rb")


def _file_chunks(file: BinaryIO, tail_bytes: int | None) -> Iterator[bytes]:
    with file:
        if tail_bytes is not None:
            file.seek(max(0, file.seek(0, os.SEEK_END) - tail_bytes))
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk
