"""Hold a process tree to a cap: by a cgroup's quota where there is one, and else by stopping and continuing it."""

import contextlib
import math
import threading
import time

from fallow.control.signals import clamp
from fallow.live.deadline.cgroups import LEAST_QUOTA_S, Cgroup
from fallow.live.deadline.guard import Guard
from fallow.live.deadline.tree import Tree

_QUOTA_PERIODS_S = (0.1, 0.05, 0.02, 0.01)
# Each write of a quota hands out a fresh one. That counts for less with several periods to a step, and fewer writes.
_QUOTA_PERIODS_A_STEP, _NOTABLE_CHANGE = 4, 0.03
# The kernel notices that a quota is spent only at its next tick, which may be 4 ms away.
_LEAST_QUOTA_A_STEP_S = 0.01
_SHORTEST_BURST_S = 0.0005
_APPETITE_MEMORY = 0.7
_MOST_DEBT_STEPS = 3


class Throttle:
    """`release` may be called from any thread, and is final."""

    def __init__(self, tree: Tree, guard: Guard, cgroup: Cgroup | None) -> None:
        self._tree = tree
        self._guard = guard
        self._cgroup = cgroup
        self._lock = threading.RLock()
        self._is_released = False
        self._is_favoured: bool | None = None
        self._quota: tuple[float, float] | None = None
        self._is_quota_in_charge = False
        self._times_throttled = 0
        self._cap_cores: float | None = None
        self._set_s = time.monotonic()
        self._running_since_s: float | None = self._set_s
        self._ran_s = self._cpu_s = self._credit_core_s = 0.0
        self._appetite_core_s = self._appetite_s = 0.0

    def free_s(self, cpu_s: float) -> float:
        """Close the books on the last step: for how long nothing held the tree back, or 0 if that is unknown."""
        now_s = time.monotonic()
        used_s, self._cpu_s = cpu_s - self._cpu_s, cpu_s
        with self._lock:
            ran_s, self._ran_s = self._ran_s, 0.0
            if self._running_since_s is not None:
                ran_s, self._running_since_s = ran_s + now_s - self._running_since_s, now_s
        self._credit_core_s += (self._cap_cores or 0.0) * (now_s - self._set_s) - used_s
        if self._cgroup is not None and self._is_quota_in_charge:
            before, self._times_throttled = self._times_throttled, self._cgroup.times_throttled()
            if self._times_throttled != before:
                return 0.0
        if ran_s <= 0:
            return 0.0
        self._appetite_core_s = _APPETITE_MEMORY * self._appetite_core_s + used_s
        self._appetite_s = _APPETITE_MEMORY * self._appetite_s + ran_s
        return ran_s

    def set(self, cap_cores: float | None, period_s: float, *, is_favoured: bool = True) -> float:
        """Apply a cap for one step, and return after how long to call `stop`: infinity for never."""
        with self._lock:
            if self._is_released:
                return math.inf
            self._cap_cores, self._set_s = cap_cores, time.monotonic()
            self._is_quota_in_charge = self._set_quota(cap_cores, period_s, is_favoured)
            if cap_cores is None or self._is_quota_in_charge:
                self._credit_core_s, burst_s = 0.0, math.inf
            else:
                burst_s = self._burst_s(cap_cores, period_s)
            if burst_s:
                self._resume()
            return burst_s

    def _set_quota(self, cap_cores: float | None, period_s: float, is_favoured: bool) -> bool:
        """False where signals must do the work, as they must for a cap too small to be a quota."""
        if self._cgroup is None:
            return False
        if is_favoured != self._is_favoured:
            self._is_favoured = is_favoured
            self._cgroup.favour(is_favoured)
        if cap_cores == 0:
            return False
        fitting_s = (it for it in _QUOTA_PERIODS_S if it * _QUOTA_PERIODS_A_STEP <= period_s)
        quota_period_s = next(fitting_s, _QUOTA_PERIODS_S[-1])
        quota_s = (cap_cores or 0.0) * quota_period_s
        try:
            if quota_s < LEAST_QUOTA_S or (cap_cores or 0.0) * period_s < _LEAST_QUOTA_A_STEP_S:
                if self._quota is not None:
                    self._cgroup.uncap()
                    self._quota = None
                return False
            old_quota_s, old_period_s = self._quota or (0.0, 0.0)
            if quota_period_s != old_period_s or abs(quota_s - old_quota_s) > _NOTABLE_CHANGE * quota_s:
                self._cgroup.cap(quota_s, quota_period_s)
                self._quota = quota_s, quota_period_s
        except OSError:
            # Somebody has removed the cgroup, or taken it over.
            with contextlib.suppress(OSError):
                self._cgroup.uncap()
            self._cgroup = None
            return False
        return True

    def _burst_s(self, cap_cores: float, period_s: float) -> float:
        allowed_core_s = cap_cores * period_s
        self._credit_core_s = clamp(self._credit_core_s, -_MOST_DEBT_STEPS * allowed_core_s, allowed_core_s / 2)
        allowed_core_s += self._credit_core_s
        if allowed_core_s <= 0:
            return 0.0
        appetite_cores = self._appetite_core_s / self._appetite_s if self._appetite_s else 1.0
        if allowed_core_s >= appetite_cores * period_s:
            return math.inf
        return max(allowed_core_s / appetite_cores, _SHORTEST_BURST_S)

    def stop(self) -> None:
        with self._lock:
            if not self._is_released and self._running_since_s is not None:
                self._tree.stop(self._guard.note_stopped)
                self._ran_s += time.monotonic() - self._running_since_s
                self._running_since_s = None

    def _resume(self) -> None:
        if self._running_since_s is None:
            self._running_since_s = time.monotonic()
            self._tree.resume()

    def release(self) -> None:
        with self._lock:
            if not self._is_released:
                self._is_released = True
                self._resume()
                self._guard.note_stopped(())
                if self._cgroup is not None:
                    self._cgroup.remove()
