"""The law for any sensor other than a load average: look for the rate at which the server starts to suffer.

A latency stays flat and then leaps, so no gain describes it. As in TCP, the rate grows quickly until the first
overload, drops, returns to a little under where that happened, and creeps up from there.
"""

import math
from dataclasses import dataclass

_FIRST_BYTES_PER_S, _LEAST_BYTES_PER_S = 7e6, 250e3
_GROWTH, _CUT, _RETURN = 1.4, 0.75, 0.88
# One overload may be an accident, so growth only slows to this until there is a second.
_WARY_GROWTH = 1.05
# One reading that is less than this many times the reference may be noise, and several call for a mild cut.
_CLEAR_OVERLOAD, _MILD_CUT = 5.0, 0.88
# An overload far under the last one is likely to be others' doing, so the limit falls by no more than this.
_LIMIT_KEPT = 0.9
# Each calm round adds this share of a typical rate more than the one before. Small users gain more, in proportion.
_CREEP, _TYPICAL_BYTES_PER_S = 0.004, 10e6
# A rate grows only once this share of it is really used.
_USED_SHARE = 0.8


@dataclass
class RateSearch:
    bytes_per_s: float = _FIRST_BYTES_PER_S
    overload_bytes_per_s: float | None = None  # the rate at which the last overload began
    overloads: int = 0
    was_over: bool = False
    is_overloaded: bool = False
    calm_rounds: int = 0
    # Since the rate last changed.
    elapsed_s: float = 0.0
    moved_bytes: float = 0.0

    def step(self, level: float, moved_bytes: float, period_s: float, lag_s: float, task_s: float) -> float:
        """`level` is the load over the reference. A change shows after the sensor's `lag_s`, and `task_s` more."""
        self.elapsed_s += period_s
        self.moved_bytes += moved_bytes
        used_bytes_per_s = self.moved_bytes / max(self.elapsed_s, 1e-3)
        round_s = lag_s + min(task_s, 10 * period_s)
        is_doubtful, self.was_over = not self.was_over and 1 < level < _CLEAR_OVERLOAD, level > 1
        if is_doubtful:
            return self.bytes_per_s
        if level > 1:
            if not self.is_overloaded:
                self.overloads += 1
                self.bytes_per_s = min(self.bytes_per_s, max(used_bytes_per_s / _USED_SHARE, self.bytes_per_s / 2))
                self.overload_bytes_per_s = max(self.bytes_per_s, _LIMIT_KEPT * (self.overload_bytes_per_s or 0.0))
            if not self.is_overloaded or self.elapsed_s >= lag_s / 2:
                self._change((_CUT if level >= _CLEAR_OVERLOAD or lag_s else _MILD_CUT) * self.bytes_per_s)
            self.is_overloaded, self.calm_rounds = True, 0
            return self.bytes_per_s
        self.is_overloaded = False
        proven_bytes_per_s = _RETURN * (self.overload_bytes_per_s or 0.0)
        if self.bytes_per_s < max(proven_bytes_per_s, _FIRST_BYTES_PER_S / 10) and self.elapsed_s >= lag_s / 2:
            self._change(min(_GROWTH * self.bytes_per_s, max(proven_bytes_per_s, _FIRST_BYTES_PER_S / 10)))
        elif self.elapsed_s >= round_s and used_bytes_per_s >= _USED_SHARE * self.bytes_per_s:
            self.calm_rounds += 1
            creep = _CREEP * self.calm_rounds * math.sqrt(_TYPICAL_BYTES_PER_S * self.bytes_per_s)
            growth = _GROWTH if not self.overloads else _WARY_GROWTH if self.overloads == 1 else 1.0
            self._change(min(_GROWTH * self.bytes_per_s, max(growth * self.bytes_per_s, self.bytes_per_s + creep)))
        elif self.elapsed_s > 10 * max(round_s, period_s):
            self.elapsed_s, self.moved_bytes = self.elapsed_s / 2, self.moved_bytes / 2
        return self.bytes_per_s

    def _change(self, bytes_per_s: float) -> None:
        self.bytes_per_s = max(bytes_per_s, _LEAST_BYTES_PER_S)
        self.elapsed_s = self.moved_bytes = 0.0
