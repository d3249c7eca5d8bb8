"""Hidden files and folders that are still being written. Each names its writer, so a dead one's can be cleared away."""

import contextlib
import os
import re
import shutil
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

_DRAFT = re.compile(r"\.draft-([0-9a-f]{8})-(\d{1,9})-[0-9a-f]+")


def process_space() -> str:
    """With the host's name, this tells where a process id means something."""
    with contextlib.suppress(OSError):
        return os.readlink("/proc/self/ns/pid")
    return ""


def _here() -> str:
    return f"{zlib.crc32(os.fsencode(os.uname().nodename + process_space())):08x}"


def path_in(folder: Path) -> Path:
    return folder / f".draft-{_here()}-{os.getpid()}-{os.urandom(6).hex()}"


@contextlib.contextmanager
def folder_in(parent: Path) -> Iterator[Path]:
    """A folder that is removed at the end, unless it has been renamed."""
    remove_abandoned(parent, os.listdir(parent))
    draft = path_in(parent)
    draft.mkdir(mode=0o700)
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def remove_abandoned(folder: Path, names: Iterable[str]) -> None:
    """Only this host's: of another's writers, nothing tells whether they are alive."""
    for match in filter(None, map(_DRAFT.fullmatch, names)):
        if match[1] == _here() and not _is_alive(int(match[2])):
            with contextlib.suppress(OSError):
                # Renamed first: should two hosts share a name, its writer then fails, and never stores half a campaign.
                doomed = (folder / match[0]).rename(path_in(folder))
                if doomed.is_dir():
                    shutil.rmtree(doomed)
                else:
                    doomed.unlink()


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
