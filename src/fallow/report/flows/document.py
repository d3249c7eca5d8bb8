"""The page on one or several simulations of workflows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fallow.formats.flows.folder import SIMULATE_AGAIN, SavedFlowRun, read_flow_folder
from fallow.formats.writing import replacing
from fallow.model.errors import InputError
from fallow.model.units import format_duration, format_size
from fallow.report.drawing import house_style, save_plot, zoomed
from fallow.report.flows.metrics import flow_figures
from fallow.report.flows.plots import draw_data_moved, draw_flow_gantt, draw_nodes_held
from fallow.report.page import Page, side_by_side
from fallow.report.runs import run_names

_MOST_WORKFLOWS_LISTED = 200
# The saved settings whose flag is not their own name without its unit.
_FLAGS = {
    "cores_per_node": "cores",
    "bandwidth_bytes_per_s": "bandwidth",
    "run_time_spread": "noise",
    "mean_time_to_failure_s": "mtbf",
    "failures": "fail",
    "is_elastic": "elastic",
    "arrivals_s": "arrive",
    "mean_gap_s": "every",
}
_SECTIONS = (
    ("gantt", "Gantt chart", "Each core's tasks. A new node takes the row of one that has gone.", draw_flow_gantt),
    (
        "nodes",
        "Nodes held",
        "Means over equal slices of the time. Busy cores count as shares of a node.",
        draw_nodes_held,
    ),
    ("data", "Data moved", "Bytes that went from one node to another, counted when a transfer ends.", draw_data_moved),
)


def load_flow_runs(folders: Sequence[Path]) -> list[SavedFlowRun]:
    runs = list(map(read_flow_folder, folders, run_names(folders)))
    for folder, run in zip(folders, runs, strict=True):
        if not _is_whole(run):
            raise InputError("the files here do not belong to one simulation", SIMULATE_AGAIN, path=folder)
    return runs


def _is_whole(run: SavedFlowRun) -> bool:
    try:
        flow_figures(run.result)
        workflows, nodes = list(map(_workflow_row, run.result["workflows"])), {lease.node for lease in run.leases}
        return (
            isinstance(run.result["notes"], list)
            and len(run.attempts) >= max(1, run.result["tasks"])
            and all(
                it.node in nodes and 1 <= it.workflow <= len(workflows) and 1 <= it.cores <= run.cores_per_node
                for it in run.attempts
            )
        )
    except (ValueError, LookupError, TypeError):
        return False


def write_flow_page(
    runs: Sequence[SavedFlowRun],
    path: Path,
    plots_folder: Path,
    plot_format: str,
    from_s: float | None = None,
    length_s: float | None = None,
) -> None:
    """Several runs stand side by side in the tables, and their plots share one axis of time."""
    period = zoomed(0.0, max(run.result["makespan_s"] for run in runs), from_s, length_s)
    is_comparison, workflows = len(runs) > 1, runs[0].result["workflows"]
    subject = workflows[0]["name"] if len(workflows) == 1 else f"{len(workflows):,} workflows"
    page = Page(f"Comparison of {len(runs)} simulations" if is_comparison else f"Simulation: {subject}")
    header = ["", *(run.name for run in runs)] if is_comparison else []
    page.table(header, side_by_side([flow_figures(run.result) for run in runs]))
    for note in dict.fromkeys(str(note) for run in runs for note in run.result["notes"]):
        page.paragraph(note)
    with house_style():
        for name, title, caption, draw in _SECTIONS:
            page.heading(title)
            page.paragraph(caption)
            for number, run in enumerate(runs, start=1):
                plot = plots_folder / f"{name}{f'-{number}' * is_comparison}.{plot_format}"
                if figure := draw(run, period):
                    if is_comparison:
                        figure.axes[0].set_title(run.name, loc="left")
                    page.image(save_plot(figure, plot), title)
                else:
                    page.paragraph(f"{run.name}: none." if is_comparison else "None.")
                    plot.unlink(missing_ok=True)
    for run in runs:
        if len(run.result["workflows"]) > 1:
            page.heading(f"Workflows: {run.name}" if is_comparison else "Workflows")
            _list_workflows(page, run.result["workflows"])
    page.heading("Settings")
    page.table(header, side_by_side([_as_flags(run.settings) for run in runs]))
    with replacing(path) as file:
        file.write(page.html())


def _as_flags(settings: dict[str, Any]) -> dict[str, str]:
    """Under the names and in the units of `fallow flow simulate`."""
    return {f"--{_FLAGS.get(key, key.removesuffix('_s'))}": _as_typed(key, value) for key, value in settings.items()}


def _as_typed(key: str, value: object) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case [int() | float() as at_s, int() as node] if key == "failure":
            return f"{node}@{at_s:.10g}s"
        case [*values]:
            return ", ".join(_as_typed("failure" if key == "failures" else key, it) for it in values)
        case int() | float() if key.endswith("_per_s"):
            return f"{format_size(value)}/s"
        case int() | float() if key.endswith("_s"):
            return f"{value:.10g}s"
    return str(value)


def _list_workflows(page: Page, workflows: list[dict[str, Any]]) -> None:
    rows = [[str(n), *_workflow_row(it)] for n, it in enumerate(workflows[:_MOST_WORKFLOWS_LISTED], start=1)]
    page.table(["", "Name", "Tasks", "Arrived", "Took", "Deadline"], rows)
    if len(workflows) > len(rows):
        page.paragraph("The others are in result.json.")


def _workflow_row(workflow: dict[str, Any]) -> list[str]:
    arrival_s, end_s, deadline_s = workflow["arrival_s"], workflow["end_s"], workflow["deadline_s"]
    verdict = "-" if deadline_s is None else "met"
    if workflow["is_late"]:
        verdict = f"missed by {format_duration(end_s - deadline_s)}"
    times = [format_duration(arrival_s), format_duration(end_s - arrival_s)]
    return [str(workflow["name"]), f"{workflow['tasks']:,}", *times, verdict]
