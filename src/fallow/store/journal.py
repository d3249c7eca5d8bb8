"""The driver's memory on disk: a snapshot of every record, then a line for each step with the records that changed.

A step is one checksummed line, so it is saved whole or not at all. Loading replays no logic: the last value wins.
"""

import contextlib
import errno
import os
import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec import Struct

from fallow.engine.state import Saved
from fallow.model.cycle import Cycle
from fallow.model.notification import Watch
from fallow.runner import records
from fallow.store import files
from fallow.store.home import Home

_LEAST_BYTES_BEFORE_SNAPSHOT = 2_000_000


class ResultsState(Struct, tag="results"):
    """A campaign's results are these files' first so many bytes, one after the other. What lies beyond is void."""

    segments: list[tuple[str, int]] = []
    generation: str = ""  # changes if the log is rewritten, which outdates every index
    output_folders: list[str] = []
    damage: str = ""


class DriverState(Struct, tag="driver"):
    clock_s: float = 0.0
    # By boot id: that host's monotonic time and `clock_s` at one instant, which carries the clock across a gap.
    marks: dict[str, tuple[float, float]] = {}
    requests_applied: list[str] = []
    tick_gap_s: float | None = None
    ticked_s: float | None = None
    watches: dict[str, Watch] = {}  # by campaign id


Entry = Saved | ResultsState | DriverState | Cycle
_decode_step = msgspec.json.Decoder(dict[str, Entry | None]).decode


@dataclass
class Loaded:
    entries: dict[str, Entry] = field(default_factory=dict)
    damage: str = ""  # set if more is wrong than an unfinished last line
    # Where the reading stopped: the file, and the offset and checksum of the last line that was used.
    last_line: tuple[Path, int, bytes] | None = None


def results_of(entries: Mapping[str, Entry], campaign_id: str) -> ResultsState:
    found = entries.get(f"results/{campaign_id}")
    return found if isinstance(found, ResultsState) else ResultsState()


def _path(home: Home, epoch: int, number: int) -> Path:
    return home.driver / f"journal.{epoch}.{number}"


def _journals(home: Home) -> list[tuple[int, int]]:
    found = (re.fullmatch(r"journal\.(\d+)\.(\d+)", name) for name in files.list_folder(home.driver))
    return sorted((int(match[1]), int(match[2])) for match in found if match)


def load(home: Home) -> Loaded:
    """The state as last saved. Safe while a driver runs."""
    while True:
        try:
            return _load(home)
        except OSError as error:
            # The driver has just replaced that file with a new snapshot. From another host, NFS calls it stale.
            if error.errno != errno.ENOENT and not (error.errno == errno.ESTALE and os.path.isdir(home.driver)):
                raise


def _load(home: Home) -> Loaded:
    loaded = Loaded()
    for epoch, number in reversed(_journals(home)):
        path = _path(home, epoch, number)
        lines = path.read_bytes().split(b"\n")[:-1]
        if lines:
            files.check_format(records.decode(lines[0]) or {}, path)
        steps = [records.unframe(line) for line in lines[1:]]
        sound = steps.index(None) if None in steps else len(steps)
        if any(steps[sound:]):
            loaded.damage = f"{path} is damaged at line {sound + 2}"
        for step in filter(None, steps[:sound]):
            _apply(loaded.entries, _decode_step(step))
        if sound:
            loaded.last_line = path, sum(map(len, lines[:sound])) + sound, lines[sound][:8]
            break
    return loaded


_followed = Loaded()
_following = threading.Lock()


def latest(home: Home) -> dict[str, Entry]:
    """Like `load`, but a process that looks again reads only what is new. The records are shared: change none."""
    global _followed
    with _following:
        if not _read_on(home, _followed):
            _followed = load(home)
        return dict(_followed.entries)


def _read_on(home: Home, loaded: Loaded) -> bool:
    """False if the journal is no longer the file that was read."""
    if loaded.last_line is None:
        return False
    path, offset, checksum = loaded.last_line
    if [path] != [_path(home, *newest) for newest in _journals(home)[-1:]]:
        return False
    with contextlib.suppress(OSError), path.open("rb") as file:
        file.seek(offset)
        if not file.readline().startswith(checksum):
            return False
        offset = file.tell()
        for line in file:
            if not line.endswith(b"\n") or (step := records.unframe(line[:-1])) is None:
                break
            _apply(loaded.entries, _decode_step(step))
            loaded.last_line = path, offset, line[:8]
            offset += len(line)
        return True
    return False


def _apply(entries: dict[str, Entry], changes: Mapping[str, Entry | None]) -> None:
    for key, entry in changes.items():
        if entry is None:
            entries.pop(key, None)
        else:
            entries[key] = entry


class Journal:
    def __init__(self, home: Home, epoch: int, entries: dict[str, Entry]) -> None:
        self._home = home
        self._epoch = epoch
        self._entries = entries
        self._number = 0
        self._length = self._snapshot_length = 0

    def save(self, changes: Mapping[str, Entry | None]) -> None:
        """Durable on return. After a failure, call again with these changes among the next."""
        _apply(self._entries, changes)
        if not self._length or self._length > 3 * self._snapshot_length + _LEAST_BYTES_BEFORE_SNAPSHOT:
            self._write_snapshot()
            return
        line = records.frame(msgspec.json.encode(changes))
        offset, self._length = self._length, 0
        # Should this fail, part of the line may be on disk. It is left as the file's end, and a new file follows.
        files.write_at(_path(self._home, self._epoch, self._number), line, offset, flags=0)
        self._length = offset + len(line)

    def _write_snapshot(self) -> None:
        self._number += 1
        data = records.encode(records.header("journal")) + records.frame(msgspec.json.encode(self._entries))
        self._length = 0
        path = _path(self._home, self._epoch, self._number)
        try:
            files.write_at(path, data)
        except OSError:
            path.unlink(missing_ok=True)
            raise
        self._length = self._snapshot_length = len(data)
        for epoch, number in _journals(self._home):
            if (epoch, number) < (self._epoch, self._number):
                _path(self._home, epoch, number).unlink(missing_ok=True)
