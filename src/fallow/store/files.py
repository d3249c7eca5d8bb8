"""Private files that appear whole, grow safely, or are overwritten in place."""

import contextlib
import errno
import os
import time
from collections.abc import Iterator
from pathlib import Path

from fallow.model.errors import InputError
from fallow.runner import records
from fallow.runner.records import Record
from fallow.store import drafts


def unique_name() -> str:
    return os.urandom(6).hex()


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)


def list_folder(path: Path) -> list[str]:
    try:
        return os.listdir(path)
    except (FileNotFoundError, NotADirectoryError):
        return []


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        # Some network file systems refuse this, and need none.
        with contextlib.suppress(OSError):
            records.sync(descriptor)
    finally:
        os.close(descriptor)


def write_at(path: Path, data: bytes, offset: int = 0, *, is_durable: bool = True, flags: int = os.O_CREAT) -> None:
    """After a failure the same call can be repeated."""
    descriptor = os.open(path, os.O_WRONLY | flags, 0o600)
    try:
        records.write_at(descriptor, data, offset)
        if is_durable:
            records.sync(descriptor)
    except OSError as error:
        error.filename = os.fspath(path)
        raise
    finally:
        os.close(descriptor)
    if is_durable and not offset:
        sync_folder(path.parent)


@contextlib.contextmanager
def _drafted(path: Path, data: bytes) -> Iterator[Path]:
    draft = drafts.path_in(path.parent)
    try:
        write_at(draft, data)
        yield draft
        sync_folder(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def try_writing(folder: Path) -> None:
    """Raises OSError unless a small file reaches the disk."""
    with _drafted(folder / "trial", bytes(4096)):
        pass


def create_whole(path: Path, data: bytes) -> bool:
    """Create the file with all its content at once. False if it exists: of several who try, one wins."""
    with _drafted(path, data) as draft:
        try:
            os.link(draft, path)
        except FileExistsError:
            # NFS may repeat a request whose reply was lost, and then report our own link as being in the way.
            return draft.stat().st_nlink == 2
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EXDEV):
                raise
            # This file system has no hard links. Readers treat the brief partial file as "not yet".
            try:
                write_at(path, data, flags=os.O_CREAT | os.O_EXCL)
            except FileExistsError:
                return False
    return True


def replace_whole(path: Path, data: bytes) -> None:
    with _drafted(path, data) as draft:
        draft.replace(path)


def check_format(record: Record, path: Path) -> Record:
    if record.get("format", 0) > records.FORMAT_VERSION:
        raise InputError("this was written by a newer fallow", "upgrade fallow", path=path)
    return record


def read_record(path: Path) -> Record | None:
    """The file's first record, or None if there is no file or no sound record."""
    for _ in range(5):
        try:
            with path.open("rb") as file:
                record = records.decode(file.readline().removesuffix(b"\n"))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
            record = None
        if record is not None:
            return check_format(record, path)
        # Its writer may be overwriting it at this moment.
        time.sleep(0.005)
    return None
