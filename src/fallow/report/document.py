"""The report on one or several simulations."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from fallow.formats.writing import replacing
from fallow.report.drawing import Period, house_style, save_plot, zoomed
from fallow.report.energy_plots import draw_node_states, draw_power
from fallow.report.figures import PARTITION_HEADER, headline_figures, partition_rows
from fallow.report.gantt import draw_gantt
from fallow.report.harvest_plots import draw_control, draw_harvest
from fallow.report.load_plot import draw_server_load
from fallow.report.page import Page, all_keys, side_by_side
from fallow.report.plots import draw_distributions, draw_holes, draw_load
from fallow.report.runs import SavedRun

Draw = Callable[[Sequence[SavedRun], Period], Figure | None]


@dataclass(frozen=True)
class Section:
    # Of the plot's own file.
    name: str
    title: str
    caption: str
    # None leaves the section out, for runs that have nothing to show in it.
    draw: Draw

    def add_to(self, page: Page, figure: Figure | None, plots_folder: Path, plot_format: str) -> None:
        if figure:
            page.heading(self.title)
            page.paragraph(self.caption)
            page.image(save_plot(figure, plots_folder / f"{self.name}.{plot_format}"), self.title)


def _if_jobs(draw: Draw) -> Draw:
    """A run that only harvests has nothing to show about normal jobs."""
    return lambda runs, period: draw(runs, period) if any(run.cores.size or not run.harvest for run in runs) else None


HARVEST = Section(
    "harvest",
    "Useful and wasted time",
    "The cores that normal jobs left, and what became of them: means over equal slices of the time shown, then totals."
    " Useful time is that of finished tasks and of saved progress; wasted time is what kills lost.",
    lambda runs, period: draw_harvest([run.harvest for run in runs if run.harvest], period),
)
CONTROL = Section(
    "control",
    "Control",
    "What the controller aimed for, what it measured and what it submitted, in its own units. Where cycles are too"
    " many to tell apart, a line is their mean and a band their range.",
    lambda runs, period: draw_control([run.harvest for run in runs if run.harvest], period),
)
GANTT = Section(
    "gantt",
    "Gantt chart",
    "Each job's cores over time; white has no job. Where jobs are smaller than a pixel, paler means idler."
    " Best-effort work, if any, is stacked on the idle cores from the lowest up.",
    draw_gantt,
)
SECTIONS = (
    HARVEST,
    Section(
        "file_server",
        "File server",
        "Its load average: the busy threads, smoothed over a minute. In a long run, the highest of each slice.",
        draw_server_load,
    ),
    CONTROL,
    Section("states", "Node states", "Means over equal slices of the time shown.", draw_node_states),
    Section(
        "power",
        "Power and unresponsiveness",
        "Unresponsiveness is the liquid load horizon: the time it would take to pour the waiting jobs' cores and"
        " requested times into the space that the running jobs leave.",
        draw_power,
    ),
    GANTT,
    Section("load", "Utilisation and queue", "Means over equal slices of the time shown.", _if_jobs(draw_load)),
    Section("distributions", "Distributions", "Of the jobs submitted in the time shown.", _if_jobs(draw_distributions)),
    Section(
        "holes",
        "Holes",
        "Shares of the whole run's idle core time. A hole of width k is a longest interval in which at least k cores"
        " are idle, and it counts for its k-th core. Work that takes an hour can use only the holes longer than that.",
        _if_jobs(draw_holes),
    ),
)


def period_of(runs: Sequence[SavedRun], from_s: float | None, length_s: float | None) -> Period:
    """From the first submission to the last completion, or for as long as harvesting went on, unless zoomed."""
    plain = [run for run in runs if run.submit_s.size and not run.harvest]
    spans_s = [(float(run.submit_s.min()), float(run.end_s.max())) for run in plain]
    spans_s += [(run.result["harvest"]["from_s"], run.result["harvest"]["to_s"]) for run in runs if run.harvest]
    first_s, last_s = min((span[0] for span in spans_s), default=0.0), max((span[1] for span in spans_s), default=1.0)
    return zoomed(first_s, last_s, from_s, length_s)


def write_document(runs: Sequence[SavedRun], period: Period, path: Path, plots_folder: Path, plot_format: str) -> None:
    page = Page(f"Simulation: {runs[0].name}" if len(runs) == 1 else f"Comparison of {len(runs)} simulations")
    header = ["", *(run.name for run in runs)] if len(runs) > 1 else []
    page.table(header, figure_rows(runs))
    for note in dict.fromkeys(note for run in runs for note in run.result["notes"]):
        page.paragraph(note)
    for run in runs:
        if rows := partition_rows(run.result):
            page.heading("Partitions" if len(runs) == 1 else f"Partitions: {run.name}")
            page.table(PARTITION_HEADER, rows)
    with house_style():
        for section in SECTIONS:
            section.add_to(page, section.draw(runs, period), plots_folder, plot_format)
    page.heading("Scenario")
    page.table(header, setting_rows(runs))
    with replacing(path) as file:
        file.write(page.html())


def figure_rows(runs: Sequence[SavedRun]) -> list[list[str]]:
    """The settings in which the runs differ, then their figures: a label, and a value for each run."""
    settings = _settings(runs)
    differing = [name for name in all_keys(settings) if len({values.get(name) for values in settings}) > 1]
    return side_by_side(
        [
            {name: Path(values.get(name, "-")).name for name in differing} | headline_figures(run.result)
            for run, values in zip(runs, settings, strict=True)
        ]
    )


def setting_rows(runs: Sequence[SavedRun]) -> list[list[str]]:
    return side_by_side(_settings(runs))


def _settings(runs: Sequence[SavedRun]) -> list[dict[str, str]]:
    return [{name: _as_written(value) for name, value in run.settings.items()} for run in runs]


def _as_written(value: object) -> str:
    """As a scenario spells it, but for a text's quotes."""
    return json.dumps(value, default=str, ensure_ascii=False) if isinstance(value, bool | list) else str(value)
