"""Start the program as if the caller had, but in its cgroup and with its output watched."""

import contextlib
import ctypes
import errno
import os
import signal
from collections.abc import Callable, Collection, Mapping

from fallow.live.deadline.cgroups import Cgroup
from fallow.live.deadline.order import Order

_PR_SET_PDEATHSIG = 1


def start_program(
    order: Order,
    outputs: Mapping[int, int],
    cgroup: Cgroup | None,
    ignored_here: Collection[int],
    before_it_runs: Callable[[], None],
) -> tuple[int, bool]:
    """Its pid, and whether it is in `cgroup`. Raises OSError if it cannot be started. Call this before any thread.

    `outputs` gives the descriptors for streams 1 and 2, if they are relayed. `ignored_here` are the signals that the
    pacer ignores though the caller did not. `before_it_runs` is called once it is in the caller's process group.
    """
    may_start, go = os.pipe()
    heard, failure = os.pipe()
    prctl = ctypes.CDLL(None).prctl
    pid = os.fork()
    if not pid:
        try:
            os.close(go)
            # The kernel itself wakes the program if the pacer dies, even if the guard has been killed too.
            prctl(_PR_SET_PDEATHSIG, signal.SIGCONT, 0, 0, 0)
            for number in ignored_here:
                signal.signal(number, signal.SIG_DFL)
            for stream, descriptor in outputs.items():
                os.dup2(descriptor, stream)
            if os.read(may_start, 1):
                signal.pthread_sigmask(signal.SIG_SETMASK, order.blocked_signals)
                _execute(order)
        except OSError as error:
            os.write(failure, str(error.errno).encode())
        finally:
            os._exit(127)
    os.setpgid(pid, order.group)
    before_it_runs()
    is_in_cgroup = False
    if cgroup is not None:
        with contextlib.suppress(OSError):
            cgroup.join(pid)
            is_in_cgroup = True
    os.write(go, b"!")
    for descriptor in (may_start, go, failure):
        os.close(descriptor)
    error_number = os.read(heard, 16)
    os.close(heard)
    if error_number:
        os.waitpid(pid, 0)
        raise OSError(int(error_number), os.strerror(int(error_number)))
    return pid, is_in_cgroup


def _execute(order: Order) -> None:
    try:
        os.execvpe(order.command[0], order.command, order.environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # A script with no #! line, which a shell would run too.
    os.execve("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *order.command], order.environment)
