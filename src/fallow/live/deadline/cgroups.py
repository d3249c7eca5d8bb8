"""A cgroup of the program's own, with a CPU quota: version 2, a systemd scope, or version 1."""

import contextlib
import errno
import fcntl
import os
import re
import time
from collections.abc import Callable

from fallow.runner.processes import read_text

_PREFIX = "fallow-deadline-"
# The kernel accepts no less.
LEAST_QUOTA_S = 0.001
# Against ordinary work beside it, so that the program really gets what its cap allows.
_WEIGHT_MULTIPLE = 8
_NICE_STEP_RATIO = 1.25
# A new cgroup is empty until its program has started.
_ABANDONED_AFTER_S = 60.0


def _write(path: str, value: object) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC)
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)


class Cgroup:
    """Version 2. `origin` is where the program would have been without it."""

    cap_name, uncapped, weight_name, usual_weight = "cpu.max", "max", "cpu.weight", 100

    def __init__(self, folder: str, origin: str) -> None:
        self.folder = folder
        self.origin = origin
        self.cap_file = f"{folder}/{self.cap_name}"

    def join(self, pid: int) -> None:
        _write(f"{self.folder}/cgroup.procs", pid)

    def favour(self, is_favoured: bool) -> None:
        """A nice value means nothing to a process alone in its cgroup, so the weight carries it."""
        multiple = (_WEIGHT_MULTIPLE if is_favoured else 1) / _NICE_STEP_RATIO ** max(0, os.nice(0))
        with contextlib.suppress(OSError):
            _write(f"{self.folder}/{self.weight_name}", max(2, round(self.usual_weight * multiple)))

    def cap(self, quota_s: float, period_s: float) -> None:
        _write(self.cap_file, f"{round(quota_s * 1e6)} {round(period_s * 1e6)}")

    def uncap(self) -> None:
        _write(self.cap_file, self.uncapped)

    def times_throttled(self) -> int:
        found = re.search(r"^nr_throttled (\d+)", read_text(f"{self.folder}/cpu.stat"), re.MULTILINE)
        return int(found[1]) if found else 0

    def remove(self) -> None:
        """Whatever still runs goes back to where it came from."""
        with contextlib.suppress(OSError):
            self.uncap()
        for _ in range(20):
            for pid in read_text(f"{self.folder}/cgroup.procs").split():
                with contextlib.suppress(OSError):
                    _write(f"{self.origin}/cgroup.procs", pid)
            try:
                os.rmdir(self.folder)
                return
            except OSError as error:
                if error.errno != errno.EBUSY:
                    return
            time.sleep(0.005)


class CgroupV1(Cgroup):
    cap_name, uncapped, weight_name, usual_weight = "cpu.cfs_quota_us", "-1", "cpu.shares", 1024
    _period_s = 0.0

    def cap(self, quota_s: float, period_s: float) -> None:
        if period_s != self._period_s:
            # The old quota over the new period might exceed a parent's, which version 1 refuses.
            self.uncap()
            _write(f"{self.folder}/cpu.cfs_period_us", round(period_s * 1e6))
            self._period_s = period_s
        try:
            _write(self.cap_file, round(quota_s * 1e6))
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            # It is above a parent's, which then is the one that binds.
            self.uncap()


def own_cgroup(version: int, root: str = "") -> tuple[str, str] | None:
    """The mount point of the tree with the CPU controller, and this process's folder in it.

    `root` is the folder that holds `proc` and `sys`.
    """
    lines = (line.split(":", 2) for line in read_text(f"{root}/proc/self/cgroup").splitlines())
    path = next((path for _, names, path in lines if ("cpu" in names.split(",") if version == 1 else not names)), None)
    for line in read_text(f"{root}/proc/self/mountinfo").splitlines() if path else ():
        mount, _, file_system = line.partition(" - ")
        kind, *_, options = file_system.split(" ")
        if kind == "cgroup2" if version == 2 else kind == "cgroup" and "cpu" in options.split(","):
            shown, point = mount.split(" ")[3:5]
            # In a container, the mount may show only a branch of the tree.
            if path and f"{path}/".startswith(f"{shown.rstrip('/')}/"):
                return root + point, (root + point + path[len(shown.rstrip("/")) :]).rstrip("/")
    return None


def _make(kind: type[Cgroup], parent: str, origin: str, announce: Callable[[Cgroup], None]) -> Cgroup | None:
    _sweep(kind, parent)
    group = kind(f"{parent}/{_PREFIX}{os.getpid()}-{os.urandom(3).hex()}", origin)
    if not os.access(parent, os.W_OK):
        return None
    announce(group)
    try:
        os.mkdir(group.folder)
        group.uncap()
    except OSError:
        group.remove()
        return None
    return group


def _sweep(kind: type[Cgroup], parent: str) -> None:
    """Clear up after runs whose pacer and guard were both killed. A living pacer holds a lock on its folder."""
    for name in os.listdir(parent) if os.access(parent, os.R_OK | os.W_OK) else ():
        if name.startswith(_PREFIX):
            with contextlib.suppress(OSError):
                descriptor = os.open(f"{parent}/{name}", os.O_RDONLY)
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    is_old = time.time() - os.fstat(descriptor).st_ctime > _ABANDONED_AFTER_S
                    if is_old or not os.path.exists(f"/proc/{name.removeprefix(_PREFIX).partition('-')[0]}"):
                        kind(f"{parent}/{name}", parent).remove()
                finally:
                    os.close(descriptor)


def hold(group: Cgroup) -> None:
    """Mark it as in use for as long as this process lives."""
    with contextlib.suppress(OSError):
        fcntl.flock(os.open(group.folder, os.O_RDONLY), fcntl.LOCK_SH)


def make_v1(announce: Callable[[Cgroup], None], root: str = "") -> Cgroup | None:
    """Beneath this process's own. `announce` hears of a cgroup before it exists."""
    found = own_cgroup(1, root)
    return found and _make(CgroupV1, found[1], found[1], announce)


def make_v2(announce: Callable[[Cgroup], None], root: str = "") -> Cgroup | None:
    place = _place_in_v2(root)
    return place and _make(Cgroup, *place, announce)


def can_make_v2() -> bool:
    return _place_in_v2("") is not None


def likeliest_actuator() -> str:
    """The one that a program started now would get. Nothing is made to find out."""
    if can_make_v2():
        return "cgroup-v2"
    if scope_command():
        return "systemd"
    found = own_cgroup(1)
    return "cgroup-v1" if found and os.access(found[1], os.W_OK) else "signals"


def _place_in_v2(root: str) -> tuple[str, str] | None:
    """The parent for a new cgroup, and this process's own: the new one goes beneath its own, or else beside it.

    Only the root, or a cgroup with no process, can hand the CPU controller down, so it is mostly beside. That would
    take the program out of its own cgroup's limits, and is not done if there are any.
    """
    found = own_cgroup(2, root)
    if found is None:
        return None
    point, own = found
    for parent in [own] if own == point or _has_limits(own) else [own, os.path.dirname(own)]:
        # Moving a process takes the right to write cgroup.procs of the common ancestor.
        may_move = os.access(f"{parent}/cgroup.procs", os.W_OK)
        if may_move and "cpu" in read_text(f"{parent}/cgroup.subtree_control").split():
            return parent, own
    return None


def _has_limits(folder: str) -> bool:
    """Or belongs to a batch job or a service, whose manager must still find all its processes."""
    names = ("cpu.max", "memory.max", "memory.high", "cpuset.cpus", "io.max")
    is_limited = any(read_text(f"{folder}/{name}").split()[:1] not in ([], ["max"]) for name in names)
    return (
        is_limited or folder.endswith(".service") or bool(re.search(r"/(?:slurm|oar|[^/]*_slurmstepd)[^/]*/", folder))
    )


def scope_command(root: str = "") -> list[str] | None:
    """The words that run a command in a scope of its own, if the user's systemd may hand the CPU controller down."""
    found = own_cgroup(2, root)
    manager = f"user.slice/user-{os.getuid()}.slice/user@{os.getuid()}.service"
    if found is None or "cpu" not in read_text(f"{found[0]}/{manager}/cgroup.controllers").split():
        return None
    # The scope is made under the manager, and so leaves every cgroup that is not above that too.
    folder = found[1]
    while not f"{found[0]}/{manager}/".startswith(f"{folder}/"):
        if _has_limits(folder):
            return None
        folder = os.path.dirname(folder)
    return ["systemd-run", "--user", "--scope", "--quiet", "--collect", "--property=Delegate=cpu", "--"]


def make_in_scope(announce: Callable[[Cgroup], None], root: str = "") -> Cgroup | None:
    """For a process that `scope_command` started. It moves to a leaf first, so that the scope itself holds none."""
    found = own_cgroup(2, root)
    if found is None:
        return None
    scope, leaf = found[1], f"{found[1]}/pacer"
    try:
        os.mkdir(leaf)
        for pid in read_text(f"{scope}/cgroup.procs").split():
            with contextlib.suppress(ProcessLookupError):
                _write(f"{leaf}/cgroup.procs", pid)
        _write(f"{scope}/cgroup.subtree_control", "+cpu")
    except OSError:
        return None
    return _make(Cgroup, scope, leaf, announce)
