"""The liquid load horizon, Poquet's (2017) estimate of how unresponsive a cluster is."""

from collections.abc import Iterable
from math import inf

from fallow.model.jobs import Job

# A job with no limit counts as asking for this long.
UNLIMITED_S = 7 * 86400.0


def load_core_s(job: Job) -> float:
    return job.cores * (job.requested_s if job.requested_s < inf else UNLIMITED_S)


def horizon_s(now_s: float, queued_core_s: float, free_cores: int, returns: Iterable[tuple[float, int]]) -> float:
    """The time to pour the queue's load into the free space of the provisional schedule.

    `returns` gives when each running job is due and its cores, earliest first. `free_cores` is negative while jobs
    hold more than is usable.
    """
    if queued_core_s <= 0:
        return 0.0
    time_s = now_s
    for due_s, cores in returns:
        if due_s > time_s:
            if due_s == inf:
                due_s = max(time_s, now_s + UNLIMITED_S)
            if free_cores > 0:
                room_core_s = free_cores * (due_s - time_s)
                if room_core_s >= queued_core_s:
                    break
                queued_core_s -= room_core_s
            time_s = due_s
        free_cores += cores
    return time_s - now_s + queued_core_s / (free_cores if free_cores > 0 else 1)
