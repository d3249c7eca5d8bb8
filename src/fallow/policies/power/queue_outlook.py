"""What `auto` foresees of the waiting jobs: the starts on the Gantt chart, and those that an early end would bring."""

from bisect import bisect_right
from collections import defaultdict
from heapq import heappop, heappush
from itertools import islice
from math import inf, log

from fallow.model.jobs import Job, RunningJob
from fallow.policies.power.arrivals import Rates
from fallow.policies.power.horizon import UNLIMITED_S
from fallow.policies.power.observation import PowerObservation

# Of the running jobs of one width, the youngest few stand for all.
_SAMPLED_JOBS = 6
_YOUNGEST_S = 120.0
_ON_TIME_S = 30.0
_REMEMBERED_JOBS = 100


class QueueOutlook:
    def __init__(self) -> None:
        # The share of recent jobs that ran until they were due: how far the chart can be trusted.
        self.punctuality = 0.5
        self._by_width: defaultdict[int, dict[Job, RunningJob]] = defaultdict(dict)
        # A heap of when running jobs are due, with ranks for ties. Those that have ended leave it late.
        self._dues: list[tuple[float, int, Job]] = []
        # When the chart first takes more cores than ever before, and how many.
        self._peaks: list[tuple[float, int]] | None = None

    def follow(self, seen: PowerObservation) -> None:
        by_width, dues = self._by_width, self._dues
        for run in seen.ended:
            self.punctuality += ((run.due_s - seen.now_s < _ON_TIME_S) - self.punctuality) / _REMEMBERED_JOBS
            alike = by_width[run.job.cores]
            alike.pop(run.job, None)
            if not alike:
                del by_width[run.job.cores]
        for run in seen.started:
            by_width[run.job.cores][run.job] = run
            heappush(dues, (run.due_s, run.job.rank, run.job))
        while dues and dues[0][2] not in by_width.get(dues[0][2].cores, ()):
            heappop(dues)
        self._peaks = None

    def planned_cores(self, seen: PowerObservation, within_s: float) -> tuple[int, float]:
        """The free cores that the Gantt chart gives away within so long, and until when that holds."""
        soon_s = seen.now_s + within_s + 1e-3
        if self._dues and self._dues[0][0] > soon_s and seen.waiting[0].cores > seen.free_cores:
            return 0, self._dues[0][0] - within_s
        if self._peaks is None:
            starts = [(start_s, job) for job, start_s in seen.expected_starts().items() if start_s < inf]
            changes = [(start_s, job.cores) for start_s, job in starts]
            changes += [(start_s + job.requested_s, -job.cores) for start_s, job in starts]
            changes += [(run.due_s, -run.job.cores) for run in seen.running]
            self._peaks, taken = [(-inf, 0)], 0
            for time_s, cores in sorted(changes):
                if (taken := taken + cores) > self._peaks[-1][1]:
                    self._peaks.append((time_s, taken))
            self._peaks.append((inf, 0))
        later = bisect_right(self._peaks, (soon_s, inf))
        return min(self._peaks[later - 1][1], seen.free_cores), self._peaks[later][0] - within_s

    def early_starts(self, seen: PowerObservation) -> tuple[Rates, float]:
        """How many free cores the first waiting job would need if one job ended now, by increasing need.

        Run times are taken to be log-uniform up to the requested time. Also returns when to look again.
        """
        now_s, wanted = seen.now_s, seen.waiting[0].cores
        lacking, youngest_s, rates = wanted - seen.free_cores, inf, []
        for width, alike in self._by_width.items():
            if lacking <= width < wanted:
                rate = 0.0
                for run in islice(reversed(alike.values()), _SAMPLED_JOBS):
                    age_s = max(now_s - run.start_s, 0.0) + _YOUNGEST_S
                    rate += 1 / (age_s * (1 + log(1 + min(run.job.requested_s, UNLIMITED_S) / age_s)))
                    youngest_s = min(youngest_s, age_s)
                rates.append((wanted - width, rate * (1 - self.punctuality) * max(1.0, len(alike) / _SAMPLED_JOBS)))
        return sorted(rates), now_s + youngest_s
