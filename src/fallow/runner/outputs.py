"""Where an attempt's output goes: captured streams, and declared files that appear whole or not at all."""

import binascii
import contextlib
import errno
import os
import shutil
import stat
from typing import Callable, List, Optional

from . import records
from .environment import to_bytes
from .records import Record

# Up to this size, output travels inside the receipt: one checksum covers both, and no sync has to order them.
INLINE_BYTES = 400
_BUFFER_BYTES = 1 << 20
_TAIL_BYTES = 500


class Capture:
    """One stream of one attempt. What comes after the cap is counted and dropped."""

    def __init__(self, store: Callable[[bytes], int], cap_bytes: Optional[int]) -> None:
        self.total_bytes = 0
        self.tail = b""
        self._store = store
        self._cap_bytes = cap_bytes
        self._buffer = bytearray()
        self._extents: List[List[int]] = []

    def add(self, data: bytes) -> None:
        self._buffer += data if self._cap_bytes is None else data[: max(0, self._cap_bytes - self.total_bytes)]
        self.total_bytes += len(data)
        self.tail = (self.tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        if len(self._buffer) >= _BUFFER_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self._buffer:
            return
        offset = self._store(bytes(self._buffer))
        if self._extents and sum(self._extents[-1]) == offset:
            self._extents[-1][1] += len(self._buffer)
        else:
            self._extents.append([offset, len(self._buffer)])
        self._buffer.clear()

    def where(self) -> Record:
        """Extents of the bundle's output file, then inline bytes; and how much there was before the cut."""
        if len(self._buffer) > INLINE_BYTES:
            self.flush()
        place: Record = {"bytes": self.total_bytes}
        if self._extents:
            place["extents"] = self._extents
        if self._buffer:
            place["inline"] = binascii.b2a_base64(self._buffer, newline=False).decode("ascii")
        return place


def staging_path(path: bytes, tag: str) -> bytes:
    """Beside `path`, so that a rename moves it; hidden; and with the same ending, which programs go by."""
    folder, name = os.path.split(path)
    return os.path.join(folder, b".%s.%s" % (tag.encode(), name[-200:]))


def remove_tree(path: bytes) -> None:
    """Remove a file or a folder, read-only parts included, if it is there."""
    with contextlib.suppress(OSError):
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
            return
        os.chmod(path, 0o700)
        for folder, names, _ in os.walk(path):
            for inner in (os.path.join(folder, name) for name in names):
                if not os.path.islink(inner):
                    with contextlib.suppress(OSError):
                        os.chmod(inner, 0o700)
        shutil.rmtree(path, ignore_errors=True)


class StagedFiles:
    """An attempt's declared outputs, written under other names until it succeeds."""

    def __init__(self, folder: str, files: List[str], tag: str) -> None:
        self._files = files
        paths = [to_bytes(os.path.join(folder, file)).rstrip(b"/") for file in files]
        # As with a shell's redirection, a link stays and its target is written.
        self._paths = [os.path.realpath(path) if os.path.islink(path) else path for path in paths]
        self.staged = [staging_path(path, tag) for path in self._paths]

    def all_exist(self) -> bool:
        return all(os.path.exists(path) for path in self._paths)

    def remove_leftovers(self, stale_tags: List[str]) -> None:
        for path in self._paths:
            for tag in stale_tags:
                remove_tree(staging_path(path, tag))

    def make_folders(self) -> None:
        for path in self._paths:
            if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
                raise OSError(errno.EINVAL, "a device or a pipe cannot be an output", path)
            os.makedirs(os.path.dirname(path), exist_ok=True)

    def missing(self) -> Optional[str]:
        return next((file for file, staged in zip(self._files, self.staged) if not os.path.lexists(staged)), None)

    def move_into_place(self) -> None:
        for staged in self.staged:
            if os.path.isfile(staged) and os.path.getsize(staged):
                descriptor = os.open(staged, os.O_RDONLY)
                try:
                    records.sync(descriptor)
                finally:
                    os.close(descriptor)
        for final, staged in zip(self._paths, self.staged):
            if staged == final:
                continue
            if os.path.isdir(staged) and os.path.isdir(final):
                # A rename cannot replace a folder that holds anything.
                os.rename(final, staged + b".old")
                os.rename(staged, final)
                remove_tree(staged + b".old")
            else:
                os.rename(staged, final)

    def discard(self) -> None:
        for staged in self.staged:
            remove_tree(staged)
