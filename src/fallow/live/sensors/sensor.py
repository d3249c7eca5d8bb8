"""A running sensor, and the reading that its latest samples add up to."""

import math
import re
import threading
import time
from collections import deque
from collections.abc import Sequence

from fallow.live.sensors.baseline import Baseline
from fallow.live.sensors.sources import readings
from fallow.model.errors import FallowError
from fallow.model.file_server import LOAD_LAG_S, LOAD_SAMPLE_S, Reading
from fallow.model.sensor import SensorChoice
from fallow.model.units import format_duration

_LAGS_S = {"latency": 0.0, "loadavg": LOAD_LAG_S, "pressure": 10.0, "prometheus": LOAD_LAG_S, "command": 0.0}
_LOAD_METRIC = re.compile(r"node_load1(?![0-9])")
_UNITS = {"latency": " ms", "pressure": "%"}
_PROBES_PER_CYCLE, _LEAST_PROBES = 30, 20
# Syncs that come faster are a load of their own, and stall others' writes.
_SHORTEST_PROBE_PERIOD_S = 0.1
# Nobody notices a write that is this quick, however much quicker it could be.
_HARMLESS_MS = 10.0
# A stall shorter than this is one slow write, however often the probe asks. One large write causes as much by itself.
_HICCUP_S = 0.1
_LEAST_PATIENCE_S, _LONGEST_RETRY_S = 5.0, 60.0
_CLOSING_S = 1.0


def lag_of(choice: SensorChoice) -> float:
    return _LAGS_S[choice.kind] if choice.lag_s is None else choice.lag_s


def _with_held_up_s(latencies_s: Sequence[float], period_s: float) -> list[float]:
    """A slow probe also stands for those that it held up."""
    period_s = max(period_s, _HICCUP_S)
    return sorted(it - late * period_s for it in latencies_s for late in range(1 + int(it / period_s)))


def felt_latency_s(latencies_s: Sequence[float], period_s: float) -> float:
    """What 9 in 10 writes stay within."""
    felt_s = _with_held_up_s(latencies_s, period_s)
    return felt_s[math.ceil(0.9 * len(felt_s)) - 1]


class Sensor:
    def __init__(self, choice: SensorChoice) -> None:
        self.choice = choice
        self.unit = _UNITS.get(choice.kind, "")
        self._is_probe = choice.kind == "latency"
        if self._is_probe and choice.is_read_once:
            # A tick cannot wait for a whole cycle's probes.
            self._period_s = _SHORTEST_PROBE_PERIOD_S
        elif self._is_probe:
            self._period_s = max(choice.cycle_s / _PROBES_PER_CYCLE, _SHORTEST_PROBE_PERIOD_S)
        else:
            self._period_s = min(choice.cycle_s, 1.0 if choice.kind in ("loadavg", "pressure") else 3 * LOAD_SAMPLE_S)
        self._patience_s = max(_LEAST_PATIENCE_S, choice.cycle_s) + self._period_s
        self._samples: deque[tuple[float, float]] = deque(maxlen=8 * _PROBES_PER_CYCLE)  # when, and what
        self._baseline = Baseline(None if choice.is_read_once else choice.cycle_s)
        self._failure = ""
        self._started_s = self._read_s = time.monotonic()
        self._stop, self._has_answered = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Wait for its program to be killed, or each tick would leave a hung one behind."""
        self._stop.set()
        if self.choice.kind != "prometheus":
            self._thread.join(_CLOSING_S)

    def wait_for_first(self, most_s: float) -> None:
        """Return once it has answered or failed, or `most_s` after it was made."""
        self._has_answered.wait(max(0.0, self._started_s + most_s - time.monotonic()))

    def reading(self, baselines_ms: dict[int, float], clock_s: float, *, is_in_use: bool) -> Reading:
        """Never blocks. `baselines_ms` is a probe's memory, and `clock_s` the driver's time."""
        choice, now_s, samples = self.choice, time.monotonic(), self._samples.copy()
        last_read_s, self._read_s = self._read_s, now_s
        load, reference, trouble = None, choice.reference, self._failure
        latencies_s, slow_share = [], None
        silent_s = now_s - (samples[-1][0] if samples else self._started_s)
        if not trouble and (silent_s > self._patience_s or not self._has_answered.is_set()):
            trouble = f"it has given no answer for {format_duration(silent_s)}"
        elif not trouble and self._is_probe:
            # By time and not by number, or the few slow probes of an overload would outlast it.
            since_s = min(last_read_s, now_s - _LEAST_PROBES * self._period_s, samples[-1][0])
            latencies_s = [latency_s for time_s, latency_s in samples if time_s >= since_s]
            if silent_s > 1.0 + 2 * self._period_s:
                # A write that is still under way counts already.
                latencies_s = [silent_s]
            load = 1e3 * felt_latency_s(latencies_s, self._period_s)
        elif not trouble:
            load = samples[-1][1]
        if self._is_probe:
            baseline_ms = self._baseline.follow(baselines_ms, load, clock_s, is_in_use=is_in_use)
            reference = max(_HARMLESS_MS, choice.reference * baseline_ms)
            if felt_s := _with_held_up_s(latencies_s, self._period_s):
                slow_share = sum(1e3 * it > reference for it in felt_s) / len(felt_s)
        is_average = choice.kind == "loadavg" or (
            choice.kind == "prometheus" and bool(_LOAD_METRIC.search(choice.target))
        )
        lag_s = lag_of(choice)
        return Reading(
            load=load,
            reference=reference,
            unit=self.unit,
            lag_s=lag_s,
            counts_threads=is_average and lag_s > 0,
            slow_share=slow_share,
            trouble=trouble and f"the {choice.kind} sensor fails: {trouble}",
        )

    def _run(self) -> None:
        retry_s = self._period_s
        while not self._stop.is_set():
            try:
                for value in readings(self.choice, self._period_s, self._patience_s, self._stop):
                    self._samples.append((time.monotonic(), value))
                    if not self._is_probe or len(self._samples) >= min(_LEAST_PROBES / 2, 1 + 1 / self._period_s):
                        self._failure, retry_s = "", self._period_s
                        self._has_answered.set()
            except (FallowError, OSError) as error:
                self._failure = str(error)
                self._has_answered.set()
            retry_s = min(max(2 * retry_s, 1.0), _LONGEST_RETRY_S)
            self._stop.wait(retry_s)
