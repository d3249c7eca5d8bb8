"""What `auto` learns from recent jobs: how often, right now, a job is to be expected that needs so many warm cores."""

from bisect import bisect_right
from collections import defaultdict, deque
from itertools import accumulate, pairwise
from math import exp, inf

from fallow.model.jobs import Job
from fallow.policies.power.observation import PowerObservation

# A user counts as active for an hour after one of their jobs came or ended. These are the classes of that age.
_AGES_S = (0.0, 30.0, 60.0, 120.0, 240.0, 480.0, 960.0, 1920.0, 3840.0)
# How likely a user's next job is to be like their last, the one before, and so on.
_LIKENESS = (0.45, 0.25, 0.18, 0.12)
_BRIEF_S = 600.0
_ACTIVITY_MEMORY_S = 3 * 3600.0
_MEMORY_S = 14 * 86400.0
_REFRESH_S = 6 * 3600.0
_MOST_ACTIVE_USERS = 24

# Cores, and how many jobs a second need so many.
Rates = list[tuple[int, float]]


class _Returns:
    """How soon users in one situation submit again."""

    def __init__(self) -> None:
        # By class of age. Before anything is known, one in ten comes back in each.
        self._jobs = [0.3] * (len(_AGES_S) - 1)
        self._waited_s = [3 * (later - earlier) for earlier, later in pairwise(_AGES_S)]
        self.rates_per_s: list[float] = []
        self.refresh(1.0)

    def add(self, age_s: float, *, has_submitted: bool) -> None:
        last = min(bisect_right(_AGES_S, age_s), len(_AGES_S) - 1) - 1
        for number in range(last):
            self._waited_s[number] += _AGES_S[number + 1] - _AGES_S[number]
        self._waited_s[last] += min(age_s, _AGES_S[-1]) - _AGES_S[last]
        self._jobs[last] += has_submitted

    def refresh(self, kept: float) -> None:
        """A class's rate is the best mean over any stretch that begins with it: a lull may be worth sitting out."""
        self._jobs = [0.3 + (jobs - 0.3) * kept for jobs in self._jobs]
        priors_s = [3 * (later - earlier) for earlier, later in pairwise(_AGES_S)]
        self._waited_s = [prior + (it - prior) * kept for it, prior in zip(self._waited_s, priors_s, strict=True)]
        self.rates_per_s = [
            max(map(float.__truediv__, accumulate(self._jobs[first:]), accumulate(self._waited_s[first:])))
            for first in range(len(self._jobs))
        ]


class _Background:
    """The starts that no active user accounts for, while the queue is empty or while it is not."""

    def __init__(self) -> None:
        self.starts: defaultdict[int, float] = defaultdict(float)
        # By the number of free cores.
        self.watched_s: defaultdict[int, float] = defaultdict(float)
        # Cores needed, increasing, with the rate of such starts while that many are free.
        self.rates_per_s: list[tuple[int, float]] = []
        # Of the active users' jobs that fitted the free cores, and of those that started at once.
        self.fitted = self.began = 1.0

    def refresh(self, kept: float) -> None:
        watched = sorted(self.watched_s.items())
        watched_s, self.rates_per_s = 3600.0, []
        for cores in sorted(self.starts, reverse=True):
            while watched and watched[-1][0] >= cores:
                watched_s += watched.pop()[1]
            self.rates_per_s.append((cores, self.starts[cores] / watched_s))
        self.rates_per_s.reverse()
        self.starts = defaultdict(float, {key: it * kept for key, it in self.starts.items() if it > 0.05})
        self.watched_s = defaultdict(float, {key: it * kept for key, it in self.watched_s.items() if it > 1})
        self.fitted, self.began = 1 + (self.fitted - 1) * kept, 1 + (self.began - 1) * kept


class Arrivals:
    """Users come in sessions: they submit again soon after a job came or ended, and mostly one of a recent size.

    A job's need is its cores and those of the same user's jobs of the last boot time, since a reserve cannot be
    refilled any faster.
    """

    def __init__(self, now_s: float, boot_s: float) -> None:
        self._boot_s = boot_s
        self._first_s = self._last_s = self._refreshed_s = now_s
        self._returns: defaultdict[tuple[bool, bool], _Returns] = defaultdict(_Returns)
        self._backgrounds = _Background(), _Background()
        self._background, self._free_cores = self._backgrounds[0], 0
        # Its start is foreseen, not learnt.
        self._head: Job | None = None
        # Oldest first: when each active user was last heard of, and in which situation.
        self._active: dict[str, tuple[float, _Returns]] = {}
        self._needs: defaultdict[str, deque[int]] = defaultdict(lambda: deque(maxlen=len(_LIKENESS)))
        self._recent: defaultdict[str, deque[tuple[float, int]]] = defaultdict(lambda: deque(maxlen=32))
        # Decayed counts of the sessions begun, over hours and over weeks.
        self._sessions_lately = self._sessions = 0.0

    def learn(self, seen: PowerObservation) -> None:
        now_s, background = seen.now_s, self._background
        passed_s, self._last_s = now_s - self._last_s, now_s
        background.watched_s[self._free_cores] += passed_s
        self._sessions_lately *= exp(-passed_s / _ACTIVITY_MEMORY_S)
        self._expire(now_s)
        from_reserve = 0
        for run in seen.ended:
            from_reserve -= run.job.cores
            self._hear_of(run.job.user, now_s, has_ended=True, is_brief=now_s - run.start_s < _BRIEF_S)
        new = set(seen.submitted)
        for run in seen.started:
            if run.job in new:
                new.remove(run.job)
            elif (from_reserve := from_reserve + run.job.cores) > 0 and run.job is not self._head:
                background.starts[from_reserve] += 1
        for job in seen.submitted:
            recent = self._recent[job.user]
            while recent and recent[0][0] <= now_s - self._boot_s:
                recent.popleft()
            need = job.cores + sum([cores for _, cores in recent])
            self._needs[job.user].appendleft(need)
            if job.user not in self._active:
                self._sessions_lately += 1
                self._sessions += 1
                background.starts[job.cores] += job not in new
            elif job.cores <= self._free_cores:
                background.fitted += 1
                background.began += job not in new
            since_s = now_s - self._active[job.user][0] if job.user in self._active else inf
            self._hear_of(job.user, now_s, has_ended=False, is_brief=since_s < _BRIEF_S)
            if job not in new:
                recent.append((now_s, job.cores))
        self._background, self._free_cores = self._backgrounds[bool(seen.waiting)], seen.free_cores
        self._head = seen.waiting[0] if seen.waiting else None
        # More often at first, when there is most to learn.
        if now_s - self._refreshed_s > min(_REFRESH_S, (now_s - self._first_s) / 8):
            kept, self._refreshed_s = exp((self._refreshed_s - now_s) / _MEMORY_S), now_s
            self._sessions *= kept
            for returns in self._returns.values():
                returns.refresh(kept)
            for background in self._backgrounds:
                background.refresh(kept)

    def steady(self, now_s: float, most_cores: int) -> Rates:
        """The jobs that no active user accounts for, by increasing need, at the pace of the last hours."""
        span_s = _MEMORY_S * (1 - exp((self._first_s - now_s) / _MEMORY_S))
        usual = self._sessions * _ACTIVITY_MEMORY_S / max(span_s, _ACTIVITY_MEMORY_S)
        lately = self._sessions_lately * exp((self._last_s - now_s) / _ACTIVITY_MEMORY_S)
        rates, activity = self._background.rates_per_s, (lately + 2) / (usual + 2)
        return [(cores, rate * activity) for cores, rate in rates[: bisect_right(rates, (most_cores, inf))]]

    def bursts(self, now_s: float, most_cores: int) -> tuple[Rates, float]:
        """The jobs of active users, and when their rates next change if nothing happens."""
        bursts, change_s = dict[int, float](), inf
        beginning = self._background.began / self._background.fitted
        for user, (since_s, returns) in self._active.items():
            age = bisect_right(_AGES_S, now_s - since_s + 1e-3)
            if age == len(_AGES_S):
                continue
            if since_s + _AGES_S[age] < change_s:
                change_s = since_s + _AGES_S[age]
            rate = returns.rates_per_s[age - 1] * beginning
            for cores, likeness in zip(self._needs[user], _LIKENESS):  # noqa: B905 - a new user has fewer
                if cores <= most_cores:
                    bursts[cores] = bursts.get(cores, 0.0) + rate * likeness
        return list(bursts.items()), change_s

    def _hear_of(self, user: str, now_s: float, *, has_ended: bool, is_brief: bool) -> None:
        if before := self._active.pop(user, None):
            before[1].add(now_s - before[0], has_submitted=not has_ended)
        self._active[user] = now_s, self._returns[has_ended, is_brief]

    def _expire(self, now_s: float) -> None:
        while self._active:
            user, (since_s, returns) = next(iter(self._active.items()))
            if now_s - since_s < _AGES_S[-1] and len(self._active) <= _MOST_ACTIVE_USERS:
                return
            returns.add(now_s - since_s, has_submitted=False)
            del self._active[user]
