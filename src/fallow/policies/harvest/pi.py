"""The published PI controllers: on the waiting queue, and on the cluster's usage."""

from dataclasses import dataclass, field

from fallow.control.pid import PID
from fallow.control.signals import UNLIMITED, clamp, require
from fallow.model.harvest import HarvestDecision, HarvestObservation
from fallow.model.units import counted
from fallow.policies.harvest.single_jobs import SingleJobs, free_cores


def require_not_negative(**parameters: float | None) -> None:
    for name, value in parameters.items():
        require(value is None or 0 <= value < UNLIMITED, name, value, "a finite number, at least 0")


@dataclass
class QueuePI:
    """Keep `reference` of our jobs waiting, so that a freed core finds work at once.

    With e the jobs that the queue lacks, the tasks submitted per cycle grow by kp e + ki sum(e), as in its authors'
    code. Without `incremental`, they are kp e + ki sum(e): a textbook PI. Unlike theirs, the sum does not wind up.
    """

    reference: float = 10.0
    kp: float = 0.01
    ki: float = 0.01
    incremental: bool = True

    law: PID = field(default_factory=lambda: PID(0.0), init=False)
    rate: float = field(default=0.0, init=False)
    fraction: float = field(default=0.0, init=False)  # of a task, carried to the next cycle

    def __post_init__(self) -> None:
        require_not_negative(reference=self.reference, kp=self.kp, ki=self.ki)

    def step(self, seen: HarvestObservation) -> HarvestDecision:
        jobs = SingleJobs(seen)
        waiting, most = len(jobs.waiting), jobs.most_tasks
        if not seen.rules.has_queue:
            # Nothing ever waits, so only a cap keeps the batch from growing for ever.
            most = min(most, max(100, seen.total_cores))
        self.law.kp, self.law.ki = self.kp, self.ki
        base = self.rate if self.incremental else 0.0
        change = self.law.step(self.reference - waiting, low=-base, high=max(most - base, 0.0))
        self.rate = clamp(base + change, 0.0, most)
        tasks, self.fraction = divmod(self.rate + self.fraction, 1)
        jobs.submit_tasks(int(tasks))
        return jobs.decision(
            f"{counted(waiting, 'job')} waiting, against a reference of {self.reference:g}",
            reference=self.reference,
            output=waiting,
            input=jobs.submitted_tasks,
            signals={"rate": self.rate},
        )


@dataclass
class UsagePI:
    """Hold the cores that run any job, plus those that our jobs wait for, at `reference`: by default, all cores.

    The cores submitted per cycle are kp e + ki sum(e). The thesis gives no gains. These are stable however long the
    tasks last, and `fallow identify` tunes them for a given length.
    """

    reference: float | None = None
    kp: float = 0.5
    ki: float = 0.25

    law: PID = field(default_factory=lambda: PID(0.0), init=False)
    spare_cores: float = field(default=0.0, init=False)  # too few for a task, carried to the next cycle

    def __post_init__(self) -> None:
        require_not_negative(reference=self.reference, kp=self.kp, ki=self.ki)

    def step(self, seen: HarvestObservation) -> HarvestDecision:
        return self._follow(seen, {})

    def _follow(
        self, seen: HarvestObservation, signals: dict[str, float], feedforward: float = 0.0, held_cores: float = 0.0
    ) -> HarvestDecision:
        """`held_cores` are left idle on purpose, so the feedback must not fill them."""
        jobs, total = SingleJobs(seen), seen.total_cores
        reference = total if self.reference is None else self.reference
        output = total - free_cores(seen) + jobs.waiting_cores
        self.law.kp, self.law.ki = self.kp, self.ki
        most = min(jobs.most_cores, max(reference, total))
        cores = self.law.step(reference - held_cores - output, low=0.0, high=most, feedforward=feedforward)
        self.spare_cores = jobs.submit_cores(cores + self.spare_cores)
        why = f"{counted(output, 'core')} running or waiting, against a reference of {reference:g}"
        if held_cores >= 1:
            why += f" less {held_cores:.0f} for normal jobs that are due"
        signals["integral"] = self.law.integral
        return jobs.decision(why, reference=reference, output=output, input=jobs.submitted_cores, signals=signals)
