"""Tell the user's other deadline programs on this machine what this one needs, and hear what they do."""

import contextlib
import fcntl
import json
import os
import time

from fallow.model.deadline import DeadlineDecision
from fallow.policies.deadline.sharing import Claim, divide
from fallow.runner.machine import Machine

_RECORD_BYTES = 1024
_LISTING_S = 1.0
# A pacer that has not written for this long is suspended, and its program with it.
_STALE_S = 5.0


def scratch_prefix(neighbourhood: str) -> str:
    """In memory where possible, so that a busy disk never delays the pacer."""
    folder = "/dev/shm" if os.access("/dev/shm", os.W_OK) else os.environ.get("TMPDIR", "/tmp")
    return f"{folder}/fallow-deadline-{os.getuid()}-{neighbourhood}-"


def create_private(path: str) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)


class Neighbours:
    """Each pacer keeps one small file, locked for as long as it lives."""

    def __init__(self, neighbourhood: str, due_s: float) -> None:
        """`due_s` is on a clock that all processes share."""
        self._folder, self._prefix = os.path.split(scratch_prefix(neighbourhood) + "claim-")
        self.path = f"{self._folder}/{self._prefix}{os.urandom(6).hex()}"
        self._due_s = due_s
        machine = Machine()
        self._cpus, self.cores = sum(1 << cpu for cpu in machine.cpus()), machine.cores()
        self._others: dict[str, int] = {}
        self._listed_s = 0.0
        self._own: int | None = None
        with contextlib.suppress(OSError):
            self._own = create_private(self.path)
            fcntl.flock(self._own, fcntl.LOCK_EX)

    def most_cores(self, decision: DeadlineDecision) -> float | None:
        """Publish this program's claim. Returns the most that it may take, or None if there is enough for all."""
        if self._own is None:
            return None
        now_s, own = time.monotonic(), Claim(self._due_s, decision.needed_cores, decision.wanted_cores)
        try:
            if is_due := now_s - self._listed_s >= _LISTING_S:
                self._listed_s = now_s
                self._find_others()
            if is_due or self._others:
                os.pwrite(self._own, json.dumps([now_s, f"{self._cpus:x}", *own]).ljust(_RECORD_BYTES).encode(), 0)
        except OSError:
            return None
        claims, cpus = [own], self._cpus
        for descriptor in self._others.values():
            with contextlib.suppress(OSError, ValueError):
                written_s, mask, *claim = json.loads(os.pread(descriptor, _RECORD_BYTES, 0))
                if int(mask, 16) & self._cpus and now_s - written_s < _STALE_S and os.fstat(descriptor).st_nlink:
                    claims.append(Claim(*claim))
                    cpus |= int(mask, 16)
        cores = self.cores + (cpus & ~self._cpus).bit_count()
        if len(claims) == 1 or sum(claim.wanted_cores for claim in claims) <= cores:
            return None
        return cores - sum(divide(claims, cores)[1:])

    def _find_others(self) -> None:
        for descriptor in self._others.values():
            os.close(descriptor)
        self._others = {}
        for name in os.listdir(self._folder):
            path = f"{self._folder}/{name}"
            if name.startswith(self._prefix) and path != self.path:
                with contextlib.suppress(OSError):
                    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
                    if _is_living_claim(path, descriptor):
                        self._others[name] = descriptor
                    else:
                        os.close(descriptor)


def _is_living_claim(path: str, descriptor: int) -> bool:
    """A dead pacer's file is removed. One that is still empty may not be locked yet."""
    status = os.fstat(descriptor)
    if status.st_uid != os.getuid() or not status.st_size:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    with contextlib.suppress(OSError):
        os.unlink(path)
    return False
