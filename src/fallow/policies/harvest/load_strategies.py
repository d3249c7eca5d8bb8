"""The strategies of Guilloteau, Richard, Robu and Rutten (ICSTCC 2021) for the file server's load."""

from dataclasses import dataclass, field

from fallow.control.signals import clamp, require, require_positive
from fallow.model.harvest import HarvestObservation
from fallow.policies.harvest.on_load import Measured, OnLoad
from fallow.policies.harvest.pi import require_not_negative
from fallow.policies.harvest.protection.profiles import Profile, learn
from fallow.policies.harvest.single_jobs import SingleJobs

# A batch shows in the load about so many cycles later: one to compute, and two for the average to follow.
_LAG_CYCLES = 3


@dataclass
class Scan(OnLoad):
    """Submit `rise` more tasks in each cycle until the load passes the reference, go back to the rate that caused the
    last load under it, and keep that. Once the load strays by more than `threshold`, scan again: from zero if above.

    The slides only name this strategy, so the law is a reading of its name.
    """

    rise: float = 1.0
    threshold: float = 1.0

    held_cycles: int | None = field(default=None, init=False)  # None while it scans

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(rise=self.rise, threshold=self.threshold)

    def _next_rate(self, measured: Measured, seen: HarvestObservation) -> float:
        if self.held_cycles is None:
            if measured.error >= 0:
                return min(self.rate + self.rise, measured.most_tasks)
            self.held_cycles = 0
            return max(0.0, self.rate - _LAG_CYCLES * self.rise)
        self.held_cycles += 1
        if self.held_cycles > _LAG_CYCLES and abs(measured.error) > self.threshold:
            self.held_cycles = None
            return self.rate if measured.error > 0 else 0.0
        return self.rate


@dataclass
class Simple(OnLoad):
    """u grows by `gain` e in each cycle, for e the reference less the load. The gain is that of its authors' code."""

    gain: float = 1.25

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(gain=self.gain)

    def _next_rate(self, measured: Measured, seen: HarvestObservation) -> float:
        return clamp(self.rate + self.gain * measured.error, 0.0, measured.most_tasks)


@dataclass
class Biphasic(OnLoad):
    """While |e| is at least `threshold`, u grows by `big_step` e. Otherwise the share of I/O-heavy tasks in a
    submission grows by `small_step` e. The values are those of its authors' code.

    Nobody labels the campaigns: the one whose tasks were measured to move the most bytes is the heavy one.
    """

    threshold: float = 1.0
    big_step: float = 1.0
    small_step: float = 0.1
    heavy_share: float = 0.5

    profiles: dict[str, Profile] = field(default_factory=dict, init=False)
    heavy_fraction: float = field(default=0.0, init=False)  # of a heavy task, carried to the next cycle

    def __post_init__(self) -> None:
        super().__post_init__()
        require_not_negative(threshold=self.threshold, big_step=self.big_step, small_step=self.small_step)
        require(0 <= self.heavy_share <= 1, "heavy_share", self.heavy_share, "between 0 and 1")

    def _next_rate(self, measured: Measured, seen: HarvestObservation) -> float:
        # With a single campaign there is no share to change.
        if abs(measured.error) >= self.threshold or len({demand.campaign for demand in seen.demands}) < 2:
            return clamp(self.rate + self.big_step * measured.error, 0.0, measured.most_tasks)
        self.heavy_share = clamp(self.heavy_share + self.small_step * measured.error, 0.0, 1.0)
        return self.rate

    def _submit(self, jobs: SingleJobs, tasks: int, seen: HarvestObservation) -> dict[str, float]:
        assert seen.file_server is not None
        learn(self.profiles, seen.file_server)
        sizes = {it.campaign: self.profiles.get(it.campaign, Profile()).size_bytes for it in seen.demands}
        if len(sizes) > 1:
            heavy = max(sizes, key=sizes.__getitem__)
            heavy_tasks, self.heavy_fraction = divmod(tasks * self.heavy_share + self.heavy_fraction, 1)
            jobs.submit_of({heavy}, int(heavy_tasks))
            jobs.submit_of(sizes.keys() - {heavy}, tasks - jobs.submitted_tasks)
        else:
            jobs.submit_tasks(tasks)
        return {"heavy_share": self.heavy_share}
