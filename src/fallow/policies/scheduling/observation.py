"""What a scheduler sees, and what it answers."""

from collections.abc import Callable, Collection, Iterable, Sequence

from msgspec import Struct

from fallow.model.cores import CoreSet
from fallow.model.jobs import Job, RunningJob
from fallow.model.platform import Outage, Platform


class Observation(Struct, frozen=True, gc=False):
    """The cluster at one instant, after its completions and submissions. Valid until `step` returns."""

    now_s: float
    platform: Platform
    free_cores: int
    # In the queue's order.
    waiting: Sequence[Job]
    running: Collection[RunningJob]
    # Since the last step. A job that a failure sent back to the queue is in both.
    submitted: Sequence[Job]
    ended: Sequence[RunningJob]
    # Whether a job ended, or nodes came back.
    cores_freed: bool
    # Whether nodes failed, drained or were repaired, or a job was postponed, which no plan could foresee.
    capacity_changed: bool
    # Cores of nodes that have failed or are draining. Nobody knows for how long.
    down: CoreSet
    # Advance reservations that are not over, earliest first.
    reservations: Sequence[Outage]
    # Called as `seen.free_set()`: which cores are free.
    free_set: Callable[[], CoreSet]
    # Jobs of the last decision that first wait for nodes to boot, each with the time it would else have been due.
    postponed: Sequence[tuple[RunningJob, float]] = ()

    def reserved_before(self, end_s: float) -> CoreSet:
        """The cores that a job which is due at `end_s` must keep off."""
        return CoreSet.of_spans(
            span for outage in self.reservations if outage.start_s < end_s for span in outage.cores.spans()
        )


class Placed(Struct, frozen=True):
    """A job with the cores to start it on: a `CoreSet`, or any core numbers."""

    job: Job
    cores: Iterable[int]


class Decision(Struct, frozen=True, gc=False):
    """Jobs to start now, in order. One that is not `Placed` gets the lowest cores that it may use.

    `wake_s` asks for a step at that time even if nothing happens. It holds until the next decision.
    """

    start: Sequence[Job | Placed] = ()
    wake_s: float | None = None


NO_CHANGE = Decision()


class Room:
    """The free cores, from which to pick jobs one after another with due regard for reservations."""

    def __init__(self, seen: Observation) -> None:
        self.free_cores = seen.free_cores
        self.starts: list[Job | Placed] = []
        self._seen = seen
        self._free = seen.free_set() if seen.reservations else None

    def take(self, job: Job) -> bool:
        """Add `job` to `starts` if it fits, and say whether it did."""
        if job.cores > self.free_cores:
            return False
        if self._free is None:
            self.starts.append(job)
        else:
            cores = (self._free - self._seen.reserved_before(self._seen.now_s + job.requested_s)).lowest(job.cores)
            if len(cores) < job.cores:
                return False
            self._free -= cores
            self.starts.append(Placed(job, cores))
        self.free_cores -= job.cores
        return True
