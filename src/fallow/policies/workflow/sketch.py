"""Static analysis's view of a workflow, and a quick estimate of how a split into groups would run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from heapq import heappop, heappush

from fallow.model.workflow import Workflow
from fallow.policies.workflow.state import NOMINAL_SIZE_BYTES

Parcel = tuple[float, Sequence[int]]  # The bytes of all the files that a task writes for the same readers, and those.


@dataclass(frozen=True)
class Sketch:
    times_s: Sequence[float]
    cores: Sequence[int]
    tails_s: Sequence[float]
    children: Sequence[Sequence[int]]
    parcels: Sequence[Sequence[Parcel]]  # By producer, smallest first.
    order: Sequence[int]
    depths: Sequence[int]

    def bound_s(self, nodes: "Nodes") -> float:
        """No run is shorter than its critical path, or than its work spread over all cores."""
        work_core_s = sum(time_s * cores for time_s, cores in zip(self.times_s, self.cores, strict=True))
        return max(max(self.tails_s), work_core_s / (nodes.count * nodes.cores))

    @cached_property
    def parent_counts(self) -> list[int]:
        counts = [0] * len(self.times_s)
        for children in self.children:
            for child in children:
                counts[child] += 1
        return counts

    @cached_property
    def received(self) -> list[list[tuple[int, Parcel]]]:
        """By reader: each parcel, with its producer."""
        received: list[list[tuple[int, Parcel]]] = [[] for _ in self.times_s]
        for producer, parcels in enumerate(self.parcels):
            for parcel in parcels:
                for reader in parcel[1]:
                    received[reader].append((producer, parcel))
        return received


def sketch_of(workflow: Workflow) -> Sketch:
    parcels = []
    for written in workflow.writes:
        sizes_bytes: dict[tuple[int, ...], float] = {}
        for file in (workflow.files[number] for number in written):
            if readers := tuple(file.readers):
                size_bytes = NOMINAL_SIZE_BYTES if file.size_bytes is None else file.size_bytes
                sizes_bytes[readers] = sizes_bytes.get(readers, 0) + size_bytes
        parcels.append(sorted([(size_bytes, readers) for readers, size_bytes in sizes_bytes.items() if size_bytes]))
    cores = [task.cores for task in workflow.tasks]
    return Sketch(
        workflow.times_s(), cores, workflow.tails_s(), workflow.children, parcels, workflow.order, workflow.depths()
    )


@dataclass(frozen=True)
class Nodes:
    """The nodes that a split is meant for, one for each group."""

    count: int
    cores: int
    seconds_per_byte: float  # What a transfer takes.
    price_s_per_byte: float  # The time that it is worth losing to move a byte less.


@dataclass(frozen=True)
class Estimate:
    makespan_s: float
    moved_bytes: float
    starts_s: list[float]


def estimate(sketch: Sketch, groups: Sequence[int], nodes: Nodes) -> Estimate:
    """Each node starts its ready task with the longest tail, and each link carries one parcel after another."""
    times_s, cores, tails_s, children, parcels = (
        sketch.times_s,
        sketch.cores,
        sketch.tails_s,
        sketch.children,
        sketch.parcels,
    )
    missing, seconds_per_byte = sketch.parent_counts.copy(), nodes.seconds_per_byte
    ready_s, starts_s = [0.0] * len(missing), [0.0] * len(missing)
    free, sending_s, receiving_s = [nodes.cores] * nodes.count, [0.0] * nodes.count, [0.0] * nodes.count
    queues: list[list[tuple[float, int]]] = [[] for _ in free]
    # A task's end, or for `~task` the arrival of its last input.
    events = sorted([(0.0, ~task) for task, count in enumerate(missing) if not count])
    now_s = moved_bytes = 0.0
    touched = []
    while events:
        now_s, task = heappop(events)
        if task < 0:
            group = groups[~task]
            heappush(queues[group], (-tails_s[~task], ~task))
        else:
            group = groups[task]
            free[group] += cores[task]
            for size_bytes, readers in parcels[task]:
                arrivals_s = {groups[reader]: now_s for reader in readers}
                if others := len(arrivals_s) - (group in arrivals_s):
                    moved_bytes += size_bytes * others
                    cost_s = size_bytes * seconds_per_byte
                    sent_s = sending_s[group] = max(now_s, sending_s[group]) + cost_s * others
                    for other in arrivals_s:
                        if other != group:
                            receiving_s[other] = max(now_s, receiving_s[other]) + cost_s
                            arrivals_s[other] = max(sent_s, receiving_s[other])
                    for reader in readers:
                        if arrivals_s[groups[reader]] > ready_s[reader]:
                            ready_s[reader] = arrivals_s[groups[reader]]
            for child in children[task]:
                missing[child] -= 1
                if not missing[child]:
                    if ready_s[child] > now_s:
                        heappush(events, (ready_s[child], ~child))
                    else:
                        heappush(queues[groups[child]], (-tails_s[child], child))
                        touched.append(groups[child])
        touched.append(group)
        if not events or events[0][0] > now_s:
            for group in touched:
                queue = queues[group]
                while queue and cores[queue[0][1]] <= free[group]:
                    task = heappop(queue)[1]
                    free[group] -= cores[task]
                    starts_s[task] = now_s
                    heappush(events, (now_s + times_s[task], task))
            touched = []
    return Estimate(now_s, moved_bytes, starts_s)
