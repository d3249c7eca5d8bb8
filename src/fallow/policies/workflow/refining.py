"""Improves a split into groups by local search, judging each change by the estimate of its run."""

import random
from collections.abc import Sequence

from fallow.policies.workflow.sketch import Estimate, Nodes, Sketch, estimate

# The weight of the tasks that nearly set the makespan, which gives the search a slope where the makespan has none.
_NEAR_MISS_WEIGHT = 0.2
# A change may be this much worse, at first, so that the search leaves shallow minima.
_FIRST_TOLERANCE = 0.004


def cost_s(outcome: Estimate, nodes: Nodes) -> float:
    return outcome.makespan_s + outcome.moved_bytes * nodes.price_s_per_byte


class Refiner:
    """Moves and swaps single tasks and whole clusters. Its random choices are seeded, so a plan is repeatable."""

    def __init__(self, sketch: Sketch, nodes: Nodes, clusters: Sequence[Sequence[int]]) -> None:
        self._sketch, self._nodes = sketch, nodes
        self._random = random.Random(0)
        self._tasks = range(len(sketch.times_s))
        self._levels: list[list[list[int]]] = []  # By level and task, the tasks of its cluster.
        for level in clusters:
            members: dict[int, list[int]] = {}
            for task, cluster in enumerate(level):
                members.setdefault(cluster, []).append(task)
            self._levels.append([members[cluster] for cluster in level])
        work_core_s = sum(time_s * cores for time_s, cores in zip(sketch.times_s, sketch.cores, strict=True))
        self._bound_s = max(max(sketch.tails_s), work_core_s / (nodes.count * nodes.cores))

    def refine(self, groups: list[int], estimates: int) -> tuple[float, list[int]]:
        """The best cost and split found within that many estimates."""
        nodes = self._nodes
        outcome = estimate(self._sketch, groups, nodes)
        best = cost_s(outcome, nodes), groups
        score_s = self._score_s(outcome)
        late, crossing = self._late_tasks(outcome), self._crossing(groups)
        left = estimates
        for _ in range(10 * estimates):
            if not left or best[0] <= self._bound_s * 1.0001:
                break
            changes = self._change(groups, outcome, late, crossing)
            if not changes:
                continue
            changed = groups.copy()
            for task, group in changes.items():
                changed[task] = group
            allowed_s = score_s * (1 + _FIRST_TOLERANCE * left / estimates * self._random.random() ** 2)
            moved_bytes = outcome.moved_bytes + self._more_bytes(groups, changed, changes)
            if self._bound_s + moved_bytes * nodes.price_s_per_byte > allowed_s:
                continue
            left -= 1
            tried = estimate(self._sketch, changed, nodes)
            if cost_s(tried, nodes) < best[0]:
                best = cost_s(tried, nodes), changed
            if (tried_s := self._score_s(tried, allowed_s)) <= allowed_s:
                groups, outcome, score_s = changed, tried, tried_s
                late, crossing = self._late_tasks(outcome), self._crossing(groups)
        return best

    def _score_s(self, outcome: Estimate, limit_s: float = float("inf")) -> float:
        score_s = cost_s(outcome, self._nodes) - _NEAR_MISS_WEIGHT * outcome.makespan_s
        if score_s + _NEAR_MISS_WEIGHT * self._bound_s > limit_s or not self._bound_s:
            return cost_s(outcome, self._nodes)
        reaches = [
            (start_s + tail_s) / self._bound_s
            for start_s, tail_s in zip(outcome.starts_s, self._sketch.tails_s, strict=True)
        ]
        excess: float = sum([(reach - 1) ** 3 for reach in reaches if reach > 1]) / len(reaches)
        return score_s + _NEAR_MISS_WEIGHT * self._bound_s * (1 + float(excess ** (1 / 3)))

    def _late_tasks(self, outcome: Estimate) -> list[int]:
        """Those whose start leaves the least slack."""
        starts_s, tails_s = outcome.starts_s, self._sketch.tails_s
        late_s = outcome.makespan_s - (outcome.makespan_s - self._bound_s) / 2 - 1e-9 * outcome.makespan_s
        return [task for task in self._tasks if starts_s[task] + tails_s[task] >= late_s]

    def _crossing(self, groups: list[int]) -> tuple[list[tuple[int, int]], list[float]]:
        """The producers and readers that are in different groups, and their cumulative weights."""
        pairs, weights, total_bytes = [], [], 0.0
        for producer, parcels in enumerate(self._sketch.parcels):
            for size_bytes, readers in parcels:
                for reader in readers:
                    if groups[reader] != groups[producer]:
                        total_bytes += size_bytes / len(readers)
                        pairs.append((producer, reader))
                        weights.append(total_bytes)
        return pairs, weights

    def _change(
        self, groups: list[int], outcome: Estimate, late: list[int], crossing: tuple[list[tuple[int, int]], list[float]]
    ) -> dict[int, int]:
        """New groups for some tasks: to join the two ends of a transfer, or to relieve a late task."""
        pick, chance = self._random.choice, self._random.random
        times_s, starts_s = self._sketch.times_s, outcome.starts_s
        delay_s, price_s = outcome.makespan_s - self._bound_s, outcome.moved_bytes * self._nodes.price_s_per_byte
        if crossing[0] and chance() < 0.2 + 0.6 * price_s / (price_s + delay_s + 1e-12):
            task, other = self._random.choices(crossing[0], cum_weights=crossing[1])[0][:: pick((1, -1))]
            target = groups[other]
        else:
            task, target = pick(late or self._tasks), self._random.randrange(self._nodes.count)
            if chance() < 0.6:
                # What ran before it on its node may be what held it up; the longer, the likelier.
                earlier = [t for t in self._sample() if groups[t] == groups[task] and starts_s[t] <= starts_s[task]]
                task = max(earlier[:3], key=times_s.__getitem__, default=task)
        source = groups[task]
        if source == target:
            return {}
        level = -1 if chance() < 0.3 else self._random.randrange(-1, len(self._levels))
        changes = dict.fromkeys(self._with_company(task, level, groups), target)
        if chance() < 0.5:
            peers = [t for t in self._sample() if groups[t] == target]
            if peers:
                tails_s = self._sketch.tails_s
                peer = min(peers, key=lambda t: abs(tails_s[t] - tails_s[task]) + abs(times_s[t] - times_s[task]))
                changes |= dict.fromkeys(self._with_company(peer, level, groups), source)
        return changes

    def _sample(self) -> list[int]:
        return self._random.choices(self._tasks, k=6 * self._nodes.count)

    def _with_company(self, task: int, level: int, groups: list[int]) -> list[int]:
        return [task] if level < 0 else [other for other in self._levels[level][task] if groups[other] == groups[task]]

    def _more_bytes(self, before: list[int], after: list[int], changes: dict[int, int]) -> float:
        touched = {id(parcel): (task, parcel) for task in changes for parcel in self._sketch.parcels[task]}
        touched |= {id(parcel): (source, parcel) for task in changes for source, parcel in self._sketch.received[task]}
        return sum(
            size_bytes * (len({after[t] for t in (source, *readers)}) - len({before[t] for t in (source, *readers)}))
            for source, (size_bytes, readers) in touched.values()
        )
