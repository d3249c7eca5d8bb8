"""Draw the workloads that a validation plays."""

from collections.abc import Mapping, Sequence
from math import ceil, gamma, log2
from statistics import fmean
from typing import Any

from msgspec.structs import replace

from fallow.formats.scenarios.scenario import load_scenario
from fallow.formats.scenarios.sections import GeneratorSection
from fallow.model.errors import InputError
from fallow.model.jobs import LoggedJob
from fallow.model.limits import MAX_PLAYED_JOBS
from fallow.model.validation import PlannedJob, PlannedWorkload, Profile
from fallow.sim.generator import generate_workload, stream

# The share of the core time that the jobs ask for. It is that of a busy site, with both waits and holes.
_LOAD = 0.8
# OAR's limit runs from its decision, which may come long before the command.
_LAUNCH_S = 30.0


class Recipe:
    """Arrivals follow Weibull's law, as in Poquet's thesis, and sizes are the powers of two up to half the cores."""

    def __init__(self, cores: int, unit_cores: int, settings: Mapping[str, Any]) -> None:
        """A job's size is a multiple of `unit_cores`. `settings` change the keys of `[generator]`."""
        self._cores, self._unit_cores, self._settings = cores, unit_cores, settings

    def sizes(self, seeds: Sequence[int]) -> list[int]:
        return sorted({job.cores for seed in seeds for job in self._draw(seed)})

    def workload(self, seed: int, profiles: Sequence[Profile]) -> PlannedWorkload:
        """With `profiles`, each job runs one of the programs that were measured on its size."""
        choices = stream(seed, "programs")
        jobs = [_planned(job, profiles, choices.random()) for job in self._draw(seed)]
        scale_s = fmean(job.cores * job.run_s for job in jobs) / (_LOAD * self._cores) / gamma(1.5)
        arrivals = self._draw(seed, interarrival=f"weibull(2, {max(scale_s, 0.01):.2f}s)")
        return PlannedWorkload(
            seed, [replace(job, submit_s=it.submit_s) for job, it in zip(jobs, arrivals, strict=True)]
        )

    def _draw(self, seed: int, **laws: str) -> list[LoggedJob]:
        units = self._cores // self._unit_cores
        defaults = {"jobs": 50, "cores": f"2^uniform(0, {max(1, int(log2(units)))})", "run_time": "lognormal(18s, 0.5)"}
        section = load_scenario({"generator": defaults | laws}, self._settings).section(GeneratorSection)
        if section.jobs > MAX_PLAYED_JOBS:
            cause = f"{section.jobs:,} real jobs a run is past the limit"
            raise InputError(cause, f"give at most {MAX_PLAYED_JOBS:,}", path="--set generator.jobs")
        return [replace(it, cores=it.cores * self._unit_cores) for it in generate_workload(section, units, seed).jobs]


def _planned(job: LoggedJob, profiles: Sequence[Profile], draw: float) -> PlannedJob:
    run_s = longest_s = job.run_s
    program = ""
    if fitting := [it for it in profiles if it.cores == job.cores]:
        profile = fitting[int(draw * len(fitting))]
        run_s, program = profile.alone_s, profile.program
        # A wide job's own crowd is small, and it may meet a larger one.
        longest_s = run_s * max(1.0, *(it.crowded_s / it.alone_s for it in profiles))
    wanted_s = max(longest_s * job.requested_s / job.run_s, longest_s + _LAUNCH_S)
    # Slurm counts limits in minutes.
    return PlannedJob(job.submit_s, job.cores, run_s, 60.0 * ceil(wanted_s / 60), program)
