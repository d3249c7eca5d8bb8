"""The event loop: normal jobs, and the timed events of whatever looks on or works beside them."""

from collections import Counter
from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from itertools import count
from math import inf

from fallow.model.errors import InputError
from fallow.model.jobs import Job, RunningJob, Schedule
from fallow.sim.normal_jobs import NormalJobs, Watcher
from fallow.sim.power.energy import Energy

# Called with the jobs that have ended, and all jobs.
Progress = Callable[[int, int], None]
_INSTANTS_PER_PROGRESS = 256


class Simulation:
    """A cluster and its clock. At equal times normal jobs go first, then timed events in the order they were set."""

    def __init__(
        self,
        jobs: NormalJobs,
        skipped: Counter[str],
        window_s: float | None = None,
        notes: Sequence[str] = (),
        energy: Energy | None = None,
        epoch_s: float | None = None,
    ) -> None:
        self.platform = jobs.platform
        self.window_s = window_s
        self.energy = energy
        # The Unix time of second 0, if the log has dates.
        self.epoch_s = epoch_s
        self.now_s = 0.0
        self._jobs = jobs
        self._skipped = skipped
        self.notes = list(notes)
        self._is_work_left: Callable[[], bool] = lambda: False
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._timer_numbers = count()
        self._gantt: dict[Job, float] | None = None

    @property
    def idle_cores(self) -> int:
        """Cores that have no normal job and could take work."""
        return self._jobs.idle_cores.values[-1]

    @property
    def jobs_left(self) -> int:
        """Normal jobs that have yet to end, those to come included."""
        return self._jobs.jobs_left

    @property
    def is_any_job_waiting(self) -> bool:
        return self._jobs.is_any_waiting

    @property
    def first_submit_s(self) -> float:
        return max(0.0, self._jobs.jobs[0].submit_s) if self._jobs.jobs else 0.0

    def idle_cores_by_node(self) -> dict[int, int]:
        """The same for each node that has some, by its position in `platform.nodes`."""
        return self._jobs.idle_cores_by_node()

    def running(self) -> list[RunningJob]:
        return self._jobs.running()

    def expected_starts(self) -> dict[Job, float]:
        """The scheduler's Gantt view of the waiting jobs. It is worked out when read, and kept until a change."""
        if self._gantt is None or any(start_s < self.now_s for start_s in self._gantt.values()):
            self._gantt = self._jobs.expected_starts(self.now_s)
        return dict(self._gantt)

    def watch(self, watcher: Watcher) -> None:
        """Call `watcher(now_s, started, ended)` after each instant at which normal jobs or nodes changed."""
        self._jobs.watchers.append(watcher)

    def lend(self, lent_cores: Callable[[], int]) -> None:
        """Say how many cores bundles hold, for a scheduler that takes time to preempt them."""
        self._jobs.lent_cores = lent_cores

    def at(self, time_s: float, action: Callable[[], None]) -> None:
        if not time_s >= self.now_s:
            raise InputError(f"{time_s} s is in the past", f"give a time from {self.now_s} s on")
        heappush(self._timers, (time_s, next(self._timer_numbers), action))

    def every(self, period_s: float, action: Callable[[], None]) -> None:
        """Call `action` now and then once a period, for as long as the simulation runs."""
        if not period_s > 0:
            raise InputError(f"a period of {period_s} s never passes", "give a positive one")
        first_s, ticks = self.now_s, count(1)

        def tick() -> None:
            action()
            # Multiplied, not summed, so that rounding does not build up.
            self.at(first_s + next(ticks) * period_s, tick)

        self.at(first_s, tick)

    def run_while(self, is_work_left: Callable[[], bool]) -> None:
        """Have `run` go on past the last normal job, for as long as this is true and timed events are left."""
        self._is_work_left = is_work_left

    def run(self, until_s: float | None = None, *, on_progress: Progress | None = None) -> None:
        """Go on to `until_s`, its own events included, or else until the last normal job and the window have ended."""
        jobs, timers, instants = self._jobs, self._timers, 0
        last_s = inf if until_s is None else until_s
        while jobs.jobs_left or last_s < inf:
            next_s = jobs.next_event_s
            if next_s == inf and last_s == inf:
                jobs.give_up(self.now_s)
            elif timers and timers[0][0] < next_s and timers[0][0] <= last_s:
                self.now_s, _, action = heappop(timers)
                action()
            elif next_s <= last_s:
                self.now_s, self._gantt = next_s, None
                jobs.advance()
                instants += 1
                if on_progress and not instants % _INSTANTS_PER_PROGRESS:
                    on_progress(len(jobs.jobs) - jobs.jobs_left, len(jobs.jobs))
            else:
                self.now_s = max(self.now_s, last_s)
                break
        if until_s is None and self.window_s and self.now_s <= self.window_s:
            self.run(self.window_s)
        while until_s is None and timers and self._is_work_left():
            self.run(timers[0][0])

    def schedule(self) -> Schedule:
        """What has become of the normal jobs so far."""
        jobs = self._jobs
        return Schedule(
            jobs.platform,
            jobs.runs,
            self._skipped + jobs.skipped,
            jobs.idle_cores,
            jobs.unusable_cores,
            jobs.outages,
            self.window_s,
            [*self.notes, *jobs.notes],
            jobs.rejected,
            jobs.metadata,
            jobs.scheduling_s,
        )
