"""Keep the kernel from hanging up on a stopped program when fallow is killed.

A process group is tied to its session by each member whose parent is in another group of that session. When it loses
its last tie while a member is stopped, the kernel sends the whole group SIGHUP. Under a shell with job control, the
ties of the program's group are fallow and the pacer, and `killall -9 fallow` cuts both.
"""

import contextlib
import os

from fallow.runner.processes import describe

_WAIT = ["sh", "-c", "trap '' HUP INT TERM QUIT USR1 USR2 TSTP TTIN TTOU; read -r _"]


def is_under_job_control(group: int) -> bool:
    """Whether the caller's process group has a tie. If it has none, it must not be given one to lose."""
    ancestor = describe(os.getppid())
    while ancestor is not None and ancestor.group == group:
        ancestor = describe(ancestor.parent)
    try:
        return ancestor is not None and os.getsid(ancestor.pid) == os.getsid(0)
    except OSError:
        return False


def leave_session(group: int) -> None:
    """For the pacer, once its program has joined `group`, so as to be no tie."""
    with contextlib.suppress(OSError):
        # The leader of a group cannot start a session.
        os.setpgid(0, group)
        os.setsid()


def tie(group: int) -> int:
    """Tie `group` with an idle shell and its child, until all copies of the returned descriptor are closed.

    Call this before any thread, and before adopting orphans, so that they are no part of the program's tree.
    """
    heard, held = os.pipe()
    if pid := os.fork():
        os.close(heard)
        os.waitpid(pid, 0)
        return held
    try:
        if not os.fork():
            os.setpgid(0, 0)
            os.dup2(heard, 0)
            os.closerange(1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
            os.posix_spawn("/bin/sh", _WAIT, {}, setpgroup=group)
            os.execve("/bin/sh", _WAIT, {})
    finally:
        os._exit(0)
