"""Read a scheduler's delays off real runs, from the jobs that nothing but those delays held up."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from fallow.model.validation import Play, PlayedJob

# Jobs that one decision starts begin within this of each other.
_TOGETHER_S = 0.5


class Latencies(NamedTuple):
    """The mean time until a job's command starts."""

    after_submission_s: float  # where it found room
    after_end_s: float  # from the end that made room
    preemption_s: float  # more, where tasks were killed for it


def latencies_of(plays: Sequence[Play], cores: int) -> Latencies:
    """By least squares. A case that never came up takes the other's time."""
    samples = np.array([sample for play in plays for sample in _samples(play, cores)], dtype=float)
    is_after_end, preempts, latency_s = samples.T
    if preempts.all():
        preempts = 0 * preempts
    submission_s, end_s, preemption_s = nnls(np.column_stack([1 - is_after_end, is_after_end, preempts]), latency_s)[0]
    return Latencies(float(submission_s), float(end_s if is_after_end.any() else submission_s), float(preemption_s))


def _samples(play: Play, cores: int) -> Iterator[tuple[bool, bool, float]]:
    kills_s = np.sort([task.end_s for task in play.tasks if not task.is_done])
    # The latest start of the jobs before it in the queue.
    ahead_s = -np.inf
    for job in play.jobs:
        room_s = _room_s(job, play.jobs, cores)
        ready_s = max(job.submit_s, room_s)
        # One that passed others, or waited behind them, tells more of the policy than of a delay.
        if ahead_s <= job.start_s + _TOGETHER_S and (ahead_s <= ready_s or room_s > job.submit_s):
            first, stop = np.searchsorted(kills_s, (ready_s, job.start_s))
            yield room_s > job.submit_s, bool(stop > first), max(0.0, job.start_s - ready_s)
        ahead_s = max(ahead_s, job.start_s)


def _room_s(job: PlayedJob, jobs: Sequence[PlayedJob], cores: int) -> float:
    """The last end without which it would not have fitted beside the jobs that were there when it started."""
    used = sum(it.cores for it in jobs if it.start_s <= job.start_s + _TOGETHER_S and it.end_s > job.start_s)
    for ended in sorted((it for it in jobs if it.end_s <= job.start_s), key=lambda it: -it.end_s):
        if (used := used + ended.cores) > cores:
            return ended.end_s
    return -np.inf
