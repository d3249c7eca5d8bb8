"""Shutdown that needs no tuning: it wakes nodes ahead of predicted starts, and keeps a warm reserve that it learns."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from fallow.model.errors import InputError
from fallow.model.node_masks import NodeMasks
from fallow.policies.power.arrivals import Arrivals, Rates
from fallow.policies.power.observation import PowerDecision, PowerObservation, PowerPolicy
from fallow.policies.power.prices import PEER_IDLE_S, USUAL_SAVING, Prices
from fallow.policies.power.queue_outlook import QueueOutlook

_DAY_S = 86400.0
# Nodes are woken for an early end only if that would pay at this share of its likelihood.
_WAKING_CAUTION = 0.25
# Capacity lost while jobs wait delays them all, and those that come before the queue clears.
_QUEUE_WEIGHT = 1.0
_LONGEST_LULL_S = 3600.0
# Until it has seen this many jobs, it keeps at least what opportunistic shutdown would, and wakes only for the chart.
_JOBS_TO_LEARN = 20


@dataclass
class Auto(PowerPolicy):
    """`saving` is the share to aim for of what could be saved if every idle second were spent off, at no cost.

    The rest is spent where it spares the most jobs a wait. No node switches more than `max_switches` times a day.
    """

    saving: float = USUAL_SAVING
    max_switches: int = 60

    def __post_init__(self) -> None:
        if not 0 <= self.saving <= 1:
            raise InputError("saving must be from 0 to 1", "write it like 0.9")
        if self.max_switches < 3:
            raise InputError("max_switches must be at least 3", "a node that starts a day off may wake, sleep and wake")

    def begin(self, nodes: NodeMasks, now_s: float) -> None:
        model = max(nodes.kinds, key=lambda kind: kind[1].bit_count())[0]
        extra_j = (model.switching_on_w - model.idle_w) * model.switch_on_s
        extra_j += (model.switching_off_w - model.off_w) * model.switch_off_s
        cycle_loss_s = extra_j / max(model.idle_w - model.off_w, 1e-3)
        self._break_even_s = model.switch_on_s + cycle_loss_s
        self._boot_s = nodes.longest_boot_s
        self._arrivals = Arrivals(now_s, nodes.longest_boot_s)
        self._prices = Prices(self.saving, cycle_loss_s, now_s, nodes.platform.cores)
        self._outlook = QueueOutlook()
        # Entry n has the nodes that were switched off more than n times today.
        self._switched_off: list[int] = []
        self._day_end_s = now_s + _DAY_S
        # The last decision holds until then, if no job comes or goes and the warm nodes stay the same.
        self._holds_until_s, self._warm, self._unwanted = -inf, 0, 0

    def step(self, seen: PowerObservation) -> PowerDecision:
        self._prices.follow(seen)
        warm = seen.idle | seen.booting
        if seen.submitted or seen.started or seen.ended:
            self._arrivals.learn(seen)
            self._outlook.follow(seen)
        elif seen.now_s < self._holds_until_s and warm == self._warm and not seen.idle & self._unwanted:
            return PowerDecision(0, 0, self._holds_until_s)
        keep_cores, wake_cores, self._holds_until_s = self._wanted(seen) if warm or seen.asleep else (0, 0, inf)
        if self._prices.jobs < _JOBS_TO_LEARN or self._prices.has_overswitched:
            recent = [
                (since_s + PEER_IDLE_S, nodes)
                for since_s, nodes in seen.idle_since
                if since_s + PEER_IDLE_S > seen.now_s
            ]
            overdue = seen.idle ^ sum(nodes for _, nodes in recent)
            keep_cores = max(keep_cores, seen.warm_cores - overdue.bit_count())
            self._holds_until_s = min([self._holds_until_s, *(due_s for due_s, _ in recent)])
        switch_on = seen.nodes.covering(seen.asleep, wake_cores - seen.warm_cores)
        spare_cores = seen.warm_cores - keep_cores
        switch_off = self._spare_nodes(seen, spare_cores) if spare_cores > 0 and seen.idle else 0
        self._prices.note(switch_off.bit_count(), switch_on.bit_count())
        self._warm = warm ^ switch_off | switch_on
        self._unwanted = seen.booting if spare_cores > switch_off.bit_count() else 0
        return PowerDecision(switch_off, switch_on, self._holds_until_s)

    def _wanted(self, seen: PowerObservation) -> tuple[int, int, float]:
        """The warm cores that are worth keeping, those worth waking, and until when that holds."""
        now_s, prices, size = seen.now_s, self._prices, seen.nodes.smallest_cores
        # Free cores beside running jobs cost nothing.
        margin = _Margin(seen.warm_cores - (seen.idle | seen.booting).bit_count(), size)
        steady = self._arrivals.steady(now_s, seen.free_cores)
        eagerness = prices.eagerness if prices.jobs >= _JOBS_TO_LEARN and not prices.has_overswitched else 0.0
        wake = reserve = margin.worth_waking(steady, prices.wait * eagerness)
        until_s, early, early_price = now_s + _LONGEST_LULL_S, Rates(), 0.0
        if seen.waiting:
            planned, planned_until_s = self._outlook.planned_cores(seen, self._boot_s)
            early, early_until_s = self._outlook.early_starts(seen)
            # While a job waits for a boot its cores are lost to the whole queue, and idle.
            cores = seen.waiting[0].cores
            early_price = prices.wait * (1 + _QUEUE_WEIGHT * len(seen.waiting) * cores / seen.nodes.platform.cores)
            early_price += cores * self._boot_s
            wake = max(reserve, planned, margin.worth_waking(early, early_price * eagerness * _WAKING_CAUTION))
            until_s = min(until_s, planned_until_s, early_until_s)
        if seen.warm_cores <= max(wake, margin.beside_jobs):
            return wake, wake, until_s
        bursts, bursts_until_s = self._arrivals.bursts(now_s, seen.free_cores)
        outlooks = (steady, prices.wait), (bursts, prices.wait), (early, early_price)
        core_price = self._break_even_s + prices.switch
        keep = margin.worth_keeping(outlooks, reserve, core_price)
        if seen.waiting and self._outlook.punctuality > 0.5:
            # The chart holds, so a node that it needs soon is not worth a switch off and on.
            keep = max(keep, self._outlook.planned_cores(seen, core_price * self._outlook.punctuality)[0])
        return max(keep, wake), wake, min(until_s, bursts_until_s) if keep > wake else until_s

    def _spare_nodes(self, seen: PowerObservation, spare_cores: int) -> int:
        """The last idle nodes that have at most so many cores, among those that may still switch today."""
        if seen.now_s >= self._day_end_s:
            self._switched_off = []
            self._day_end_s += ((seen.now_s - self._day_end_s) // _DAY_S + 1) * _DAY_S
        counts, most = self._switched_off, (self.max_switches - 1) // 2
        fresh = seen.idle & ~counts[most - 1] if len(counts) >= most else seen.idle
        chosen = carry = fresh ^ seen.nodes.covering(fresh, fresh.bit_count() - spare_cores)
        for times, nodes in enumerate(counts):
            if not carry:
                break
            counts[times], carry = nodes | carry, nodes & carry
        if carry:
            counts.append(carry)
        return chosen


class _Margin(NamedTuple):
    """Chooses the number of warm cores at which the expected gain less the cost of idling is greatest."""

    beside_jobs: int
    node_cores: int

    def worth_waking(self, rates: Rates, wait_price: float) -> int:
        beside_jobs, node_cores = self
        wake, gain, best = 0, 0.0, 0.0
        for cores, rate in rates:
            if cores > beside_jobs:
                gain += rate * wait_price
                if (net := gain + (beside_jobs - cores) // node_cores * node_cores) > best:
                    wake, best = cores, net
        return wake

    def worth_keeping(self, outlooks: Iterable[tuple[Rates, float]], reserve: int, core_price: float) -> int:
        """Beyond the reserve, which would be refilled, each core that a job takes also spares a switch off and on."""
        beside_jobs, node_cores = self
        level, slope = max(reserve, beside_jobs), -1.0
        # The gain is piecewise linear in the cores. At each turn: the cores, a jump, and a fall in the slope.
        turns = []
        for rates, wait_price in outlooks:
            for cores, rate in rates:
                if cores + reserve > level:
                    slope += rate * core_price
                    turns.append((cores + reserve, 0.0, rate * core_price))
                    if cores > level:
                        turns.append((cores, rate * wait_price, 0.0))
        turns.sort()
        keep, gain, best = reserve, 0.0, 0.0
        for cores, jump, bend in turns:
            gain += slope * (cores - level) + jump
            level, slope = cores, slope - bend
            if gain > best and (net := gain - (beside_jobs - cores) % node_cores) > best:
                keep, best = cores, net
        return keep
