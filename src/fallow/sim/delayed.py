"""Normal jobs under a scheduler that takes time: to see them, to start them, and to clean up after them."""

from collections import ChainMap
from collections.abc import Sequence
from heapq import heapify
from math import ceil

from msgspec.structs import replace

from fallow.formats.scenarios.sections import DelaysSection
from fallow.model.jobs import Job, LoggedJob, Run, RunningJob
from fallow.model.platform import Outage, Platform
from fallow.model.profiles import Composed, Delay, Profile
from fallow.policies.scheduling.observation import Observation, Placed
from fallow.policies.scheduling.orders import Score
from fallow.policies.scheduling.scheduler import Scheduler
from fallow.sim.batsim.execution import Assignment, Execution
from fallow.sim.batsim.profiled import ProfiledJobs
from fallow.sim.scheduled import ScheduledJobs

# So that a time that rounding has left just past a pass still makes it.
_ROUNDING = 1e-9


class DelayedJobs(ScheduledJobs):
    """The scheduler is given jobs that come later and hold their cores for longer, so any policy works unchanged.

    It plans with requests that are longer by the most that this can add. The runs have the jobs' own times.
    """

    def __init__(
        self,
        platform: Platform,
        jobs: Sequence[LoggedJob],
        outages: Sequence[Outage],
        scheduler: Scheduler,
        score: Score | None,
        delays: DelaysSection,
    ) -> None:
        self._delays = delays
        most_s = delays.start_s + delays.preemption_s + delays.cleanup_s + delays.pass_s
        seen = [
            replace(
                job, submit_s=self._pass_from(job.submit_s + delays.submission_s), requested_s=job.requested_s + most_s
            )
            for job in jobs
        ]
        super().__init__(platform, seen, outages, scheduler, score)
        # A log may repeat an id.
        self._logged = {id(late): job for late, job in zip(seen, jobs, strict=True)}
        # For each running job: as it came to the scheduler, and when its command starts and ends.
        self._commands: dict[Job, tuple[LoggedJob, float, float]] = {}

    def _pass_from(self, time_s: float) -> float:
        period_s = self._delays.pass_s
        return max(time_s, ceil(time_s / period_s - _ROUNDING) * period_s) if period_s else time_s

    def _release_s(self, end_s: float) -> float:
        return self._pass_from(end_s + self._delays.cleanup_s)

    def _start(self, start: Job | Placed, seen: Observation) -> RunningJob:
        job, delays = start.job if isinstance(start, Placed) else start, self._delays
        if late := self._waiting.get(job):
            preempts = job.cores > self._machine.free_cores - self.lent_cores()
            start_s = seen.now_s + delays.start_s + delays.preemption_s * preempts
            self._commands[job] = late, start_s, start_s + self._run_s(late)
            self._waiting[job] = replace(late, run_s=self._release_s(self._commands[job][2]) - seen.now_s)
        return super()._start(start, seen)

    def _run_s(self, late: LoggedJob) -> float:
        return late.run_s

    def _end(self, running: RunningJob, run: Run) -> None:
        late, start_s, end_s = self._commands.pop(running.job)
        if running.job in self._waiting:
            self._waiting[running.job] = late
        # A failure may have come first.
        start_s, end_s = min(start_s, run.end_s), min(end_s, run.end_s)
        super()._end(running, replace(run, job=self._logged[id(late)], start_s=start_s, end_s=end_s))


class DelayedProfiledJobs(DelayedJobs, ProfiledJobs):
    """The same for jobs whose ends follow from what they do."""

    def _run_s(self, late: LoggedJob) -> float:
        return self._logged[id(late)].requested_s

    def _execute(self, running: RunningJob, profile: str) -> None:
        job, workload = running.job, self._workload
        late, start_s, limit_s = self._commands[job]
        # No file can have these names.
        own: dict[str, Profile] = {"\0wait": Delay(start_s - running.start_s), "\0": Composed(("\0wait", profile), 1)}
        assignment = Assignment(
            job.id, "\0", ChainMap(own, workload.parsed_profiles), list(running.cores), workload.name
        )

        def finish() -> None:
            if (end_s := self._activities.now_s) < limit_s:
                self._commands[job] = late, start_s, end_s
                self._finished[job] = self._executions[job].state

        self._executions[job] = Execution(assignment, self._network, self._activities, finish)

    def _take_in_ends(self, now_s: float) -> bool:
        self._activities.advance(now_s)
        if not self._finished:
            return False
        for position, (_, rank, running, logged) in enumerate(self._ends):
            if state := self._finished.pop(running.job, None):
                self._ends[position] = (self._release_s(now_s), rank, running, replace(logged, state=state))
        heapify(self._ends)
        self._own_next_s = min(self._own_next_s, self._ends[0][0])
        return False
