"""A campaign's tasks as they were last saved: the journal gives each one's state, and the results how it got there."""

import contextlib
import itertools
import logging
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from fallow.engine.campaign import describe
from fallow.engine.state import BundleState, CampaignState, GrantPage, Lot, Mark, MarkPage, Setback
from fallow.model.campaign import cluster_name
from fallow.model.errors import UnknownName
from fallow.model.status import TaskStatus
from fallow.runner.mailbox import output_folder
from fallow.runner.records import Record
from fallow.store import campaigns, journal
from fallow.store.home import Home
from fallow.store.index import Indexed, ResultsIndex
from fallow.store.journal import Entry
from fallow.store.results import open_results
from fallow.store.task_list import TaskList

log = logging.getLogger("fallow")

_DONE, _WAITING, _RUNNING, _FAILED, _BARRED = range(5)
# A thread that read the journal earlier than another, and came to the index later, would have to do without it.
_opening: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


class Snapshot:
    def __init__(self, name: str, *, most_indexed_bytes: int | None = None) -> None:
        """With `most_indexed_bytes`, attempts may be missing or old until `indexed_share` is 1. States never are."""
        home = Home.find()
        self.folder = campaigns.folder_of(home, name)
        self.spec = campaigns.read_spec(self.folder)
        with _opening[self.spec.id]:
            entries, self._reader = open_results(home, self.folder, self.spec.id)
            generation = journal.results_of(entries, self.spec.id).generation
            self._index = ResultsIndex(self.folder, self._reader, generation, most_indexed_bytes)
        self.indexed_share = self._index.length / self._reader.length if self._reader.length else 1.0
        if self._index.damaged_bytes:
            log.warning(
                "%d bytes of the results in %s are damaged, and are left out", self._index.damaged_bytes, self.folder
            )
        saved = entries.get(f"campaign/{self.spec.id}")
        next_fresh, is_cancelled = (
            (saved.next_fresh, saved.is_cancelled) if isinstance(saved, CampaignState) else (1, False)
        )
        self._words = ("done", "cancelled" if is_cancelled else "waiting", "running", "failed", "cancelled")
        barred = _WAITING if is_cancelled else _BARRED
        self._code_by_mark: dict[int, int] = {Mark.DONE: _DONE, Mark.FAILED: _FAILED, Mark.BARRED: barred}
        self._rows = TaskList(self.folder, self.spec.parts) if self.spec.flow else None
        # A byte for each task, up to those that have never been granted.
        self._codes = bytearray(next_fresh)
        self._running: dict[int, Record] = {}
        for entry in entries.values():
            self._take_in(entry, entries)

    def _take_in(self, entry: Entry, entries: Mapping[str, Entry]) -> None:
        own, codes = self.spec.id, self._codes
        if isinstance(entry, Lot) and entry.campaign == own:
            code = _FAILED if entry.is_failed else _WAITING
            for task in entry.tasks:
                codes[task] = code
        elif isinstance(entry, Setback) and entry.campaign == own:
            codes[entry.task] = codes[entry.task] or _WAITING
        elif isinstance(entry, MarkPage) and entry.campaign == own:
            for task, mark in enumerate(entry.marks, start=entry.first + 1):
                codes[task] = codes[task] or self._code_by_mark.get(mark, _WAITING)
        elif isinstance(entry, GrantPage):
            bundle = entries[f"bundle/{entry.bundle}"]
            assert isinstance(bundle, BundleState)
            for grant in (grant for grant in entry.grants.values() if grant.campaign == own):
                codes[grant.task] = _WAITING if grant.started_s is None else _RUNNING
                if grant.started_s is not None:
                    where = {"cluster": cluster_name(bundle.cluster), "node": bundle.node, "job": bundle.job_id}
                    copy = campaigns.output_copy(self.folder, bundle.name)
                    output_file = str(copy) if copy.exists() else f"{output_folder(bundle.folder, own)}/{bundle.name}"
                    self._running[grant.task] = {**(grant.printed or {}), **where, "output_file": output_file}

    def state_of(self, task: int) -> str:
        return self._words[self._codes[task] if task < len(self._codes) else _WAITING]

    def ids(self, state: str | None = None, first: int = 1) -> Iterator[int]:
        """The tasks in `state`, in order. Those in other states cost next to nothing."""
        if state is None:
            yield from range(first, self.spec.total + 1)
        elif state in self._words:
            code = self._words.index(state)
            while (found := self._codes.find(code, first, self.spec.total + 1)) > 0:
                yield found
                first = found + 1
            if code == _WAITING:
                yield from range(max(first, len(self._codes)), self.spec.total + 1)

    def look_up(self, tasks: Iterable[int]) -> Iterator[tuple[TaskStatus, Record]]:
        """These tasks, with the records of their last attempts."""
        rest = iter(tasks)
        while batch := list(itertools.islice(rest, 500)):
            indexed = self._index.of(batch)
            yield from (self._described(task, indexed.get(task)) for task in batch)

    def walk(self, state: str | None = None) -> Iterator[tuple[TaskStatus, Record]]:
        """All tasks in `state`. Closes the snapshot at the end."""
        with contextlib.closing(self):
            yield from self.look_up(self.ids(state))

    def names(self) -> list[str]:
        """Those of a workflow's tasks, in order."""
        return [row[1] for row in self._rows.rows()] if self._rows else []

    def one(self, task: int) -> tuple[TaskStatus, Record]:
        if not 1 <= task <= self.spec.total:
            cause = f"the campaign {self.spec.name!r} has no task {task}"
            raise UnknownName(cause, f"give a number from 1 to {self.spec.total:,}")
        return next(self.look_up([task]))

    def _described(self, task: int, entry: Indexed | None) -> tuple[TaskStatus, Record]:
        state = self.state_of(task)
        attempt = self._running.get(task) or (self._reader.record_at(entry.offset) if entry else {})
        outcome, exit_code = attempt.get("outcome"), attempt.get("exit_code")
        cause = None if outcome in (None, "done") else describe(str(outcome), exit_code, attempt.get("cause", ""))
        if task < len(self._codes) and self._codes[task] == _BARRED:
            cause = "a dependency failed"
        status = TaskStatus(
            task,
            state,
            exit_code,
            (entry.attempts if entry else 0) + (state == "running"),
            attempt.get("cluster"),
            attempt.get("node"),
            outcome,
            cause,
            attempt.get("run_s"),
            attempt.get("peak_bytes"),
            self._rows.row(task)[1] if self._rows else None,
        )
        return status, attempt

    def close(self) -> None:
        self._index.close()
        self._reader.close()
