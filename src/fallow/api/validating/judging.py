"""Fit the simulator on a validation's first workload, and compare it with the real runs of all."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

import msgspec
import tomli_w

from fallow.api.validating.fitting import fit_on
from fallow.api.validating.twin import FIXED_TIME, MODELS, Twin
from fallow.formats import validation_folder as stored
from fallow.formats.writing import replacing
from fallow.model.errors import InputError
from fallow.model.units import counted
from fallow.model.validation import RUNS, Experiment, Play
from fallow.report.validation.document import write_page
from fallow.report.validation.figures import compare, figures_of, run_time_error

_FIT_HEAD = "# Fitted by fallow validate. Add these sections to a scenario of the same cluster.\n"


def judge(folder: Path, settings: Mapping[str, Any], plot_format: str) -> dict[str, Any]:
    """Submits nothing. `settings` are held as given, and the others are fitted."""
    experiment = stored.read_experiment(folder)
    real = _real_runs(folder, experiment)
    fit = fit_on(experiment, real[0], settings)
    models = MODELS if experiment.profiles else (FIXED_TIME,)
    workloads, charts = [], []
    for number, plays in real.items():
        its_folder = stored.workload_folder(folder, number)
        simulated = {it: Twin(experiment, number, its_folder, it).play(fit, out=its_folder / it) for it in models}
        workloads.append(_compared(experiment, number, plays, simulated))
        titles = {"Simulated" + f", {model}" * (len(models) > 1): play for model, play in simulated.items()}
        charts.append({f"Real run {run}": play for run, play in zip(RUNS, plays, strict=True)} | titles)
    result = {
        "cluster": experiment.cluster,
        "kind": experiment.kind,
        "nodes": experiment.nodes,
        "cores": experiment.cores,
        "campaign": msgspec.to_builtins(experiment.campaign),
        "fit": fit,
        "profiles": [msgspec.to_builtins(it) | {"share": it.share} for it in experiment.profiles],
        "workloads": workloads,
        "bias": {model: _bias([it["simulated"][model] for it in workloads[1:]]) for model in models},
        "notes": _notes(experiment, real),
    }
    write_page(result, charts, folder, plot_format)
    sections: dict[str, dict[str, Any]] = {}
    for name, value in fit.items():
        sections.setdefault(name.partition(".")[0], {})[name.partition(".")[2]] = value
    for name, text in (
        (stored.FIT_FILE, _FIT_HEAD + tomli_w.dumps(sections)),
        (stored.RESULT_FILE, json.dumps(result, indent=2) + "\n"),
    ):
        with replacing(folder / name) as file:
            file.write(text)
    return result


def _real_runs(folder: Path, experiment: Experiment) -> dict[int, list[Play]]:
    """Of the workloads that have both."""
    real = {}
    for number in range(len(experiment.workloads)):
        plays = [play for run in RUNS if (play := stored.read_play(folder, experiment, number, run))]
        if len(plays) == len(RUNS):
            real[number] = plays
    if 0 not in real:
        raise InputError("the first workload has not been played twice", "add --resume", path=folder)
    return real


def _compared(experiment: Experiment, number: int, real: list[Play], simulated: Mapping[str, Play]) -> dict[str, Any]:
    figures = [figures_of(play, experiment) for play in real]
    return {
        "number": number + 1,
        "seed": experiment.workloads[number].seed,
        "jobs": len(real[0].jobs),
        "is_fitted_on": number == 0,
        "real": [asdict(it) for it in figures],
        "simulated": {
            model: compare(figures, figures_of(play, experiment)) | {"run_time_error": run_time_error(real, play)}
            for model, play in simulated.items()
        },
    }


def _bias(judged: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    names = [name for name in ("makespan", "mean_wait", "harvest") if judged and name in judged[0]]
    return {name: fmean(it[name]["error"] for it in judged) for name in names}


def _notes(experiment: Experiment, real: Mapping[int, list[Play]]) -> list[str]:
    notes = [
        f"Run {run} of workload {number + 1} shared the nodes with at least {counted(play.others_jobs, 'other job')},"
        " which the simulation lacks."
        for number, plays in real.items()
        for run, play in zip(RUNS, plays, strict=True)
        if play.others_jobs
    ]
    if missing := len(experiment.workloads) - len(real):
        notes.append(f"{counted(missing, 'workload')} had yet to be played twice. --resume does that.")
    if not experiment.profiles:
        notes.append(
            "These jobs sleep, so the fixed-time and parallel-task models are the same. To measure your programs'"
            " profiles and compare the two, add --program COMMAND."
        )
    elif experiment.campaign and experiment.cores_per_node > 1:
        notes.append("The parallel-task model has hosts of one core, so its bundles are narrower than the real ones.")
    return notes
