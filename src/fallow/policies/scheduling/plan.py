"""What is expected to be free from now on: as counts of cores, or as particular cores."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from math import inf

from fallow.model.cores import CoreSet, lowest_bits
from fallow.model.jobs import Job
from fallow.policies.scheduling.observation import Observation, Placed

# When a job is to start, and what it holds: a count or a mask of cores.
Slot = tuple[float, int]
NO_SLOT: Slot = (inf, 0)
# Takes so many cores of a mask.
Pick = Callable[[int, int], int]


class Plan(ABC):
    """`free[i]` holds from `times_s[i]` to the next time, and the last for ever.

    Masks that are added or taken never overlap what they meet, so the same arithmetic serves counts and masks.
    """

    def __init__(self, now_s: float, free: int, returns: Iterable[Slot]) -> None:
        self.times_s = [now_s]
        self.free = [free]
        for time_s, cores in sorted(returns):
            if time_s <= self.times_s[-1]:
                self.free[-1] += cores
            elif time_s < inf:
                self.times_s.append(time_s)
                self.free.append(self.free[-1] + cores)

    @abstractmethod
    def earliest(self, job: Job, first: int = 0) -> Slot:
        """The first slot, from step `first` on, that stays free for all of the job's requested time."""

    @abstractmethod
    def rebook(self, job: Job, slot: Slot) -> Slot:
        """Give up `slot` and book the earliest, which is never later."""

    @abstractmethod
    def start_of(self, job: Job, held: int) -> Job | Placed:
        """What to put in a decision for a job that holds `held`."""

    def book(self, job: Job, not_before_s: float = -inf) -> Slot:
        if not_before_s == inf:
            return NO_SLOT
        start_s, held = slot = self.earliest(job, self._split(not_before_s) if not_before_s > self.times_s[0] else 0)
        self.add(start_s, start_s + job.requested_s, -held)
        return slot

    def advance(self, now_s: float) -> None:
        past = bisect_right(self.times_s, now_s) - 1
        del self.times_s[:past], self.free[:past]
        self.times_s[0] = now_s

    def add(self, start_s: float, end_s: float, cores: int) -> None:
        if start_s >= end_s:
            return
        times_s, free = self.times_s, self.free
        first = self._split(start_s)
        stop = self._split(end_s) if end_s < inf else len(free)
        for step in range(first, stop):
            free[step] += cores
        # Steps that change nothing would slow every later search.
        if stop < len(free) and free[stop] == free[stop - 1]:
            del times_s[stop], free[stop]
        if first and free[first] == free[first - 1]:
            del times_s[first], free[first]

    def _split(self, time_s: float) -> int:
        times_s = self.times_s
        step = bisect_left(times_s, time_s)
        if step == len(times_s) or times_s[step] != time_s:
            times_s.insert(step, time_s)
            self.free.insert(step, self.free[step - 1])
        return step


class CountPlan(Plan):
    @classmethod
    def of(cls, seen: Observation) -> "CountPlan":
        down = seen.down
        returns = [(run.due_s, len(run.cores - down) if down else run.job.cores) for run in seen.running]
        return cls(seen.now_s, seen.free_cores, returns)

    def earliest(self, job: Job, first: int = 0) -> Slot:
        start_s = self._first_gap(job, first, inf)
        return (start_s, job.cores) if start_s < inf else NO_SLOT

    def rebook(self, job: Job, slot: Slot) -> Slot:
        old_s = slot[0]
        new_s = self._first_gap(job, 0, old_s)
        if new_s >= old_s:
            return slot
        new_end_s = new_s + job.requested_s
        self.add(new_s, min(new_end_s, old_s), -job.cores)
        self.add(max(new_end_s, old_s), old_s + job.requested_s, job.cores)
        return new_s, job.cores

    def start_of(self, job: Job, held: int) -> Job:
        return job

    def _first_gap(self, job: Job, first: int, held_from_s: float) -> float:
        """The gap only has to last until `held_from_s`, from when the job has its cores anyway."""
        cores, requested_s = job.cores, job.requested_s
        start_s = end_s = inf
        times_s, free = self.times_s, self.free
        for step in range(first, bisect_left(times_s, held_from_s)):
            if free[step] < cores:
                if start_s < inf:
                    if times_s[step] >= end_s:
                        break
                    start_s = inf
            elif start_s == inf:
                start_s = times_s[step]
                end_s = start_s + requested_s
            elif times_s[step] >= end_s:
                break
        return start_s


class CorePlan(Plan):
    """A job needs the same cores throughout, and takes the lowest."""

    @classmethod
    def of(cls, seen: Observation) -> "CorePlan":
        up = (1 << seen.platform.cores) - 1 - seen.down.mask()
        returns = [(run.due_s, run.cores.mask() & up) for run in seen.running]
        plan = cls(seen.now_s, up - sum(mask for _, mask in returns), returns)
        for outage in seen.reservations:
            plan.close(outage.start_s, outage.end_s, outage.cores.mask())
        return plan

    def close(self, start_s: float, end_s: float, cores: int) -> None:
        """Take these cores out for that time, whether or not they are free then."""
        first = self._split(max(start_s, self.times_s[0]))
        stop = self._split(end_s) if end_s < inf else len(self.free)
        self.free[first:stop] = [mask & ~cores for mask in self.free[first:stop]]

    def earliest(self, job: Job, first: int = 0) -> Slot:
        start_s, eligible = self._first_gap(job, first)
        return start_s, lowest_bits(eligible, job.cores)

    def gap_for(self, job: Job, not_before_s: float) -> Slot:
        """With all the cores that it could take."""
        return self._first_gap(job, self._split(not_before_s))

    def rebook(self, job: Job, slot: Slot) -> Slot:
        old_s, held = slot
        old_end_s = old_s + job.requested_s
        # Most jobs stay where they are, so their cores are only lent back, without tidying the steps.
        free, first = self.free, self._split(old_s)
        stop = self._split(old_end_s) if old_end_s < inf else len(free)
        before = free[first:stop]
        for step in range(first, stop):
            free[step] += held
        start_s, eligible = self._first_gap(job, 0)
        free[first:stop] = before
        if start_s == old_s and eligible & ((1 << held.bit_length()) - 1) == held:
            return slot
        taken = lowest_bits(eligible, job.cores)
        if start_s == old_s:
            self.add(old_s, old_end_s, held - taken)
        else:
            self.add(old_s, old_end_s, held)
            self.add(start_s, start_s + job.requested_s, -taken)
        return start_s, taken

    def start_of(self, job: Job, held: int) -> Placed:
        return Placed(job, CoreSet.of_mask(held))

    def book_now(self, job: Job, pick: Pick = lowest_bits) -> Placed | None:
        """Book the job only if it can start at once."""
        now_s = self.times_s[0]
        end_s, eligible = now_s + job.requested_s, self.free[0]
        for step in range(1, bisect_left(self.times_s, end_s)):
            eligible &= self.free[step]
        if eligible.bit_count() < job.cores:
            return None
        held = pick(eligible, job.cores)
        self.add(now_s, end_s, -held)
        return self.start_of(job, held)

    def _first_gap(self, job: Job, first: int) -> Slot:
        times_s, free, cores = self.times_s, self.free, job.cores
        steps = len(free)
        blocked = first - 1
        for start in range(first, steps):
            if start <= blocked or (eligible := free[start]).bit_count() < cores:
                continue
            for step in range(start + 1, bisect_left(times_s, times_s[start] + job.requested_s, start)):
                eligible &= free[step]
                if eligible.bit_count() < cores:
                    # No gap can reach across a step that has too few cores of any kind.
                    if free[step].bit_count() < cores:
                        blocked = step
                    break
            else:
                return times_s[start], eligible
        return NO_SLOT


def plan_of(seen: Observation) -> Plan:
    """Counts, unless a reservation makes it matter which cores a job gets."""
    return CorePlan.of(seen) if seen.reservations else CountPlan.of(seen)
