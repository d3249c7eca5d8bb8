"""Ways to tell how far an unchanged program has come."""

import contextlib
import glob
import math
import os
import re
import stat
from collections.abc import Callable

from fallow.live.deadline.tree import Tree
from fallow.runner.processes import read_text

_LONGEST_LINE_BYTES = 1 << 16
_READ_BYTES = 1 << 20
_COUNTER_TAIL_BYTES = 256
# Colours and cursor movements, which a program may add once it sees a terminal.
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_THOUSANDS = re.compile(r"\d{1,3}([,_' ]\d{3})+(\.\d*)?")


def number_in(text: str | None) -> float | None:
    """As programs print them: `1,024`, `12.5`, `12,5` and Fortran's `1.5D+03`."""
    text = (text or "").strip()
    text = re.sub("[,_' ]", "", text) if _THOUSANDS.fullmatch(text) else text.replace(",", ".")
    try:
        number = float(text.replace("D", "e").replace("d", "e"))
    except ValueError:
        return None
    return number if abs(number) < 1e30 else None


class Sensor:
    total: float | None = None  # the milestone, if the sensor can tell
    # A sensor whose readings come by themselves calls `on_alarm` at the first to reach `alarm_at`.
    alarm_at = math.inf
    on_alarm: Callable[[], None] = staticmethod(lambda: None)

    def read(self) -> float | None:
        raise NotImplementedError


class Pattern(Sensor):
    """The number in the pattern's first group, out of that in its second. With no group, the lines that match."""

    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(pattern)
        # One search of many lines rules most of them out, unless the pattern minds what lies beyond its line.
        minds_edges = any(mark in pattern for mark in ("\\A", "\\Z", "(?!", "(?<!"))
        self._anywhere = None if minds_edges else re.compile(pattern, re.MULTILINE)
        names = self._pattern.groupindex
        self._total_group = names.get("total", 2 if self._pattern.groups > 1 and "done" not in names else None)
        self._done_group = names.get("done", 2 if self._total_group == 1 else 1)
        self._progress: float | None = None

    def read(self) -> float | None:
        return self._progress

    def listener(self) -> Callable[[bytes], None]:
        """Takes one stream, in pieces of any size."""
        unfinished = b""

        def listen(data: bytes) -> None:
            nonlocal unfinished
            whole, _, rest = (unfinished + data).replace(b"\r", b"\n").rpartition(b"\n")
            unfinished = rest[-_LONGEST_LINE_BYTES:]
            self._take(self._lines_worth_a_look(_plain(whole)), unfinished)
            if (self._progress or 0.0) >= self.alarm_at:
                self.alarm_at = math.inf
                self.on_alarm()

        return listen

    def _lines_worth_a_look(self, text: str) -> list[str]:
        return text.split("\n") if text and (self._anywhere is None or self._anywhere.search(text)) else []

    def _take(self, lines: list[str], unfinished: bytes) -> None:
        if not self._pattern.groups:
            if count := sum(1 for line in lines if line and self._pattern.search(line)):
                self._progress = (self._progress or 0.0) + count
            return
        for line in reversed(lines):
            if (found := self._numbers(line)) is not None:
                self._progress, self.total = found[0], found[1] or self.total
                break
        # A progress bar ends its line only when it draws the next. A number cut in two is too small, never too large.
        if unfinished and (found := self._numbers(_plain(unfinished))) and found[0] > (self._progress or 0.0):
            self._progress = found[0]

    def _numbers(self, line: str) -> tuple[float, float | None] | None:
        for match in reversed(list(self._pattern.finditer(line))):
            if self._done_group <= self._pattern.groups and (done := number_in(match[self._done_group])) is not None:
                return done, self._total_group and number_in(match[self._total_group])
        return None


def _plain(data: bytes) -> str:
    text = data.decode("utf-8", "replace")
    return _ESCAPES.sub("", text) if "\x1b" in text else text


class Files(Sensor):
    """The files that match a pattern. One that was there at the start counts once it has been written again."""

    def __init__(self, pattern: str) -> None:
        self._pattern = f"{glob.escape(pattern)}/*" if os.path.isdir(pattern) else pattern
        self._old = {path: _version(path) for path in self._paths()}

    def _paths(self) -> list[str]:
        return glob.glob(self._pattern, recursive=True)

    def read(self) -> float:
        paths = self._paths()
        present = self._old.keys() & paths
        self._old = {path: self._old[path] for path in present if _version(path) == self._old[path]}
        return float(len(paths) - len(self._old))


def _version(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class Growth(Sensor):
    """The bytes or lines that this run has written to a file, whether it appends or starts the file afresh."""

    def __init__(self, path: str, *, counts_lines: bool) -> None:
        self._path = path
        self._counts_lines = counts_lines
        self._inode, self._start, _ = _version(path) or (0, 0, 0)
        self._offset = self._start
        self._lines = 0

    def read(self) -> float | None:
        version = _version(self._path)
        if version is None:
            return None
        inode, size, _ = version
        if inode != self._inode or size < self._offset:
            self._inode, self._start, self._offset, self._lines = inode, 0, 0, 0
        if not self._counts_lines:
            self._offset = size
            return float(size - self._start)
        if size > self._offset:
            with contextlib.suppress(OSError), open(self._path, "rb", buffering=0) as file:
                file.seek(self._offset)
                while self._offset < size and (data := file.read(_READ_BYTES)):
                    self._lines += data.count(b"\n")
                    self._offset += len(data)
        return float(self._lines)


class InputPosition(Sensor):
    """How far into a file any of the program's processes has read. `-` is standard input."""

    def __init__(self, path: str, tree: Tree) -> None:
        self._file = os.fstat(0) if path == "-" else os.stat(path)
        self._tree = tree
        # The program shares its position in standard input with the pacer.
        self._place = "/proc/self/fdinfo/0" if path == "-" else None
        self._is_fixed = path == "-"
        self._position: float | None = None
        self.total = float(self._file.st_size) if stat.S_ISREG(self._file.st_mode) else None

    def read(self) -> float | None:
        if not self._is_fixed and not (self._place and self._is_the_file(self._place) and self._position):
            self._place = max(self._places(), key=_position_at, default=None)
        if self._place:
            self._position = _position_at(self._place) or self._position
        return self._position

    def _is_the_file(self, place: str) -> bool:
        try:
            return os.path.samestat(os.stat(place.replace("/fdinfo/", "/fd/")), self._file)
        except OSError:
            return False

    def _places(self) -> list[str]:
        places = []
        for pid in self._tree.pids:
            with contextlib.suppress(OSError):
                places += [f"/proc/{pid}/fdinfo/{number}" for number in os.listdir(f"/proc/{pid}/fd")]
        return list(filter(self._is_the_file, places))


def _position_at(place: str) -> float:
    words = read_text(place).split()
    return float(words[1]) if words[:1] == ["pos:"] else 0.0


class Counter(Sensor):
    """A file that the program writes: its last line is `DONE` or `DONE TOTAL`, or else every line is `+N`."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._progress: float | None = None
        self._offset = 0

    def read(self) -> float | None:
        with contextlib.suppress(OSError), open(self._path, "rb", buffering=0) as file:
            # Until it holds a first word, its form is unknown, and what comes next must not be read as the wrong one.
            head = file.read(_COUNTER_TAIL_BYTES).lstrip()
            if head.startswith(b"+"):
                file.seek(self._offset)
                self._add(file.read().rpartition(b"\n")[0])
            elif head:
                start = file.seek(max(0, file.seek(0, os.SEEK_END) - _COUNTER_TAIL_BYTES))
                self._take_last(file.read().decode("ascii", "replace").split("\n")[bool(start) :])
        return self._progress

    def _add(self, lines: bytes) -> None:
        if lines:
            self._offset += len(lines) + 1
            words = lines.decode("ascii", "replace").split()
            added = sum((number_in(word) or 0.0) * words.count(word) for word in set(words))
            self._progress = (self._progress or 0.0) + added

    def _take_last(self, lines: list[str]) -> None:
        *whole, unfinished = lines or [""]
        line = next((line for line in reversed(whole) if line.strip()), unfinished)
        done, total, *_ = [*map(number_in, line.split()), None, None]
        # A line without its end may be half written.
        if done is not None and (whole or done > (self._progress or 0.0)):
            self._progress, self.total = done, total or self.total


class CpuTime(Sensor):
    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    def read(self) -> float:
        return self._tree.cpu_s()
