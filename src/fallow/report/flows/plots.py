"""The plots of a simulation of workflows: the Gantt chart, the nodes held and the data moved."""

from collections import Counter
from heapq import heappop, heappush

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator

from fallow.formats.flows.folder import SavedFlowRun, TaskRow
from fallow.model.units import format_size
from fallow.report.drawing import Period, colour_of, new_figure
from fallow.report.plots import mean_of_spans, mean_of_steps

_TIME_BINS = 600
_NAMED_COLOURS = 6
_LABEL_CHARS = 22  # Recorded names end in dates and numbers, so their beginnings are kept.
_OTHER, _HELD, _STARTING, _WAITING, _LOST = "#8a8f98", "#eceff3", "#fbe7b5", "#c3cbd6", "#1c2430"
_MOST_OUTLINED = 3000
_Bar = tuple[float, float, float, float]  # From when, until when, its lowest row and its height.


def draw_flow_gantt(run: SavedFlowRun, period: Period) -> Figure:
    cores, places = run.cores_per_node, _places(run)
    rows = max(places.values()) + 1
    figure = new_figure(min(8.0, 2.2 + 0.11 * rows * cores))
    axes = figure.subplots()
    bars: dict[tuple[str, str], list[_Bar]] = {}
    for lease in run.leases:
        bars.setdefault(("Node held", _HELD), []).append((lease.ready_s, lease.end_s, places[lease.node], 0.94))
        bars.setdefault(("Node starting", _STARTING), []).append(
            (lease.asked_s, lease.ready_s, places[lease.node], 0.94)
        )
    kinds = [_kind(run, attempt) for attempt in run.attempts]
    time_by_kind_s = Counter[str]()
    for kind, attempt in zip(kinds, run.attempts, strict=True):
        time_by_kind_s[kind] += round(1000 * (attempt.end_s - attempt.start_s))
    styles = {
        kind: (kind, colour_of(rank)) for rank, (kind, _) in enumerate(time_by_kind_s.most_common(_NAMED_COLOURS))
    }
    for kind, attempt, its_cores in zip(kinds, run.attempts, _cores(run), strict=True):
        style = ("Cut short", _LOST) if attempt.outcome == "lost" else styles.get(kind, ("Others", _OTHER))
        for core in its_cores:
            row = places[attempt.node] + 0.94 * core / cores, 0.94 / cores
            bars.setdefault(("Waiting for inputs", _WAITING), []).append((attempt.held_s, attempt.start_s, *row))
            bars.setdefault(style, []).append((attempt.start_s, attempt.end_s, *row))
    outline = 0.3 if len(run.attempts) <= _MOST_OUTLINED and rows * cores <= 128 else 0.0
    drawn = [style for style, its_bars in bars.items() if _draw_bars(axes, its_bars, style[1], outline, period)]
    handles = [Patch(color=colour) for _, colour in drawn]
    labels = [label if len(label) <= _LABEL_CHARS else f"{label[: _LABEL_CHARS - 1]}…" for label, _ in drawn]
    if failed := [lease for lease in run.leases if lease.has_failed]:
        times = period.in_units(np.array([lease.end_s for lease in failed]))
        handles += axes.plot(times, [places[lease.node] + 0.47 for lease in failed], "X", color="#d9534f", markersize=9)  # type: ignore[arg-type]
        labels.append("Node fails")
    figure.legend(handles, labels, loc="outside upper left", ncols=5)
    ticks = range(0, rows, max(1, rows // 16))
    axes.set_yticks([tick + 0.47 for tick in ticks], map(str, ticks))
    axes.set(ylim=(0, rows), ylabel=f"Node, with its {cores} cores" if cores > 1 else "Node")
    period.label(axes)
    return figure


def draw_nodes_held(run: SavedFlowRun, period: Period) -> Figure:
    figure = new_figure(2.8)
    axes = figure.subplots()
    edges_s = period.edges_s(_TIME_BINS)
    asked_s, ready_s, end_s = np.array([(lease.asked_s, lease.ready_s, lease.end_s) for lease in run.leases]).T
    started_s, ended_s, cores = np.array([(a.start_s, a.end_s, a.cores) for a in run.attempts]).T
    ones = np.ones(len(end_s))
    for label, colour, means in (
        ("Starting", _STARTING, mean_of_spans(asked_s, end_s, ones, edges_s)),
        ("Held and idle", _WAITING, mean_of_spans(ready_s, end_s, ones, edges_s)),
        ("Busy", colour_of(0), mean_of_spans(started_s, ended_s, cores / run.cores_per_node, edges_s)),
    )[not (ready_s > asked_s).any() :]:
        axes.stairs(means, period.in_units(edges_s), fill=True, color=colour, label=label)
    axes.set(ylabel="Nodes")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside upper left", ncols=3)
    period.label(axes)
    return figure


def draw_data_moved(run: SavedFlowRun, period: Period) -> Figure | None:
    if not any(transfer.moved_bytes for transfer in run.transfers):
        return None
    figure = new_figure(2.6)
    axes = figure.subplots()
    edges_s = period.edges_s(_TIME_BINS)
    ends_s, sizes_bytes = np.array([(transfer.end_s, transfer.moved_bytes) for transfer in run.transfers]).T
    axes.stairs(mean_of_steps(ends_s, sizes_bytes, edges_s), period.in_units(edges_s), fill=True, color=colour_of(2))
    axes.set(ylabel="Delivered so far")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: format_size(max(0, value))))
    axes.grid(axis="y")
    period.label(axes)
    return figure


def _kind(run: SavedFlowRun, attempt: TaskRow) -> str:
    workflows = run.result["workflows"]
    return str(workflows[attempt.workflow - 1]["name"]) if len(workflows) > 1 else attempt.step or attempt.task


def _places(run: SavedFlowRun) -> dict[int, int]:
    """A node takes the row of one that has gone, so that the chart is as high as the platform's peak."""
    leases = sorted(run.leases)
    taken = _lowest_free([(lease.asked_s, lease.end_s, 1) for lease in leases])
    return {lease.node: rows[0] for lease, rows in zip(leases, taken, strict=True)}


def _cores(run: SavedFlowRun) -> list[list[int]]:
    by_node: dict[int, list[int]] = {}
    for position in sorted(range(len(run.attempts)), key=lambda p: (run.attempts[p].held_s, run.attempts[p].end_s)):
        by_node.setdefault(run.attempts[position].node, []).append(position)
    cores: dict[int, list[int]] = {}
    for positions in by_node.values():
        attempts = [run.attempts[position] for position in positions]
        cores.update(zip(positions, _lowest_free([(a.held_s, a.end_s, a.cores) for a in attempts]), strict=True))
    return [cores[position] for position in range(len(run.attempts))]


def _lowest_free(spans: list[tuple[float, float, int]]) -> list[list[int]]:
    """For spans in order of their starts, each with a height: the lowest rows that are free."""
    free: list[int] = []
    busy: list[tuple[float, int]] = []
    taken = []
    for start_s, end_s, height in spans:
        while busy and busy[0][0] <= start_s:
            heappush(free, heappop(busy)[1])
        rows = []
        for _ in range(height):
            rows.append(heappop(free) if free else len(busy))
            heappush(busy, (end_s, rows[-1]))
        taken.append(rows)
    return taken


def _draw_bars(axes: Axes, bars: list[_Bar], colour: str, outline: float, period: Period) -> bool:
    """Tells whether any has a length."""
    lasting = np.array([bar for bar in bars if bar[1] > bar[0]])
    if not lasting.size:
        return False
    left, right, low = period.in_units(lasting[:, 0]), period.in_units(lasting[:, 1]), lasting[:, 2]
    high = low + lasting[:, 3]
    corners = np.stack([left, low, right, low, right, high, left, high], axis=1).reshape(-1, 4, 2)
    polygons = PolyCollection(
        list(corners), facecolors=colour, edgecolors="white", linewidths=outline, antialiased=outline > 0
    )
    polygons.set_rasterized(len(lasting) > _MOST_OUTLINED)
    axes.add_collection(polygons)
    return True
