"""A grid of scenario settings and seeds, run as a campaign."""

import dataclasses
import hashlib
import itertools
import json
import logging
import math
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import tomli_w

from fallow.api.campaigns import results, steering, watching
from fallow.api.campaigns.following import OnProgress
from fallow.api.campaigns.options import CampaignOptions
from fallow.api.simulating.reports import check_plot_format
from fallow.api.simulating.simulations import ScenarioSource, blank_result, input_files
from fallow.formats.scenarios.power_settings import power_policy_of
from fallow.formats.scenarios.scenario import Scenario, load_scenario, parse_value
from fallow.formats.writing import replacing
from fallow.model.errors import InputError, unknown_name
from fallow.model.limits import MAX_RUNS
from fallow.model.status import CampaignStatus
from fallow.report.metrics import metrics_of
from fallow.report.sweep import PAGE_FILE, RUNS_FILE, TABLE_FILE, SweepRow, SweepRun, axes_of, rows_of
from fallow.sim.schedulers import scheduler_of

log = logging.getLogger("fallow")

_MOST_NOTES = 10
# A variable, not part of the command, so that a sweep can be resumed from another installation.
_PYTHON_VARIABLE = "FALLOW_SWEEP_PYTHON"

# The varied settings, as the command line would give them.
Point = dict[str, str]


@dataclass(frozen=True)
class Sweep:
    """A sweep's campaign, its results, and the folder of its tables."""

    status: CampaignStatus
    # One for each point of the grid that has a result.
    rows: list[SweepRow]
    folder: Path


@dataclass(frozen=True)
class Plan:
    """What a sweep runs: the scenario with its settings, at each point, with so many seeds."""

    source: ScenarioSource
    settings: Mapping[str, Any]
    points: list[Point]
    seeds: int = 1
    # Only the first so many runs, for now.
    most_runs: int = MAX_RUNS


def sweep(
    source: ScenarioSource,
    vary: Mapping[str, Sequence[object]],
    *,
    seeds: int = 1,
    settings: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] = "sweep",
    axes: tuple[str | None, str | None] = (None, None),
    plot_format: str = "png",
    campaign: CampaignOptions | None = None,
    on_progress: OnProgress | None = None,
) -> Sweep:
    """Simulate every combination of `vary`, each with `seeds` seeds from the scenario's on, and write the tables.

    `campaign` gives the cluster, resources and name. The same call again resumes, and redoes no finished run.
    An axis that is None follows the first varied setting.
    """
    check_plot_format(plot_format)
    folder, points = Path(out), _grid(vary, seeds)
    title = "scenario" if isinstance(source, Mapping) else Path(source).name
    plan = Plan(source, settings or {}, points, seeds)
    status, runs = run_plan(plan, folder, title, list(filter(None, axes)), campaign or CampaignOptions(), on_progress)
    rows = rows_of(runs)
    if rows:
        from fallow.report.sweep_document import write_sweep

        write_sweep(folder, title, runs, rows, axes_of(rows, axes), plot_format)
    if rows and seeds > 1 and not any(value.margin for row in rows for value in row.estimates.values()):
        log.warning("every seed gave the same result: only generated jobs and random failures depend on it")
    return Sweep(status, rows, folder)


def run_plan(
    plan: Plan,
    folder: Path,
    title: str,
    metrics: Sequence[str],
    campaign: CampaignOptions,
    on_progress: OnProgress | None,
) -> tuple[CampaignStatus, list[SweepRun]]:
    """Run or resume the campaign, and return the runs that have a result. Each will have these `metrics`."""
    base, fingerprint = _checked_base(plan.source, plan.settings, plan.points, metrics)
    # Tasks read this copy, so that editing the scenario meanwhile cannot mix two versions.
    copy = _write_copy(base, folder.absolute() / f"scenario-{fingerprint}.toml")
    status = steering.run(_campaign(campaign, title, copy, plan, base["seed"]), on_progress=on_progress)
    planned = [(point, seed) for seed in range(base["seed"], base["seed"] + plan.seeds) for point in plan.points]
    runs = [
        SweepRun(point, seed, json.loads(task["output"]))
        for (point, seed), task in zip(planned, results.results(status.name), strict=False)
        if task["state"] == "done" and task["output"] and not task["output_is_cut"]
    ]
    for note in itertools.islice(dict.fromkeys(note for run in runs for note in run.result["notes"]), _MOST_NOTES):
        log.info("Note: %s", note)
    return status, runs


def parse_grid(assignments: Sequence[str]) -> dict[str, list[str]]:
    """From `section.key=a,b,c`. Commas within brackets or quotes belong to the value."""
    grid: dict[str, list[str]] = {}
    for assignment in assignments:
        name, _, text = assignment.partition("=")
        values, depth = [""], 0
        for token in re.findall(r""""[^"]*"|'[^']*'|.""", text, re.DOTALL):
            depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
            if token == "," and depth <= 0:
                values.append("")
            else:
                values[-1] += token
        if not all(value.strip() for value in values):
            remedy = "write section.key=a,b,c, such as scheduler.policy=fcfs,easy"
            raise InputError(f"{assignment!r} lacks a value", remedy, path="--vary")
        grid.setdefault(name.strip(), []).extend(value.strip() for value in values)
    return grid


def _grid(vary: Mapping[str, Sequence[object]], seeds: int) -> list[Point]:
    if "seed" in vary:
        raise InputError("the seed is not a setting to compare", "give --seeds N", path="--vary")
    texts = {name: list(dict.fromkeys(map(_as_typed, values))) for name, values in vary.items()}
    runs = seeds * math.prod(map(len, texts.values()))
    if not 1 <= runs <= MAX_RUNS:
        raise InputError(f"a sweep has 1 to {MAX_RUNS:,} runs, not {runs:,}", "change --seeds or --vary")
    return [dict(zip(texts, values, strict=True)) for values in itertools.product(*texts.values())]


def _as_typed(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{json.dumps(key)} = {json.dumps(item)}" for key, item in value.items()) + "}"
    return json.dumps(value) if isinstance(value, bool | list) else str(value)


def _checked_base(
    source: ScenarioSource, settings: Mapping[str, Any], points: list[Point], metrics: Sequence[str]
) -> tuple[dict[str, Any], str]:
    """The scenario that the tasks start from, and a digest of all that their results depend on.

    Every point is checked now, so that a slip costs no cluster time.
    """

    def parsed(point: Point) -> dict[str, Any]:
        return {name: parse_value(text) for name, text in point.items()}

    try:
        first = load_scenario(source, {**settings, **parsed(points[0])})
        files = set(input_files(first))
        if "scheduler.policy" not in points[0]:
            # Drops the keys that were meant for the scenario's own policy.
            scheduler_of(first, notes=[])
        base = first.resolved()
        for point in points:
            scenario = Scenario(None, base, parsed(point))
            scheduler_of(scenario, notes=[])
            power_policy_of(scenario, notes=[])
            files.update(input_files(scenario))
        digest = hashlib.sha256(repr((version("fallow"), base, points, os.getcwd())).encode(errors="backslashreplace"))
        for path in sorted(files):
            if not path.is_file():
                raise InputError("this is not a file that every run can read", "check the path", path=path)
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        known = dict(metrics_of(blank_result(Scenario(None, base, parsed(points[0])))))
    except InputError as error:
        if (name := (error.path or "").removeprefix("--set ")) in points[0]:
            error.path = f"--vary {name}"
        raise
    for name in metrics:
        if name not in known:
            raise unknown_name("metric", name, known)
    return base, digest.hexdigest()[:8]


def _write_copy(base: dict[str, Any], path: Path) -> Path:
    folder = path.parent
    is_ours = any(folder.glob(f"scenario-{'[0-9a-f]' * 8}.toml"))
    for name in () if is_ours else (TABLE_FILE, RUNS_FILE, PAGE_FILE):
        if (folder / name).exists():
            raise InputError("the results would overwrite this file", "give --out another folder", path=folder / name)
    with replacing(path) as file:
        file.write(tomli_w.dumps(base))
    return path


def _campaign(options: CampaignOptions, title: str, copy: Path, plan: Plan, first_seed: int) -> CampaignOptions:
    """Seeds change slowest, so that more of them only add tasks."""
    points = plan.points
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", title.partition(".")[0])[:30]
    name = options.name or f"sweep-{stem}-{hashlib.sha256(os.fsencode(copy)).hexdigest()[:8]}"
    tasks_before = next((status.tasks.total for status in watching.statuses() if status.name == name), 0)
    tasks = [
        {"scenario": os.fspath(copy), "seed": seed}
        | {f"setting{number}": f"{key}={value}" for number, (key, value) in enumerate(point.items(), start=1)}
        for seed in range(first_seed, first_seed + max(plan.seeds, tasks_before // len(points)))
        for point in points
    ][: max(plan.most_runs, tasks_before)]
    changes = "".join(f" --set {{setting{number}}}" for number in range(1, len(points[0]) + 1))
    return dataclasses.replace(
        options,
        name=name,
        # -P keeps the user's own files from shadowing modules.
        command=f'"${_PYTHON_VARIABLE}" -P -m fallow simulate {{scenario}} --json --seed {{seed}}{changes}',
        values=tasks,
        env={_PYTHON_VARIABLE: sys.executable, **(options.env or {})},
    )
