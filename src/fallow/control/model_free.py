"""Model-free control: the "intelligent P" law."""

from dataclasses import dataclass

from fallow.control.laws import WholeCycles
from fallow.control.signals import (
    UNLIMITED,
    require,
    require_fraction,
    require_positive,
)


@dataclass(slots=True)
class ModelFree(WholeCycles):
    """u = (kp e - F)/alpha, where F is all that "change of y per cycle = F + alpha u" leaves unexplained.

    F is measured afresh each cycle and smoothed with `drift_pole`. `alpha` is a rough guess of the output's change per
    cycle and unit of input; too large is slow, too small oscillates. `kp`, between 0 and 2, is the share of the error
    to remove each cycle. F follows the output after the limits, so nothing winds up.
    """

    alpha: float
    kp: float
    period_s: float = 1.0
    drift_pole: float = 0.0

    output: float = 0.0
    drift_per_cycle: float = 0.0
    last_reading: float | None = None
    unread_cycles: float = 0.0

    def __post_init__(self) -> None:
        require(0 < abs(self.alpha) < UNLIMITED, "alpha", self.alpha, "a finite number other than 0")
        require(0 < self.kp < 2, "kp", self.kp, "above 0 and below 2")
        require_positive(period_s=self.period_s)
        require_fraction(drift_pole=self.drift_pole)

    def start(self, output: float) -> None:
        """Take over from `output` without a bump."""
        self.track(output)
        self.last_reading = None

    def _has_read(self) -> bool:
        return self.last_reading is not None

    def _wanted(self, reference: float, reading: float) -> float:
        self._measure_drift(reading)
        return (self.kp * (reference - reading) - self.drift_per_cycle) / self.alpha

    def _measure_drift(self, reading: float) -> None:
        if self.last_reading is None:
            self.drift_per_cycle = -self.alpha * self.output
        else:
            drift = (reading - self.last_reading) / self.unread_cycles - self.alpha * self.output
            kept = self.drift_pole**self.unread_cycles
            self.drift_per_cycle = kept * self.drift_per_cycle + (1 - kept) * drift
        self.last_reading, self.unread_cycles = reading, 0.0
