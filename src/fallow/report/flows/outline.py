"""A workflow's graph at a size that can be drawn, in a terminal or as Graphviz text."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

from fallow.model.units import format_duration
from fallow.model.workflow import Workflow

_MOST_ROWS, _MOST_RAILS, _LONGEST_LABEL = 150, 24, 48
# By whether the line goes up, down, left and right.
_JUNCTIONS = dict(zip(("udlr", "udl", "udr", "ulr", "ul", "ur", "ud", "lr", ""), "┼┤├┴┘└│─ ", strict=True))
_TO_ASCII = str.maketrans("┼┤├┴┘└│─●○", "++++++|-*o")


@dataclass
class Box:
    """One task, or several at one depth."""

    label: str
    depth: int
    tasks: list[int]
    parents: list[int]
    is_critical: bool


def outline(workflow: Workflow, most_boxes: int) -> list[Box]:
    """Parents first. Tasks of one step and depth share a box if there are too many, or else all of one depth."""
    depths = workflow.depths()
    keys: list[Callable[[int], Hashable]] = [lambda task: task, lambda task: (depths[task], workflow.tasks[task].step)]
    for key in keys:
        if len(set(map(key, workflow.order))) <= most_boxes:
            return _boxes(workflow, depths, key)
    return _boxes(workflow, depths, depths.__getitem__)


def _boxes(workflow: Workflow, depths: list[int], key: Callable[[int], Hashable]) -> list[Box]:
    members: dict[Hashable, list[int]] = {}
    for task in sorted(range(len(depths)), key=depths.__getitem__):
        members.setdefault(key(task), []).append(task)
    box_of = {task: box for box, tasks in enumerate(members.values()) for task in tasks}
    critical, boxes = set(workflow.critical_path()), []
    for tasks in members.values():
        steps = {workflow.tasks[task].step for task in tasks}
        kind = (steps.pop() if len(steps) == 1 else "") or "tasks"
        label = workflow.tasks[tasks[0]].name if len(tasks) == 1 else f"{len(tasks):,} x {kind}"
        parents = sorted({box_of[parent] for task in tasks for parent in workflow.parents[task]})
        boxes.append(Box(label, depths[tasks[0]], tasks, parents, not critical.isdisjoint(tasks)))
    return boxes


def drawn_in_text(workflow: Workflow, *, is_ascii: bool = False) -> list[str]:
    """A row for each box. A line runs down from it to its last child, and across to each."""
    for most_boxes in (40, 0):
        boxes = outline(workflow, most_boxes)
        rails = _rails(boxes[:_MOST_ROWS])
        if max(map(len, rails)) <= 2 * _MOST_RAILS:
            break
    rails = [rail.translate(_TO_ASCII) if is_ascii else rail for rail in rails]
    labels = [_one_line(box.label) for box in boxes[:_MOST_ROWS]]
    rail_width, label_width = max(map(len, rails)), max(map(len, labels))
    lines = [
        f"{rail:<{rail_width}} {label:<{label_width}}  {_times(workflow, box)}".rstrip()
        for rail, label, box in zip(rails, labels, boxes, strict=False)
    ]
    if hidden := sum(len(box.tasks) for box in boxes[_MOST_ROWS:]):
        lines.append(f"... and {hidden:,} more tasks")
    return lines


def _one_line(label: str) -> str:
    label = " ".join(label.split())
    return label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 19]}...{label[-16:]}"


def _times(workflow: Workflow, box: Box) -> str:
    known_s = [time_s for task in box.tasks if (time_s := workflow.tasks[task].time_s) is not None]
    return " to ".join(dict.fromkeys(map(format_duration, (min(known_s), max(known_s))))) if known_s else ""


def _rails(boxes: list[Box]) -> list[str]:
    last_child = {parent: number for number, box in enumerate(boxes) for parent in box.parents}
    owners: dict[int, int] = {}  # By column, the box whose line runs there.
    rows = []
    for number, box in enumerate(boxes):
        joined = [column for column, owner in owners.items() if owner in box.parents]
        ending = [column for column in joined if last_child[owners[column]] == number]
        own = (
            min(ending) if ending else next(c for c in range(max(joined, default=0), len(boxes) + 1) if c not in owners)
        )
        first, last = min([own, *joined]), max([own, *joined])
        row = ""
        for column in range(max([own, *owners]) + 1):
            across = "l" * (first < column <= last) + "r" * (first <= column < last)
            if column == own:
                row += "●" if box.is_critical else "○"
            elif column in joined:
                row += _JUNCTIONS[("u" if column in ending else "ud") + across]
            else:
                row += _JUNCTIONS["ud" if column in owners else across]
            row += "─" if "r" in across else " "
        rows.append(row)
        owners = {column: owner for column, owner in owners.items() if column not in ending}
        if number in last_child:
            owners[own] = number
    return rows


def as_dot(workflow: Workflow) -> str:
    """Every task, for Graphviz."""
    path = workflow.critical_path()
    following = dict(zip(path, [*path[1:], None], strict=True))
    marked = 'color="#D55E00", penwidth=2'
    lines = ["digraph {", "  node [shape=box];"]
    for number, task in enumerate(workflow.tasks):
        label = task.name.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
        lines.append(f'  {number} [label="{label}"{f", {marked}" if number in following else ""}];')
        for child in workflow.children[number]:
            lines.append(f"  {number} -> {child}{f' [{marked}]' if following.get(number) == child else ''};")
    return "\n".join([*lines, "}", ""])
