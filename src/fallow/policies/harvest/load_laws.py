"""Textbook laws on the file server's load. `fallow identify` gives their parameters for a server and a campaign.

Those that take a model take load(k+1) = a load(k) + b u(k - delay). The default is that of CiGri's authors, for tasks
that write 100 MB and a cycle of 30 s.
"""

from dataclasses import dataclass, field

from fallow.control.adaptive import AdaptivePI
from fallow.control.model_free import ModelFree
from fallow.control.pid import PID
from fallow.control.plants import FirstOrder
from fallow.control.rst import RST
from fallow.control.signals import require, require_fraction, require_positive
from fallow.model.harvest import HarvestObservation
from fallow.policies.harvest.on_load import Measured, OnLoad
from fallow.policies.harvest.pi import require_not_negative

_LONGEST_DELAY_CYCLES = 100


@dataclass
class LoadPI(OnLoad):
    """u = kp e + ki sum(e) + kd (change of e), for e the reference less the load. Unlike in its authors' code, whose
    gains these are, the sum does not wind up.
    """

    kp: float = 0.5
    ki: float = 0.89
    kd: float = 0.0

    law: PID = field(default_factory=lambda: PID(0.0), init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_not_negative(kp=self.kp, ki=self.ki, kd=self.kd)

    def _next_rate(self, measured: Measured, seen: HarvestObservation) -> float:
        self.law.kp, self.law.ki, self.law.kd = self.kp, self.ki, self.kd
        return self.law.step(measured.error, low=0.0, high=measured.most_tasks)


@dataclass
class LoadPID(LoadPI):
    """The same, with the gains that `fallow identify` tunes on the default model."""

    kp: float = 2.38
    ki: float = 1.16
    kd: float = 0.9


@dataclass
class _Modelled(OnLoad):
    a: float = 0.6065
    b: float = 0.0704
    settling_cycles: float = 16.0
    overshoot: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_fraction(a=self.a, overshoot=self.overshoot)
        require_positive(b=self.b, settling_cycles=self.settling_cycles)


@dataclass
class LoadRST(_Modelled):
    """An RST law with an integrator, whose poles are placed on the model, its delay included."""

    delay: int = 1

    law: RST | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.delay <= _LONGEST_DELAY_CYCLES, "delay", self.delay, f"0 to {_LONGEST_DELAY_CYCLES} cycles")

    def _next_rate(self, measured: Measured, seen: HarvestObservation) -> float:
        if self.law is None:
            from fallow.control.tuning import place_rst

            model = FirstOrder(self.a, self.b, delay_cycles=self.delay)
            self.law = place_rst(model, self.settling_cycles, self.overshoot)
        return self.law.step(measured.reference, measured.load, low=0.0, high=measured.most_tasks)


@dataclass
class LoadAdaptivePI(_Modelled):
    """A PI whose gains follow a least-squares estimate of b, which forgets by `forgetting` in each cycle."""

    forgetting: float = 0.9

    law: AdaptivePI | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 < self.forgetting <= 1, "forgetting", self.forgetting, "above 0 and at most 1")

    def _next_rate(self, measured: Measured, seen: HarvestObservation) -> float:
        if self.law is None:
            # The pole is the load average's own smoothing, so only the gain is learned.
            self.law = AdaptivePI.from_guess(
                FirstOrder(self.a, self.b),
                self.settling_cycles,
                self.overshoot,
                learn_pole=False,
                forgetting=self.forgetting,
                least_input=1.0,
            )
        return self.law.step(measured.reference, measured.load, low=0.0, high=measured.most_tasks)


@dataclass
class LoadModelFree(OnLoad):
    """The "intelligent P": u grows by (kp e - change of the load) / alpha. kp / alpha is that of its authors' code."""

    alpha: float = 0.2
    kp: float = 0.25

    law: ModelFree | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(alpha=self.alpha)
        ModelFree(self.alpha, self.kp)

    def _next_rate(self, measured: Measured, seen: HarvestObservation) -> float:
        self.law = self.law or ModelFree(self.alpha, self.kp)
        return self.law.step(measured.reference, measured.load, low=0.0, high=measured.most_tasks)
