"""HEFT's plan (Topcuoglu, Hariri and Wu, 2002): by falling upward rank, each task goes where it ends first."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from fallow.policies.workflow.timeline import Timeline

# When it exists, the nodes that have it then, and how much later any other node can.
Input = tuple[float, Sequence[int], float]


@dataclass(slots=True)
class HeftTask:
    time_s: float  # The mean over the nodes.
    cores: int
    parents: Mapping[int, float]  # Positions of earlier tasks, each with the time that its data takes to move.
    inputs: Sequence[Input] = ()  # From tasks that are not in the plan.
    nodes: Sequence[int] | None = None  # Where it may run; the first wins a tie. None: anywhere.
    times_by_node_s: Mapping[int, float] | None = None  # Where nodes differ in speed.


class Slot(NamedTuple):
    start_s: float
    end_s: float
    position: int
    node: int
    cores: list[int]


# Given a task and the slots so far: by how much it may end later on certain nodes, and still go there.
Leeway = Callable[[int, Mapping[int, Slot]], Mapping[int, float]]


def plan_heft(tasks: Sequence[HeftTask], timelines: Mapping[int, Timeline], leeway: Leeway | None = None) -> list[Slot]:
    """A slot for each task, in the same order. Parents come before their children, and each task fits some node."""
    ranks_s = [0.0] * len(tasks)
    for position in reversed(range(len(tasks))):
        rank_s = ranks_s[position] = ranks_s[position] + tasks[position].time_s
        for parent, transfer_s in tasks[position].parents.items():
            ranks_s[parent] = max(ranks_s[parent], transfer_s + rank_s)
    slots: dict[int, Slot] = {}
    for position in sorted(range(len(tasks)), key=lambda position: -ranks_s[position]):
        task = tasks[position]
        inputs = [*task.inputs]
        inputs += [(slots[parent].end_s, (slots[parent].node,), cost_s) for parent, cost_s in task.parents.items()]
        node, start_s, time_s = _earliest_finish(task, inputs, timelines)
        if leeway:
            node, start_s = _with_leeway(task, inputs, timelines, leeway(position, slots), node, start_s)
        cores = timelines[node].reserve(start_s, time_s, task.cores)
        slots[position] = Slot(start_s, start_s + time_s, position, node, cores)
    return [slots[position] for position in range(len(tasks))]


def _earliest_finish(
    task: HeftTask, inputs: list[Input], timelines: Mapping[int, Timeline]
) -> tuple[int, float, float]:
    # Only a node that has the last input to arrive can be ready before it does.
    elsewhere_s, holders = max([(made_s + cost_s, nodes) for made_s, nodes, cost_s in inputs], default=(0.0, ()))
    best, best_end_s = (0, inf, inf), inf
    time_s, cores, times_by_node_s = task.time_s, task.cores, task.times_by_node_s
    for node in task.nodes or timelines:
        ready_s = elsewhere_s
        if node in holders:
            ready_s = max([made_s if node in nodes else made_s + cost_s for made_s, nodes, cost_s in inputs])
        if times_by_node_s:
            time_s = times_by_node_s[node]
        if ready_s + time_s < best_end_s and timelines[node].cores >= cores:
            start_s = timelines[node].earliest_s(ready_s, time_s, cores)
            if start_s + time_s < best_end_s:
                best, best_end_s = (node, start_s, time_s), start_s + time_s
    return best


def _with_leeway(
    task: HeftTask,
    inputs: list[Input],
    timelines: Mapping[int, Timeline],
    leeways_s: Mapping[int, float],
    node: int,
    start_s: float,
) -> tuple[int, float]:
    starts_s = {node: start_s}
    starts_s |= {
        other: _earliest_finish(task, inputs, {other: timelines[other]})[1] for other in leeways_s if other != node
    }
    return min(starts_s.items(), key=lambda item: item[1] - leeways_s.get(item[0], 0.0))
