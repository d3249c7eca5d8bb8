"""See what another host has just made: NFS remembers that a file was missing until its folder is opened again."""

import contextlib
import os
from typing import Iterable

from .environment import to_bytes


def look_afresh(path: str) -> None:
    if not os.path.exists(path):
        os.close(os.open(os.path.dirname(path), os.O_RDONLY))


def look_afresh_under(folder: str, names: Iterable[str]) -> None:
    """For many files, at one request a folder. From the top down, since a folder may have been missing too."""
    inner = {""}
    for name in map(os.path.dirname, names):
        while name not in inner:
            inner.add(name)
            name = os.path.dirname(name)
    for name in sorted(inner, key=len):
        with contextlib.suppress(OSError):
            os.close(os.open(to_bytes(os.path.join(folder, name)), os.O_RDONLY | os.O_DIRECTORY))
