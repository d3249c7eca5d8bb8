"""The latency that the probe has when the file server is at rest."""

from statistics import median_low

_SPAN_S, _SPANS_KEPT = 600, 144
_LEAST_READINGS = 10
# A server that is always slower than this is overloaded, not at rest.
_MOST_MS = 50.0


class Baseline:
    """The lowest median of any ten minutes in the last day. Our own traffic can lower it, and never raise it."""

    def __init__(self, cycle_s: float | None) -> None:
        """`cycle_s` is the time between two readings, or None if there will be only one."""
        self._least_readings = 1 if cycle_s is None else min(_LEAST_READINGS, _SPAN_S / 2 / cycle_s)
        self._span = -1
        self._readings_ms: list[float] = []

    def follow(self, medians_ms: dict[int, float], latency_ms: float | None, now_s: float, *, is_in_use: bool) -> float:
        """The baseline in ms. `medians_ms` is the memory that the driver saves, by span, and is kept up to date."""
        span = int(now_s // _SPAN_S)
        if span != self._span:
            self._span, self._readings_ms = span, []
            for old in [it for it in medians_ms if not span - _SPANS_KEPT < it <= span]:
                del medians_ms[old]
        if latency_ms is not None:
            self._readings_ms.append(min([latency_ms, *medians_ms.values()]) if is_in_use else latency_ms)
            if len(self._readings_ms) >= self._least_readings or medians_ms.keys() <= {span}:
                medians_ms[span] = median_low(self._readings_ms)
        return min([_MOST_MS, *medians_ms.values()]) if medians_ms else 0.0
