"""The program's processes: all that are below the pacer, which adopts the orphans among them."""

import os
import resource
import signal
import time
from collections.abc import Callable

from fallow.control.signals import clamp
from fallow.runner import processes
from fallow.runner.processes import TICKS_PER_S, stat_fields

# /proc rounds each process's waited-for children to a tick, so a total can seem to fall by a few.
_ROUNDING_S = 0.05
# It also rises by a tick at a time, in user and in system time. That much is counted late, so as to be counted evenly.
_MOST_HELD_BACK_S = 2.5 / TICKS_PER_S
_MOST_STOPPING_ROUNDS = 5


def _own_cpu_s(pid: int) -> float:
    """To the nanosecond, from the clock that clock_getcpuclockid(3) would name."""
    try:
        return time.clock_gettime(~pid << 3 | 2)
    except OSError:
        return 0.0


def _reaped_cpu_s(pid: int) -> float:
    return sum(map(int, stat_fields(pid)[13:15])) / TICKS_PER_S


class Tree:
    def __init__(self) -> None:
        self.pids: list[int] = []
        self._stopped: set[int] = set()
        self._last_pid = b""
        self._load_file = os.open("/proc/loadavg", os.O_RDONLY)
        self._cpu_s = self._rounded_s = 0.0
        self._own_s: dict[int, float] = {}
        self._correction_s = -self._adopted_cpu_s()

    def refresh(self) -> list[int]:
        """Walking /proc is the pacer's main cost, and needless while the machine has made no new process."""
        last_pid = os.pread(self._load_file, 100, 0).split()[-1]
        if last_pid != self._last_pid or last_pid == b"0":
            self._last_pid = last_pid
            self.pids = [process.pid for process in processes.descendants()]
        return self.pids

    def cpu_s(self) -> float:
        """With that of the processes that have ended. It never falls."""
        # A tree that is stopped has no new members.
        own_s = {pid: _own_cpu_s(pid) for pid in (self.pids if self._stopped else self.refresh())}
        seen_s = sum(max(0.0, cpu_s - self._own_s.get(pid, 0.0)) for pid, cpu_s in own_s.items())
        self._own_s = own_s
        rounded_s = self._rounded_cpu_s()
        # To a shell that runs `sleep` in a loop, one tick is ten steps' worth, and would look like a new phase.
        even_s = clamp(rounded_s, self._cpu_s + seen_s, self._cpu_s + 2 * seen_s)
        self._cpu_s = max(self._cpu_s, clamp(even_s, rounded_s - _MOST_HELD_BACK_S, rounded_s + _ROUNDING_S))
        return self._cpu_s

    def _rounded_cpu_s(self) -> float:
        living_s = sum(cpu_s + _reaped_cpu_s(pid) for pid, cpu_s in self._own_s.items())
        cpu_s = living_s + self._adopted_cpu_s() + self._correction_s
        if cpu_s < self._rounded_s - _ROUNDING_S:
            # A process that nobody waited for took its time with it.
            self._correction_s += self._rounded_s - cpu_s
        self._rounded_s = max(self._rounded_s, cpu_s)
        return self._rounded_s

    @staticmethod
    def _adopted_cpu_s() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    def stop(self, announce: Callable[[set[int]], None]) -> None:
        """Stop every process, and those that they fork meanwhile. `announce` hears of each before it is stopped."""
        # Those known from the start of this step go first, without the delay of a look at /proc.
        running = self.pids or self.refresh()
        for _ in range(_MOST_STOPPING_ROUNDS):
            self._stopped.update(running)
            announce(self._stopped)
            processes.send(running, signal.SIGSTOP)
            if not (running := [pid for pid in self.refresh() if pid not in self._stopped]):
                return

    def resume(self) -> None:
        # Children first, so that a parent that watches for stops sees none.
        listed = [pid for pid in reversed(self.pids) if pid in self._stopped]
        processes.send([*listed, *self._stopped.difference(listed)], signal.SIGCONT)
        self._stopped = set()
