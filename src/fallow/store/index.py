"""An index of a campaign's results by task. It belongs to one host, and is rebuilt whenever it is in doubt."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fallow.store.home import host_name
from fallow.store.results import ResultsReader

_SCHEMA = """
CREATE TABLE IF NOT EXISTS tasks (task INTEGER PRIMARY KEY, attempts INTEGER, offset INTEGER);
CREATE TABLE IF NOT EXISTS progress (generation TEXT, length INTEGER, damaged_bytes INTEGER);
"""
# Not ON CONFLICT, which came with SQLite 3.24: Python may be built against 3.7.15.
_UPSERT = "INSERT OR REPLACE INTO tasks VALUES (?, ? + IFNULL((SELECT attempts FROM tasks WHERE task = ?), 0), ?)"


class Indexed(NamedTuple):
    task: int
    attempts: int  # that have ended
    offset: int  # of the last one's record


class ResultsIndex:
    def __init__(self, folder: Path, reader: ResultsReader, generation: str, most_bytes: int | None = None) -> None:
        """Takes in the results that are new to it, or only about `most_bytes` of them."""
        self.length = self.damaged_bytes = 0  # of the results that it covers
        self._most_bytes = most_bytes
        self._reader, self._generation = reader, generation
        path = self._path = folder / f"index.{host_name()}"
        try:
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
            self._catch_up(str(path), reader, generation)
        except (sqlite3.Error, OSError) as error:
            self._do_without_file(error)

    def _do_without_file(self, error: Exception) -> None:
        """It is locked, damaged, has no room, or lies on a file system without locks."""
        if not isinstance(error, sqlite3.OperationalError):
            with contextlib.suppress(OSError):
                self._path.unlink()
        self._catch_up("", self._reader, self._generation)

    def _catch_up(self, path: str, reader: ResultsReader, generation: str) -> None:
        self._database = database = sqlite3.connect(path, timeout=1.0)
        try:
            database.executescript(_SCHEMA)
            with database:
                database.execute("BEGIN IMMEDIATE")
                progress = database.execute("SELECT * FROM progress").fetchone()
                if progress is None or progress[0] != generation:
                    database.execute("DELETE FROM tasks")
                    progress = generation, 0, 0
                _, self.length, self.damaged_bytes = progress
                if self.length > reader.length:
                    raise sqlite3.OperationalError("another process has indexed more than this reader has")
                if self.length == reader.length:
                    return
                reader.damaged_bytes = 0
                database.executemany(_UPSERT, self._new_rows(reader))
                self.damaged_bytes += reader.damaged_bytes
                database.execute("DELETE FROM progress")
                database.execute("INSERT INTO progress VALUES (?, ?, ?)", (generation, self.length, self.damaged_bytes))
        except BaseException:
            database.close()
            raise

    def _new_rows(self, reader: ResultsReader) -> Iterator[tuple[int, bool, int, int]]:
        start, self.length = self.length, reader.length
        stop = reader.length if self._most_bytes is None else start + self._most_bytes
        for offset, record in reader.records_from(start):
            if offset > stop:
                self.length = offset
                return
            task = record["task"]
            yield task, record["outcome"] != "skipped" and "was_counted" not in record, task, offset

    def of(self, tasks: Sequence[int]) -> dict[int, Indexed]:
        """Those of up to 999 tasks that have had an attempt: SQLite before 3.32 takes no more values."""
        query = f"SELECT * FROM tasks WHERE task IN ({','.join('?' * len(tasks))})"
        try:
            rows = self._database.execute(query, tasks).fetchall()
        except sqlite3.DatabaseError as error:
            # A damaged page shows only when it is read, and a writer may have taken the lock since.
            self._database.close()
            self._do_without_file(error)
            rows = self._database.execute(query, tasks).fetchall()
        return {row[0]: Indexed._make(row) for row in rows}

    def close(self) -> None:
        self._database.close()
