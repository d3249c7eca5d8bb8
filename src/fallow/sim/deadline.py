"""Simulated programs under a deadline: linear models, and one that computes in steps and phases."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fallow.control.plants import FirstOrder
from fallow.model.deadline import DeadlineDecision, DeadlineObservation, RateLaw, RateObservation, Stretch
from fallow.policies.deadline.pacing import Pacing
from fallow.sim.generator import stream

_FULL_CAP_PERCENT = 100.0
_ALARM_DELAY_S = 0.002


class Response(NamedTuple):
    speeds: list[float]
    caps: list[float]


def follow_reference(
    model: FirstOrder, law: RateLaw, reference: float, cycles: int, efficiency: Callable[[int], float] = lambda _: 1.0
) -> Response:
    """Run `law` on a linear model from rest. `efficiency` scales b in each cycle, as a disturbance does."""
    response, speed, stretch = Response([], []), 0.0, None
    for cycle in range(cycles):
        cap = min(law.step(RateObservation(1.0, reference, speed, _FULL_CAP_PERCENT, stretch)), _FULL_CAP_PERCENT)
        response.speeds.append(speed)
        response.caps.append(cap)
        speed = model.predict(speed, cap * efficiency(cycle))
        stretch = Stretch(1.0, speed, cap) if speed > 0 and cap > 0 else None
    return response


@dataclass(frozen=True, kw_only=True)
class SteppedProgram:
    """It reports after each of its steps. Their CPU time adds up to about `cpu_s`."""

    cpu_s: float
    steps: int = 1000
    phases: Sequence[float] = (1.0,)  # the relative cost of a step in each equal part of them
    scatter: float = 0.0  # the sigma of a lognormal factor on each step's cost
    start_up_cpu_s: float = 0.05
    free_cores: Callable[[float], float] = lambda _: 1.0  # what it gets with no cap, by time
    reading: Callable[[int], float | None] = float  # what the sensor shows, by steps done

    def step_ends_cpu_s(self, seed: int) -> list[float]:
        random, ends_s = stream(seed, "steps"), [self.start_up_cpu_s]
        for step in range(self.steps):
            weight = self.phases[step * len(self.phases) // self.steps] * len(self.phases) / sum(self.phases)
            luck = random.lognormvariate(-(self.scatter**2) / 2, self.scatter)
            ends_s.append(ends_s[-1] + self.cpu_s / self.steps * weight * luck)
        return ends_s[1:]


class PacedRun(NamedTuple):
    end_s: float
    steps: list[tuple[DeadlineObservation, DeadlineDecision]]


def pace(
    program: SteppedProgram, pacing: Pacing, *, seed: int = 1, actuator_gain: float = 1.0, has_alarm: bool = True
) -> PacedRun:
    """Run `program` to its end. The actuator lets through `actuator_gain` times the cap.

    A sensor with an alarm wakes the pacing, as one on the output does.
    """
    ends_cpu_s = program.step_ends_cpu_s(seed)
    now_s = cpu_s = 0.0
    done, free_s, steps = 0, 0.0, []
    while True:
        seen = DeadlineObservation(now_s, program.reading(done), float(program.steps), cpu_s, free_s)
        decision = pacing.step(seen)
        steps.append((seen, decision))
        most_cores = program.free_cores(now_s)
        cores = min(most_cores, math.inf if decision.cap_cores is None else decision.cap_cores * actuator_gain)
        period_s, alarm_at = decision.period_s, (has_alarm and decision.wake_at_progress) or math.inf
        while ends_cpu_s[done] <= cpu_s + cores * period_s:
            reached_s = (ends_cpu_s[done] - cpu_s) / cores
            done += 1
            if done == program.steps:
                return PacedRun(now_s + reached_s, steps)
            if (program.reading(done) or 0.0) >= alarm_at:
                period_s = min(period_s, reached_s + _ALARM_DELAY_S)
        now_s, cpu_s = now_s + period_s, cpu_s + cores * period_s
        free_s = period_s if cores == most_cores else 0.0
