"""Start, measure and end trees of processes."""

import contextlib
import os
import resource
import signal
from typing import Dict, Iterable, List, NamedTuple, Optional, Set

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
TICKS_PER_S = os.sysconf("SC_CLK_TCK")
# Python, or whoever started it, ignores these; tasks must not inherit that.
_DEFAULT_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGQUIT, signal.SIGTTIN, signal.SIGTTOU)
_PR_SET_CHILD_SUBREAPER = 36


class Process(NamedTuple):
    pid: int
    parent: int
    group: int
    cpu_s: float  # with the children that it has waited for
    resident_bytes: int
    catches_sigterm: bool
    is_blocked: bool  # in the kernel, as a rule on a file


def spawn(arguments: List[str], environment: Dict[bytes, bytes], stdout: int, stderr: int, path: str = "") -> int:
    """Start a program as the leader of a new process group. It inherits standard input, which is /dev/null.

    `path` is the program, if the first argument is only its name.
    """
    path = path or arguments[0]
    if hasattr(os, "posix_spawn"):
        actions = [(os.POSIX_SPAWN_DUP2, stdout, 1), (os.POSIX_SPAWN_DUP2, stderr, 2)]
        return os.posix_spawn(
            path,
            [argument.encode("utf-8", "surrogateescape") for argument in arguments],
            environment,
            file_actions=actions,
            setpgroup=0,
            setsigdef=_DEFAULT_SIGNALS,
        )
    pid = os.fork()
    if pid:
        # Both sides set the group, so that it exists whichever runs first.
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)
        return pid
    try:
        signal.set_wakeup_fd(-1)
        os.setpgid(0, 0)
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)
        for number in (*_DEFAULT_SIGNALS, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        os.execve(path, [argument.encode("utf-8", "surrogateescape") for argument in arguments], environment)
    except OSError as error:
        os.write(2, f"cannot start {arguments[0]}: {error.strerror}\n".encode("utf-8", "replace"))
    finally:
        os._exit(127)


def allow_descriptors(count: int) -> None:
    """Raise the soft limit only as far as needed, since tasks inherit it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))


def adopt_orphans() -> None:
    """Become the parent of every descendant whose own parent ends, so that none can slip away."""
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def read_text(path: str) -> str:
    """A file under /proc or /sys, or nothing if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode("utf-8", "replace")
    except OSError:
        return ""


def stat_fields(pid: int) -> List[str]:
    """Those of /proc/PID/stat after the name, which may hold anything: field N of proc(5) is at N - 3."""
    return read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()


def describe(pid: int) -> Optional[Process]:
    fields = stat_fields(pid)
    if len(fields) < 32:
        return None
    cpu_s = sum(map(int, fields[11:15])) / TICKS_PER_S
    catches_sigterm = bool(int(fields[31]) & 1 << signal.SIGTERM - 1)
    return Process(
        pid, int(fields[1]), int(fields[2]), cpu_s, int(fields[21]) * _PAGE_BYTES, catches_sigterm, fields[0] == "D"
    )


def _numbers_in(folder: str) -> List[int]:
    try:
        return [int(name) for name in os.listdir(folder) if name.isdigit()]
    except OSError:
        return []


def descendants() -> List[Process]:
    """Every process below this one, parents before their children."""
    me = os.getpid()
    scanned: Optional[Dict[int, List[Process]]] = None
    if not os.path.exists(f"/proc/{me}/task/{me}/children"):
        scanned = {}
        for process in filter(None, map(describe, _numbers_in("/proc"))):
            scanned.setdefault(process.parent, []).append(process)
    found: List[Process] = []
    parents, seen = [me], {me}
    for parent in parents:
        for child in _children(parent) if scanned is None else scanned.get(parent, []):
            if child.pid not in seen:
                seen.add(child.pid)
                parents.append(child.pid)
                found.append(child)
    return found


def _children(pid: int) -> List[Process]:
    listed = " ".join(read_text(f"/proc/{pid}/task/{thread}/children") for thread in _numbers_in(f"/proc/{pid}/task"))
    return list(filter(None, map(describe, map(int, listed.split()))))


def variable_of(pid: int, name: str) -> Optional[str]:
    """The value that a process had in its environment when it started."""
    for entry in read_text(f"/proc/{pid}/environ").split("\0"):
        if entry.startswith(name + "="):
            return entry[len(name) + 1 :]
    return None


def _kilobyte_fields(path: str) -> Dict[str, int]:
    rows = (line.split() for line in read_text(path).splitlines() if line.endswith(" kB"))
    return {row[0].rstrip(":"): int(row[1]) * 1024 for row in rows}


def mapped_bytes(process: Process) -> int:
    """The resident part of mapped files, such as a database. It is page cache, which gives way."""
    return _kilobyte_fields(f"/proc/{process.pid}/status").get("RssFile", 0)


def proportional_bytes(process: Process) -> int:
    """Memory without mapped files, and with shared pages divided among their users. Exact, but slow to read."""
    sizes = _kilobyte_fields(f"/proc/{process.pid}/smaps_rollup")
    if "Pss_Anon" in sizes:
        return sizes["Pss_Anon"] + sizes["Pss_Shmem"]
    now = describe(process.pid)
    own_bytes = max(0, now.resident_bytes - mapped_bytes(now)) if now else 0
    return min(own_bytes, sizes.get("Pss", own_bytes))


def send(pids: Iterable[int], number: int) -> None:
    """Signal processes, or groups if negative, that may have ended already."""
    for pid in pids:
        try:  # noqa: SIM105 (once per task, and `suppress` is slower)
            os.kill(pid, number)
        except (ProcessLookupError, PermissionError):
            pass


def kill_descendants() -> None:
    """Kill until no new one turns up: some may be forking meanwhile."""
    killed: Set[int] = set()
    while True:
        new = {process.pid for process in descendants()} - killed
        if not new:
            return
        send(new, signal.SIGKILL)
        killed |= new
