"""Node states, power and unresponsiveness over time."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from fallow.model.power import STATES
from fallow.report.drawing import Period, colour_of, dashes_of, new_figure, shortened
from fallow.report.plots import mean_of_steps
from fallow.report.runs import Floats, SavedRun

_TIME_BINS = 500
_STATE_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#d5d9de")


def draw_node_states(runs: Sequence[SavedRun], period: Period) -> Figure | None:
    powered = [(run, run.power) for run in runs if run.power is not None and run.power.size]
    if not powered:
        return None
    figure = new_figure(0.9 + 1.9 * len(powered))
    panels = figure.subplots(len(powered), sharex=True, squeeze=False).ravel()
    edges_s = period.edges_s(_TIME_BINS)
    for axes, (run, table) in zip(panels, powered, strict=True):
        below, bands = np.zeros(_TIME_BINS), list[Artist]()
        for column, colour in enumerate(_STATE_COLOURS, start=2):
            above = below + _means(table, column, edges_s)
            bands.append(axes.stairs(above, period.in_units(edges_s), baseline=below, fill=True, color=colour))
            below = above
        axes.set(ylabel="Nodes", ylim=(0, run.result["platform"]["nodes"]))
        axes.yaxis.get_major_locator().set_params(integer=True)
        axes.set_title(shortened(run.name) if len(runs) > 1 else "")
    period.label(panels[-1])
    labels = [state.replace("_", " ").capitalize() for state in STATES]
    figure.legend(bands, labels, loc="outside upper right", ncols=len(STATES))
    return figure


def draw_power(runs: Sequence[SavedRun], period: Period) -> Figure | None:
    if not any(run.power is not None and run.power.size for run in runs):
        return None
    figure = new_figure(4.8)
    power, horizon = figure.subplots(2, sharex=True)
    edges_s, lines = period.edges_s(_TIME_BINS if len(runs) == 1 else _TIME_BINS // 3), dict[str, Artist]()
    for position, run in enumerate(runs):
        if run.power is None or run.horizons is None or not run.power.size:
            continue
        style = {"color": colour_of(position), "linestyle": dashes_of(position), "baseline": None}
        lines[run.name] = power.stairs(_means(run.power, 1, edges_s) / 1000, period.in_units(edges_s), **style)
        if run.horizons.size:
            horizon.stairs(_means(run.horizons, 1, edges_s) / 3600, period.in_units(edges_s), **style)
        if window_s := run.result["energy"].get("budget_window_s"):
            level_kw = run.result["energy"]["budget_joules"] / (window_s[1] - window_s[0]) / 1000
            span = period.in_units(np.array(window_s))
            (lines["Budget's mean power"],) = power.plot(span, [level_kw] * 2, color="#222222", linestyle=":")
    for axes, label in ((power, "Power (kW)"), (horizon, "Unresponsiveness (hours)")):
        axes.set(ylabel=label, ylim=(0, axes.get_ylim()[1]))
        axes.grid(axis="y")
    period.label(horizon)
    if len(lines) > 1:
        figure.legend(list(lines.values()), list(map(shortened, lines)), loc="outside upper center", ncols=4)
    return figure


def _means(table: Floats, column: int, edges_s: Floats) -> Floats:
    """Nothing is known after the table's last time."""
    return mean_of_steps(table[:, 0], np.diff(table[:-1, column], prepend=0, append=0), edges_s)
