"""The Gantt chart, corrected: jobs end well before their requested times, so waiting ones start well before plan."""

import math
import zlib
from bisect import bisect_right, insort
from collections.abc import Sequence
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush

from fallow.model.cluster import NormalJob

_FUTURES = 8
# A chart on which no future has a fall needs no new look for this long.
CALM_S = 300.0
# Bounds on the memory, which is saved every cycle, and on the work per forecast.
_MOST_USERS, _SHARES_PER_USER, _SHARES_OF_ALL, _MOST_WATCHED = 48, 8, 24, 96
_MOST_RUNNING, _MOST_WAITING = 400, 24
# A user's own past job counts as much as this many of anybody's, and more if it asked for the same time.
_OWN_WEIGHT, _TWIN_WEIGHT = 4, 16
_NO_LIMIT_S = 7 * 86400.0

# Each time at which the free cores fall to a new low, and that low.
Future = list[tuple[float, int]]


@dataclass
class Chart:
    """Learns what share of its requested time a job runs, by user, and plays the queue forward with such shares."""

    watched: dict[str, tuple[str, float, float]] = field(default_factory=dict)  # running jobs: user, start and limit
    shares_by_user: dict[str, list[tuple[int, float]]] = field(default_factory=dict)  # each with its limit
    shares: list[float] = field(default_factory=list)
    futures: list[Future] = field(default_factory=list)
    signature: int = 0
    played_s: float = 0.0
    reach_s: float = 0.0

    def follow(
        self, jobs: Sequence[NormalJob] | None, free_cores: int, now_s: float, unseen_s: float, horizon_s: float
    ) -> None:
        """Take in the chart, and look `horizon_s` ahead. A job that has gone ended within the last `unseen_s`."""
        if jobs is None:
            self.watched, self.futures, self.signature = {}, [], 0
            return
        running = [job for job in jobs if job.is_running]
        signature = zlib.crc32(f"{free_cores} {len(jobs)} {[job.id for job in running]}".encode(errors="replace"))
        margin_s = max(horizon_s / 4, 2 * CALM_S)
        if signature != self.signature:
            self._learn(running, now_s, unseen_s)
        elif now_s - self.played_s < margin_s and now_s + horizon_s <= self.reach_s:
            return
        waiting = [job for job in jobs if not job.is_running]
        self.signature = signature
        self.played_s, self.reach_s = now_s, now_s + horizon_s + margin_s
        self.futures = self._play(running, waiting[:_MOST_WAITING], free_cores, now_s) if waiting and free_cores else []

    def lows(self, until_s: float, free_cores: int) -> list[int]:
        """The fewest free cores from now to `until_s` in each future, in rising order."""
        if not any(self.futures):
            return [free_cores] * len(self.futures)
        return sorted(
            min([cores for time_s, cores in future if time_s <= until_s], default=free_cores) for future in self.futures
        )

    def _learn(self, running: list[NormalJob], now_s: float, unseen_s: float) -> None:
        ids = {job.id for job in running}
        for name in [name for name in self.watched if name not in ids]:
            user, start_s, limit_s = self.watched.pop(name)
            share = round(min(1.0, max(0.0, now_s - unseen_s / 2 - start_s) / limit_s), 4)
            self.shares = [*self.shares[1 - _SHARES_OF_ALL :], share]
            # Where names are hidden, all count as one user, whose jobs are still told apart by their limits.
            earlier = self.shares_by_user.pop(user, [])[1 - _SHARES_PER_USER :]
            self.shares_by_user[user] = [*earlier, (round(limit_s), share)]
        while len(self.shares_by_user) > _MOST_USERS:
            del self.shares_by_user[next(iter(self.shares_by_user))]
        for job in running:
            if (
                job.id not in self.watched
                and len(self.watched) < _MOST_WATCHED
                and job.start_s is not None
                and job.limit_s
            ):
                self.watched[job.id] = job.user or "", job.start_s, job.limit_s

    def run_times_s(self, job: NormalJob, age_s: float = 0.0) -> list[float]:
        """One whole run time for each future: evenly spaced quantiles of those that the job may still have."""
        limit_s = job.limit_s or _NO_LIMIT_S
        used = min(age_s / limit_s, 1.0)
        shares = list(self.shares)
        for earlier_limit_s, share in self.shares_by_user.get(job.user or "", ()):
            shares += [share] * (_TWIN_WEIGHT if earlier_limit_s == round(limit_s) else _OWN_WEIGHT)
        shares.sort()
        shares = shares[bisect_right(shares, used) :]
        # For want of examples, it may end at any time up to its limit.
        for part in (0.02, 0.1, 0.25, 0.5, 0.75, 1.0):
            insort(shares, used + part * (1 - used))
        # Each job goes through its quantiles in an order of its own, so that the futures mix early and late ends.
        mix = zlib.crc32(job.id.encode(errors="replace"))
        step, stride = len(shares) / _FUTURES, mix >> 8 | 1
        return [limit_s * shares[int(((mix + stride * n) % _FUTURES + 0.5) * step)] for n in range(_FUTURES)]

    def _play(self, running: list[NormalJob], waiting: list[NormalJob], free_cores: int, now_s: float) -> list[Future]:
        if len(running) > _MOST_RUNNING:
            running = sorted(running, key=lambda job: -job.cores)[:_MOST_RUNNING]
        ends = []
        for job in running:
            start_s = now_s if job.start_s is None else job.start_s
            ends.append(
                (start_s, start_s + (job.limit_s or _NO_LIMIT_S), job.cores, self.run_times_s(job, now_s - start_s))
            )
        run_times_s: dict[str, list[float]] = {}
        futures = []
        for number in range(_FUTURES):
            active = [(max(now_s, start_s + runs_s[number]), due_s, cores) for start_s, due_s, cores, runs_s in ends]
            heapify(active)
            queue, free, future = list(waiting), free_cores, Future()
            while queue and active and active[0][0] <= self.reach_s:
                time_s, _, cores = heappop(active)
                free += cores
                for job in _backfill(queue, active, free, time_s):
                    if job.id not in run_times_s:
                        run_times_s[job.id] = self.run_times_s(job)
                    due_s = time_s + (job.limit_s or _NO_LIMIT_S)
                    heappush(active, (time_s + run_times_s[job.id][number], due_s, job.cores))
                    queue.remove(job)
                    free -= job.cores
                if free < (future[-1][1] if future else free_cores):
                    future.append((round(time_s), free))
                    if not free:
                        break
            futures.append(future)
        return futures


def _backfill(
    queue: list[NormalJob], active: list[tuple[float, float, int]], free: int, now_s: float
) -> list[NormalJob]:
    """The jobs that start now: in order, then any that do not delay the first one left."""
    starts: list[NormalJob] = []
    shadow_s, spare, head = math.inf, 0, None
    is_reserved = False
    for job in queue:
        if job.cores > free:
            head = head or job
            continue
        if head is not None and not is_reserved:
            is_reserved, spare = True, free - head.cores
            dues = [(due_s, cores) for _, due_s, cores in active]
            for due_s, cores in sorted(dues + [(now_s + (it.limit_s or _NO_LIMIT_S), it.cores) for it in starts]):
                spare += cores
                if spare >= 0:
                    shadow_s = due_s
                    break
        if now_s + (job.limit_s or _NO_LIMIT_S) > shadow_s:
            if job.cores > spare:
                continue
            spare -= job.cores
        starts.append(job)
        free -= job.cores
    return starts
