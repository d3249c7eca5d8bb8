"""What EASY backfilling will do if every job runs for its requested time and no more come."""

from bisect import insort
from math import inf

from fallow.model.jobs import Job
from fallow.policies.scheduling.easy import time_until
from fallow.policies.scheduling.observation import Observation


def easy_starts(seen: Observation, most_instants: int) -> dict[Job, float]:
    """The starts at the next so many instants when jobs end; the rest are infinite. Reservations are ignored.

    A chart that books each job in turn misses those that EASY lets pass all but the first.
    """
    starts = dict.fromkeys(seen.waiting, inf)
    queue, free = list(seen.waiting), seen.free_cores
    dues = sorted([(max(run.due_s, seen.now_s), run.job.cores) for run in seen.running])
    for _ in range(most_instants):
        if not (queue and dues) or (now_s := dues[0][0]) == inf:
            break
        while dues and dues[0][0] == now_s:
            free += dues.pop(0)[1]
        left: list[Job] = []
        within_s, spare = inf, 0
        for job in queue:
            if job.cores <= free and (job.requested_s <= within_s or job.cores <= spare):
                starts[job] = now_s
                free -= job.cores
                spare -= job.cores * (job.requested_s > within_s)
                insort(dues, (now_s + job.requested_s, job.cores))
                continue
            if not left:
                shadow_s, spare = _shadow(job.cores, free, dues)
                within_s = time_until(shadow_s, now_s)
            left.append(job)
        queue = left
    return starts


def _shadow(cores: int, free: int, dues: list[tuple[float, int]]) -> tuple[float, int]:
    """When so many cores will be free, and how many more."""
    shadow_s, spare = inf, free - cores
    for due_s, returned in dues:
        if due_s > shadow_s:
            break
        if (spare := spare + returned) >= 0:
            shadow_s = due_s
    return shadow_s, spare if spare >= 0 else free
