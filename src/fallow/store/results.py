"""A campaign's record of every attempt that has ended."""

import contextlib
import errno
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from fallow.runner import records
from fallow.runner.records import Record
from fallow.store import fast_records, files, journal
from fallow.store.home import Home
from fallow.store.journal import Entry, ResultsState

# A driver goes on in a copy of a last segment that is smaller than this. Otherwise one run from cron each minute
# would leave a file each minute.
_SMALL_SEGMENT_BYTES = 1_000_000


class ResultsWriter:
    def __init__(self, folder: Path, epoch: int, state: ResultsState) -> None:
        self.state = state
        self._folder = folder
        self._name = f"results.{epoch}"
        self._unsaved: list[bytes] = []
        self._replaced: list[str] = []

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved)

    def add(self, record: Record) -> None:
        self._unsaved.append(fast_records.encode(record))

    def flush(self) -> None:
        """Make the records durable. They count once `state` is saved in the journal."""
        segments, data = self.state.segments, b"".join(self._unsaved)
        name, length = segments[-1] if segments else ("", 0)
        if name == self._name:
            files.write_at(self._folder / name, data, length)
            segments[-1] = name, length + len(data)
        elif name and length < _SMALL_SEGMENT_BYTES:
            with (self._folder / name).open("rb") as file:
                files.write_at(self._folder / self._name, file.read(length).ljust(length, b"\0") + data)
            segments[-1] = self._name, length + len(data)
            self._replaced.append(name)
        else:
            data = records.encode(records.header("results")) + data
            files.write_at(self._folder / self._name, data)
            segments.append((self._name, len(data)))
        self._unsaved = []

    def remove_replaced(self) -> None:
        """Call once the journal no longer names them."""
        while self._replaced:
            (self._folder / self._replaced.pop()).unlink(missing_ok=True)


class ResultsReader:
    """Offsets count through all segments, and stay valid as these grow and merge."""

    def __init__(self, folder: Path, segments: Sequence[tuple[str, int]]) -> None:
        """Raises FileNotFoundError if `segments` are out of date."""
        self.length = sum(length for _, length in segments)
        self.damaged_bytes = 0
        with contextlib.ExitStack() as stack:
            self._segments: list[tuple[BinaryIO, int]] = [
                (stack.enter_context((folder / name).open("rb")), length) for name, length in segments
            ]
            if segments and segments[-1][1] < _SMALL_SEGMENT_BYTES:
                # The next driver will remove it, and NFS does not keep a file for a reader on another host.
                file, length = self._segments[-1]
                self._segments[-1] = io.BytesIO(file.read(length)), length
            self.close = stack.pop_all().close

    def records_from(self, start: int = 0) -> Iterator[tuple[int, Record]]:
        """Each attempt's offset and record. Damaged lines are counted and skipped."""
        base = 0
        for file, length in self._segments:
            position = file.seek(max(0, start - base))
            while position < length:
                line = file.readline(length - position)
                # A run of zeros may have swallowed the newline in front of a whole record.
                sound = line.rpartition(b"\0")[2]
                record = fast_records.decode(sound[:-1])
                self.damaged_bytes += len(line) - len(sound) if record else len(line) or length - position
                if record is not None and "task" in record:
                    yield base + position + len(line) - len(sound), record
                position += len(line) or length
            base += length

    def record_at(self, offset: int) -> Record:
        for file, length in self._segments:
            if offset < length:
                file.seek(offset)
                return fast_records.decode(file.readline()[:-1]) or {}
            offset -= length
        return {}


def open_results(home: Home, folder: Path, campaign_id: str) -> tuple[dict[str, Entry], ResultsReader]:
    """The saved state, and the campaign's results as of that state."""
    # A new driver may merge a segment between the two.
    for tries_left in reversed(range(6)):
        entries = journal.latest(home)
        try:
            return entries, ResultsReader(folder, journal.results_of(entries, campaign_id).segments)
        except OSError as error:
            if not tries_left or error.errno not in (errno.ENOENT, errno.ESTALE):
                raise
    raise AssertionError


def is_end_sound(folder: Path, segments: Sequence[tuple[str, int]]) -> bool:
    """Whether the last megabyte reads cleanly. That is where a crash of the machine would leave its mark."""
    if not segments:
        return True
    name, length = segments[-1]
    start = max(0, length - _SMALL_SEGMENT_BYTES)
    try:
        with (folder / name).open("rb") as file:
            file.seek(start)
            data = file.read(length - start)
    except FileNotFoundError:
        return False
    lines = data.split(b"\n")
    return len(data) == length - start and not lines[-1] and all(map(records.unframe, lines[start > 0 : -1]))
