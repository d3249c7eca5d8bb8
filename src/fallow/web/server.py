"""Listen on loopback or on a Unix socket, and on nothing else."""

import contextlib
import errno
import gc
import os
import signal
import socket
import stat
from collections.abc import Iterator
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from fallow.model.errors import InputError

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 8642


def on_loopback(port: int | None) -> socket.socket:
    """Without a port, the usual one, or any that is free if another user has that."""
    try:
        listener = socket.create_server((LOOPBACK, DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return on_loopback(0)
        cause = f"port {port} cannot be used ({os.strerror(error.errno or 0)})"
        raise InputError(cause, "give another, or 0 for any that is free", path="--port") from None
    # Connections inherit this. Without it, each answer's body waits 40 ms for its head to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextlib.contextmanager
def on_unix_socket(path: Path) -> Iterator[socket.socket]:
    """Only its owner can connect. One that a killed server left behind is replaced."""
    if _is_abandoned(path):
        path.unlink()
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(os.fspath(path))
        except OSError as error:
            cause = "this name is in use" if error.errno == errno.EADDRINUSE else f"no socket can be made ({error})"
            raise InputError(cause, "give another path, of under 100 characters", path=path) from None
        try:
            # Nobody can connect before it listens.
            path.chmod(0o600)
            listener.listen()
            yield listener
        finally:
            path.unlink(missing_ok=True)


def _is_abandoned(path: Path) -> bool:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        return stat.S_ISSOCK(path.lstat().st_mode) and probe.connect_ex(os.fspath(path)) == errno.ECONNREFUSED
    return False


def serve(app: ASGIApp, listener: socket.socket) -> None:
    """Until a signal. No request is logged: a careless client could put a token in its address."""
    config = uvicorn.Config(
        app,
        access_log=False,
        log_level="error",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=3,
    )
    # Uvicorn raises the signal again once it has stopped. As an exception, it lets the socket's file be removed.
    signal.signal(signal.SIGTERM, _leave)
    # The libraries' objects stay for good, and looking through them would pause each large answer.
    gc.freeze()
    uvicorn.Server(config).run([listener])


def _leave(number: int, frame: object) -> None:
    raise SystemExit(0)
