"""Improves a split into groups by local search, judging each change by the estimate of its run."""

import random
from collections.abc import Sequence

from fallow.policies.workflow.sketch import Estimate, Nodes, Sketch, estimate

# The weight of the tasks that nearly set the makespan, which gives the search a slope where the makespan has none.
_NEAR_MISS_WEIGHT = 0.2
# A change may be this much worse, at first, so that the search leaves shallow minima.
_FIRST_TOLERANCE = 0.01
# When only bytes are saved: a change may cost this share of their price, at first.
_FIRST_BYTES_TOLERANCE = 0.02
_NEGLIGIBLE = 1e-5  # A share of the makespan that is not worth a search.

_Crossing = tuple[list[tuple[int, int]], list[float]]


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
        self._stages: dict[int, list[int]] = {}
        for task, depth in enumerate(sketch.depths):
            self._stages.setdefault(depth, []).append(task)
        self._bound_s = sketch.bound_s(nodes)

    def refine(self, groups: list[int], estimates: int) -> tuple[float, list[int]]:
        """The best cost and split found within that many estimates."""
        nodes = self._nodes
        outcome = estimate(self._sketch, groups, nodes)
        best = cost_s(outcome, nodes), groups
        score_s = self._score_s(outcome)
        late, crossing = self._late_tasks(outcome), self._crossing(groups)
        left = estimates
        for _ in range(10 * estimates):
            if not left or best[0] <= self._bound_s * (1 + _NEGLIGIBLE):
                break
            delay_s, price_s = outcome.makespan_s - self._bound_s, outcome.moved_bytes * nodes.price_s_per_byte
            if crossing[0] and self._random.random() < 0.1 + 0.5 * price_s / (price_s + delay_s + 1e-12):
                changes = self._change(groups, *self._to_join(groups, crossing))
            else:
                changes = self._change(groups, *self._to_relieve(groups, outcome, late))
            if not changes:
                continue
            allowed_s = score_s * (1 + _FIRST_TOLERANCE * left / estimates * self._random.random() ** 2)
            moved_bytes = outcome.moved_bytes + self._more_bytes(groups, changes)
            if self._bound_s + moved_bytes * nodes.price_s_per_byte > allowed_s:
                continue
            left -= 1
            changed = [changes.get(task, group) for task, group in enumerate(groups)]
            tried = estimate(self._sketch, changed, nodes)
            if cost_s(tried, nodes) < best[0]:
                best = cost_s(tried, nodes), changed
            if (tried_s := self._score_s(tried, allowed_s)) <= allowed_s:
                groups, outcome, score_s = changed, tried, tried_s
                late, crossing = self._late_tasks(outcome), self._crossing(groups)
        return best

    def save_bytes(self, groups: list[int], estimates: int) -> list[int]:
        """Try only changes that move less. Counting bytes is much quicker than an estimate, so many are sifted."""
        nodes = self._nodes
        outcome, crossing = estimate(self._sketch, groups, nodes), self._crossing(groups)
        best = cost_s(outcome, nodes), groups
        left, proposals = estimates, estimates * max(4, len(groups) // 20)
        for proposal in range(proposals):
            if not left or outcome.moved_bytes * nodes.price_s_per_byte <= _NEGLIGIBLE * outcome.makespan_s:
                break
            changes = self._change(groups, *self._to_join(groups, crossing))
            heat = min(left / estimates, 1 - proposal / proposals) * self._random.random() ** 3
            spare_bytes = outcome.moved_bytes * _FIRST_BYTES_TOLERANCE * heat
            if not changes or self._more_bytes(groups, changes) >= spare_bytes - 1:
                continue
            left -= 1
            changed = [changes.get(task, group) for task, group in enumerate(groups)]
            tried = estimate(self._sketch, changed, nodes)
            if cost_s(tried, nodes) <= cost_s(outcome, nodes) + spare_bytes * nodes.price_s_per_byte:
                groups, outcome, crossing = changed, tried, self._crossing(changed)
                best = min(best, (cost_s(outcome, nodes), groups))
        return best[1]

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

    def _crossing(self, groups: list[int]) -> _Crossing:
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

    def _to_join(self, groups: list[int], crossing: _Crossing) -> tuple[int, int]:
        """One end of a transfer, and the group of the other."""
        task, other = self._random.choices(crossing[0], cum_weights=crossing[1])[0][:: self._random.choice((1, -1))]
        return task, groups[other]

    def _to_relieve(self, groups: list[int], outcome: Estimate, late: list[int]) -> tuple[int, int]:
        """A late task or one that may have held it up, and any group."""
        task, starts_s = self._random.choice(late or self._tasks), outcome.starts_s
        if self._random.random() < 0.6:
            earlier = [t for t in self._sample() if groups[t] == groups[task] and starts_s[t] <= starts_s[task]]
            task = max(earlier[:3], key=self._sketch.times_s.__getitem__, default=task)
        return task, self._random.randrange(self._nodes.count)

    def _change(self, groups: list[int], task: int, target: int) -> dict[int, int]:
        """New groups: the task goes to `target`, perhaps with its cluster, perhaps in exchange for a similar one."""
        chance, times_s = self._random.random, self._sketch.times_s
        source = groups[task]
        if source == target:
            return {}
        level = -1 if chance() < 0.3 else self._random.randrange(-1, len(self._levels))
        changes = dict.fromkeys(self._with_company(task, level, groups), target)
        if chance() < 0.5:
            stage = self._stages[self._sketch.depths[task]]
            candidates = self._random.choices(stage, k=3 * self._nodes.count) if chance() < 0.8 else self._sample()
            if peers := [t for t in candidates if groups[t] == target]:
                peer = min(peers, key=lambda t: abs(times_s[t] - times_s[task]))
                changes |= dict.fromkeys(self._with_company(peer, level, groups), source)
        return changes

    def _sample(self) -> list[int]:
        return self._random.choices(self._tasks, k=6 * self._nodes.count)

    def _with_company(self, task: int, level: int, groups: list[int]) -> list[int]:
        return [task] if level < 0 else [other for other in self._levels[level][task] if groups[other] == groups[task]]

    def _more_bytes(self, groups: list[int], changes: dict[int, int]) -> float:
        touched = {id(parcel): (task, parcel) for task in changes for parcel in self._sketch.parcels[task]}
        touched |= {id(parcel): (source, parcel) for task in changes for source, parcel in self._sketch.received[task]}
        more_bytes = 0.0
        for source, (size_bytes, readers) in touched.values():
            ends = (source, *readers)
            more_bytes += size_bytes * (len({changes.get(t, groups[t]) for t in ends}) - len({groups[t] for t in ends}))
        return more_bytes
