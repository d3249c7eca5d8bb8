"""Describe, draw and simulate workflows."""

import logging
import math
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fallow.api.simulating.reports import check_plot_format, page_and_plots
from fallow.formats.flows.fan_out import expand
from fallow.formats.flows.folder import check_flow_folder, write_flow_folder
from fallow.formats.flows.reading import read_graph_or_steps, read_workflow
from fallow.formats.flows.steps import Flow
from fallow.formats.saved_format import refuse_newer_simulation
from fallow.formats.writing import replacing
from fallow.model.errors import InputError
from fallow.model.flow_run import FlowWorld
from fallow.model.limits import MAX_FLOW_CORES, MAX_FLOW_NODES
from fallow.model.workflow import Workflow
from fallow.policies.workflow.choice import FlowPolicyOptions, make_flow_policy
from fallow.report.flows.metrics import flow_result
from fallow.sim.flows.simulation import FlowSimulation, Progress
from fallow.sim.flows.stream import FlowStream, arrivals_of

_LARGEST_SPREAD = 10

WorkflowSource = str | os.PathLike[str] | Flow | Workflow


def workflow_of(source: WorkflowSource) -> Workflow:
    if isinstance(source, Workflow):
        return source
    return expand(source).graph if isinstance(source, Flow) else read_workflow(source)


def checked_workflow(path: str) -> Workflow:
    """Also warns of inputs that are missing here, which stop a run but not a drawing."""
    found = read_graph_or_steps(path)
    if isinstance(found, Workflow):
        return found
    expanded = expand(found)
    try:
        expanded.refuse_missing_inputs()
    except InputError as error:
        logging.getLogger("fallow").warning("%s", error)
    return expanded.graph


def describe_workflow(workflow: Workflow) -> dict[str, Any]:
    """What `fallow flow show --json` prints. A task without an estimate counts as one second."""
    times_s, path = workflow.times_s(), workflow.critical_path()
    return {
        "name": workflow.name,
        "tasks": len(workflow.tasks),
        "edges": sum(map(len, workflow.parents)),
        "work_s": sum(times_s),
        "critical_path_s": sum(times_s[task] for task in path),
        "critical_path": [workflow.tasks[task].name for task in path],
        "passed_bytes": sum(file.size_bytes or 0 for file in workflow.files if file.readers),
        "tasks_without_time": sum(task.time_s is None for task in workflow.tasks),
    }


def draw_workflow(workflow: Workflow, path: Path) -> None:
    """Write its graph as PNG, SVG or Graphviz text, by the path's ending."""
    if path.suffix.lower() in (".dot", ".gv"):
        from fallow.report.flows.outline import as_dot

        with replacing(path) as file:
            file.write(as_dot(workflow))
    elif path.suffix.lower() in (".png", ".svg"):
        from fallow.report.drawing import house_style, save_plot
        from fallow.report.flows.picture import draw_graph

        with house_style():
            save_plot(draw_graph(workflow), path)
    else:
        raise InputError("the name does not tell the format", "end it in .png, .svg or .dot", path=path)


def simulate_world(
    sources: WorkflowSource | Sequence[WorkflowSource],
    world: FlowWorld,
    options: FlowPolicyOptions | None = None,
    stream: FlowStream | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    plot_format: str = "png",
    on_progress: Progress | None = None,
) -> dict[str, Any]:
    """What `simulate_flow` does once it has read its options."""
    options, stream = options or FlowPolicyOptions(), stream or FlowStream()
    policy = make_flow_policy(options)
    check_plot_format(plot_format)
    _check_world(world)
    listed = [sources] if isinstance(sources, str) or not isinstance(sources, Sequence) else sources
    workflows = [workflow_of(source) for source in listed]
    if not workflows:
        raise InputError("there is no workflow to simulate", "give one")
    for workflow in workflows:
        _check_widths(workflow, world.cores_per_node)
    arrivals = arrivals_of(workflows, stream, world.seed)
    if out is not None:
        refuse_newer_simulation(Path(out))
        check_flow_folder(Path(out))
    run = FlowSimulation(arrivals, world, policy, options.is_elastic).run(on_progress)
    result = flow_result(run, options.scheduler, options.is_elastic)
    if out is not None:
        from fallow.report.flows.document import write_flow_page

        given = {**asdict(world), **asdict(options), **asdict(stream)}
        settings = {key: value for key, value in given.items() if value not in (None, (), [])}
        saved = write_flow_folder(Path(out), run, result, settings)
        write_flow_page([saved], *page_and_plots(Path(out, "report.html")), plot_format)
    return result


def _check_world(world: FlowWorld) -> None:
    bandwidth, mean_s, most_cores = (
        world.bandwidth_bytes_per_s,
        world.mean_time_to_failure_s,
        MAX_FLOW_CORES // max(1, world.nodes),
    )
    for flag, value, is_sound, remedy in (
        ("--nodes", world.nodes, 1 <= world.nodes <= MAX_FLOW_NODES, f"give 1 to {MAX_FLOW_NODES:,}"),
        ("--cores", world.cores_per_node, 1 <= world.cores_per_node <= most_cores, f"give 1 to {most_cores:,}"),
        ("--bandwidth", bandwidth, bandwidth is None or 0 < bandwidth < math.inf, "give 1B/s or more"),
        ("--startup", world.startup_s, 0 <= world.startup_s < math.inf, "give a time from 0 on"),
        (
            "--noise",
            world.run_time_spread,
            0 <= world.run_time_spread <= _LARGEST_SPREAD,
            f"give 0 to {_LARGEST_SPREAD}",
        ),
        ("--mtbf", mean_s, mean_s is None or 1 <= mean_s < math.inf, "give 1s or more"),
    ):
        if not is_sound:
            raise InputError(f"{value} is out of range", remedy, path=flag)


def _check_widths(workflow: Workflow, cores: int) -> None:
    widest = max(range(len(workflow.tasks)), key=lambda task: workflow.tasks[task].cores)
    if (task := workflow.tasks[widest]).cores > cores:
        cause = f"task {task.name!r} needs {task.cores} cores, and a node has {cores}"
        raise workflow.fault(widest, cause, f"give --cores {task.cores} or more")
