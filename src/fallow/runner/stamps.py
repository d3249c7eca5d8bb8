"""Stamps tell whether a file has changed: by its content where that is cheap, and otherwise by its size and time."""

import os
import stat
from typing import Any, List, Optional

# Size, modification time, and a digest or nothing. Times are only compared for equality, on one file.
Stamp = List[Any]

SMALL_FILE_BYTES = 1 << 20


def stamp_of(path: bytes, most_digested_bytes: int = SMALL_FILE_BYTES) -> Optional[Stamp]:
    """None for what is not a readable, plain file."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return None
        return [status.st_size, status.st_mtime_ns, _digest(path) if status.st_size <= most_digested_bytes else ""]
    except OSError:
        return None


def _digest(path: bytes) -> str:
    import hashlib

    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        for chunk in iter(lambda: file.read(1 << 16), b""):
            digest.update(chunk)
    return digest.hexdigest()[:32]


def is_same(one: Optional[Stamp], other: Optional[Stamp]) -> bool:
    if one is None or other is None:
        return one is other
    by = 2 if one[2] and other[2] else 1
    return bool(one[0] == other[0] and one[by] == other[by])
