"""EASY backfilling: any job may start, if that does not delay the first waiting one."""

import sys
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, chain
from math import inf, ulp
from operator import sub

from fallow.model.cores import NO_CORES, CoreSet
from fallow.model.jobs import Job
from fallow.model.limits import MAX_CORES
from fallow.policies.scheduling.backlog import Backlog, DueCores
from fallow.policies.scheduling.observation import NO_CHANGE, Decision, Observation, Placed
from fallow.policies.scheduling.plan import CorePlan
from fallow.policies.scheduling.scheduler import Scheduler

# A job with no limit never ends in time, even if the head's start cannot be foreseen.
_LONGEST_S = sys.float_info.max


class Easy(Scheduler):
    """As Mu'alem and Feitelson (2001) give it, counting cores.

    The head's shadow time is when enough cores are due back. A later job starts if it ends by then, or if it uses
    only the cores that the head will leave spare.
    """

    def __init__(self) -> None:
        self._backlog = Backlog()
        self._due = DueCores()

    def step(self, seen: Observation) -> Decision:
        self._follow_running(seen)
        if seen.reservations and _reservation_in_reach(seen):
            return self._step_on_particular_cores(seen)
        now_s, free, backlog = seen.now_s, seen.free_cores, self._backlog
        starts: list[Job] = []
        for head in seen.waiting:
            if head.cores > free:
                break
            free -= head.cores
            starts.append(head)
            self._note_start(head, now_s)
        else:
            return Decision(starts)
        for job in seen.submitted:
            if job.rank >= head.rank:
                backlog.add(job)
        passing = self._backfill(seen, head, free, starts)
        return Decision([*starts, *passing]) if starts or passing else NO_CHANGE

    def _follow_running(self, seen: Observation) -> None:
        for run, assumed_due_s in seen.postponed:
            self._due.add(assumed_due_s, -run.job.cores)
            self._due.add(run.due_s, run.job.cores)
        for run in seen.ended:
            self._due.add(run.due_s, -run.job.cores)

    def _backfill(self, seen: Observation, head: Job, free: int, before: list[Job]) -> Sequence[Job | Placed]:
        """The jobs that pass the head, on the `free` cores that those `before` it have left."""
        shadow_s, spare = self._shadow(head, free)
        return self._passing(seen.now_s, free, time_until(shadow_s, seen.now_s), spare)

    def _passing(self, now_s: float, free: int, within_s: float, spare: int) -> list[Job]:
        starts = []
        while job := self._backlog.first_fitting(free, within_s, spare):
            free -= job.cores
            if job.requested_s > within_s:
                spare -= job.cores
            starts.append(job)
            self._note_start(job, now_s)
        return starts

    def _shadow(self, head: Job, free_cores: int) -> tuple[float, int]:
        shadow_s, spare = self._due.when(head.cores - free_cores)
        # A head that waits for a repair has no reservation to protect.
        return shadow_s, spare if spare >= 0 else free_cores

    def _note_start(self, job: Job, now_s: float) -> None:
        self._backlog.discard(job)
        self._due.add(now_s + job.requested_s, job.cores)

    def _step_on_particular_cores(self, seen: Observation) -> Decision:
        for job in seen.submitted:
            self._backlog.add(job)
        starts = _backfill_around_reservations(seen)
        for start in starts:
            self._note_start(start.job, seen.now_s)
        return Decision(starts)


class BatschedEasyFast(Easy):
    """Batsched's `easy_bf_fast`: the shadow time is set once for each head, and spare cores are never lent."""

    def __init__(self) -> None:
        super().__init__()
        self._head: Job | None = None
        self._shadow_s = inf

    def step(self, seen: Observation) -> Decision:
        if seen.capacity_changed:
            self._head = None
        return super().step(seen)

    def _shadow(self, head: Job, free_cores: int) -> tuple[float, int]:
        if head is not self._head:
            self._head, self._shadow_s = head, super()._shadow(head, free_cores)[0]
        return self._shadow_s, 0


class BatschedEasy(Easy):
    """Batsched's `easy_bf`: the head reserves particular cores, the lowest that will be free."""

    needs_time_limit = True

    def _backfill(self, seen: Observation, head: Job, free: int, before: list[Job]) -> Sequence[Job | Placed]:
        shadow_s, spare = self._shadow(head, free)
        within_s, starts = time_until(shadow_s, seen.now_s), list[Placed]()
        # Counting can only overrate the spare cores, and spares most steps the work on sets.
        if not self._backlog.first_fitting(free, within_s, spare):
            return starts
        free_set = seen.free_set()
        returning = [run.cores for run in seen.running if run.due_s <= shadow_s]
        for earlier in before:
            cores = free_set.lowest(earlier.cores)
            free_set ^= cores
            if seen.now_s + earlier.requested_s <= shadow_s:
                returning.append(cores)
        if seen.down:
            returning = [cores - seen.down for cores in returning]
        held = CoreSet((0, _end_of_lowest([free_set, *returning], head.cores))) if shadow_s < inf else NO_CORES
        while job := self._backlog.first_fitting(len(free_set), within_s, len(lendable := free_set - held)):
            cores = (free_set if job.requested_s <= within_s else lendable).lowest(job.cores)
            free_set ^= cores
            starts.append(Placed(job, cores))
            self._note_start(job, seen.now_s)
        return starts


def time_until(shadow_s: float, now_s: float) -> float:
    """The longest request that ends in time. `(now + request) - now` can round to less than the request."""
    return shadow_s - now_s + ulp(shadow_s) if shadow_s < inf else _LONGEST_S


def _end_of_lowest(disjoint: list[CoreSet], count: int) -> int:
    """One past the highest of the `count` lowest cores. Thousands of sets may come, so no union is built."""
    bounds = sorted(chain.from_iterable([cores.bounds for cores in disjoint]))
    totals = list(accumulate(map(sub, bounds[1::2], bounds[::2])))
    span = bisect_left(totals, count)
    return bounds[2 * span + 1] - (totals[span] - count) if span < len(totals) else MAX_CORES


def _backfill_around_reservations(seen: Observation) -> list[Placed]:
    """With a reservation ahead, it matters which cores each job gets."""
    plan = CorePlan.of(seen)
    starts, free, queue = [], seen.free_cores, iter(seen.waiting)
    for head in queue:
        if head.cores > free or not (placed := plan.book_now(head)):
            break
        starts.append(placed)
        free -= head.cores
    else:
        return starts
    if narrow := free and [job for job in queue if job.cores <= free]:
        plan.book(head)
        for job in narrow:
            if job.cores <= free and (placed := plan.book_now(job)):
                starts.append(placed)
                free -= job.cores
    return starts


def _reservation_in_reach(seen: Observation) -> bool:
    """Whether a job that starts now, or the head after it, could run into a reservation."""
    longest_s = max((job.requested_s for job in seen.waiting), default=0.0)
    all_due_s = max((run.due_s for run in seen.running), default=seen.now_s)
    return seen.reservations[0].start_s <= max(all_due_s, seen.now_s + longest_s) + longest_s
