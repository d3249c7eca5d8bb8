"""The law for any sensor other than a load average: look for the rate at which the server starts to suffer.

A latency stays flat and then leaps, so no gain describes it. As in TCP, the rate grows quickly until the first
overload, drops, returns to a little under where that happened, and creeps up from there.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto

from fallow.model.file_server import Reading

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
# A probe's 90th percentile rests on three writes, so its share of slow writes is smoothed instead. The reference allows
# a tenth. The rate holds from the first level, and is cut from the second. The third needs no smoothing.
_SLOW_TO_HOLD, _SLOW_TO_CUT, _CLEARLY_SLOW, _SLOW_SMOOTHING = 0.06, 0.1, 0.3, 0.2


class _Health(Enum):
    WELL = auto()
    DOUBTFUL = auto()
    OVERLOADED = auto()
    CLEARLY_OVERLOADED = auto()


@dataclass
class RateSearch:
    bytes_per_s: float = _FIRST_BYTES_PER_S
    overload_bytes_per_s: float | None = None  # the rate at which the last overload began
    overloads: int = 0
    was_over: bool = False
    slow_share: float = 0.0
    is_overloaded: bool = False
    calm_rounds: int = 0
    # Since the rate last changed.
    elapsed_s: float = 0.0
    moved_bytes: float = 0.0

    def step(self, reading: Reading, moved_bytes: float, period_s: float, task_s: float) -> float:
        """The rate to keep to, given a good reading. A change shows after the sensor's lag, and `task_s` more.

        `task_s` is 0 while no campaign is known to use the server.
        """
        health, lag_s = self._judge(reading), reading.lag_s
        if not task_s and not self.overloads:
            # The wait for trial tasks says nothing of whether the rate is used.
            self.elapsed_s = self.moved_bytes = 0.0
        self.elapsed_s += period_s
        self.moved_bytes += moved_bytes
        used_bytes_per_s = self.moved_bytes / max(self.elapsed_s, 1e-3)
        round_s = lag_s + min(task_s, 10 * period_s)
        if health is _Health.DOUBTFUL:
            return self.bytes_per_s
        if health is not _Health.WELL:
            if not self.is_overloaded:
                if not self.overloads:
                    # The last leap may have gone far past the limit, and only the rate before it was borne.
                    self.bytes_per_s = max(self.bytes_per_s / _GROWTH, min(self.bytes_per_s, _FIRST_BYTES_PER_S))
                self.overloads += 1
                self.bytes_per_s = min(self.bytes_per_s, max(used_bytes_per_s / _USED_SHARE, self.bytes_per_s / 2))
                self.overload_bytes_per_s = max(self.bytes_per_s, _LIMIT_KEPT * (self.overload_bytes_per_s or 0.0))
            if not self.is_overloaded or self.elapsed_s >= lag_s / 2:
                self._change((_CUT if health is _Health.CLEARLY_OVERLOADED or lag_s else _MILD_CUT) * self.bytes_per_s)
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

    def _judge(self, reading: Reading) -> _Health:
        if reading.slow_share is not None:
            return self._judge_probe(reading.slow_share)
        assert reading.load is not None and reading.reference is not None
        was_over, self.was_over = self.was_over, reading.load > reading.reference
        if reading.load >= _CLEAR_OVERLOAD * reading.reference:
            return _Health.CLEARLY_OVERLOADED
        if not self.was_over:
            return _Health.WELL
        return _Health.OVERLOADED if was_over else _Health.DOUBTFUL

    def _judge_probe(self, slow_share: float) -> _Health:
        self.slow_share += _SLOW_SMOOTHING * (slow_share - self.slow_share)
        if slow_share >= _CLEARLY_SLOW or self.slow_share > _SLOW_TO_CUT:
            # What the old rate did is not held against the new one.
            self.slow_share = _SLOW_TO_HOLD
            return _Health.CLEARLY_OVERLOADED if slow_share >= _CLEARLY_SLOW else _Health.OVERLOADED
        if self.slow_share <= _SLOW_TO_HOLD:
            return _Health.WELL if slow_share <= _SLOW_TO_CUT else _Health.DOUBTFUL
        self.overloads, self.calm_rounds, self.is_overloaded = max(self.overloads, 1), 0, False
        return _Health.DOUBTFUL

    def _change(self, bytes_per_s: float) -> None:
        self.bytes_per_s = max(bytes_per_s, _LEAST_BYTES_PER_S)
        self.elapsed_s = self.moved_bytes = 0.0
