"""What the published controllers of the file server's load share: they submit u one-task jobs in each cycle."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from fallow.model.harvest import HarvestDecision, HarvestObservation
from fallow.policies.harvest.pi import require_not_negative
from fallow.policies.harvest.protection.blindness import Blindness
from fallow.policies.harvest.single_jobs import SingleJobs


class Measured(NamedTuple):
    load: float
    reference: float
    most_tasks: float  # the upper limit of u

    @property
    def error(self) -> float:
        return self.reference - self.load


@dataclass
class OnLoad(ABC):
    """`reference` takes the place of the sensor's. The output is the load, and the input the tasks submitted."""

    reads_load: ClassVar[bool] = True
    needs_load: ClassVar[bool] = True

    reference: float | None = None

    rate: float = field(default=0.0, init=False)  # u
    fraction: float = field(default=0.0, init=False)  # of a task, carried to the next cycle
    blindness: Blindness = field(default_factory=Blindness, init=False)

    def __post_init__(self) -> None:
        require_not_negative(reference=self.reference)

    def step(self, seen: HarvestObservation) -> HarvestDecision:
        if seen.file_server is None:
            return HarvestDecision(reason="this controller needs a sensor: give --protect, or set the cluster's sensor")
        jobs, reading = SingleJobs(seen), seen.file_server.reading
        reference = reading.reference if self.reference is None else self.reference
        kept = self.blindness.step(reading, seen.period_s)
        # Jobs that cannot start add no load, and must not pile up until they all can.
        most_tasks = min(jobs.most_tasks, max(0, max(100, seen.total_cores) - len(jobs.waiting)))
        if reading.load is None or reference is None:
            why = self.blindness.describe(reading)
        else:
            self.rate = self._next_rate(Measured(reading.load, reference, most_tasks), seen)
            why = f"the file server is at {reading.load:.3g}{reading.unit}, against a reference of {reference:.3g}"
        tasks, self.fraction = divmod(min(kept * self.rate, most_tasks) + self.fraction, 1)
        signals = {"rate": self.rate} | self._submit(jobs, int(tasks), seen)
        return jobs.decision(why, reference=reference, output=reading.load, input=jobs.submitted_tasks, signals=signals)

    @abstractmethod
    def _next_rate(self, measured: Measured, seen: HarvestObservation) -> float: ...

    def _submit(self, jobs: SingleJobs, tasks: int, seen: HarvestObservation) -> dict[str, float]:
        """As in CiGri, a submission is of one campaign: the one whose turn it is. Returns signals."""
        jobs.submit_tasks(tasks)
        return {}
