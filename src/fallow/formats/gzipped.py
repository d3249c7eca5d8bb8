"""Unpacking gzip, unless it would expand without end."""

import gzip
from collections.abc import Iterator
from typing import IO

from fallow.model.errors import InputError
from fallow.model.limits import MAX_EXPANDED_BYTES, MAX_EXPANSION

GZIP_MARK = b"\x1f\x8b"
_BLOCK_BYTES = 1 << 21
# Small, so that the count tells what each block took.
_SIP_BYTES = 1 << 12


def unpacked(packed: IO[bytes], name: str) -> Iterator[bytes]:
    """A stretch that expands too far is held back until it ends, so no reader spends time on what will be refused."""
    source, held = _Counted(packed), list[bytes]()
    with gzip.GzipFile(fileobj=source, mode="rb") as file:  # type: ignore[call-overload]
        while block := file.read(_BLOCK_BYTES):
            held.append(block)
            if len(block) <= MAX_EXPANSION * source.taken_bytes:
                yield from held
                held.clear()
            elif len(held) * _BLOCK_BYTES > MAX_EXPANDED_BYTES:
                cause = f"over {MAX_EXPANDED_BYTES:,} bytes of this file are packed more than {MAX_EXPANSION} to 1"
                raise InputError(cause, "if it is the right file, unpack it first", path=name)
            source.taken_bytes = 0
    yield from held


class _Counted:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.taken_bytes = 0

    def read(self, size: int) -> bytes:
        data = self._stream.read(min(size, _SIP_BYTES))
        self.taken_bytes += len(data)
        return data
