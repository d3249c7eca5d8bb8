"""Which of the free cores a job gets. A placement never delays a start: the scheduler alone decides those."""

from collections.abc import Sequence

from fallow.model.cores import NO_CORES, CoreSet
from fallow.model.jobs import Job
from fallow.policies.scheduling.observation import Decision, Observation, Placed
from fallow.policies.scheduling.scheduler import Scheduler

FIRST_FIT = "first-fit"
PLACEMENTS = (FIRST_FIT, "contiguous", "local")


class Placing(Scheduler):
    """Puts each job of another scheduler in the smallest group of free cores that holds it, or else in the fewest.

    The groups are the free cores under each of `switches`, or with none the runs of consecutive free cores.
    """

    def __init__(self, scheduler: Scheduler, switches: Sequence[CoreSet] = ()) -> None:
        self._scheduler, self._switches = scheduler, switches
        self.needs_time_limit = scheduler.needs_time_limit

    def step(self, seen: Observation) -> Decision:
        decision = self._scheduler.step(seen)
        if not (starts := list(decision.start)):
            return decision
        free = seen.free_set()
        for start in starts:
            if isinstance(start, Placed):
                free -= CoreSet.of(start.cores)
        for position, start in enumerate(starts):
            if isinstance(start, Job) and start.cores <= len(free):
                starts[position] = Placed(start, cores := self._choose(free, start.cores))
                free -= cores
        return Decision(starts, decision.wake_s)

    def expected_starts(self, seen: Observation) -> dict[Job, float]:
        return self._scheduler.expected_starts(seen)

    def _choose(self, free: CoreSet, count: int) -> CoreSet:
        groups = [free & switch for switch in self._switches] or [CoreSet(span) for span in free.spans()]
        chosen = NO_CORES
        while not (large_enough := [group for group in groups if len(group) >= count]):
            groups.remove(largest := max(groups, key=len))
            chosen, count = chosen | largest, count - len(largest)
        return chosen | min(large_enough, key=len).lowest(count)
