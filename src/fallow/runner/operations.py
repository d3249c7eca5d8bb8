"""Commands and file operations, done the same way on this machine and at the far end of ssh."""

import collections
import contextlib
import errno
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from typing import IO, Callable, Dict, Mapping, Sequence

from . import records
from .freshness import look_afresh
from .records import Record

# A scheduler that is full or frozen makes each submission wait. Thirty in a row would stall a driver for many minutes.
_SLOW_FAILURE_S = 5.0
_stalled_series: "collections.deque[str]" = collections.deque(maxlen=16)


def perform(name: str, fields: Mapping[str, object]) -> Record:
    """The fields of the reply. `name` and `fields` are those of an operation of `clusters.exchange`."""
    try:
        return _BY_NAME[name](**fields)
    except OSError as error:
        arguments = fields.get("arguments")
        return failure(arguments[0] if isinstance(arguments, (list, tuple)) else fields["path"], error)


def failure(subject: object, error: OSError) -> Record:
    return {"error": f"{subject}: {error.strerror}", "is_missing": error.errno == errno.ENOENT}


def _read(path: str, offset: int, most_bytes: int) -> Record:
    look_afresh(path)
    # Opened anew each time: NFS shows another host's writes only to a fresh open.
    with open(path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        offset = max(0, size + offset) if offset < 0 else offset
        return {"data": os.pread(file.fileno(), max(0, min(most_bytes, size - offset)), offset)}


def _write(path: str, offset: int, data: bytes) -> Record:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        records.write_at(descriptor, data, offset)
    finally:
        os.close(descriptor)
    return {}


def _put(path: str, data: bytes) -> Record:
    if not os.path.exists(path) or (data and not os.path.getsize(path)):
        draft = f"{path}.{os.urandom(4).hex()}"
        try:
            _write(draft, 0, data)
            os.replace(draft, path)
        finally:
            _remove(draft)
    return {}


def make_folder(path: str) -> Record:
    if not os.path.isdir(path):
        if not os.path.isdir(os.path.dirname(path) or "."):
            make_folder(os.path.dirname(path))
        os.makedirs(path, 0o700, exist_ok=True)
    # Whoever owns it could change the code that our jobs run.
    if os.stat(path).st_uid != os.getuid():
        raise PermissionError(errno.EPERM, "the folder belongs to someone else")
    return {}


def _remove(path: str) -> Record:
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(path) if os.path.isdir(path) else os.unlink(path)
    return {}


def _run(
    arguments: Sequence[str],
    stdin: bytes,
    timeout_s: float,
    environment: Mapping[str, str],
    without: str,
    also_look_in: str,
    series: str = "",
) -> Record:
    if series in _stalled_series:
        return {"error": f"{arguments[0]} was not tried, since the one before stalled", "was_skipped": True}
    variables = {name: value for name, value in os.environ.items() if not re.match(without, name)}
    variables.update(environment)
    if also_look_in:
        variables["PATH"] = f"{variables.get('PATH', os.defpath)}:{also_look_in}"
    # Files and not pipes: a client that cannot be killed must not hold us up.
    with _nameless_file() as given, _nameless_file() as stdout, _nameless_file() as stderr:
        given.write(stdin)
        given.seek(0)
        # In a session of its own, so that Ctrl-C does not cut a submission short.
        process = subprocess.Popen(
            arguments, stdin=given, stdout=stdout, stderr=stderr, env=variables, cwd="/", start_new_session=True
        )
        error, started_s = "", time.monotonic()
        try:
            process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            error = f"{arguments[0]} gave no answer in {timeout_s:g}s"
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGKILL)
                process.wait(1.0)
        if series and (error or (process.returncode and time.monotonic() - started_s > _SLOW_FAILURE_S)):
            _stalled_series.append(series)
        stdout.seek(0)
        stderr.seek(0)
        exit_code, said = None if error else process.returncode, stderr.read().decode("utf-8", "replace")
        return {"data": stdout.read(), "error": error, "exit_code": exit_code, "stderr": said}


def _nameless_file() -> IO[bytes]:
    # In memory where that exists, so that a full disk does not hide the scheduler's answer.
    return open(os.memfd_create("fallow"), "w+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


_BY_NAME: Dict[str, Callable[..., Record]] = {
    "Run": _run,
    "Read": _read,
    "Write": _write,
    "Put": _put,
    "MakeFolder": make_folder,
    "Remove": _remove,
}
