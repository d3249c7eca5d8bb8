"""The pages of a validation: real runs above simulated ones, or a log above its simulation."""

from collections.abc import Mapping, Sequence
from heapq import heappop, heappush
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from fallow.formats.writing import replacing
from fallow.model.units import counted, format_duration
from fallow.model.validation import Play
from fallow.report.document import GANTT, period_of
from fallow.report.drawing import Period, colour_of, house_style, new_figure, save_plot
from fallow.report.gantt import draw_gantt
from fallow.report.harvested import USEFUL, WASTED, Harvested, Work
from fallow.report.page import Page
from fallow.report.plots import draw_distributions
from fallow.report.runs import Blocks, SavedRun
from fallow.report.validation import tables

PAGE_FILE = "report.html"
_WAIT_BINS = 60
_RULE = (
    "Differences are relative to the mean of the real runs. A makespan agrees within 3%, a mean wait within 10% or the"
    " difference between the real runs, and a harvest within 5 points. The useful harvest is the time of the tasks"
    " that finished, as a share of the core time that normal jobs left."
)
_MODELS = (
    "A fixed-time job takes as long as its program did alone. A parallel task also needs its share of one bottleneck,"
    " which a crowd of copies measured, and slows down when that is full."
)
_CHARTS = (
    "A job is drawn from the start to the end of its command, on the lowest free cores; which ones it really had is"
    " not recorded. Best-effort work is stacked on the idle cores."
)


def write_page(result: Mapping[str, Any], plays: Sequence[Mapping[str, Play]], folder: Path, plot_format: str) -> None:
    """`plays` has each workload's runs, by their titles."""
    page = Page(f"Validation: {result['cluster']}")
    page.table([], _setting_rows(result))
    for model in result["bias"]:
        page.heading("Real and simulated" + f": {model} jobs" * (len(result["bias"]) > 1))
        page.paragraph(tables.verdict(result, model))
        page.table(*tables.comparison_table(result, model))
    for text in (_RULE, *result["notes"]):
        page.paragraph(text)
    if result["profiles"]:
        page.heading("Job profiles")
        page.paragraph(_MODELS)
        page.table(*tables.profile_table(result))
        page.heading("The two models against the real runs")
        page.table(*tables.model_table(result))
    with house_style():
        for workload, by_title in zip(result["workloads"], plays, strict=True):
            title = f"Workload {workload['number']}"
            page.heading(title + ", on which the delays were fitted" * workload["is_fitted_on"])
            page.paragraph(_CHARTS)
            period = Period(0.0, max(job.end_s for play in by_title.values() for job in play.jobs))
            figure = draw_gantt([_as_run(*item, result["cores"]) for item in by_title.items()], period)
            page.image(save_plot(figure, folder / "plots" / f"gantt-{workload['number']}.{plot_format}"), title)
    with replacing(folder / PAGE_FILE) as file:
        file.write(page.html())


def write_log_page(result: Mapping[str, Any], runs: Sequence[SavedRun], folder: Path, plot_format: str) -> None:
    """`runs` are the log as recorded, and as simulated."""
    page, plots, period = Page(f"Validation: {result['log']}"), folder / "plots", period_of(runs, None, None)
    page.paragraph(f"Fitted on the first third of the jobs: {tables.fit_in_words(result)}.")
    page.table(*tables.log_table(result))
    for text in (tables.log_verdict(result), *result["notes"]):
        page.paragraph(text)
    with house_style():
        for name, title, figure in (
            ("waits", "Mean wait, by time of submission", _draw_waits(runs, period, result["judged_from_s"])),
            ("distributions", "Distributions", draw_distributions(runs, period)),
        ):
            page.heading(title)
            page.image(save_plot(figure, plots / f"{name}.{plot_format}"), title)
        GANTT.add_to(page, draw_gantt(runs, period), plots, plot_format)
    with replacing(folder / PAGE_FILE) as file:
        file.write(page.html())


def _setting_rows(result: Mapping[str, Any]) -> list[list[str]]:
    campaign = "none"
    if it := result["campaign"]:
        lengths = format_duration(it["task_s"]), format_duration(it["cycle_s"])
        campaign = f"tasks of {lengths[0]}, under {it['controller']} with a cycle of {lengths[1]}"
    return [
        ["Scheduler", result["kind"]],
        ["Nodes", f"{', '.join(result['nodes'])} ({counted(result['cores'], 'core')})"],
        ["Campaign", campaign],
        ["Fit", tables.fit_in_words(result)],
    ]


def _as_run(title: str, play: Play, cores: int) -> SavedRun:
    submit_s, start_s, end_s, widths = np.array([(j.submit_s, j.start_s, j.end_s, j.cores) for j in play.jobs], float).T
    nothing, last_s = np.zeros(0), float(end_s.max())
    # What the run's end cut short is neither useful nor wasted.
    tasks = [(it.start_s, it.end_s, 1, USEFUL if it.is_done else WASTED) for it in play.tasks if it.end_s < last_s]
    return SavedRun(
        title,
        {"platform": {"cores": cores}},
        {},
        submit_s,
        start_s,
        end_s,
        widths,
        np.zeros(len(widths), dtype=bool),
        _laid_out(play, cores),
        Blocks(nothing, nothing, nothing, nothing, np.zeros(0, dtype=np.int64)),
        nothing,
        nothing,
        Harvested(title, Work.of([n for task in tasks for n in task]), [], nothing, nothing) if tasks else None,
    )


def _laid_out(play: Play, cores: int) -> Blocks:
    free, rows = set(range(cores)), list[tuple[float, float, int, int, int]]()
    busy: list[tuple[float, list[int]]] = []
    for number, job in sorted(enumerate(play.jobs), key=lambda item: item[1].start_s):
        # Where the nodes' clocks differ, a job may seem to start before the last on its cores has ended.
        while busy and (busy[0][0] <= job.start_s or len(free) < job.cores):
            free.update(heappop(busy)[1])
        taken = sorted(free)[: job.cores]
        free.difference_update(taken)
        heappush(busy, (job.end_s, taken))
        spans = np.split(taken, np.flatnonzero(np.diff(taken) > 1) + 1)
        rows += [(job.start_s, job.end_s, span[0], span[-1] + 1, number) for span in spans]
    start_s, end_s, first_core, stop_core, row = np.array(rows, dtype=float).T
    return Blocks(start_s, end_s, first_core, stop_core, row.astype(np.int64))


def _draw_waits(runs: Sequence[SavedRun], period: Period, judged_from_s: float) -> Figure:
    figure, edges_s = new_figure(3.4), period.edges_s(_WAIT_BINS)
    axes = figure.subplots()
    axes.axvspan(*period.in_units(np.array([period.first_s, judged_from_s])), color="#f0f0f0", label="for the fit")
    for position, run in enumerate(runs):
        jobs = np.histogram(run.submit_s, edges_s)[0]
        waits_s = np.histogram(run.submit_s, edges_s, weights=run.start_s - run.submit_s)[0] / np.maximum(jobs, 1)
        axes.stairs(waits_s, period.in_units(edges_s), color=colour_of(position), label=run.name, baseline=None)
    unit, unit_s = Period(0.0, axes.get_ylim()[1]).unit
    top = axes.get_ylim()[1] / unit_s
    axes.set_yticks([tick * unit_s for tick in MaxNLocator(6).tick_values(0, top) if tick <= top])
    axes.yaxis.set_major_formatter(FuncFormatter(lambda wait_s, _: f"{wait_s / unit_s:g}"))
    axes.set(ylim=(0, top * unit_s), ylabel=f"Mean wait ({unit})")
    axes.grid(axis="y")
    period.label(axes)
    figure.legend(loc="outside upper right", ncols=3)
    return figure
