"""What travels over ssh: frames of a JSON header and bytes, and files or folders as runs of frames."""

import contextlib
import errno
import json
import os
import stat
import struct
import zlib
from typing import IO, Callable, Iterator, List, Optional, Tuple

from . import records
from .freshness import look_afresh
from .operations import failure
from .outputs import remove_tree
from .records import Record

Frame = Tuple[Record, bytes]

_LENGTHS = struct.Struct(">2sII")
_MAGIC = b"\xfa\x11"
_CHUNK_BYTES = 1 << 20
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


def encode(header: Record, data: bytes = b"") -> bytes:
    text = json.dumps(header, separators=(",", ":")).encode("ascii")
    return _LENGTHS.pack(_MAGIC, len(text), len(data)) + text + data


def frames(read: Callable[[int], bytes]) -> Iterator[Frame]:
    """`read` gives exactly so many bytes, or raises. Raises ValueError if something else writes to the stream."""
    while True:
        magic, header_bytes, data_bytes = _LENGTHS.unpack(read(_LENGTHS.size))
        if magic != _MAGIC:
            raise ValueError("something else writes to the connection")
        yield json.loads(read(header_bytes).decode("ascii")), read(data_bytes)


def _entries(path: str, names: Tuple[str, ...] = ()) -> Iterator[Tuple[Tuple[str, ...], str, os.stat_result]]:
    """Folders and files, parents first. Links are followed: their targets may not exist on the other side."""
    status = os.stat(path)
    if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
        yield names, path, status
    elif not names:
        raise OSError(errno.EINVAL, "it is neither a file nor a folder")
    if stat.S_ISDIR(status.st_mode):
        for name in sorted(os.listdir(path)):
            if os.path.exists(os.path.join(path, name)):
                yield from _entries(os.path.join(path, name), (*names, name))


def stamp(path: str) -> Optional[int]:
    """Equal on both sides if the names, sizes and times are, to the second. None if it cannot be read."""
    try:
        files = [
            (os.fsencode("/".join(names)), it.st_size, int(it.st_mtime))
            for names, _, it in _entries(path)
            if stat.S_ISREG(it.st_mode)
        ]
    except OSError:
        return None
    return zlib.crc32(repr(sorted(files)).encode())


def pack(path: str) -> Iterator[Frame]:
    """A file or a folder. The last frame is a reply, which says whether all could be read."""
    try:
        look_afresh(path)
        for names, inner, status in _entries(path):
            if stat.S_ISDIR(status.st_mode):
                yield {"part": "folder", "names": names}, b""
                continue
            with open(inner, "rb", buffering=0) as file:
                yield {"part": "file", "names": names, "mode": status.st_mode, "time_ns": status.st_mtime_ns}, b""
                for chunk in iter(lambda: file.read(_CHUNK_BYTES), b""):
                    yield {"part": "data"}, chunk
    except OSError as error:
        yield failure(path, error), b""
    else:
        yield {}, b""


def unpack(incoming: Iterator[Frame], path: str) -> Record:
    """Write what `pack` sent to `path`, synced, and return a reply. After a failure nothing is left there."""
    writer = _Writer(path)
    reply: Record = {}
    is_whole = False
    try:
        # To the last frame even after a failure, since the stream goes on.
        for header, data in incoming:
            try:
                if not reply:
                    writer.take(header, data)
            except OSError as error:
                reply = dict(failure(path, error), is_missing=False, is_full=error.errno in _NO_ROOM)
            if "part" not in header:
                reply = header or reply
                break
        is_whole = not reply
    finally:
        if not is_whole:
            writer.discard()
    return reply


class _Writer:
    def __init__(self, path: str) -> None:
        self._path = path
        self._file: Optional[IO[bytes]] = None
        self._time_ns = 0
        remove_tree(os.fsencode(path))

    def take(self, header: Record, data: bytes) -> None:
        part = header.get("part")
        if part == "data" and self._file is not None:
            self._file.write(data)
            return
        self._close()
        if part in ("folder", "file"):
            path = self._within(header["names"])
            os.makedirs(path if part == "folder" else os.path.dirname(path), exist_ok=True)
            if part == "file":
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, header["mode"] & 0o777)
                self._file, self._time_ns = os.fdopen(descriptor, "wb"), header["time_ns"]

    def _within(self, names: List[str]) -> str:
        # The other side is another machine, and is not trusted with paths on this one.
        if any(name in ("", ".", "..") or "/" in name or "\0" in name for name in names):
            raise OSError(errno.EINVAL, "a name in it leads outside")
        return os.path.join(self._path, *names)

    def _close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with file:
                file.flush()
                records.sync(file.fileno())
                os.utime(file.fileno(), ns=(self._time_ns, self._time_ns))

    def discard(self) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):
                self._file.close()
        remove_tree(os.fsencode(self._path))
