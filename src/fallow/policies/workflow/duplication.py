"""Runs a producer again on its readers' node, where that takes less time than moving its output."""

from collections.abc import Sequence
from dataclasses import replace

from fallow.policies.workflow.sketch import Nodes, Parcel, Sketch

Copy = tuple[int, int]  # A task, and a further group that runs it.


def remaking_s(sketch: Sketch, nodes: Nodes) -> dict[int, float]:
    """The producers that may be worth a copy, each with what it costs: its run, and getting or remaking its inputs."""
    costs_s: dict[int, float] = {}
    for task in sketch.order:
        # The producer's link carries a parcel once for each node.
        sending_bytes = sum([size * min(len(readers), nodes.count - 1) for size, readers in sketch.parcels[task]])
        sending_s = sending_bytes * nodes.seconds_per_byte
        if sketch.times_s[task] < sending_s:
            inputs_s: dict[int, float] = {}
            for producer, (size_bytes, _) in sketch.received[task]:
                inputs_s[producer] = inputs_s.get(producer, 0.0) + size_bytes * nodes.seconds_per_byte
            cost_s = sketch.times_s[task] + sum(min(s, costs_s.get(producer, s)) for producer, s in inputs_s.items())
            if cost_s < sending_s:
                costs_s[task] = cost_s
    return costs_s


def discounted(sketch: Sketch, nodes: Nodes, costs_s: dict[int, float]) -> Sketch:
    """As if those producers' parcels were only as large as what a copy of them has to fetch."""
    parcels = list(sketch.parcels)
    for task, cost_s in costs_s.items():
        total_s = sum(size_bytes for size_bytes, _ in parcels[task]) * nodes.seconds_per_byte
        share = min(1.0, (cost_s - sketch.times_s[task]) / total_s)
        parcels[task] = [(size_bytes * share, readers) for size_bytes, readers in parcels[task] if share]
    return replace(sketch, parcels=parcels)


def choose_copies(sketch: Sketch, groups: Sequence[int], nodes: Nodes, costs_s: dict[int, float]) -> list[Copy]:
    """Readers come first, since a copy of one is a new reader of its own inputs."""
    copied_to: dict[int, list[int]] = {}
    for task in reversed(costs_s):
        sent_bytes: dict[int, float] = {}
        for size_bytes, readers in sketch.parcels[task]:
            for group in {group for reader in readers for group in (groups[reader], *copied_to.get(reader, ()))}:
                sent_bytes[group] = sent_bytes.get(group, 0.0) + size_bytes
        sent_bytes.pop(groups[task], None)
        # Transfers that leave together share the link, so each takes as long as all that are no larger.
        copied_to[task] = [
            group
            for group, size_bytes in sent_bytes.items()
            if costs_s[task] < sum(min(size_bytes, other) for other in sent_bytes.values()) * nodes.seconds_per_byte
        ]
    return [(task, group) for task, its_groups in copied_to.items() for group in its_groups]


def with_copies(sketch: Sketch, groups: Sequence[int], copies: Sequence[Copy]) -> tuple[Sketch, list[int]]:
    """The graph in which each copy is a task of its own, and its split."""
    originals = [*range(len(groups)), *(task for task, _ in copies)]
    all_groups = [*groups, *(group for _, group in copies)]
    numbers = {copy: len(groups) + position for position, copy in enumerate(copies)}
    instances: list[list[int]] = [[] for _ in groups]
    for instance, task in enumerate(originals):
        instances[task].append(instance)

    def by_source(task: int, takers: Sequence[int]) -> dict[int, list[int]]:
        served: dict[int, list[int]] = {}
        for instance in (instance for taker in takers for instance in instances[taker]):
            served.setdefault(numbers.get((task, all_groups[instance]), task), []).append(instance)
        return served

    children: list[list[int]] = [[] for _ in originals]
    parcels: list[list[Parcel]] = [[] for _ in originals]
    for task in range(len(groups)):
        for source, served in by_source(task, sketch.children[task]).items():
            children[source] = served
        for size_bytes, readers in sketch.parcels[task]:
            for source, served in by_source(task, readers).items():
                parcels[source].append((size_bytes, served))
    times_s, tails_s = ([values[task] for task in originals] for values in (sketch.times_s, sketch.tails_s))
    order = [instance for task in sketch.order for instance in instances[task]]
    cores, depths = ([values[task] for task in originals] for values in (sketch.cores, sketch.depths))
    return Sketch(times_s, cores, tails_s, children, parcels, order, depths), all_groups
