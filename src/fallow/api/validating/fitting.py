"""Fit the simulator to the real runs of one workload: its delays, its policy, and how bundles start."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from msgspec.structs import replace

from fallow.api.validating.latencies import latencies_of
from fallow.api.validating.twin import Twin
from fallow.formats.scenarios.scenario import load_scenario
from fallow.formats.scenarios.sections import DelaysSection, SchedulerSection
from fallow.model.errors import InputError
from fallow.model.validation import Experiment, Play
from fallow.policies.scheduling import BUILT_IN_SCHEDULERS
from fallow.report.validation.figures import figures_of
from fallow.sim.schedulers import RECORDED, scheduler_of

Settings = dict[str, Any]

_HELD_SECTIONS = ("scheduler", "delays", "harvest")
# Two real runs differ too, so by luck alone a textbook policy may come a little nearer than the scheduler's own.
_CLEARLY_NEARER = 0.75
# A bundle starts as a normal job does, and its runner then has to be heard of and given tasks.
_START_DELAY_FACTORS = (1.0, 1.5, 2.0, 3.0)


def check_held(settings: Mapping[str, Any]) -> None:
    """Refuse, before anything is played, what the fit could not be held to."""
    for name in settings:
        if name.partition(".")[0] not in _HELD_SECTIONS:
            remedy = "set keys of scheduler, delays or harvest, or for a new validation of generator"
            raise InputError("the real runs decide this", remedy, path=f"--set {name}")
    scenario = load_scenario({}, settings)
    if scenario.section(SchedulerSection).policy == RECORDED:
        raise scenario.placed(InputError("a generated workload has no record", "leave it out"), "scheduler", "policy")
    scheduler_of(scenario, [])


def fit_on(experiment: Experiment, real: Sequence[Play], held: Mapping[str, Any]) -> Settings:
    """`real` are the runs of the first workload. The result is settings of a scenario, `held` among them."""
    if experiment.campaign is None and (name := next((it for it in held if it.startswith("harvest.")), None)):
        raise InputError("this validation has no campaign", "leave it out", path=f"--set {name}")
    delays, launch_s = _delays(experiment, real, held)
    # Both schedulers keep bundles behind the queue. A workload with little queueing could not show that.
    fit = delays | (
        {"harvest.behind_queue": True, "harvest.start_delay": _text(launch_s)} if experiment.campaign else {}
    )
    with TemporaryDirectory(prefix="fallow-") as scratch:
        trials = _Trials(experiment, real, held, Path(scratch))
        if "scheduler.policy" not in held:
            fit = trials.nearest_starts(fit, _policies(experiment)) | fit
        if experiment.campaign:
            choices = ({"harvest.start_delay": _text(factor * launch_s)} for factor in _START_DELAY_FACTORS)
            fit |= min(choices, key=lambda choice: trials.harvest_error(fit | choice))
    return fit | dict(held)


def _delays(experiment: Experiment, real: Sequence[Play], held: Mapping[str, Any]) -> tuple[Settings, float]:
    """With the time that a job takes to start on idle cores. What both latencies have in common is the start's."""
    found = latencies_of(real, experiment.cores)
    until_pass_s = load_scenario({}, held).section(DelaysSection).pass_s / 2
    submission_s, cleanup_s = (max(0.0, it - until_pass_s) for it in (found.after_submission_s, found.after_end_s))
    start_s = min(submission_s, cleanup_s)
    delays_s = {"submission": submission_s - start_s, "start": start_s, "cleanup": cleanup_s - start_s}
    delays_s |= {"preemption": found.preemption_s} if experiment.campaign else {}
    return {f"delays.{name}": _text(it) for name, it in delays_s.items()}, found.after_submission_s


def _policies(experiment: Experiment) -> list[tuple[Settings, float]]:
    """Each with the weight of its error."""
    own = {"scheduler.policy": experiment.kind}
    if experiment.backfill_period_s:
        own["scheduler.period"] = _text(experiment.backfill_period_s)
    others = [({"scheduler.policy": name}, 1.0) for name in ("easy", "conservative", "fcfs")]
    return [(own, _CLEARLY_NEARER), *others] if experiment.kind in BUILT_IN_SCHEDULERS else others


class _Trials:
    """Simulations of each real run with its own submissions and run times, so that only the scheduler differs."""

    def __init__(self, experiment: Experiment, real: Sequence[Play], held: Mapping[str, Any], folder: Path) -> None:
        self._experiment, self._real, self._held = experiment, real, dict(held)
        planned = experiment.workloads[0]
        as_played = [
            replace(
                planned,
                jobs=[
                    replace(job, submit_s=it.submit_s, run_s=it.end_s - it.start_s)
                    for job, it in zip(planned.jobs, play.jobs, strict=True)
                ],
            )
            for play in real
        ]
        self._twins = [Twin(replace(experiment, workloads=[it]), 0, folder / str(n)) for n, it in enumerate(as_played)]

    def nearest_starts(self, fit: Settings, choices: Iterable[tuple[Settings, float]]) -> Settings:
        def error_s(choice: Settings) -> float:
            pairs = (zip(real.jobs, it.jobs, strict=True) for real, it in self._pairs(fit | choice))
            return fmean(abs(real.start_s - simulated.start_s) for jobs in pairs for real, simulated in jobs)

        return min(choices, key=lambda choice: choice[1] * error_s(choice[0]))[0]

    def harvest_error(self, fit: Settings) -> float:
        shares = [[figures_of(it, self._experiment).useful_share or 0.0 for it in pair] for pair in self._pairs(fit)]
        return abs(fmean(real - simulated for real, simulated in shares))

    def _pairs(self, fit: Settings) -> list[tuple[Play, Play]]:
        return [(real, twin.play(fit | self._held)) for real, twin in zip(self._real, self._twins, strict=True)]


def _text(duration_s: float) -> str:
    return f"{round(duration_s, 2):g}s"
