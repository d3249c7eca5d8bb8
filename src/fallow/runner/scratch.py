"""A temporary folder for each attempt, on the node."""

import contextlib
import os
import time
from typing import List, Set, Tuple

from .outputs import remove_tree


def scratch_root(parent: str, tag: str) -> str:
    parent = os.path.expandvars(parent) or os.environ.get("SLURM_TMPDIR") or os.environ.get("TMPDIR") or "/tmp"
    return os.path.join(os.path.abspath(parent), tag)


class Scratch:
    def __init__(self, root: str) -> None:
        self._root = os.fsencode(root)
        self._is_made = False
        self._spare: List[bytes] = []
        self._seen_empty: Set[Tuple[int, int]] = set()  # inodes and their modification times

    def path_of(self, name: bytes) -> bytes:
        return self._root + b"/" + name

    def take(self, name: bytes) -> bytes:
        path = self.path_of(name)
        # A folder that was left empty only gets a new name, which is far cheaper than a new folder.
        if self._spare:
            with contextlib.suppress(OSError):
                os.rename(self._spare.pop(), path)
                return path
        if not (self._is_made and os.path.isdir(self._root)):
            # Fails if the name is taken: in /tmp, it would be someone else's.
            os.mkdir(self._root, 0o700)
            self._is_made = True
        os.mkdir(path, 0o700)
        return path

    def give_back(self, path: bytes) -> None:
        try:
            if self._is_as_new(path):
                self._spare.append(path)
                return
        except OSError:
            pass
        remove_tree(path)

    def _is_as_new(self, path: bytes) -> bool:
        status = os.lstat(path)
        if status.st_mode & 0o170777 != 0o40700:
            return False
        if (status.st_ino, status.st_mtime_ns) in self._seen_empty:
            return True
        if os.listdir(path):
            return False
        # With its time set far back, any later change shows, however coarse the file system's clock.
        os.utime(path, (time.time(), time.time() - 60))
        status = os.lstat(path)
        self._seen_empty.add((status.st_ino, status.st_mtime_ns))
        return True

    def drop_spares(self) -> None:
        while self._spare:
            remove_tree(self._spare.pop())
        if len(self._seen_empty) > 1000:
            self._seen_empty.clear()
