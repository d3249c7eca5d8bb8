"""The grid of Poquet's thesis (2017), run as a sweep."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fallow.api.campaigns.following import OnProgress
from fallow.api.campaigns.options import CampaignOptions
from fallow.api.simulating.reports import check_plot_format
from fallow.api.simulating.sweeps import Plan, Point, run_plan
from fallow.model.errors import InputError
from fallow.model.status import CampaignStatus
from fallow.policies.power.thesis_grid import thesis_settings

# The thesis kept only the jobs that end within their requested time.
THESIS_SETTINGS: dict[str, Any] = {"workload.overrun": "drop"}


def thesis_grid(
    logs: Sequence[str | os.PathLike[str]],
    *,
    first: int | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] = "power-grid",
    plot_format: str = "png",
    campaign: CampaignOptions | None = None,
    on_progress: OnProgress | None = None,
) -> tuple[CampaignStatus, list[str]]:
    """Simulate `auto` and each of the thesis's settings on each log, write the page, and return its findings.

    `first` runs only so many of the settings, which are a fair sample. The same call again resumes.
    """
    from fallow.report.power_grid import GridRun, write_grid

    check_plot_format(plot_format)
    names = [Path(log).name for log in logs]
    if not logs or len(set(names)) < len(names):
        raise InputError("the grid needs logs of different names", "give each once, such as KTH-SP2 and SDSC-SP2")
    grid = [{"policy": "auto"}, *thesis_settings()]
    planned = [(log, setting) for setting in grid for log in logs]
    points: list[Point] = [
        {"workload.file": os.path.abspath(log), "power": as_table(setting)} for log, setting in planned
    ]
    most_runs = len(points) if first is None else (first + 1) * len(logs)
    plan = Plan({}, {**THESIS_SETTINGS, **(settings or {})}, points, most_runs=most_runs)
    status, runs = run_plan(plan, Path(out), "power-grid", (), campaign or CampaignOptions(), on_progress)
    places = {tuple(point.items()): place for point, place in zip(points, planned, strict=True)}
    done = [
        GridRun(Path(log).name, setting, run.result)
        for run in runs
        for log, setting in [places[tuple(run.point.items())]]
    ]
    return status, write_grid(Path(out), done, plot_format) if done else []


def as_table(setting: Mapping[str, str]) -> str:
    """Settings differ in their keys, so each gives the whole section."""
    is_bare = ("period_only", "future_switches", "share")
    return (
        "{" + ", ".join(f"{key} = {it}" if key in is_bare else f'{key} = "{it}"' for key, it in setting.items()) + "}"
    )
