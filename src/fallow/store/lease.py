"""One driver at a time, by epoch.

A driver takes over by creating the next epoch's file. It may do so at once if the holder has let go or is dead on this
host, and otherwise when the holder's heartbeat has stood still for a while, by the clock of the one who watches.
"""

import contextlib
import os
import time
from dataclasses import dataclass
from pathlib import Path

from fallow.model.errors import FallowError
from fallow.model.settings import as_period_s
from fallow.runner import records
from fallow.runner.processes import stat_fields
from fallow.runner.records import Record
from fallow.store import files
from fallow.store.drafts import process_space
from fallow.store.home import Home, host_name

_BEAT_S = 1.0


class Superseded(FallowError):
    """A later driver has taken over. This one must not act again."""


@dataclass(frozen=True)
class Holder:
    epoch: int
    host: str
    pid: int
    job: str | None
    is_here: bool  # we can see its process
    silent_s: float  # how long we have watched its heartbeat stand still

    def __str__(self) -> str:
        return f"job {self.job} on {self.host}" if self.job else f"process {self.pid} on {self.host}"


def patience_s() -> float:
    return as_period_s(os.environ.get("FALLOW_PATIENCE") or "90s")


def boot_id() -> str:
    """Names the span over which `time.monotonic` can be compared."""
    with contextlib.suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    import psutil

    return f"{host_name()}-{psutil.boot_time():.0f}"


def _birth(pid: int) -> str | None:
    """With the id, this names one live process for good. In ticks since boot, which no change of the clock moves."""
    if os.path.isdir("/proc/self"):
        fields = stat_fields(pid)
        return fields[19] if fields and fields[0] != "Z" else None
    import psutil

    with contextlib.suppress(psutil.Error):
        return str(psutil.Process(pid).create_time())
    return None


def _last_epoch(home: Home) -> int:
    return max(records.numbered(files.list_folder(home.driver), "epoch."), default=0)


def holder(home: Home) -> Holder | None:
    """The driver that is alive, or has not yet been silent for long enough to be replaced."""
    return _holder_of(home, _last_epoch(home))


def _holder_of(home: Home, epoch: int) -> Holder | None:
    if not epoch:
        return None
    record = files.read_record(home.driver / f"epoch.{epoch}") or {}
    if record.get("released"):
        return None
    is_here = record.get("host") == host_name() and record.get("space") == process_space()
    if is_here and (record["boot"] != boot_id() or _birth(record["pid"]) != record["birth"]):
        return None
    silent_s = _silence_s(home, [epoch, record.get("beat"), boot_id()])
    if silent_s >= patience_s():
        return None
    return Holder(epoch, record.get("host", "another host"), record.get("pid", 0), record.get("job"), is_here, silent_s)


def _silence_s(home: Home, sight: list[object]) -> float:
    """How long this host has seen the same heartbeat. Noted in a file, since each look may be a new process."""
    note = home.driver / f"seen.{host_name()}"
    seen = files.read_record(note)
    if seen is not None and seen["sight"] == sight:
        return time.monotonic() - float(seen["at_s"])
    with contextlib.suppress(OSError):
        files.write_at(
            note, records.encode(records.header("seen", sight=sight, at_s=time.monotonic())), is_durable=False
        )
    return 0.0


class Lease:
    def __init__(self, home: Home, epoch: int, job: str | None = None) -> None:
        self.epoch = epoch
        self._home = home
        self._path = home.driver / f"epoch.{epoch}"
        self._beat_s = time.monotonic()
        self._record: Record = records.header(
            "lease", host=host_name(), boot=boot_id(), space=process_space(), pid=os.getpid(), job=job, beat=0
        )
        self._record["birth"] = _birth(os.getpid())

    @classmethod
    def acquire(cls, home: Home, job: str | None = None) -> "Lease | None":
        """None if another driver holds it, or got there first."""
        epoch = _last_epoch(home)
        return None if _holder_of(home, epoch) is not None else cls.seize(home, epoch + 1, job)

    @classmethod
    def seize(cls, home: Home, epoch: int, job: str | None = None) -> "Lease | None":
        lease = cls(home, epoch, job)
        if not files.create_whole(lease._path, records.encode(lease._record)):
            return None
        # If we were slow, this epoch may have come, gone and been cleared away already.
        names = files.list_folder(home.driver)
        epochs = list(records.numbered(names, "epoch."))
        for earlier in epochs:
            if earlier < max(epochs):
                (home.driver / f"epoch.{earlier}").unlink(missing_ok=True)
        # They are about an earlier driver, and drivers that are jobs would leave one for each node.
        for note in (name for name in names if name.startswith("seen.")):
            (home.driver / note).unlink(missing_ok=True)
        return lease if max(epochs) == epoch else None

    def check(self) -> None:
        """Call after saving and before acting: then any later driver has seen what was saved."""
        if _last_epoch(self._home) != self.epoch:
            raise Superseded("another driver has taken over, or the state folder is gone")

    def beat(self) -> None:
        if time.monotonic() - self._beat_s >= _BEAT_S:
            self._beat_s = time.monotonic()
            self._record["beat"] += 1
            self._write()

    def release(self) -> None:
        self._record["released"] = True
        self._write()

    def _write(self) -> None:
        # In place, which needs no free space.
        with contextlib.suppress(OSError):
            files.write_at(self._path, records.encode(self._record), is_durable=False, flags=0)
