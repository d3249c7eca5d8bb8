"""The files of a simulation of workflows: its result, its attempts and its page."""

import csv
import json
from pathlib import Path
from typing import Any

from fallow.formats.results import spreadsheet_safe
from fallow.formats.writing import plain_number, replacing
from fallow.model.flow_run import FlowRun
from fallow.model.units import format_duration
from fallow.report.document import save_plot, zoomed
from fallow.report.drawing import house_style
from fallow.report.flow_metrics import flow_figures
from fallow.report.flow_plots import draw_data_moved, draw_flow_gantt, draw_nodes_held
from fallow.report.page import Page

_MOST_WORKFLOWS_LISTED = 200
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


def write_flow_files(
    run: FlowRun, result: dict[str, Any], settings: dict[str, str], folder: Path, plot_format: str
) -> None:
    with replacing(folder / "result.json") as file:
        file.write(json.dumps(result, indent=1) + "\n")
    with replacing(folder / "tasks.csv") as file:
        writer = csv.writer(file)
        writer.writerow(["workflow", "task", "node", "cores", "held_s", "start_s", "end_s", "outcome"])
        for attempt in run.attempts:
            task = run.arrivals[attempt.flow].workflow.tasks[attempt.task]
            times = map(plain_number, (attempt.held_s, attempt.start_s, attempt.end_s))
            writer.writerow(
                [attempt.flow + 1, spreadsheet_safe(task.name), attempt.node, task.cores, *times, attempt.outcome]
            )
    workflows = result["workflows"]
    page = Page(f"Simulation: {workflows[0]['name'] if len(workflows) == 1 else f'{len(workflows):,} workflows'}")
    page.table([], list(flow_figures(result).items()))
    for note in result["notes"]:
        page.paragraph(note)
    period = zoomed(0.0, result["makespan_s"], None, None)
    with house_style():
        for name, title, caption, draw in _SECTIONS:
            path = folder / "plots" / f"{name}.{plot_format}"
            page.heading(title)
            if figure := draw(run, period):
                page.paragraph(caption)
                page.image(save_plot(figure, path), title)
            else:
                page.paragraph("None.")
                path.unlink(missing_ok=True)
    if len(workflows) > 1:
        page.heading("Workflows")
        rows = [_workflow_row(number, row) for number, row in enumerate(workflows[:_MOST_WORKFLOWS_LISTED], start=1)]
        page.table(["", "Name", "Tasks", "Arrived", "Took", "Deadline"], rows)
        if len(workflows) > len(rows):
            page.paragraph("The others are in result.json.")
    page.heading("Settings")
    page.table([], list(settings.items()))
    with replacing(folder / "report.html") as file:
        file.write(page.html())


def _workflow_row(number: int, workflow: dict[str, Any]) -> list[str]:
    arrival_s, end_s, deadline_s = workflow["arrival_s"], workflow["end_s"], workflow["deadline_s"]
    verdict = (
        "-"
        if deadline_s is None
        else f"missed by {format_duration(end_s - deadline_s)}"
        if workflow["is_late"]
        else "met"
    )
    times = [format_duration(arrival_s), format_duration(end_s - arrival_s)]
    return [str(number), workflow["name"], f"{workflow['tasks']:,}", *times, verdict]
