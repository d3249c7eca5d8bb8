"""Measure a user's programs on the cluster: alone, and in a crowd of copies."""

from collections.abc import Sequence
from statistics import fmean

from fallow.model.validation import PlannedJob, Play, PlayedJob, Profile

MOST_COPIES = 8
ALONE_RUNS = 2


def measuring_plays(program: str, cores: int, all_cores: int, limit_s: float) -> list[list[PlannedJob]]:
    """The runs alone, and then the crowd if more than one copy fits."""
    job, copies = PlannedJob(0.0, cores, limit_s, limit_s, program), min(MOST_COPIES, all_cores // cores)
    return [[job]] * ALONE_RUNS + [[job] * copies] * (copies > 1)


def profile_from(program: str, plays: Sequence[Play]) -> Profile:
    """`plays` are those of `measuring_plays`."""
    crowd = plays[-1].jobs
    alone_s = fmean(_length_s(play.jobs[0]) for play in plays[:ALONE_RUNS])
    # The scheduler starts the copies one after another, so fewer run at once than were submitted.
    overlap_s = sum(max(0.0, min(a.end_s, b.end_s) - max(a.start_s, b.start_s)) for a in crowd for b in crowd)
    at_once = overlap_s / sum(map(_length_s, crowd))
    return Profile(
        program, crowd[0].cores, round(alone_s, 3), round(fmean(map(_length_s, crowd)), 3), round(at_once, 2)
    )


def _length_s(job: PlayedJob) -> float:
    return job.end_s - job.start_s
