"""The caller's side of a paced run: start the pacer, pass signals to it, and hear from it."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

from fallow.live.deadline import cgroups
from fallow.live.deadline.order import Order, clock_s, messages, send
from fallow.model.errors import FallowError
from fallow.runner.processes import TICKS_PER_S, read_text, stat_fields

Stream = int | IO[Any] | None

PASSED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_SI_KERNEL = 0x80
# Without `site` it starts sooner. It is given the caller's path instead.
_BOOTSTRAP = """import sys
sys.path[:] = sys.argv[1].splitlines()
from fallow.live.deadline.pacer import serve
serve({}, {}, is_in_scope={})"""


class Setting(NamedTuple):
    """The program's folder and streams. None: the caller's."""

    cwd: str | None = None
    stdin: Stream = None
    stdout: Stream = None
    stderr: Stream = None


def process_launched_s() -> float:
    """When this process became fallow, by `clock_s`."""
    fields = stat_fields(os.getpid())
    age_s = clock_s() - (int(fields[19]) + 0.5) / TICKS_PER_S
    # A process that has waited for children was a shell before, as in `sh -c 'make; fallow ...'`, for who knows how
    # long. Its time on a CPU and in the queue for one is then the better guess.
    if int(fields[8]) or age_s < 0:
        running_ns, waiting_ns, *_ = read_text("/proc/self/schedstat").split() or (time.process_time_ns(), 0)
        busy_s = (int(running_ns) + int(waiting_ns)) / 1e9
        age_s = age_s if 0 <= age_s < busy_s + 0.25 else busy_s
    return clock_s() - age_s


def _open_standard_streams() -> None:
    """If one were closed, a pipe of ours would take its number."""
    for stream in (0, 1, 2):
        try:
            os.fstat(stream)
        except OSError:
            os.open(os.devnull, os.O_RDWR)
        os.set_inheritable(stream, True)


def inherited_signal_mask() -> list[int]:
    """The signals that are blocked, apart from those of `holding_signals`."""
    return sorted(signal.pthread_sigmask(signal.SIG_BLOCK, []) - {*PASSED_SIGNALS, signal.SIGTSTP})


class PacerLink:
    """Leaving the `with` block, like dying, lets the program run on at full speed.

    The pacer has a process group of its own, so it outlives the caller's.
    """

    def __init__(self, order: Order, setting: Setting | None) -> None:
        """With no `setting` the pacer is forked, which halves the start-up but suits only a command's own process."""
        self._lock = threading.Lock()
        self._is_closed = False
        self._reap: Callable[[], object] = lambda: None
        _open_standard_streams()
        may_use_systemd = order.actuator == "systemd" or (order.actuator is None and not cgroups.can_make_v2())
        scope = cgroups.scope_command() if may_use_systemd else None
        # The user's systemd may be out of reach, as after `su`.
        if not (scope and self._start(scope, setting or Setting())) and not self._start([], setting):
            raise FallowError("the pacer did not start")
        send(self._requests, "order", order)

    def _start(self, prefix: list[str], setting: Setting | None) -> bool:
        (heard, self._requests), (self._reports, told) = os.pipe(), os.pipe()
        try:
            if setting is None:
                self._fork(heard, told)
            else:
                self._spawn(prefix, setting, heard, told)
        except FileNotFoundError:
            if not prefix:
                raise
        finally:
            os.close(heard)
            os.close(told)
        self.reports = messages(self._reports)
        if next(self.reports, None) is None:
            os.close(self._requests)
            os.close(self._reports)
            self._reap()
            return False
        return True

    def _fork(self, heard: int, told: int) -> None:
        from fallow.live.deadline.pacer import serve

        if not os.fork():
            try:
                os.setpgid(0, 0)
                os.close(self._requests)
                os.close(self._reports)
                serve(heard, told, is_in_scope=False)
            except BaseException:
                sys.excepthook(*sys.exc_info())
            finally:
                os._exit(1)

    def _spawn(self, prefix: list[str], setting: Setting, heard: int, told: int) -> None:
        package_folder = os.path.abspath(f"{__file__}/../../../..")
        path = "\n".join([*(os.path.abspath(it) for it in sys.path[1:]), package_folder])
        code = _BOOTSTRAP.format(heard, told, bool(prefix))
        for descriptor in (heard, told):
            os.set_inheritable(descriptor, True)
        # Open descriptors stay open, for `<(...)` and the like.
        pacer = subprocess.Popen(
            [*prefix, sys.executable, "-IS", "-c", code, path], close_fds=False, process_group=0, **setting._asdict()
        )
        self._reap = pacer.wait

    def __enter__(self) -> "PacerLink":
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._is_closed = True
            os.close(self._requests)
        os.close(self._reports)
        # It stays for as long as anything that the program left behind still writes.
        threading.Thread(target=self._reap, daemon=True).start()

    def request(self, kind: str, number: int | None = None) -> None:
        with self._lock, contextlib.suppress(BrokenPipeError):
            if not self._is_closed:
                send(self._requests, kind, number)

    def pass_signals_on(self, before_stopping: Callable[[], None]) -> None:
        """For a command, inside `holding_signals`."""
        threading.Thread(target=self._pass_signals_on, args=(before_stopping,), daemon=True).start()

    def _pass_signals_on(self, before_stopping: Callable[[], None]) -> None:
        while True:
            got = signal.sigwaitinfo([*PASSED_SIGNALS, signal.SIGTSTP])
            if got.si_signo == signal.SIGTSTP:
                self.request("suspend")
                before_stopping()
                # Raised again, it stops this process only where a shell is there to continue it.
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTSTP])
                signal.raise_signal(signal.SIGTSTP)
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])
                self.request("resume")
            else:
                # What a terminal's keys send has reached the program already, since it is in the same group.
                is_from_keys = got.si_code == _SI_KERNEL and got.si_signo != signal.SIGHUP
                self.request("signalled" if is_from_keys else "pass on", got.si_signo)


@contextlib.contextmanager
def holding_signals() -> Iterator[None]:
    """Signals wait for `pass_signals_on`, which unlike a handler can tell who sent them."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [*PASSED_SIGNALS, signal.SIGTSTP])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
