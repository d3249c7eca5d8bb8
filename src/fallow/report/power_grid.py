"""The page on the thesis's grid: its trade-off plots, whole and by month, and what they show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, PercentFormatter

from fallow.formats.safe_csv import write_table
from fallow.formats.writing import replacing
from fallow.model.units import counted
from fallow.policies.power.thesis_grid import FAMILIES, KEYS, family_of
from fallow.report.drawing import colour_of, house_style, new_figure, save_plot, shortened
from fallow.report.page import Page
from fallow.report.sweep import PAGE_FILE, RUNS_FILE

MONTHS_FILE = "months.csv"
_FIGURES = ("joules", "mean_wait_s", "mean_bounded_slowdown", "switches")
# Months with fewer jobs, as at a log's ends, say nothing about a policy.
_FEWEST_JOBS = 300
# Points that wait longer, over EASY's wait, are left out of the close-up.
_CLOSE_UP_WAIT = 1.25
# Up to this, a setting counts as costing no waiting.
CLOSE_WAIT = 1.05
_STYLES: dict[str, dict[str, Any]] = {
    family: {"color": colour_of(colour), "marker": marker, "s": size, "zorder": layer, "linewidths": 0}
    for family, colour, marker, size, layer in zip(
        FAMILIES,
        (6, 4, 1, 5, 0, 2, 3, 6),
        "Pss^^oo*",
        (70, 22, 22, 18, 18, 12, 12, 150),
        (5, 4, 4, 3, 3, 2, 2, 6),
        strict=True,
    )
}


@dataclass(frozen=True)
class GridRun:
    log: str
    setting: Mapping[str, str]
    result: Mapping[str, Any]

    @property
    def whole(self) -> Mapping[str, Any]:
        return {**self.result, **self.result["energy"]}

    @property
    def months(self) -> Sequence[Mapping[str, Any]]:
        return list(self.result["energy"].get("months", ()))


class GridPoint(NamedTuple):
    """A run or one of its months, against plain EASY's."""

    family: str
    saving: float
    wait: float
    slowdown: float
    switches: float
    worst_month_wait: float | None = None


def write_grid(folder: Path, runs: Sequence[GridRun], plot_format: str) -> list[str]:
    """Write the tables, the plots and the page. Returns the findings in words."""
    _write_tables(folder, runs)
    wholes, months = points_by_log(runs)
    findings = [f"{log}: {finding}" for log, points in wholes.items() for finding in _findings(points)]
    page = Page("Energy against performance: the thesis's grid")
    for finding in findings:
        page.paragraph(finding)
    close_ups = {log: [point for point in points if point.wait <= _CLOSE_UP_WAIT] for log, points in wholes.items()}
    plots = (
        ("tradeoffs", "All trade-offs", wholes, True),
        ("tradeoffs-close", "The most interesting: at most a quarter more waiting than EASY", close_ups, False),
        ("tradeoffs-months", "By month: each run's slices of 30 days, against EASY's same slice", months, True),
    )
    with house_style():
        for name, title, by_log, is_wide in plots:
            if any(by_log.values()):
                page.heading(title)
                page.image(save_plot(draw_tradeoffs(by_log, is_wide=is_wide), folder / f"{name}.{plot_format}"), title)
    for log, points in wholes.items():
        page.heading(f"Families on {log}")
        page.table(*_family_table(points, months[log]))
    with replacing(folder / PAGE_FILE) as file:
        file.write(page.html())
    return findings


def points_by_log(runs: Sequence[GridRun]) -> tuple[dict[str, list[GridPoint]], dict[str, list[GridPoint]]]:
    """Those of the whole runs, in order, and those of their months."""
    easy = {run.log: run for run in runs if family_of(run.setting) == "EASY"}
    wholes: dict[str, list[GridPoint]] = {log: [] for log in easy}
    months: dict[str, list[GridPoint]] = {log: [] for log in easy}
    for run in runs:
        if base := easy.get(run.log):
            pairs = zip(run.months, base.months, strict=False)
            own = [_point(run, month, its_base) for month, its_base in pairs if its_base["jobs"] >= _FEWEST_JOBS]
            worst = max((month.wait for month in own), default=None)
            wholes[run.log].append(_point(run, run.whole, base.whole)._replace(worst_month_wait=worst))
            months[run.log] += own
    return wholes, months


def _point(run: GridRun, own: Mapping[str, Any], easy: Mapping[str, Any]) -> GridPoint:
    return GridPoint(
        family_of(run.setting),
        1 - own["joules"] / (easy["joules"] or 1),
        max(1.0, own["mean_wait_s"]) / max(1.0, easy["mean_wait_s"]),
        max(1.0, own["mean_bounded_slowdown"]) / max(1.0, easy["mean_bounded_slowdown"]),
        own["switches"],
    )


def _findings(points: Sequence[GridPoint]) -> list[str]:
    grid = [point for point in points if point.family != "auto"]
    best = max((point for point in grid if point.wait <= CLOSE_WAIT), key=lambda point: point.saving)
    findings = [
        f"of {counted(len(grid), 'setting')}, the best within 5% of EASY's mean wait saves {best.saving:.1%}"
        f" ({best.family}, with {best.switches:,.0f} switches)."
    ]
    for auto in (point for point in points if point.family == "auto"):
        better = sum(it.saving > auto.saving and it.wait < auto.wait and it.switches < auto.switches for it in grid)
        findings.append(
            f"auto saves {auto.saving:.1%}, with {auto.wait:.3f} times EASY's mean wait and {auto.switches:,.0f}"
            f" switches. Settings that beat it on all three: {better}."
        )
    return findings


def _family_table(wholes: Sequence[GridPoint], months: Sequence[GridPoint]) -> tuple[list[str], list[list[str]]]:
    header = ["Family", "Runs", "Energy saved", "Wait over EASY's", "Slowdown over EASY's", "Switches"]
    rows = []
    for family in FAMILIES:
        if own := [point for point in wholes if point.family == family]:
            forms = ("{:.1%}", "{:.2f}", "{:.2f}", "{:,.0f}")
            spreads = [_spread([point[column] for point in own], form) for column, form in enumerate(forms, start=1)]  # type: ignore[misc]
            waits = [point.wait for point in months if point.family == family]
            rows.append([family, str(len(own)), *spreads, *([f"{max(waits):.2f}"] if waits else [])])
    return header + ["Worst month's wait"] * bool(months), rows


def _spread(values: Sequence[float], form: str) -> str:
    """The median, and the range if there is one."""
    low, middle, high = (form.format(pick(values)) for pick in (min, median, max))
    return middle if low == high else f"{middle} ({low} to {high})"


def draw_tradeoffs(by_log: Mapping[str, Sequence[GridPoint]], *, is_wide: bool) -> Figure:
    figure = new_figure(0.6 + 3.3 * len(by_log))
    rows = figure.subplots(len(by_log), 3, sharey="row", squeeze=False)
    legend: dict[str, Artist] = {}
    labels = ("Mean wait, over EASY's", "Mean bounded slowdown, over EASY's", "Switches")
    for panels, (log, points) in zip(rows, by_log.items(), strict=True):
        is_crowded = len(points) > 1000
        for column, (axes, label) in enumerate(zip(panels, labels, strict=True), start=2):
            for family, style in _STYLES.items():
                if own := [point for point in points if point.family == family]:
                    size = {"s": style["s"] / 3, "alpha": 0.6, "rasterized": True} if is_crowded else {}
                    legend[family] = axes.scatter([it[column] for it in own], [it.saving for it in own], **style | size)
            if is_wide and label != "Switches":
                axes.set_xscale("log", base=2)
            axes.xaxis.set_major_formatter(
                FuncFormatter(lambda it, _: f"{it / 1000:g}k" if it >= 1000 else f"{it:.4g}")
            )
            axes.set_xlabel(label)
            axes.grid()
        panels[0].set(ylabel="Energy saved", title=shortened(log))
        panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(list(legend.values()), list(legend), loc="outside upper center", ncols=len(FAMILIES))
    return figure


def _write_tables(folder: Path, runs: Sequence[GridRun]) -> None:
    def named(run: GridRun) -> list[Any]:
        return [run.log, family_of(run.setting), *map(run.setting.get, KEYS)]

    figures = (*_FIGURES, "jobs", "jobs_waiting_for_boot")
    write_table(
        folder / RUNS_FILE,
        ["log", "family", *KEYS, *figures],
        [[*named(run), *map(run.whole.get, figures)] for run in runs],
    )
    write_table(
        folder / MONTHS_FILE,
        ["log", "family", *KEYS, "month", *figures[:-1]],
        [
            [*named(run), number, *map(it.get, figures[:-1])]
            for run in runs
            for number, it in enumerate(run.months, start=1)
        ],
    )
