"""The laws that turn a wanted speed into a cap, after Park and Humphrey's compute throttling.

Their model of a program is S(k) = a S(k-1) + b C(k-1), for its speed S and its cap C.
"""

import math
from dataclasses import dataclass, field

from fallow.control.adaptive import AdaptivePI
from fallow.control.filters import LowPass
from fallow.control.pid import PID
from fallow.control.placement import wanted_polynomial
from fallow.control.plants import FirstOrder
from fallow.control.signals import require_fraction, require_positive
from fallow.model.deadline import RateObservation
from fallow.model.errors import InputError

# How far the PI may take the cap from what the phase's first stretch suggested, either way.
_MOST_TRIM = 5.0


@dataclass(slots=True)
class SelfTuning:
    """Identification, design and control at run time, with a new model for each phase of the program.

    One cycle is one stretch, so a coarse sensor slows the loop down rather than shaking it. Speed and cap are both
    taken relative to the reference, which thus acts on the cap at once.
    """

    settling_cycles: float = 6.0  # its cycle is a stretch

    cost_s: float = field(default=0.0, init=False)  # CPU seconds per unit of progress when the phase began
    loop: AdaptivePI | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        require_positive(settling_cycles=self.settling_cycles)

    def step(self, seen: RateObservation) -> float:
        if stretch := seen.stretch:
            cost_s = stretch.offered_core_s / stretch.progress
            if stretch.is_new_phase or self.loop is None:
                self.cost_s, self.loop = cost_s, AdaptivePI.from_guess(FirstOrder(0.0, 1.0), self.settling_cycles)
                self.loop.start(1.0)
            else:
                relative_speed = self.loop.law.output * self.cost_s / cost_s
                self.loop.step(1.0, relative_speed, low=1 / _MOST_TRIM, high=_MOST_TRIM)
        if self.loop is None:
            return seen.most_cores
        return seen.reference_per_s * self.cost_s * self.loop.law.output


@dataclass(slots=True)
class OpenLoop:
    """The cap that would hold the reference if the model were right. `b` is in units a second per core."""

    a: float
    b: float

    def __post_init__(self) -> None:
        require_fraction(a=self.a)
        require_positive(b=self.b)

    def step(self, seen: RateObservation) -> float:
        return FirstOrder(self.a, self.b).input_for(seen.reference_per_s)


@dataclass(slots=True)
class FixedPI:
    """C(k) = C(k-1) + (kp + ki) E(k) - kp E(k-1), where E is the reference less S seen through (1-c)/(z-c).

    Gains that are not given are placed for `settling_cycles` of `period_s` and for `overshoot`.
    """

    a: float
    b: float
    c: float = 0.3
    settling_cycles: float = 10.0
    overshoot: float = 0.01
    kp: float | None = None
    ki: float | None = None
    period_s: float = 1.0

    law: PID = field(init=False)
    output_filter: LowPass = field(init=False)

    def __post_init__(self) -> None:
        require_fraction(a=self.a, c=self.c)
        require_positive(b=self.b, period_s=self.period_s)
        if self.kp is None or self.ki is None:
            kp, ki = place_with_filter(FirstOrder(self.a, self.b), self.c, self.settling_cycles, self.overshoot)
            self.kp, self.ki = kp if self.kp is None else self.kp, ki if self.ki is None else self.ki
        self.law, self.output_filter = PID(self.kp, self.ki), LowPass(self.c, value=0.0)

    def step(self, seen: RateObservation) -> float:
        filtered = self.output_filter.value or 0.0
        self.output_filter.step(seen.speed_per_s)
        return self.law.step(seen.reference_per_s - filtered, low=0.0, high=seen.most_cores)


def place_with_filter(model: FirstOrder, c: float, settling_cycles: float, overshoot: float) -> tuple[float, float]:
    """kp and ki that place two of the loop's three poles. The sum of all three is 1 + a + c, whatever the gains."""
    p1, p2 = wanted_polynomial(settling_cycles, overshoot)
    third_pole = 1 + model.a + c + p1
    if abs(third_pole) > math.sqrt(p2):
        cause = f"a PI cannot settle this model in {settling_cycles:g} cycles through a filter with c = {c:g}"
        raise InputError(
            cause, "give a longer settling_cycles or a smaller c" if third_pole > 0 else "give a shorter one"
        )
    gain = model.b * (1 - c)
    kp = (p2 * third_pole - model.a * c) / gain
    return kp, (1 + p1 + p2) * (1 - third_pole) / gain
