"""The RST law: any linear controller, with separate paths for the reference and the reading."""

from dataclasses import dataclass, field
from operator import mul

from fallow.control.laws import WholeCycles
from fallow.control.signals import (
    UNLIMITED,
    remember,
    require,
    require_positive,
)


@dataclass(slots=True)
class RST(WholeCycles):
    """S u = T reference - R reading, with polynomials in rising powers of 1/z. `tuning.tune_rst` designs them.

    The law remembers its outputs after the limits, so it does not wind up. It starts as if the loop had been at rest
    at the first reading and at `output`, which is bumpless when S holds an integrator.
    """

    r: list[float]
    s: list[float]
    t: list[float]
    period_s: float = 1.0

    output: float = 0.0
    unread_cycles: float = 0.0
    # One entry per cycle, newest first; empty until the first reading.
    readings: list[float] = field(default_factory=list)
    references: list[float] = field(default_factory=list)
    outputs: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        for name, terms in (("r", self.r), ("s", self.s), ("t", self.t)):
            require(bool(terms) and all(abs(term) < UNLIMITED for term in terms), name, terms, "finite numbers")
        require(self.s[0] != 0, "s", self.s, "a list that does not start with 0")
        require_positive(period_s=self.period_s)

    def start(self, output: float) -> None:
        """Take over from `output` without a bump."""
        self.track(output)
        self.readings = []

    def polynomials(self) -> tuple[list[float], list[float], list[float]]:
        return self.r, self.s, self.t

    def _has_read(self) -> bool:
        return bool(self.readings)

    def _wanted(self, reference: float, reading: float) -> float:
        self._record(reference, reading)
        pull: float = sum(map(mul, self.t, self.references)) - sum(map(mul, self.r, self.readings))
        past: float = sum(map(mul, self.s[1:], self.outputs))
        return (pull - past) / self.s[0]

    def _record(self, reference: float, reading: float) -> None:
        if not self.readings:
            self.readings = [reading] * len(self.r)
            self.references = [reading] * len(self.t)
            self.outputs = [self.output] * (len(self.s) - 1)
        # Over skipped cycles the output and the reference stood still, and the reading is interpolated.
        cycles = max(1, round(self.unread_cycles))
        change_per_cycle = (reading - self.readings[0]) / cycles
        for age in reversed(range(min(cycles, len(self.r)))):
            remember(self.readings, reading - age * change_per_cycle)
        remember(self.references, self.references[0], cycles - 1)
        remember(self.references, reference)
        remember(self.outputs, self.output, cycles)
        self.unread_cycles = 0.0
