"""A driver in the real world: its loop, its log and its signals, and how one gets started."""

import contextlib
import logging
import os
import re
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from fallow.clusters.base import Scheduler
from fallow.clusters.kinds import open_scheduler
from fallow.formats.site import site_file
from fallow.live.background import in_background
from fallow.live.courier import Courier
from fallow.live.driver import Driver
from fallow.model.printable import printable
from fallow.model.settings import ClusterSettings
from fallow.runner.doorbell import Doorbell
from fallow.store import requests
from fallow.store.home import JOB_PREFIX, Home
from fallow.store.lease import Lease, Superseded

log = logging.getLogger("fallow.driver")

_MOST_LOG_BYTES = 1_000_000
# Runners that ring at every task are answered together.
_LEAST_STEP_S = 0.002


class RealSurroundings:
    def __init__(self, home: Home) -> None:
        self._bell = Doorbell(home.driver_bell)
        self._woken, self._wake = socket.socketpair()
        self._wake.setblocking(False)

    def open_scheduler(self, settings: ClusterSettings) -> Scheduler:
        return open_scheduler(settings)

    def in_background(self, work: Callable[[], Any]) -> "Future[Any]":
        return in_background(work, then=self._wake_up)

    def _wake_up(self) -> None:
        with contextlib.suppress(OSError):
            self._wake.send(b"!")

    def ring(self, bell: str) -> None:
        self._bell.ring(bell)

    def monotonic_s(self) -> float:
        return time.monotonic()

    def wait(self, most_s: float) -> bool:
        """Whether the bell rang."""
        time.sleep(_LEAST_STEP_S)
        poll = select.poll()
        poll.register(self._bell, select.POLLIN)
        poll.register(self._woken, select.POLLIN)
        ready = [descriptor for descriptor, _ in poll.poll(max(0.0, most_s - _LEAST_STEP_S) * 1000)]
        if self._woken.fileno() in ready:
            self._woken.recv(4096)
        self._bell.clear()
        return self._bell.fileno() in ready

    def close(self) -> None:
        for own in (self._bell, self._woken, self._wake):
            own.close()


@contextlib.contextmanager
def caught_signals(*numbers: int) -> Iterator[list[int]]:
    """Collect signals, so that they are acted on between two steps. Only the main thread can."""
    caught: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    # Under nohup, a hang-up stays ignored.
    wanted = [it for it in numbers if is_main and (it == signal.SIGINT or signal.getsignal(it) != signal.SIG_IGN)]
    before = {number: signal.signal(number, lambda number, _: caught.append(number)) for number in wanted}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class _LogFile(logging.Handler):
    """Opened for each line, so that drivers that follow one another share it; and bounded, by one older file."""

    def __init__(self, home: Home) -> None:
        super().__init__()
        self._path = home.driver / "log"
        self.setFormatter(logging.Formatter(f"%(asctime)s {os.uname().nodename} %(process)d %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError), open(self._path, "a", opener=_private, errors="backslashreplace") as file:
            file.write(printable(self.format(record)) + "\n")
            if file.tell() > _MOST_LOG_BYTES:
                self._path.replace(self._path.with_name("log.old"))


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


@contextlib.contextmanager
def driver_log(home: Home) -> Iterator[logging.Logger]:
    handler = _LogFile(home)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield log
    finally:
        log.removeHandler(handler)


def drive(home: Home, lease: Lease, until: Callable[[Driver], bool], *, is_tick: bool = False) -> bool:
    """Run a driver until it has nothing to do or `until` says so, and let go. Returns whether work is left over."""
    around, courier = RealSurroundings(home), Courier(home, own_command(home, "notify", "deliver"))
    with driver_log(home):
        driver = None
        try:
            driver = Driver(home, lease, around, site_file(), is_tick=is_tick)
            is_rung = True
            while True:
                driver.step(is_rung=is_rung)
                for notification in () if driver.trouble else driver.lookout.take():
                    courier.send(notification)
                if until(driver) or not driver.has_work:
                    break
                is_rung = around.wait(driver.pause_s())
            if not driver.trouble:
                driver.publish()
            has_work = driver.has_work
        except Superseded as reason:
            log.info("stopping: %s", reason)
            return False
        except Exception:
            log.exception("the driver failed")
            raise
        finally:
            for link in driver.links.values() if driver else ():
                link.server.close()
            lease.release()
            around.close()
    courier.finish()
    # A sender writes first and then looks for a driver; we let go first and then look for requests. One of us sees.
    return has_work or bool(requests.waiting(home))


def own_command(home: Home, *arguments: str) -> list[str]:
    """How to start this very fallow on this very state, whatever the environment."""
    places = [f"FALLOW_HOME={home.state}"] if home.state == home.config else []
    if not places:
        places = [f"XDG_STATE_HOME={home.state.parent}", f"XDG_CONFIG_HOME={home.config.parent}"]
    return ["/usr/bin/env", *places, f"FALLOW_SITE={site_file()}", sys.executable, "-P", "-m", "fallow", *arguments]


def driver_job_name(home: Home) -> str:
    return f"{JOB_PREFIX}{home.id}-driver"


def start_in_background(home: Home) -> None:
    """A driver that survives logout. If another holds the lease, it stands by or ends."""
    environment = {name: value for name, value in os.environ.items() if not re.match("FALLOW_(BUNDLE|ATTEMPT)$", name)}
    # The shell ends at once, so that the driver is nobody's child to wait for.
    subprocess.run(
        ["/bin/sh", "-c", '"$@" &', "sh", *own_command(home, "driver", "run")],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env=environment,
        start_new_session=True,
        check=True,
    )
