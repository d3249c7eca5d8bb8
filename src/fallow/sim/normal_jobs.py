"""What scheduled and replayed clusters share: the normal jobs, which nothing else in a simulation can disturb."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from math import inf
from typing import Protocol

from fallow.model.jobs import Job, LoggedJob, Run, RunningJob, Steps
from fallow.model.platform import Outage, Platform


class Watcher(Protocol):
    def __call__(self, now_s: float, started: Sequence[RunningJob], ended: Sequence[RunningJob]) -> None:
        """Told of each instant at which normal jobs or nodes changed, once all of its changes are made."""


class NormalJobs(ABC):
    def __init__(self, platform: Platform, jobs: Sequence[LoggedJob], outages: Sequence[Outage]) -> None:
        self.platform = platform
        self.jobs = jobs
        self.outages = sorted(outages, key=lambda outage: outage.start_s)
        self.runs: list[Run] = []
        self.skipped: Counter[str] = Counter()
        self.notes: list[str] = []
        self.rejected: list[LoggedJob] = []
        self.metadata: dict[str, str] = {}
        self.scheduling_s = 0.0
        self.idle_cores = Steps(platform.cores)
        self.unusable_cores = Steps(0)
        self.watchers: list[Watcher] = []
        # Of the idle cores, how many bundles hold.
        self.lent_cores: Callable[[], int] = lambda: 0
        self.jobs_left = len(jobs)
        # Latest first, to be popped: the time, whether the outage begins, and its number.
        self._outage_edges = sorted(
            (
                (time_s, begins, number)
                for number, outage in enumerate(self.outages)
                for time_s, begins in ((outage.start_s, True), (outage.end_s, False))
                if time_s < inf and outage.start_s < outage.end_s
            ),
            reverse=True,
        )
        self._next_edge_s = self._outage_edges[-1][0] if self._outage_edges else inf
        self.next_event_s = min(jobs[0].submit_s if jobs else inf, self._next_edge_s)

    @abstractmethod
    def advance(self) -> None:
        """Make all that happens at `next_event_s`, and set the next."""

    @abstractmethod
    def give_up(self, now_s: float) -> None:
        """Jobs are left, but nothing more will happen."""

    @abstractmethod
    def running(self) -> list[RunningJob]: ...

    @abstractmethod
    def idle_cores_by_node(self) -> dict[int, int]:
        """Cores that could take other work, for each node that has some."""

    @abstractmethod
    def expected_starts(self, now_s: float) -> dict[Job, float]:
        """The Gantt view. It knows requested times only."""

    @property
    def is_any_waiting(self) -> bool:
        """A replay does not know what a job waited for, so none counts."""
        return False

    def _pop_outage_edges(self, now_s: float) -> list[tuple[bool, int]]:
        """Whether it begins, and its number, for each outage that begins or ends now."""
        edges, due = self._outage_edges, []
        while edges and edges[-1][0] <= now_s:
            due.append(edges.pop()[1:])
        self._next_edge_s = edges[-1][0] if edges else inf
        return due
