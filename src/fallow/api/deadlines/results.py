"""What a paced run came to, and what there is to say about it on the way."""

import logging
import time
from dataclasses import dataclass, field, fields
from typing import Any

from fallow.model.deadline import DeadlineSample, Mode
from fallow.model.moments import format_moment
from fallow.model.units import format_duration

log = logging.getLogger("fallow.deadline")

_MOST_SAMPLES = 4000
# A program that keeps going silent, or hovers at the edge, is reported this often.
_MOST_REPEATS = 3
_OVERRUN_RATIO, _SHORTFALL_RATIO = 1.05, 0.8


@dataclass(frozen=True, kw_only=True)
class DeadlineResult:
    """Times count from the launch."""

    command: list[str]
    exit_code: int  # 128 + N if signal N ended the program
    deadline_s: float
    margin_s: float
    elapsed_s: float
    error: float  # (elapsed_s - deadline_s) / deadline_s: above zero is late
    sensor: str
    actuator: str
    controller: str
    total: float | None
    progress: float | None
    phases: int  # for each of which a new model was made
    cpu_s: float
    own_cpu_s: float  # fallow's
    warnings: list[str]
    samples: list[DeadlineSample] = field(repr=False)

    def summary(self) -> dict[str, Any]:
        """All but the samples, as plain data."""
        return {it.name: getattr(self, it.name) for it in fields(self) if it.name != "samples"}


class Narrator:
    """Keeps a bounded number of samples, and warns when they call for it."""

    def __init__(self, deadline_s: float, sensor: str) -> None:
        self.samples: list[DeadlineSample] = []
        self.warnings: list[str] = []
        self.has_run_backwards = False
        self._deadline_s = deadline_s
        self._sensor = sensor
        self._last: DeadlineSample | None = None
        self._least_gap_s = 0.0
        self._times_said: dict[str, int] = {}
        self._is_thought_late = False

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        log.warning(message)

    def take(self, sample: DeadlineSample) -> None:
        before, self._last = self._last, sample
        if not self.samples or sample.time_s - self.samples[-1].time_s >= self._least_gap_s:
            self.samples.append(sample)
        if len(self.samples) > _MOST_SAMPLES:
            self.samples = self.samples[::2]
            self._least_gap_s = 2 * sample.time_s / _MOST_SAMPLES
        if before is None or before.mode != sample.mode:
            self._tell_of_change(sample)
        if sample.total and (sample.progress or 0.0) > _OVERRUN_RATIO * sample.total:
            self._warn_of("overrun", f"progress has passed the total of {sample.total:g}; the program runs flat out", 1)

    def note_success(self, progress: float | None, total: float | None) -> None:
        """A program may end before its silence has lasted long enough to be told."""
        if "silent" in self._times_said or self.has_run_backwards:
            return
        if not progress:
            self.warn(f"warning: the {self._sensor} sensor stayed silent, so the program ran at full speed")
        elif total and progress < _SHORTFALL_RATIO * total:
            self.warn(f"warning: the {self._sensor} sensor fell silent at {progress:g} of {total:g}; check the total")

    def _tell_of_change(self, sample: DeadlineSample) -> None:
        if sample.mode == Mode.LATE and sample.expected_end_s is not None and not self._is_thought_late:
            self._is_thought_late = self._warn_of("late", self._lateness(sample.time_s, sample.expected_end_s))
        elif sample.mode == Mode.PACED and self._is_thought_late:
            self._is_thought_late = False
            self.warn("the program has sped up, and can now end on time")
        elif sample.mode == Mode.SILENT:
            hint = "has stopped moving" if sample.progress else "has shown no progress yet"
            self._warn_of(
                "silent", f"warning: the {self._sensor} sensor is silent: it {hint}; full speed until it moves"
            )
        elif sample.mode == Mode.BACKWARDS:
            self.has_run_backwards = True
            self.warn(
                f"warning: the {self._sensor} sensor ran backwards, to {sample.progress:g}; full speed from now on"
            )
        elif sample.mode == Mode.LEARNING:
            message = "the total is not known, so this run goes at full speed and measures it; --total would give it"
            self._warn_of("learning", message, 1)

    def _lateness(self, now_s: float, end_s: float) -> str:
        now = time.time()
        return (
            f"the deadline cannot be met: at full speed, the expected end is {format_moment(now + end_s - now_s, now)},"
            f" after {format_duration(end_s)} and {format_duration(max(0.0, end_s - self._deadline_s))} late"
        )

    def _warn_of(self, topic: str, message: str, most_times: int = _MOST_REPEATS) -> bool:
        self._times_said[topic] = self._times_said.get(topic, 0) + 1
        if is_said := self._times_said[topic] <= most_times:
            self.warn(message)
        return is_said
