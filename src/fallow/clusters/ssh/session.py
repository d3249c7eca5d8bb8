"""One ssh session, with fallow's agent at the far end: frames out and frames in, at the same time."""

import contextlib
import os
import select
import shlex
import subprocess
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import IO

import fallow.runner
from fallow.clusters.batch import PYTHONS
from fallow.clusters.ssh.client import NO_PROMPTS, SSH_FAILED, Ssh
from fallow.model.cluster import ClusterUnavailable
from fallow.runner import wire

# With no byte moving either way for this long, the connection or the remote file system counts as dead.
SILENCE_S = 45.0
_NO_PYTHON = 97
_MOST_BANNER_BYTES = 1 << 20
_GREETING = "\n\0fallow's agent listens\0\n"

# The login shell may be csh or fish, so this is one line, with no `!` and no backslash.
_FIND_PYTHON = (
    'for p in "$@"; do "$p" -I -S -c "import sys;sys.exit(sys.hexversion<0x3060000)" </dev/null 2>/dev/null && '
    'exec "$p" -I -S -c "import sys,zlib;exec(zlib.decompress(sys.stdin.buffer.read({size})))"; '
    "done; exit {status}"
)
# Imports the runner's package from memory, so that nothing has to be written before the agent runs.
_LOADER = """
import importlib.util, sys
class Loader:
    def find_spec(self, name, path=None, target=None):
        return importlib.util.spec_from_loader(name, self, is_package=name == "runner") if name in SOURCES else None
    def create_module(self, spec):
        return None
    def exec_module(self, module):
        exec(compile(SOURCES[module.__name__], module.__name__, "exec"), module.__dict__)
sys.meta_path.insert(0, Loader())
importlib.import_module("runner.agent").serve(GREETING)
"""


@cache
def _agent() -> bytes:
    paths = sorted(Path(fallow.runner.__file__).parent.glob("*.py"))
    sources = {f"runner.{path.stem}".removesuffix(".__init__"): path.read_bytes() for path in paths}
    return zlib.compress(f"SOURCES = {sources!r}\nGREETING = {_GREETING!r}\n{_LOADER}".encode())


class Session:
    """Once anything has raised ClusterUnavailable, the session is closed for good."""

    def __init__(self, ssh: Ssh, python: str) -> None:
        self.patience_s = SILENCE_S
        self._ssh = ssh
        script = _FIND_PYTHON.format(size=len(_agent()), status=_NO_PYTHON)
        command = ssh.command(shlex.join(["sh", "-c", script, "fallow", *filter(None, [python]), *PYTHONS]))
        # A file, since the shared connection may keep it open long after this session.
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the session)
        try:
            process = self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
                env=os.environ | NO_PROMPTS,
                cwd="/",
                start_new_session=True,
            )
        except OSError as error:
            raise ClusterUnavailable(f"ssh cannot be run ({error.strerror}); install OpenSSH's client") from None
        self.close = weakref.finalize(self, _end, process, self._stderr)
        assert process.stdin is not None and process.stdout is not None
        self._in, self._out = process.stdout.fileno(), process.stdin.fileno()
        os.set_blocking(self._out, False)
        self._received = bytearray()
        self._outgoing: Iterator[bytes] = iter([_agent()])
        self._unwritten = memoryview(b"")
        self._has_greeted = False
        self._skip_banners()
        self._has_greeted = True

    @property
    def is_open(self) -> bool:
        return self.close.alive and self._process.poll() is None

    def converse(self, outgoing: Iterator[bytes]) -> Iterator[wire.Frame]:
        """The agent's frames. `outgoing` is written as they are read, so neither side waits for the other."""
        self._outgoing = outgoing
        try:
            yield from wire.frames(self._read)
        except ValueError:
            raise self._failure("something there, perhaps a start-up file's job, writes to the connection") from None

    def _skip_banners(self) -> None:
        while (at := self._received.find(_GREETING.encode())) < 0:
            if len(self._received) > _MOST_BANNER_BYTES:
                raise self._failure("its login prints without end")
            self._move_bytes()
        del self._received[: at + len(_GREETING)]

    def _read(self, count: int) -> bytes:
        while len(self._received) < count:
            self._move_bytes()
        data = bytes(self._received[:count])
        del self._received[:count]
        return data

    def _move_bytes(self) -> None:
        self._unwritten = self._unwritten or memoryview(next(self._outgoing, b""))
        poll = select.poll()
        poll.register(self._in, select.POLLIN)
        if self._unwritten:
            poll.register(self._out, select.POLLOUT)
        ready = dict(poll.poll(self.patience_s * 1000))
        if not ready:
            raise self._failure(f"no answer in {self.patience_s:g}s")
        if self._in in ready:
            if not (data := os.read(self._in, 1 << 20)):
                raise self._failure()
            self._received += data
        if self._out in ready:
            try:
                self._unwritten = self._unwritten[os.write(self._out, self._unwritten) :]
            except BlockingIOError:
                pass
            except BrokenPipeError:
                raise self._failure() from None

    def _failure(self, cause: str = "") -> ClusterUnavailable:
        if not cause:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(5.0)
        status, host = self._process.returncode, self._ssh.host
        self._stderr.seek(max(0, os.fstat(self._stderr.fileno()).st_size - 20_000))
        said = self._stderr.read().decode("utf-8", "replace")
        self.close()
        if cause:
            return ClusterUnavailable(f"{host} cannot be reached ({cause})")
        if status == _NO_PYTHON:
            return ClusterUnavailable(f"{host} has no Python 3.6 or later on its PATH; name one with --set python=PATH")
        if status == SSH_FAILED and not self._has_greeted:
            return self._ssh.failure(said)
        words = "".join(said.strip().splitlines()[-1:])[-200:] if status not in (0, SSH_FAILED) else ""
        return ClusterUnavailable(f"the connection to {host} was lost" + (words and f" ({words})"))


def _end(process: "subprocess.Popen[bytes]", stderr: IO[bytes]) -> None:
    # Only this ssh: the shared connection has a session of its own, and the agent ends with its input.
    process.kill()
    for file in (process.stdin, process.stdout, stderr):
        with contextlib.suppress(OSError):
            if file is not None:
                file.close()
    process.wait()
