"""A sweep's files: its tables, its trade-off plot and its page."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, PercentFormatter

from fallow.formats.safe_csv import write_table
from fallow.formats.writing import replacing
from fallow.report.drawing import colour_of, house_style, new_figure, save_plot, shortened
from fallow.report.metrics import metrics_of
from fallow.report.page import Page
from fallow.report.sweep import (
    CONFIDENCE,
    PAGE_FILE,
    RUNS_FILE,
    TABLE_FILE,
    SweepRow,
    SweepRun,
    is_share,
    readable_table,
)

_MORE_IS_BETTER = ("utilisation", "usage", "useful_core_s", "useful_share", "net_share", "tasks_done")
_MARKERS = "osD^vPX*"
_MOST_LABELLED_POINTS = 12
_MOST_LEGEND_ENTRIES = 24


def write_sweep(
    folder: Path,
    title: str,
    runs: Sequence[SweepRun],
    rows: Sequence[SweepRow],
    axes: tuple[str, str],
    plot_format: str,
) -> None:
    settings, names = list(rows[0].point), list(rows[0].estimates)
    write_table(
        folder / RUNS_FILE,
        [*settings, "seed", *names],
        [[*run.point.values(), run.seed, *map(dict(metrics_of(run.result)).get, names)] for run in runs],
    )
    write_table(
        folder / TABLE_FILE,
        [*settings, "runs", *(name + suffix for name in names for suffix in ("", "_ci_low", "_ci_high"))],
        [[*row.point.values(), row.runs, *(b for name in names for b in row.estimates[name].bounds)] for row in rows],
    )
    page = Page(f"Sweep: {title}")
    page.paragraph(f"Means over the seeds, with {CONFIDENCE:.0%} confidence intervals where there are several.")
    with house_style():
        page.image(save_plot(_draw_tradeoff(rows, *axes), folder / f"tradeoff.{plot_format}"), "Trade-off plot")
    page.table(*readable_table(rows, axes))
    with replacing(folder / PAGE_FILE) as file:
        file.write(page.html())


def pareto_front(rows: Sequence[SweepRow], x: str, y: str) -> list[SweepRow]:
    """The rows that no other beats on both metrics, in order."""

    def costs(row: SweepRow) -> list[float]:
        return [row.estimates[name].mean * (-1 if name.endswith(_MORE_IS_BETTER) else 1) for name in (x, y)]

    front: list[SweepRow] = []
    for row in sorted(rows, key=costs):
        if not front or costs(row)[1] < costs(front[-1])[1]:
            front.append(row)
    return front


def _draw_tradeoff(rows: Sequence[SweepRow], x: str, y: str) -> Figure:
    """The first varied setting gives the colour and the second the marker. Any others are written beside the point."""
    figure = new_figure(5.5)
    axes = figure.subplots()
    settings = list(rows[0].point)
    values = [list(dict.fromkeys(row.point[name] for row in rows)) for name in settings[:2]]
    front = pareto_front(rows, x, y)
    for row in rows:
        at = row.estimates[x], row.estimates[y]
        colour, marker, *_ = *(known.index(v) for known, v in zip(values, row.point.values(), strict=False)), 0, 0
        style: dict[str, Any] = {"color": colour_of(colour), "marker": _MARKERS[marker % len(_MARKERS)]}
        axes.errorbar(
            at[0].mean, at[1].mean, xerr=at[0].margin, yerr=at[1].margin, elinewidth=0.7, markersize=7, **style
        )
        if len(settings) > 2 and (row in front or len(rows) <= _MOST_LABELLED_POINTS):
            label = shortened(", ".join(row.point[name] for name in settings[2:]))
            axes.annotate(label, (at[0].mean, at[1].mean), xytext=(6, 5), textcoords="offset points", size=8)
    legend: dict[str, Any] = {}
    for position, known in enumerate(values):
        for number, value in enumerate(known[: _MOST_LEGEND_ENTRIES // len(values)]):
            shade, shape = ("#555555", _MARKERS[number % len(_MARKERS)]) if position else (colour_of(number), "o")
            label = f"{settings[position].rpartition('.')[2]} = {shortened(value)}"
            (legend[label],) = axes.plot([], [], color=shade, marker=shape, linestyle="")
    if len(front) > 1:
        means = ([row.estimates[name].mean for row in front] for name in (x, y))
        (legend["Best trade-offs"],) = axes.plot(*means, color="#999999", linestyle="--", zorder=1)
    if legend:
        figure.legend(list(legend.values()), list(legend), loc="outside right upper")
    for axis, name in ((axes.xaxis, x), (axes.yaxis, y)):
        _label_axis(axis, name)
    # An interval from few seeds can reach below zero, where no metric goes.
    for limits, set_limits in ((axes.get_xlim(), axes.set_xlim), (axes.get_ylim(), axes.set_ylim)):
        set_limits(max(limits[0], -0.02 * limits[1]), limits[1])
    axes.grid()
    return figure


def _label_axis(axis: Axis, name: str) -> None:
    axis.set_label_text(f"{name} ({'more' if name.endswith(_MORE_IS_BETTER) else 'less'} is better)")
    axis.set_major_formatter(
        PercentFormatter(1) if is_share(name) else FuncFormatter(lambda value, _: f"{value:,.10g}")
    )
