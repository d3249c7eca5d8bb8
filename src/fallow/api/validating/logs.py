"""Compare the waits that a site's log records with those of its simulation."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from fallow.api.simulating.simulations import prepare, simulate
from fallow.formats import validation_folder as stored
from fallow.formats.scenarios.scenario import Scenario, load_scenario
from fallow.formats.scenarios.sections import SchedulerSection, WorkloadSection
from fallow.formats.text import display_name
from fallow.formats.writing import replacing
from fallow.model.errors import InputError
from fallow.model.jobs import Run, Schedule
from fallow.report.runs import Floats, load_runs
from fallow.report.validation.document import write_log_page
from fallow.sim.building import NoRecordedStarts
from fallow.sim.schedulers import RECORDED

_FEWEST_JOBS = 6
_CLOSE_S, _CLOSE_FACTOR = 60.0, 2.0
_SIZE_CLASS_RATIO = 4
# Past this many cores or jobs, conservative backfilling takes minutes.
_MOST_CONSERVATIVE_CORES, _MOST_CONSERVATIVE_JOBS = 1024, 100_000
_NOTE = (
    "A log does not hold its site's priorities, limits, holds, dependencies or reservations. Waits that come from them"
    " are missing from the simulation."
)


def compare_log(file: str, settings: Mapping[str, Any], folder: Path, plot_format: str) -> dict[str, Any]:
    """The policy and the delay of a submission are fitted on the first third of the jobs, and the rest judge them."""
    scenario = _checked(file, settings)
    stored.check_is_free_for_a_log(folder)
    own = {name: value for name, value in settings.items() if not name.startswith(("scheduler.", "delays."))}
    _check_starts(file, scenario, own)
    replay = simulate(_replay_of(scenario), own, out=folder / "recorded").schedule
    submits_s = sorted(run.job.submit_s for run in replay.runs)
    judged_from_s = submits_s[len(submits_s) // 3]
    fit = _fit(file, scenario, settings, replay, judged_from_s)
    outcome = simulate(file, {**settings, **fit}, out=folder / "simulated")
    submit_s, cores, recorded_s, simulated_s = _waits(outcome.schedule.runs)
    judged = submit_s >= judged_from_s
    if not judged.any():
        raise InputError("this scheduler runs none of the later jobs", "choose another", path=file)
    groups = [("first third (fit)", ~judged, False), ("the rest", judged, False)]
    least = 1
    while least <= cores.max():
        most = min(_SIZE_CLASS_RATIO * least - 1, int(cores.max()))
        name = f"  of {least:,}{f' to {most:,}' * (most > least)} core{'s' * (most > 1)}"
        groups.append((name, judged & (cores >= least) & (cores <= most), True))
        least *= _SIZE_CLASS_RATIO
    low_s, high_s = np.minimum(recorded_s, simulated_s)[judged], np.maximum(recorded_s, simulated_s)[judged]
    varies = np.ptp(recorded_s[judged]) and np.ptp(simulated_s[judged])
    result = {
        "log": display_name(file),
        "fit": fit,
        "judged_from_s": judged_from_s,
        "groups": [
            {
                "name": name,
                "is_size_class": is_size_class,
                "jobs": int(chosen.sum()),
                "recorded": _summary(recorded_s[chosen]),
                "simulated": _summary(simulated_s[chosen]),
            }
            for name, chosen, is_size_class in groups
            if chosen.any()
        ],
        "close_share": float(np.mean(high_s <= np.maximum(low_s + _CLOSE_S, low_s * _CLOSE_FACTOR))),
        "rank_correlation": float(spearmanr(recorded_s[judged], simulated_s[judged]).statistic) if varies else None,
        "notes": [*(note for note in outcome.result["notes"] if RECORDED not in note), _NOTE],
    }
    write_log_page(result, load_runs([folder / "recorded", folder / "simulated"]), folder, plot_format)
    with replacing(folder / stored.RESULT_FILE) as text:
        text.write(json.dumps(result, indent=2) + "\n")
    return result


def _checked(file: str, settings: Mapping[str, Any]) -> Scenario:
    if not Path(file).is_file():
        cause = "this is read several times, so it must be a file" if file == "-" else "there is no such file or folder"
        raise InputError(cause, "give a log, or the folder of a validation", path=file)
    scenario = load_scenario(file, settings)
    if not scenario.section(WorkloadSection).file:
        raise InputError("this scenario has no log", 'add [workload] with file = "site.swf"', path=file)
    for name in filter(scenario.has, ("harvest", "campaign", "power", "protocol")):
        raise scenario.placed(InputError(f"[{name}] is not in the log", "leave it out"), name)
    if scenario.section(SchedulerSection).policy == RECORDED:
        error = InputError("this would compare the log with itself", "choose a scheduler, or leave it out")
        raise scenario.placed(error, "scheduler", "policy")
    return scenario


def _check_starts(file: str, scenario: Scenario, settings: Mapping[str, Any]) -> None:
    try:
        jobs = prepare(_replay_of(scenario), settings).jobs_left
    except NoRecordedStarts:
        cause = "this does not record when its jobs started, so it has no waits to compare with"
        raise InputError(cause, "give a sacct dump, or an SWF log with wait times", path=file) from None
    if jobs < _FEWEST_JOBS:
        raise InputError(f"fewer than {_FEWEST_JOBS} jobs have a recorded start", "give a longer log", path=file)


def _replay_of(scenario: Scenario) -> dict[str, Any]:
    kept = {name: it for name, it in scenario.resolved().items() if name in ("seed", "platform", "workload")}
    return kept | {"scheduler": {"policy": RECORDED}}


def _fit(
    file: str, scenario: Scenario, settings: Mapping[str, Any], replay: Schedule, judged_from_s: float
) -> dict[str, Any]:
    """The policy whose mean wait is nearest, and the usual recorded wait of the jobs that it starts at once."""
    policies = [scenario.section(SchedulerSection).policy]
    if not scenario.has("scheduler"):
        is_small = replay.platform.cores <= _MOST_CONSERVATIVE_CORES and len(replay.runs) <= _MOST_CONSERVATIVE_JOBS
        policies += ["fcfs", *["conservative"] * is_small]
    first_s = 0.0 if replay.window_s else min(run.job.submit_s for run in replay.runs)
    window = {"workload.length": f"{max(judged_from_s - first_s, 0.001):f}s"}
    tried = {
        it: _waits(simulate(file, {**settings, **window, "scheduler.policy": it}).schedule.runs) for it in policies
    }
    policy = min(policies, key=lambda it: abs(float((tried[it][3] - tried[it][2]).sum())))
    fit: dict[str, Any] = {"scheduler.policy": policy}
    _, _, recorded_s, simulated_s = tried[policy]
    if not scenario.has("delays") and (at_once_s := recorded_s[simulated_s == 0]).size:
        fit["delays.submission"] = f"{max(0, round(np.median(at_once_s)))}s"
    return fit


def _waits(runs: Sequence[Run]) -> Floats:
    """Rows of the jobs' submissions, cores, recorded waits and simulated waits."""
    rows = [
        (job.submit_s, job.cores, job.start_s - job.submit_s, run.start_s - job.submit_s)
        for run in runs
        if (job := run.job).start_s is not None and not run.lost_attempt
    ]
    return np.array(rows, dtype=float).reshape(-1, 4).T


def _summary(waits_s: Floats) -> dict[str, float]:
    median_s, most_s = np.quantile(waits_s, (0.5, 0.9)).tolist()
    return {"mean_wait_s": float(waits_s.mean()), "p50_wait_s": median_s, "p90_wait_s": most_s}
