"""Static analysis: which tasks of a workflow should share a node, and which should run on several."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fallow.model.workflow import Workflow
from fallow.policies.workflow.duplication import Copy, choose_copies, discounted, remaking_s, with_copies
from fallow.policies.workflow.heft_plan import HeftTask, Slot, plan_heft
from fallow.policies.workflow.partition import Partitioner
from fallow.policies.workflow.refining import Refiner, cost_s
from fallow.policies.workflow.sketch import Nodes, Sketch, estimate, sketch_of
from fallow.policies.workflow.state import FlowPlatform
from fallow.policies.workflow.timeline import Timeline

_NOMINAL_BYTES_PER_S = 125e6
_FREE_S_PER_BYTE = 1e-18  # Only breaks ties.
# The search's effort is counted in tasks estimated, not in time, so that any machine makes the same plan.
_SEARCH_TASKS = 600_000
_ESTIMATES_PER_TASK = 40
_LARGEST_SEARCHED = 10_000
_PRICE_FACTORS = (1.0, 8.0, 64.0)
_BISECTIONS = 4
_DELAY_FOR_FEWER_NODES = 0.02
_LEEWAY_SHARES = (0.005, 0.02, 0.08)  # Of the least makespan.


@dataclass(frozen=True)
class Grouping:
    groups: list[int]  # By task.
    copies: list[Copy]
    is_refined: bool  # The search has balanced it for a platform that runs nothing else.


def analyse(
    workflow: Workflow, platform: FlowPlatform, most_groups: int, *, should_search: bool, is_frugal: bool
) -> Grouping:
    """`is_frugal` when nodes that the workflow leaves alone can be released, or used by others."""
    sketch = sketch_of(workflow)
    nodes = _nodes_for(sketch, platform, most_groups)
    if is_frugal and len(workflow.tasks) <= _LARGEST_SEARCHED:
        nodes = _fewest_nodes(sketch, nodes)
    if nodes.count == 1:
        return Grouping([0] * len(workflow.tasks), [], is_refined=True)
    is_refined = should_search and len(workflow.tasks) <= _LARGEST_SEARCHED
    estimates = min(_SEARCH_TASKS // len(workflow.tasks), _ESTIMATES_PER_TASK * len(workflow.tasks)) * is_refined
    costs_s = {} if platform.has_shared_storage else remaking_s(sketch, nodes)
    splits = [_split(sketch, nodes, estimates)]
    if costs_s and len(workflow.tasks) <= _LARGEST_SEARCHED:
        splits.append(_split(discounted(sketch, nodes, costs_s), nodes, estimates // 4))
    choices = [Grouping(splits[0], [], is_refined)]
    for groups in splits:
        if copies := choose_copies(sketch, groups, nodes, costs_s):
            choices.append(Grouping(groups, copies, is_refined))

    def cost_of_s(choice: Grouping) -> float:
        graph, groups = with_copies(sketch, choice.groups, choice.copies) if choice.copies else (sketch, choice.groups)
        return cost_s(estimate(graph, groups, nodes), nodes)

    return min(choices, key=cost_of_s) if len(choices) > 1 else choices[0]


def _nodes_for(sketch: Sketch, platform: FlowPlatform, most_groups: int) -> Nodes:
    """No more than the workflow fills when nothing has to wait."""
    cores = max(platform.cores_per_node, max(sketch.cores))
    starts_s = [0.0] * len(sketch.times_s)
    changes = []
    for task in sketch.order:
        end_s, share = starts_s[task] + sketch.times_s[task], 1 / (cores // sketch.cores[task])
        changes += [(starts_s[task], share), (end_s, -share)]
        for child in sketch.children[task]:
            starts_s[child] = max(starts_s[child], end_s)
    busy = peak = 0.0
    for _, share in sorted(changes):
        busy += share
        peak = max(peak, busy)
    count = max(1, min(most_groups, math.ceil(peak - 1e-6)))
    bandwidth = platform.bandwidth_bytes_per_s or (_NOMINAL_BYTES_PER_S if platform.has_shared_storage else None)
    if not bandwidth:
        return Nodes(count, cores, 0.0, _FREE_S_PER_BYTE)
    # Ending a second later is worth some seconds of transfer, and more of them where there are more links.
    return Nodes(count, cores, 1 / bandwidth, 1 / bandwidth / max(2.5, math.sqrt(count)))


def _fewest_nodes(sketch: Sketch, nodes: Nodes) -> Nodes:
    """Drop nodes while that hardly delays the end."""

    def makespan_s(count: int) -> float:
        fewer = replace(nodes, count=count)
        groups = _split(sketch, fewer, 0) if count > 1 else [0] * len(sketch.times_s)
        return estimate(sketch, groups, fewer).makespan_s

    count, allowed_s = nodes.count, makespan_s(nodes.count) * (1 + _DELAY_FOR_FEWER_NODES)
    while count > 1 and makespan_s(count * 2 // 3) <= allowed_s:
        count = count * 2 // 3
    return replace(nodes, count=count)


def _split(sketch: Sketch, nodes: Nodes, estimates: int) -> list[int]:
    partitioner = Partitioner(sketch, nodes)
    if not estimates:
        return partitioner.split(nodes.price_s_per_byte, passes=1)

    def ranked(splits: list[list[int]]) -> list[list[int]]:
        distinct = map(list, dict.fromkeys(map(tuple, splits)))
        return sorted(distinct, key=lambda groups: cost_s(estimate(sketch, groups, nodes), nodes))

    starts = [partitioner.split(nodes.price_s_per_byte * factor) for factor in _PRICE_FACTORS]
    starts += [partitioner.bisected(seed) for seed in range(_BISECTIONS)]
    # Fewer nodes can be faster, when transfers are slow.
    if (fewer := replace(nodes, count=(nodes.count + 1) // 2)).count > 1:
        starts.append(Partitioner(sketch, fewer).split(nodes.price_s_per_byte))
    starts = ranked(starts)
    guides = [starts[0], min(starts, key=lambda groups: estimate(sketch, groups, nodes).moved_bytes)]
    starts += _earliest_finish_splits(sketch, nodes, partitioner.links, ranked(guides))
    refiner = Refiner(sketch, nodes, partitioner.clusters())
    _, best = min(refiner.refine(groups, estimates // 8) for groups in ranked([*starts, [0] * len(starts[0])])[:3])
    return refiner.save_bytes(refiner.refine(best, estimates // 4)[1], estimates // 2)


def _earliest_finish_splits(
    sketch: Sketch, nodes: Nodes, links: Sequence[Mapping[int, float]], guides: list[list[int]]
) -> list[list[int]]:
    """HEFT's choice of nodes, which balances finely, and the same with each task drawn to its neighbours' nodes.

    A guide tells where the neighbours that are not placed yet will probably go.
    """
    positions = {task: position for position, task in enumerate(sketch.order)}
    parents: list[dict[int, float]] = [{} for _ in positions]
    for task, position in positions.items():
        for child in sketch.children[task]:
            parents[child][position] = 0.0
        for size_bytes, readers in sketch.parcels[task]:
            for reader in readers:
                parents[reader][position] += size_bytes * nodes.seconds_per_byte
    tasks = [HeftTask(sketch.times_s[task], sketch.cores[task], parents[task]) for task in positions]
    bound_s = sketch.bound_s(nodes)

    def split(guide: list[int], share: float) -> list[int]:
        def leeway(position: int, slots: Mapping[int, Slot]) -> dict[int, float]:
            neighbours, leeways_s = links[sketch.order[position]], dict[int, float]()
            seconds_per_byte = share * bound_s / (sum(neighbours.values()) or 1)
            for neighbour, size_bytes in neighbours.items():
                slot = slots.get(positions[neighbour])
                node = slot.node if slot else guide[neighbour]
                leeways_s[node] = leeways_s.get(node, 0.0) + size_bytes * seconds_per_byte
            return leeways_s

        timelines = {node: Timeline([0.0] * nodes.cores) for node in range(nodes.count)}
        slots = plan_heft(tasks, timelines, leeway if share else None)
        return [slots[positions[task]].node for task in range(len(positions))]

    return [split([], 0), *(split(guide, share) for guide in guides for share in _LEEWAY_SHARES)]
