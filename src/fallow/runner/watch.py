"""The periodic look at running attempts: their process trees, their limits, and the room that the owner leaves."""

import os
import resource
import signal
import sys
from typing import Dict, List, Optional

from . import processes
from .attempt import Attempt
from .courtesy import Courtesy, Room, give_way_at_once
from .environment import ATTEMPT_VARIABLE
from .machine import Machine
from .processes import Process
from .traffic import Meter

GRACE_S = 2.0  # between TERM and KILL, unless someone is waiting for the node
MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024
_SMALL_PROCESS_BYTES = 30_000_000
_SIGKILL_EXIT_CODE = 128 + signal.SIGKILL


class Watch:
    def __init__(self, cores: int, is_polite: bool) -> None:
        self._machine = Machine()
        self._courtesy = Courtesy(cores, self._machine) if is_polite else None
        self._evicted_s = float("-inf")
        self._looked_s = 0.0
        self.meter = Meter()
        self.kernel_kills = self._machine.out_of_memory_kills()

    def look(
        self, attempts: List[Attempt], now_s: float, is_metered: bool, most_bytes_per_s: Optional[float]
    ) -> Optional[Room]:
        """Enforce the limits of `attempts`, oldest first. On a workstation, also say how much room there is."""
        everyone = processes.descendants()
        trees = self._sort_into_trees(attempts, everyone)
        self.kernel_kills = self._machine.out_of_memory_kills()
        for attempt in attempts:
            tree = trees[attempt.order.serial]
            attempt.members = [process.pid for process in tree if process.group != attempt.pid]
            attempt.catches_sigterm = attempt.catches_sigterm or any(process.catches_sigterm for process in tree)
            self._check_memory(attempt, tree, now_s)
            limit_s = attempt.order.campaign["time_s"]
            if limit_s and attempt.run_s(now_s) > limit_s:
                attempt.stop("timeout", now_s, GRACE_S)
        moved_bytes = {
            it: self.meter.look(it, trees[it.order.serial], now_s - max(self._looked_s, it.started_s))
            if is_metered
            else 0
            for it in attempts
        }
        self.meter.throttle(moved_bytes, most_bytes_per_s, now_s)
        self._looked_s = now_s
        if self._courtesy is None:
            self._give_way(attempts, Room(sys.maxsize, ""), now_s)
            return None
        give_way_at_once(process.pid for process in everyone)
        own_cpu_s = sum(os.times()[:4]) + sum(process.cpu_s for process in everyone)
        room = self._courtesy.room(now_s, own_cpu_s, sum(attempt.order.campaign["cores"] for attempt in attempts))
        self._give_way(attempts, room, now_s)
        return room

    def _sort_into_trees(self, attempts: List[Attempt], everyone: List[Process]) -> Dict[int, List[Process]]:
        """Each attempt's processes, by serial number. What an ended attempt left behind is killed."""
        trees: Dict[int, List[Process]] = {attempt.order.serial: [] for attempt in attempts}
        serial_of = {attempt.pid: attempt.order.serial for attempt in attempts}
        for process in everyone:
            serial = serial_of.get(process.group) or serial_of.get(process.parent)
            if serial is None:
                # It left its group and lost its parent; only its environment still tells whose it is.
                marker = processes.variable_of(process.pid, ATTEMPT_VARIABLE) or ""
                if not marker.isdigit():
                    continue
                serial = int(marker)
            serial_of[process.pid] = serial
            if serial in trees:
                trees[serial].append(process)
            else:
                processes.send([process.pid], signal.SIGKILL)
        return trees

    def _check_memory(self, attempt: Attempt, tree: List[Process], now_s: float) -> None:
        mapped = [processes.mapped_bytes(process) for process in tree if process.resident_bytes > _SMALL_PROCESS_BYTES]
        attempt.mapped_bytes = max([attempt.mapped_bytes, *mapped])
        used_bytes = sum(process.resident_bytes for process in tree) - sum(mapped)
        limit_bytes = attempt.order.memory_bytes
        if limit_bytes and used_bytes > limit_bytes:
            # Forked workers and neighbours share pages, which the quick sum counts several times.
            used_bytes = sum(map(processes.proportional_bytes, tree))
            if used_bytes > limit_bytes:
                attempt.stop("memory", now_s, 0)
        attempt.peak_bytes = max(attempt.peak_bytes, used_bytes)

    def _give_way(self, attempts: List[Attempt], room: Room, now_s: float) -> None:
        """Suspend the attempts that are throttled, and the youngest that do not fit; the oldest always fits."""
        if room.must_evict and len(attempts) > 1 and now_s - self._evicted_s > 1:
            self._evicted_s = now_s
            attempts[-1].stop("evicted", now_s, 0)
        cores = 0
        for attempt in attempts:
            cores += attempt.order.campaign["cores"]
            is_surplus = room.cores and cores > room.cores and attempt is not attempts[0]
            if (is_surplus or attempt.is_throttled) and not attempt.verdict:
                attempt.suspend(now_s)
            elif room.cores or attempt is attempts[0]:
                attempt.resume(now_s)

    def memory_verdict(self, attempt: Attempt) -> str:
        """For an attempt that failed by itself: `memory` or `evicted` if memory was the cause, else nothing."""
        limit_bytes = attempt.order.memory_bytes
        # A child begins as a copy of the runner, so its peak is never reported below the runner's.
        floor_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_UNIT_BYTES
        is_over = bool(limit_bytes) and attempt.peak_bytes > max(limit_bytes, floor_bytes)
        if (
            attempt.exit_code == _SIGKILL_EXIT_CODE
            and self._machine.out_of_memory_kills() > attempt.kernel_kills_before
        ):
            # The kernel picks its victim in the whole job, and may pick one that kept to its limit.
            return "evicted" if limit_bytes and not is_over and attempt.had_neighbours else "memory"
        return "memory" if is_over else ""
