"""Where readings come from. A source yields numbers for as long as it can, and then raises `SensorFailure`."""

import contextlib
import math
import os
import selectors
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from importlib import resources

from fallow.clusters.ssh.client import NO_PROMPTS, SSH_FAILED, Ssh
from fallow.model.errors import FallowError
from fallow.model.sensor import SensorChoice

_LOOK_S = 0.1
_MOST_PRINTED_BYTES = 1 << 16


class SensorFailure(FallowError):
    pass


def readings(choice: SensorChoice, period_s: float, patience_s: float, stop: threading.Event) -> Iterator[float]:
    """One each `period_s`, until `stop` is set. None is waited for longer than `patience_s`."""
    if choice.kind == "command":
        while not stop.is_set():
            printed = " ".join(_lines(["/bin/sh", "-c", choice.target], None, patience_s, stop, is_stream=False))
            yield as_load(printed.strip())
            stop.wait(period_s)
    elif choice.kind == "prometheus":
        from fallow.live.sensors.prometheus import fetch

        while not stop.is_set():
            yield as_load(fetch(choice.target, patience_s))
            stop.wait(period_s)
    else:
        for line in _lines(*_sensing_command(choice, period_s), patience_s, stop, is_stream=True):
            # A login shell may print too.
            if line.startswith("reading "):
                yield as_load(line.removeprefix("reading "))
        raise SensorFailure("it has ended")


def as_load(text: str) -> float:
    try:
        load = float(text)
    except ValueError:
        load = math.nan
    if not 0 <= load < 1e18:
        raise SensorFailure(f"it gave {text[:60]!r}, which is not a load" if text else "it gave nothing")
    return load


def _sensing_command(choice: SensorChoice, period_s: float) -> tuple[list[str], Ssh | None]:
    is_probe = choice.kind == "latency"
    host = choice.cluster_host if is_probe else choice.target or choice.cluster_host
    source = resources.files("fallow.runner").joinpath("sensing.py").read_text("utf-8")
    arguments = ["-I", "-S", "-c", source, choice.kind, *[choice.target] * is_probe, str(period_s)]
    if not host:
        return [sys.executable, *arguments], None
    # As one word of digits and letters, which every login shell passes on.
    arguments[3] = f"exec(bytes.fromhex('{source.encode().hex()}'))"
    python = choice.python if host == choice.cluster_host else ""
    ssh = Ssh(host)
    return ssh.command(shlex.join([python or "python3", *arguments])), ssh


def _lines(
    arguments: Sequence[str], ssh: Ssh | None, patience_s: float, stop: threading.Event, *, is_stream: bool
) -> Iterator[str]:
    """What a program prints. It has `patience_s` for each line of a stream, or else for all."""
    process = subprocess.Popen(
        arguments,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd="/",
        env=os.environ | NO_PROMPTS,
        start_new_session=True,
    )
    assert process.stdout and process.stderr
    printed, due_s = {process.stdout.fileno(): b"", process.stderr.fileno(): b""}, time.monotonic() + patience_s
    out, errors = printed
    with process, selectors.DefaultSelector() as selector:
        try:
            for descriptor in printed:
                selector.register(descriptor, selectors.EVENT_READ)
            total_bytes = 0
            # A shared ssh connection keeps standard error open, so the end is that of the process.
            while (events := selector.select(_LOOK_S if out in selector.get_map() else 0.02)) or process.poll() is None:
                if stop.is_set() or time.monotonic() > due_s:
                    raise SensorFailure(f"it gave no answer within {patience_s:.0f}s")
                for key, _ in events:
                    data = os.read(key.fd, _MOST_PRINTED_BYTES)
                    printed[key.fd] += data
                    total_bytes += len(data)
                    if not data:
                        selector.unregister(key.fd)
                if total_bytes > _MOST_PRINTED_BYTES:
                    raise SensorFailure("it prints far more than a number")
                *lines, printed[out] = printed[out].split(b"\n")
                yield from (line.decode(errors="replace") for line in lines)
                if lines and is_stream:
                    due_s, total_bytes = time.monotonic() + patience_s, len(printed[out]) + len(printed[errors])
        finally:
            # One that hangs in the kernel keeps this thread here, so no second one is ever started beside it.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
    complaint = printed[errors].decode(errors="replace").strip()
    if ssh is not None and process.returncode == SSH_FAILED:
        raise ssh.failure(complaint)
    if process.returncode:
        raise SensorFailure(complaint.rpartition("\n")[2][-200:] or f"it ended with exit code {process.returncode}")
    yield printed[out].decode(errors="replace")
