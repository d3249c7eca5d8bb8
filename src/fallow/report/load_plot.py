"""The file server's load over time, against its reference."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from fallow.report.drawing import Period, colour_of, new_figure, shortened
from fallow.report.runs import SavedRun

_MOST_POINTS = 1500


def draw_server_load(runs: Sequence[SavedRun], period: Period) -> Figure | None:
    served = [(run, run.loads) for run in runs if run.loads is not None and run.loads.size]
    if not served:
        return None
    figure = new_figure(0.7 + (2.8 if len(served) == 1 else 1.8) * len(served))
    panels = figure.subplots(len(served), sharex=True, sharey=True, squeeze=False)[:, 0]
    for axes, (run, table) in zip(panels, served, strict=True):
        table = table[(table[:, 0] >= period.first_s) & (table[:, 0] <= period.last_s)]
        figures, firsts = run.result["file_server"], np.arange(0, len(table), 1 + len(table) // _MOST_POINTS)
        times = period.in_units(table[firsts, 0])
        # The highest of each slice, so that no overload is averaged away.
        load, others = (np.maximum.reduceat(table[:, column], firsts) for column in (1, 2))
        axes.fill_between(times, others, step="post", color="#D9D9D9", linewidth=0, label="Others' busy threads")
        axes.plot(times, load, color=colour_of(0), linewidth=1, label="Load")
        axes.axhline(figures["reference"], color="black", linestyle="--", linewidth=1, label="Reference")
        share = f"{figures['share_above_reference']:.1%} of the time above the reference"
        axes.set(ylabel="Load", title=f"{shortened(run.name)}: {share}" if len(served) > 1 else share)
        axes.grid(axis="y")
    panels[0].set_ylim(0)
    period.label(panels[-1])
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    return figure
