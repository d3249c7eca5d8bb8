"""Indexes that let backfilling skip the jobs which cannot start, so that a long queue costs little."""

from bisect import bisect_left, bisect_right, insort
from math import inf

from fallow.model.jobs import Job


class _SameWidth:
    """Jobs of one width. However long the queue, they ask for few different times."""

    __slots__ = ("first", "first_ranks", "ranks", "requests_s")

    def __init__(self, first: Job) -> None:
        self.first = first
        # In step: the requested times, increasing; the ranks of the jobs that ask for each; and the lowest of those.
        self.requests_s = [first.requested_s]
        self.ranks = [[first.rank]]
        self.first_ranks = [first.rank]


class Backlog:
    """Waiting jobs, by width and requested time."""

    def __init__(self) -> None:
        # By rank.
        self.jobs: dict[int, Job] = {}
        self._widths: list[int] = []
        self._groups: dict[int, _SameWidth] = {}

    def add(self, job: Job) -> None:
        rank = job.rank
        self.jobs[rank] = job
        group = self._groups.get(job.cores)
        if group is None:
            self._groups[job.cores] = _SameWidth(job)
            insort(self._widths, job.cores)
            return
        position = bisect_left(group.requests_s, job.requested_s)
        if position == len(group.requests_s) or group.requests_s[position] != job.requested_s:
            group.requests_s.insert(position, job.requested_s)
            group.ranks.insert(position, [rank])
            group.first_ranks.insert(position, rank)
        else:
            insort(group.ranks[position], rank)
            group.first_ranks[position] = group.ranks[position][0]
        if rank < group.first.rank:
            group.first = job

    def discard(self, job: Job) -> None:
        if self.jobs.pop(job.rank, None) is None:
            return
        group = self._groups[job.cores]
        position = bisect_left(group.requests_s, job.requested_s)
        ranks = group.ranks[position]
        del ranks[bisect_left(ranks, job.rank)]
        if ranks:
            group.first_ranks[position] = ranks[0]
        else:
            del group.requests_s[position], group.ranks[position], group.first_ranks[position]
        if not group.ranks:
            del self._groups[job.cores], self._widths[bisect_left(self._widths, job.cores)]
        elif group.first is job:
            group.first = self.jobs[min(group.first_ranks)]

    def first_fitting(self, cores: int, within_s: float = inf, spare_cores: int = 0) -> Job | None:
        """The first job in the queue that needs at most `cores`, and either ends in time or fits the spare cores."""
        best: Job | None = None
        for width in self._widths:
            if width > cores:
                break
            group = self._groups[width]
            job = group.first
            if best is not None and job.rank > best.rank:
                continue
            if width > spare_cores and job.requested_s > within_s:
                if group.requests_s[0] > within_s:
                    continue
                job = self.jobs[min(group.first_ranks[: bisect_right(group.requests_s, within_s)])]
            if best is None or job.rank < best.rank:
                best = job
        return best


class DueCores:
    """When the running jobs' cores are due back.

    Successive questions have nearly the same answer, so a cursor stays at the last one.
    """

    def __init__(self) -> None:
        # Of all running jobs.
        self.cores = 0
        self._times_s: list[float] = []
        self._cores: dict[float, int] = {}
        self._cursor_s = -inf
        self._cores_by_cursor = 0

    def add(self, due_s: float, cores: int) -> None:
        """Negative `cores` take a job out."""
        self.cores += cores
        before = self._cores.get(due_s, 0)
        if before + cores:
            self._cores[due_s] = before + cores
            if not before:
                insort(self._times_s, due_s)
        else:
            del self._cores[due_s], self._times_s[bisect_left(self._times_s, due_s)]
        if due_s <= self._cursor_s:
            self._cores_by_cursor += cores

    def when(self, cores: int) -> tuple[float, int]:
        """The first time by which `cores` (at least 1) are back, and how many more are back by then."""
        times_s, cores_at = self._times_s, self._cores
        passed, spare = bisect_right(times_s, self._cursor_s), self._cores_by_cursor - cores
        while spare < 0 and passed < len(times_s):
            spare += cores_at[times_s[passed]]
            passed += 1
        while passed and spare >= (last := cores_at[times_s[passed - 1]]):
            spare -= last
            passed -= 1
        self._cursor_s = times_s[passed - 1] if passed else -inf
        self._cores_by_cursor = spare + cores
        return (self._cursor_s if spare >= 0 else inf), spare
