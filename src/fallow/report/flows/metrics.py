"""The figures of a simulation of workflows."""

from itertools import accumulate
from typing import Any

from fallow.model.flow_run import FlowRun
from fallow.model.units import counted, format_duration, format_size

_TIME_DIGITS = 9


def flow_result(run: FlowRun, scheduler: str, is_elastic: bool) -> dict[str, Any]:
    """What `--json` prints. Times count from 0, and a node is held from the moment that it is asked for."""
    workflows = [
        {
            "name": arrival.workflow.name,
            "tasks": len(arrival.workflow.tasks),
            "arrival_s": round(arrival.arrival_s, _TIME_DIGITS),
            "end_s": round(end_s, _TIME_DIGITS),
            "deadline_s": None if arrival.deadline_s is None else round(arrival.deadline_s, _TIME_DIGITS),
            "is_late": arrival.deadline_s is not None and end_s > arrival.deadline_s + 10**-_TIME_DIGITS,
        }
        for arrival, end_s in zip(run.arrivals, run.ends_s, strict=True)
    ]
    node_s = sum(lease.end_s - lease.asked_s for lease in run.leases)
    busy_core_s = sum((a.end_s - a.start_s) * run.arrivals[a.flow].workflow.tasks[a.task].cores for a in run.attempts)
    changes = sorted([(lease.asked_s, 1) for lease in run.leases] + [(lease.end_s, -1) for lease in run.leases])
    responses_s = [end_s - arrival.arrival_s for arrival, end_s in zip(run.arrivals, run.ends_s, strict=True)]
    distinct = dict.fromkeys(arrival.workflow for arrival in run.arrivals)
    return {
        "scheduler": scheduler,
        "elastic": is_elastic,
        "tasks": sum(len(arrival.workflow.tasks) for arrival in run.arrivals),
        "makespan_s": round(max(run.ends_s), _TIME_DIGITS),
        "node_s": round(node_s, _TIME_DIGITS),
        "moved_bytes": round(sum(transfer.moved_bytes for transfer in run.transfers)),
        "transfers": len(run.transfers),
        "peak_nodes": max(1, *accumulate(change for _, change in changes)),
        "utilisation": busy_core_s / (node_s * run.world.cores_per_node) if node_s else 0.0,
        "critical_path_s": round(max(max(workflow.tails_s()) for workflow in distinct), _TIME_DIGITS),
        "mean_response_s": round(sum(responses_s) / len(responses_s), _TIME_DIGITS),
        "deadlines_missed": sum(bool(workflow["is_late"]) for workflow in workflows),
        "duplicated_tasks": sum(attempt.outcome == "duplicate" for attempt in run.attempts),
        "node_failures": sum(lease.has_failed for lease in run.leases),
        "lost_attempts": sum(attempt.outcome == "lost" for attempt in run.attempts),
        "recomputed_tasks": run.recomputed_tasks,
        "workflows": workflows,
        "notes": _notes(run),
    }


def _notes(run: FlowRun) -> list[str]:
    notes = []
    for workflow in dict.fromkeys(arrival.workflow for arrival in run.arrivals):
        if untimed := sum(task.time_s is None for task in workflow.tasks):
            notes.append(f"{workflow.name} gives no run time for {counted(untimed, 'task')}; each counts as 1s.")
        if unsized := sum(file.size_bytes is None and bool(file.readers) for file in workflow.files):
            notes.append(f"{workflow.name} gives no size for {counted(unsized, 'file')}; each counts as empty.")
    failed = {lease.node for lease in run.leases if lease.has_failed}
    for time_s, node in run.world.failures:
        if node not in failed:
            notes.append(f"Node {node} did not fail at {format_duration(time_s)}, since it was not up then.")
    return notes


def flow_figures(result: dict[str, Any]) -> dict[str, str]:
    """For people. Leaves out what did not occur."""
    workflows = result["workflows"]
    figures = {
        "Scheduler": result["scheduler"] + ", elastic" * result["elastic"],
        "Tasks": f"{result['tasks']:,}" + f" in {len(workflows):,} workflows" * (len(workflows) > 1),
        "Makespan": format_duration(result["makespan_s"]),
    }
    if len(workflows) > 1:
        figures["Mean response"] = format_duration(result["mean_response_s"])
    else:
        figures["Critical path"] = format_duration(result["critical_path_s"])
    figures["Node time"] = f"{format_duration(result['node_s'])} on at most {counted(result['peak_nodes'], 'node')}"
    figures["Cores busy"] = f"{result['utilisation']:.0%} of those held"
    figures["Data moved"] = f"{format_size(result['moved_bytes'])} in {counted(result['transfers'], 'transfer')}"
    if deadlines := sum(workflow["deadline_s"] is not None for workflow in workflows):
        figures["Deadlines missed"] = f"{result['deadlines_missed']:,} of {deadlines:,}"
    if result["duplicated_tasks"]:
        figures["Duplicates run"] = f"{result['duplicated_tasks']:,}"
    if result["node_failures"]:
        figures["Node failures"] = (
            f"{result['node_failures']:,}, which cut short {counted(result['lost_attempts'], 'task')}"
            f" and lost the output of {result['recomputed_tasks']:,}"
        )
    return figures
