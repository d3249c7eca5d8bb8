"""Splits a workflow into a group for each node, by multilevel graph partitioning.

Tasks that exchange much data are merged into ever larger clusters. The largest are dealt out to the nodes, and then
clusters move, from the largest down to single tasks, while that lowers the cost: the price of the data that crosses
between nodes, plus the time by which a node would hold up a stage. A stage is the tasks at one depth of the graph.
"""

from dataclasses import dataclass

from fallow.policies.workflow.sketch import Nodes, Sketch

_GROWTH = 3  # How many times larger the clusters of each level may be.
_LEAST_SHRINKING = 0.9
_PASSES = 3


@dataclass(frozen=True)
class _Level:
    sizes: list[int]
    loads: list[dict[int, float]]  # Core seconds, by stage.
    links: list[dict[int, float]]  # Bytes, by neighbour.


class Partitioner:
    def __init__(self, sketch: Sketch, nodes: Nodes) -> None:
        self._nodes, stages = nodes, sketch.depths
        work_core_s, longest_s = [0.0] * (max(stages) + 1), [0.0] * (max(stages) + 1)
        loads = []
        for stage, time_s, cores in zip(stages, sketch.times_s, sketch.cores, strict=True):
            loads.append({stage: time_s * nodes.cores / (nodes.cores // cores)})
            work_core_s[stage] += loads[-1][stage]
            longest_s[stage] = max(longest_s[stage], time_s)
        # What one node can do of a stage without holding it up.
        self._room_core_s = [
            max(work / nodes.count, time_s * nodes.cores) for work, time_s in zip(work_core_s, longest_s, strict=True)
        ]
        self.links = _links(sketch, nodes)
        self._levels = [_Level([1] * len(stages), loads, self.links)]
        self._merges: list[list[int]] = []  # For each level but the last, the cluster that each member joins.
        while merge := self._cluster(self._levels[-1], _GROWTH ** len(self._levels)):
            self._merges.append(merge)
            self._levels.append(_merged(self._levels[-1], merge))

    def clusters(self) -> list[list[int]]:
        """For each level above the tasks themselves, the cluster of each task."""
        levels = self._merges[:1]
        for merge in self._merges[1:]:
            levels.append([merge[cluster] for cluster in levels[-1]])
        return levels

    def split(self, price_s_per_byte: float, passes: int = _PASSES) -> list[int]:
        """The group of each task."""
        held: list[dict[int, float]] = [{} for _ in range(self._nodes.count)]
        top = self._levels[-1]
        groups = [-1] * len(top.sizes)
        totals_core_s = [0.0] * self._nodes.count
        for cluster in sorted(range(len(groups)), key=lambda cluster: -sum(top.loads[cluster].values())):
            self._move(top, cluster, groups, held, totals_core_s, price_s_per_byte)
        for depth in reversed(range(len(self._levels))):
            level = self._levels[depth]
            for _ in range(passes):
                moves = [
                    self._move(level, one, groups, held, totals_core_s, price_s_per_byte) for one in range(len(groups))
                ]
                if not any(moves):
                    break
            if depth:
                groups = [groups[cluster] for cluster in self._merges[depth - 1]]
        return groups

    def bisected(self, seed: int) -> list[int]:
        """Another split of the same graph, by spectral bisection."""
        # Loads NumPy, which a run on one node has no use for.
        from fallow.policies.workflow.bisection import Bisector

        tasks = self._levels[0]
        stages, loads = zip(*(item for load in tasks.loads for item in load.items()), strict=True)
        return Bisector(tasks.links, stages, loads, self._room_core_s).split(self._nodes.count, seed)

    def _move(
        self,
        level: _Level,
        cluster: int,
        groups: list[int],
        held: list[dict[int, float]],
        totals_core_s: list[float],
        price_s_per_byte: float,
    ) -> bool:
        """Put the cluster in its best group, and tell whether that is another one."""
        before, load = groups[cluster], level.loads[cluster]
        work_core_s = sum(load.values())
        pulls_bytes = {before: 0.0}
        for neighbour, size_bytes in level.links[cluster].items():
            group = groups[neighbour]
            pulls_bytes[group] = pulls_bytes.get(group, 0.0) + size_bytes
        pulls_bytes.pop(-1, None)
        if before >= 0:
            _add(held[before], load, -1)
            totals_core_s[before] -= work_core_s
        best, least_s = before, float("inf")
        for group, size_bytes in pulls_bytes.items():
            if -size_bytes * price_s_per_byte < least_s:
                cost_s = self._delay_s(held[group], load) - size_bytes * price_s_per_byte
                if cost_s < least_s - 1e-12:
                    best, least_s = group, cost_s
        if least_s > 1e-12:
            heaviest = max(load, key=load.__getitem__)
            group = min(range(len(held)), key=lambda group: (held[group].get(heaviest, 0.0), totals_core_s[group]))
            if self._delay_s(held[group], load) < least_s - 1e-12:
                best = group
        groups[cluster] = best
        _add(held[best], load, 1)
        totals_core_s[best] += work_core_s
        return best != before

    def _delay_s(self, held: dict[int, float], load: dict[int, float]) -> float:
        """How much more a node that holds `held` overruns the stages when it also takes `load`."""
        excess_core_s = 0.0
        for stage, work_core_s in load.items():
            over_core_s = held.get(stage, 0.0) + work_core_s - self._room_core_s[stage]
            if over_core_s > 0:
                excess_core_s += min(over_core_s, work_core_s)
        return excess_core_s / self._nodes.cores

    def _cluster(self, level: _Level, most_tasks: int) -> list[int] | None:
        """Each member joins the cluster that it has the most data with, if that still fits a node."""
        leaders = list(range(len(level.sizes)))
        sizes, loads = level.sizes.copy(), dict[int, dict[int, float]]()
        strongest_bytes = [max(links.values(), default=0.0) for links in level.links]
        for member in sorted(leaders, key=strongest_bytes.__getitem__, reverse=True):
            if member in loads:
                continue
            pulls_bytes: dict[int, float] = {}
            for neighbour, size_bytes in level.links[member].items():
                leader = leaders[neighbour]
                pulls_bytes[leader] = pulls_bytes.get(leader, 0.0) + size_bytes
            for leader in sorted(pulls_bytes, key=pulls_bytes.__getitem__, reverse=True)[:3]:
                # A weak link would tie it to the wrong cluster, when the right one has room at the next level.
                if pulls_bytes[leader] * _GROWTH < strongest_bytes[member]:
                    break
                if sizes[leader] + sizes[member] > most_tasks:
                    continue
                delay_s = self._delay_s(loads.get(leader, level.loads[leader]), level.loads[member])
                if delay_s <= pulls_bytes[leader] * self._nodes.price_s_per_byte:
                    if leader not in loads:
                        loads[leader] = level.loads[leader].copy()
                    _add(loads[leader], level.loads[member], 1)
                    leaders[member] = leader
                    sizes[leader] += sizes[member]
                    break
        numbers: dict[int, int] = {}
        merge = [numbers.setdefault(leader, len(numbers)) for leader in leaders]
        is_worthwhile = len(numbers) < len(merge) * (_LEAST_SHRINKING if len(merge) > 5000 else 1)
        return merge if is_worthwhile else None


def _links(sketch: Sketch, nodes: Nodes) -> list[dict[int, float]]:
    """A parcel goes to a node once, so many readers share the most that it can cost."""
    links: list[dict[int, float]] = [{} for _ in sketch.times_s]
    for producer, parcels in enumerate(sketch.parcels):
        for size_bytes, readers in parcels:
            share_bytes = size_bytes * min(1, (nodes.count - 1) / len(readers))
            for reader in readers:
                links[producer][reader] = links[reader][producer] = links[producer].get(reader, 0.0) + share_bytes
    return links


def _merged(level: _Level, merge: list[int]) -> _Level:
    count = max(merge) + 1
    merged = _Level([0] * count, [{} for _ in range(count)], [{} for _ in range(count)])
    for member, cluster in enumerate(merge):
        merged.sizes[cluster] += level.sizes[member]
        _add(merged.loads[cluster], level.loads[member], 1)
        links = merged.links[cluster]
        for neighbour, size_bytes in level.links[member].items():
            if (other := merge[neighbour]) != cluster:
                links[other] = links.get(other, 0.0) + size_bytes
    return merged


def _add(total: dict[int, float], load: dict[int, float], sign: int) -> None:
    for stage, work_core_s in load.items():
        total[stage] = total.get(stage, 0.0) + sign * work_core_s
