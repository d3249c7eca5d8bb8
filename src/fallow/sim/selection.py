"""Which of a log's jobs are simulated, and for how long they run."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field
from math import inf

from msgspec.structs import replace

from fallow.formats.scenarios.sections import WorkloadSection
from fallow.formats.slurm.sacct import STILL_RUNNING
from fallow.model.jobs import TIMED_OUT, LoggedJob, Workload

NO_RECORDED_START = "no recorded start"
TOO_LARGE = "larger than the platform"
# A shorter request could vanish when it is added to a late time.
_SHORTEST_REQUEST_S = 0.001


@dataclass
class Selection:
    jobs: list[LoggedJob]
    skipped: Counter[str]
    # The log's time at which the simulation's is zero.
    origin_s: float
    # The skipped jobs of a Batsim workload, which its output lists as rejected.
    unfit: list[LoggedJob] = field(default_factory=list)


def select_jobs(
    workload: Workload,
    section: WorkloadSection,
    cores: int,
    *,
    is_replay: bool = False,
    needs_limit: bool = False,
    kills: bool = True,
) -> Selection:
    """The jobs submitted in the window that can run on `cores`. Those outside it are not counted as skipped.

    Without `kills`, a job that would be killed keeps its whole run time.
    """
    logged, selection = workload.jobs, Selection([], Counter(workload.unplaced), 0.0)
    if logged and (section.from_s is not None or section.length_s is not None):
        origin_s = selection.origin_s = logged[0].submit_s + (section.from_s or 0)
        edges = (origin_s, origin_s + (section.length_s or inf))
        first, stop = (bisect_left(logged, edge_s, key=lambda job: job.submit_s) for edge_s in edges)
        logged = [_shifted(job, origin_s) for job in logged[first:stop]]
        selection.skipped.clear()
    excused = STILL_RUNNING if section.still_running == "keep" else ""
    # Batsim kills a job whose delay equals its walltime.
    is_equal_overrun = workload.format == "batsim" or section.overrun == "drop"
    for job in logged:
        if is_replay and job.allocated_cores:
            job = replace(job, cores=job.allocated_cores)
        overruns = job.run_s >= job.requested_s if is_equal_overrun else job.run_s > job.requested_s
        if job.flaw and job.flaw != excused:
            reason = job.flaw
        elif job.run_s <= 0:
            reason = "no run time"
        elif job.cores <= 0:
            reason = "no cores"
        elif job.cores > cores:
            reason = TOO_LARGE
        elif is_replay and job.start_s is None:
            reason = NO_RECORDED_START
        elif needs_limit and job.requested_s == inf:
            reason = "no requested time, which this scheduler needs"
        elif overruns and section.overrun == "drop":
            reason = "reached its requested time"
        else:
            if overruns and section.overrun == "extend":
                job = replace(job, requested_s=job.run_s)
            elif overruns and kills and not is_replay:
                job = replace(job, run_s=job.requested_s, state=TIMED_OUT)
            if job.requested_s < _SHORTEST_REQUEST_S:
                job = replace(job, requested_s=_SHORTEST_REQUEST_S)
            selection.jobs.append(job)
            continue
        selection.skipped[reason] += 1
        if workload.format == "batsim":
            selection.unfit.append(job)
    return selection


def _shifted(job: LoggedJob, origin_s: float) -> LoggedJob:
    return replace(
        job, submit_s=job.submit_s - origin_s, start_s=None if job.start_s is None else job.start_s - origin_s
    )
