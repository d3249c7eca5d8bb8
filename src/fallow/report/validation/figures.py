"""The figures of a run, worked out in the same way whether it was real or simulated, and their differences."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from fallow.model.validation import Experiment, Play

MAKESPAN_TOLERANCE, WAIT_TOLERANCE, HARVEST_TOLERANCE = 0.03, 0.10, 0.05


@dataclass(frozen=True)
class Figures:
    makespan_s: float
    mean_wait_s: float
    mean_run_s: float
    idle_core_s: float
    # Of the tasks that were finished within the makespan. None without a campaign.
    useful_core_s: float | None
    useful_share: float | None


def figures_of(play: Play, experiment: Experiment) -> Figures:
    jobs = play.jobs
    first_s, last_s = min(job.submit_s for job in jobs), max(job.end_s for job in jobs)
    idle_core_s = experiment.cores * (last_s - first_s) - sum(job.cores * (job.end_s - job.start_s) for job in jobs)
    done = (task for task in play.tasks if task.is_done and first_s < task.end_s <= last_s)
    useful_core_s = sum(task.end_s - max(task.start_s, first_s) for task in done) if experiment.campaign else None
    return Figures(
        last_s - first_s,
        fmean(max(0.0, job.start_s - job.submit_s) for job in jobs),
        fmean(job.end_s - job.start_s for job in jobs),
        idle_core_s,
        useful_core_s,
        None if useful_core_s is None else useful_core_s / max(idle_core_s, 1e-9),
    )


def compare(real: Sequence[Figures], simulated: Figures) -> dict[str, Any]:
    """`error` is the simulated figure against the mean of the real ones, and `real_gap` the real ones apart.

    Both are relative to that mean, except for the harvest, where they are differences of shares.
    """
    document: dict[str, Any] = {"figures": asdict(simulated)}
    for name, field in (("makespan", "makespan_s"), ("mean_wait", "mean_wait_s"), ("harvest", "useful_share")):
        if (value := getattr(simulated, field)) is None:
            continue
        values = [getattr(it, field) for it in real]
        scale = 1.0 if name == "harvest" else max(fmean(values), 1e-3)
        error, gap = (value - fmean(values)) / scale, (max(values) - min(values)) / scale
        tolerance = {"makespan": MAKESPAN_TOLERANCE, "mean_wait": max(WAIT_TOLERANCE, gap)}.get(name, HARVEST_TOLERANCE)
        document[name] = {"error": error, "real_gap": gap, "agrees": abs(error) <= tolerance}
    return document


def run_time_error(real: Sequence[Play], simulated: Play) -> float:
    """The mean, over the jobs, of how far off a job's run time is, as a share of its mean real one."""
    errors = []
    for job, *its_real in zip(simulated.jobs, *(play.jobs for play in real), strict=True):
        real_s = fmean(it.end_s - it.start_s for it in its_real)
        errors.append(abs(job.end_s - job.start_s - real_s) / real_s)
    return fmean(errors)
