"""Measure what tasks read and write, and suspend those that run ahead of the bundle's rate."""

import os
from typing import Dict, List, NamedTuple, Optional

from .attempt import Attempt
from .processes import Process, read_text

# The kernel counts these as storage only in part, or not at all.
_NETWORK_FILE_SYSTEMS = (
    "nfs",
    "lustre",
    "gpfs",
    "beegfs",
    "ceph",
    "cifs",
    "smb",
    "panfs",
    "pvfs",
    "wekafs",
    "9p",
    "afs",
)
_NETWORK_FUSE = ("fuse.sshfs", "fuse.glusterfs", "fuse.ceph", "fuse.daos", "fuse.s3fs", "fuse.rclone", "fuse.juicefs")
# What may be moved at once after a pause, as a time at the full rate.
_BURST_S = 0.1
# Less than this between two looks is a log line, and no reason to be suspended.
_NOTABLE_BYTES = 32768


class Counts(NamedTuple):
    """The lines of /proc/PID/io. A process's counts take in those of the children that it has waited for."""

    read_chars: int = 0
    written_chars: int = 0
    read_bytes: int = 0
    written_bytes: int = 0


def parse_counts(text: str) -> Counts:
    words = text.split()
    return Counts(int(words[1]), int(words[3]), int(words[9]), int(words[11])) if len(words) >= 12 else Counts()


def has_network_mount(mounts: str) -> bool:
    kinds = (line.split()[2] for line in mounts.splitlines() if line.count(" ") > 2)
    return any(kind.startswith(_NETWORK_FILE_SYSTEMS + _NETWORK_FUSE) and kind != "nfsd" for kind in kinds)


class Meter:
    """Bytes that reached storage. On a node with a network file system, at least those of read and write calls."""

    def __init__(self) -> None:
        self._counts_calls = has_network_mount(read_text("/proc/self/mounts"))
        self._own: Optional[int] = None
        if self._counts_calls and os.path.exists("/proc/self/io"):
            self._own = os.open("/proc/self/io", os.O_RDONLY)
        self._before = b""
        self._unreported_bytes = self._debt_bytes = 0.0
        self._paid_s = 0.0

    def before_reaping(self) -> None:
        """Only root may read an ended child's counts. They join ours as it is reaped, so the difference tells."""
        if self._own is not None:
            self._before = os.pread(self._own, 512, 0)

    def reaped(self, attempt: Attempt) -> None:
        calls = [0, 0]
        if self._own is not None:
            before, after = (parse_counts(it.decode()) for it in (self._before, os.pread(self._own, 512, 0)))
            calls = [
                after.read_chars - before.read_chars - len(self._before),
                after.written_chars - before.written_chars,
            ]
        self._note(attempt, Counts(calls[0], calls[1], attempt.usage.ru_inblock * 512, attempt.usage.ru_oublock * 512))

    def look(self, attempt: Attempt, tree: List[Process], since_s: float) -> int:
        """Returns the bytes that the attempt has moved since the last look."""
        if any(process.is_blocked for process in tree):
            attempt.wait_s += since_s
        counts = [parse_counts(read_text(f"/proc/{process.pid}/io")) for process in tree]
        return self._note(attempt, Counts(*map(sum, zip(*counts))))

    def _note(self, attempt: Attempt, counts: Counts) -> int:
        before = attempt.read_bytes + attempt.written_bytes
        attempt.read_bytes = max(attempt.read_bytes, counts.read_bytes, counts.read_chars * self._counts_calls)
        attempt.written_bytes = max(
            attempt.written_bytes, counts.written_bytes, counts.written_chars * self._counts_calls
        )
        moved_bytes = attempt.read_bytes + attempt.written_bytes - before
        self._unreported_bytes += moved_bytes
        self._debt_bytes += moved_bytes
        return moved_bytes

    def take_moved_bytes(self) -> int:
        moved_bytes, self._unreported_bytes = self._unreported_bytes, 0
        return int(moved_bytes)

    def throttle(self, moved_bytes: Dict[Attempt, int], most_bytes_per_s: Optional[float], now_s: float) -> None:
        """Hold the attempts that move bytes while the bundle is in debt. They go on in turn, the oldest first."""
        if most_bytes_per_s is None:
            self._debt_bytes = 0.0
        else:
            paid_bytes = most_bytes_per_s * (now_s - self._paid_s)
            self._debt_bytes = max(self._debt_bytes - paid_bytes, -_BURST_S * most_bytes_per_s)
        self._paid_s = now_s
        if self._debt_bytes > 0:
            for attempt, size_bytes in moved_bytes.items():
                attempt.is_throttled = attempt.is_throttled or size_bytes > _NOTABLE_BYTES
            return
        held = [attempt for attempt in moved_bytes if attempt.is_throttled]
        for attempt in held if most_bytes_per_s is None else sorted(held, key=lambda it: it.started_s)[:1]:
            attempt.is_throttled = False
