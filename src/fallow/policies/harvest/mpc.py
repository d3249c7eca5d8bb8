"""Model-predictive control of our jobs, on a model that an extended Kalman filter keeps current."""

import math
from dataclasses import dataclass, field
from typing import ClassVar

from fallow.control.mpc import MPC, Ceiling
from fallow.control.plants import FirstOrder
from fallow.control.signals import require
from fallow.control.tracking import PlantTracker
from fallow.model.harvest import HarvestDecision, HarvestObservation
from fallow.model.units import counted
from fallow.policies.harvest.pi import require_not_negative
from fallow.policies.harvest.protection.blindness import Blindness
from fallow.policies.harvest.single_jobs import SingleJobs, free_cores

# A submitted core shows in the output once at most, so this guess errs on the side of submitting too little.
_FIRST_GUESS = FirstOrder(a=0.8, b=1.0)
# The first guess is that this many cores a cycle hold the file server at its reference.
_FIRST_CORES_PER_CYCLE = 10
_LONGEST_HORIZON_CYCLES = 200


@dataclass
class Predictive:
    """Hold the cores that our jobs run on or wait for at `reference`: by default, all that normal jobs leave, plus
    `queue_cores`.

    The model is y(k+1) = a y(k) + b u(k) + offset, for u the cores submitted: a is the share of jobs that outlast a
    cycle, and b that of the new ones. `horizon`, `moves` and `move_weight` are those of `MPC`. Where a sensor watches
    the file server, a second such model predicts its load, and the plan keeps that under the sensor's reference.
    """

    reads_load: ClassVar[bool] = True

    reference: float | None = None
    queue_cores: float = 5.0
    horizon: int = 4
    moves: int = 2
    move_weight: float = 0.3

    tracker: PlantTracker | None = field(default=None, init=False)
    load_tracker: PlantTracker | None = field(default=None, init=False)
    blindness: Blindness = field(default_factory=Blindness, init=False)
    planned_cores: float = field(default=0.0, init=False)
    submitted_cores: int = field(default=0, init=False)
    spare_cores: float = field(default=0.0, init=False)  # too few for a task, carried to the next cycle

    def __post_init__(self) -> None:
        require_not_negative(reference=self.reference, queue_cores=self.queue_cores)
        most = _LONGEST_HORIZON_CYCLES
        require(1 <= self.horizon <= most, "horizon", self.horizon, f"between 1 and {most} cycles")
        self._law()

    def step(self, seen: HarvestObservation) -> HarvestDecision:
        jobs = SingleJobs(seen)
        output = jobs.running_cores + jobs.waiting_cores
        reference = self.reference
        if reference is None:
            reference = free_cores(seen) + jobs.running_cores + self.queue_cores
        if self.tracker is None:
            self.tracker = PlantTracker.from_guess(_FIRST_GUESS, max(seen.total_cores, 1))
        self.tracker.step(self.submitted_cores, output)
        model, most = self.tracker.model, min(jobs.most_cores, reference)
        # With no job to end, nothing can be learned that would correct a model which says that none is needed.
        least = min(most, 1.0) if not output else 0.0
        why = f"our jobs hold or wait for {counted(output, 'core')}, against a reference of {reference:g}"
        if seen.file_server is not None:
            reading = seen.file_server.reading
            if self.blindness.step(reading, seen.period_s) < 1:
                most = min(most, self.planned_cores / 2)
            if reading.load is None or reading.load > (reading.reference or 0.0):
                least = 0.0
            why = self.blindness.describe(reading) or why
        ceilings = self._ceilings(seen)
        self.planned_cores = self._law().step(model, reference, output, low=least, high=most, ceilings=ceilings)
        self.spare_cores = jobs.submit_cores(self.planned_cores + self.spare_cores)
        self.submitted_cores = jobs.submitted_cores
        return jobs.decision(
            why,
            reference=reference,
            output=output,
            input=jobs.submitted_cores,
            signals={"a": model.a, "b": model.b, "offset": model.offset},
        )

    def _ceilings(self, seen: HarvestObservation) -> list[Ceiling]:
        if seen.file_server is None:
            return []
        reading = seen.file_server.reading
        most = reading.reference or 1.0
        if self.load_tracker is None:
            a = math.exp(-max(seen.period_s, 1e-3) / reading.lag_s) if reading.lag_s else 0.0
            guess = FirstOrder(a, (1 - a) * most / _FIRST_CORES_PER_CYCLE, delay_cycles=1)
            self.load_tracker = PlantTracker.from_guess(guess, most, noise_share=0.1)
        self.load_tracker.step(self.submitted_cores, reading.load)
        return [Ceiling(self.load_tracker.model, reading.load, most)]

    def _law(self) -> MPC:
        return MPC(self.horizon, self.moves, self.move_weight, output=self.planned_cores)
