"""A workflow's graph as a picture, with its critical path."""

from itertools import pairwise

from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from fallow.model.workflow import Workflow
from fallow.report.drawing import colour_of, new_figure, shortened
from fallow.report.flows.outline import Box, outline

_MOST_BOXES, _MOST_NAMED_ACROSS, _MOST_NAMED_ROWS = 3000, 8, 60
_SWEEPS = 3


def draw_graph(workflow: Workflow) -> Figure:
    boxes = outline(workflow, _MOST_BOXES)
    rows: list[list[int]] = [[] for _ in range(boxes[-1].depth + 1)]
    for number, box in enumerate(boxes):
        rows[box.depth].append(number)
    across = _positions(boxes, rows)
    points = [(across[number], box.depth) for number, box in enumerate(boxes)]
    figure = new_figure(min(16.0, 1.2 + 0.7 * len(rows)))
    axes = figure.subplots()
    edges = [(points[parent], points[number]) for number, box in enumerate(boxes) for parent in box.parents]
    axes.add_collection(LineCollection(edges, colors="#9aa5b4", linewidths=0.9 if len(edges) < 300 else 0.25, zorder=1))
    critical = [number for number, box in enumerate(boxes) if box.is_critical]
    path = [(points[one], points[other]) for one, other in pairwise(critical)]
    axes.add_collection(LineCollection(path, colors=colour_of(1), linewidths=2.2, zorder=2))
    sizes = [70 if box.is_critical else min(50, 900 / len(rows[box.depth])) for box in boxes]
    colours = [colour_of(box.is_critical) for box in boxes]
    axes.scatter(across, [box.depth for box in boxes], s=sizes, c=colours, linewidths=0, zorder=3)
    named_rows = rows if len(rows) <= _MOST_NAMED_ROWS else []
    summaries = []
    for row in named_rows:
        tasks = [task for number in row for task in boxes[number].tasks]
        steps = ", ".join(dict.fromkeys(workflow.tasks[task].step or "tasks" for task in tasks))
        summaries.append(f"{len(tasks):,} x {shortened(steps, 30)}" if len(row) > _MOST_NAMED_ACROSS else "")
        for number in row if len(row) <= _MOST_NAMED_ACROSS else ():
            backing = {"facecolor": "white", "linewidth": 0, "alpha": 0.85, "pad": 1}
            label = _fitted(boxes[number].label, min(40, 120 // len(row)))
            axes.annotate(
                label, points[number], (0, -7), textcoords="offset points", ha="center", va="top", size=8, bbox=backing
            )
    axes.set(xlim=(0, 1), ylim=(len(rows) - 0.5, -0.4), xticks=[])
    axes.set_yticks(range(len(summaries)), summaries)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.set_title(f"{shortened(workflow.name)}: from top to bottom, with the critical path in orange")
    return figure


def _fitted(label: str, width: int) -> str:
    """A name that is too long goes on two lines, its step's and its values', before any of it is cut."""
    step, bracket, values = label.partition("[")
    lines = [step, bracket + values] if bracket and len(label) > width else [label]
    return "\n".join(shortened(line, width) for line in lines)


def _positions(boxes: list[Box], rows: list[list[int]]) -> list[float]:
    """From 0 to 1. Each row is sorted by the mean position of its neighbours, which untangles the edges."""
    children: list[list[int]] = [[] for _ in boxes]
    for number, box in enumerate(boxes):
        for parent in box.parents:
            children[parent].append(number)
    parents, across = [box.parents for box in boxes], [0.5] * len(boxes)
    for neighbours, in_turn in [(parents, rows), *[(children, rows[::-1]), (parents, rows)] * _SWEEPS]:
        for row in in_turn:
            means = {
                box: sum(across[n] for n in neighbours[box] or [box]) / max(1, len(neighbours[box])) for box in row
            }
            row.sort(key=means.__getitem__)
            for rank, number in enumerate(row):
                across[number] = (rank + 0.5) / len(row)
    return across
