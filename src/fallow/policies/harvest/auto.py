"""The default controller: fill the holes that a task is likely to outlive, and leave the others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from msgspec.structs import replace

from fallow.model.errors import InputError
from fallow.model.harvest import Demand, HarvestDecision, HarvestObservation, Opening, Pace
from fallow.model.units import counted, format_duration
from fallow.policies.harvest.chart import CALM_S, Chart
from fallow.policies.harvest.holes import Holes
from fallow.policies.harvest.placement import Placement
from fallow.policies.harvest.protection.guard import Guard
from fallow.policies.harvest.standby import Standby

# A task's need is a time that most stay under, and so above their mean.
_LENGTH_PER_NEED = 0.85
# Tasks are judged in classes of length, each so many times longer than the one before.
_CLASS_RATIO = 3.0
# Holes that a task this short would not outlive close before any forecast can tell.
_SHORTEST_JUDGED_S = 120.0
_LOOKS_PER_LENGTH, _LEAST_TRIAL_GAP_S = 6, 300.0
# A campaign that is held back gets ever riskier holes, and any after this long: a quiet night may come first.
_PATIENCE_S, _PATIENCE_IN_LENGTHS = 86400.0, 8
# Odds are raised by half when a task is as long as all the work that is left would take on the whole cluster.
_URGENCY = 0.5
# What older tasks lose weighs so many times a new task's gain, at even odds on the dial.
_STAKE_WEIGHT = 5.5


@dataclass
class Auto:
    """A task starts only if the hole that it would widen our use to is likely enough to outlast it.

    `waste` is the dial: the largest chance of being killed at which a task still starts. A killed attempt loses only
    part of a task's length, so useful minus wasted time is greatest a little above one half. At 1 every hole is filled.
    """

    reads_gantt: ClassVar[bool] = True
    reads_load: ClassVar[bool] = True

    waste: float = 0.6
    holes: Holes = field(default_factory=Holes, init=False)
    chart: Chart = field(default_factory=Chart, init=False)
    standby: Standby = field(default_factory=Standby, init=False)
    guard: Guard = field(default_factory=Guard, init=False)
    held_back: dict[str, float] = field(default_factory=dict, init=False)  # by campaign
    next_trial_s: float = field(default=0.0, init=False)
    held_s: float = field(default=0.0, init=False)  # how long the last decision was good for
    cycle_s: float = field(default=0.0, init=False)

    def __post_init__(self) -> None:
        if not 0 < self.waste <= 1:
            raise InputError(f"waste: {self.waste:g} is out of range", "give a share above 0 and up to 1, such as 0.3")

    def step(self, seen: HarvestObservation) -> HarvestDecision:
        return self._fill(seen) if seen.file_server is None else self.guard.step(seen, self._fill)

    def _fill(self, seen: HarvestObservation) -> HarvestDecision:
        held_cores = seen.running_cores
        free_cores = held_cores + seen.idle_cores
        campaigns = _by_campaign(seen.demands)
        lengths_s = {name: self._lengths_s(demand, seen) for name, demand in campaigns.items()}
        judged_s = sorted({length_s for it in lengths_s.values() for length_s in it})
        self._learn(seen, held_cores, free_cores, judged_s)
        self.held_back = {name: self.held_back.get(name, 0.0) for name, it in lengths_s.items() if it}
        openings: dict[str, tuple[Opening, ...]] = {}
        filled_cores = 0
        for name in sorted(lengths_s, key=lengths_s.__getitem__):
            if lengths_s[name] and (found := self._openings(campaigns[name], lengths_s[name], filled_cores, seen)):
                openings[name] = found
            if campaigns[name].count * campaigns[name].cores >= free_cores:
                filled_cores = max(filled_cores, openings[name][0].cores if name in openings else free_cores)

        plan = Placement(seen)
        unserved = []
        for demand in seen.demands:
            if demand.campaign not in openings:
                if left := plan.place_on_idle_cores(demand):
                    unserved.append((demand, left))
            else:
                most_cores = openings[demand.campaign][0].cores
                room = max(0, most_cores - held_cores + plan.unfed_cores - plan.new_cores) // demand.cores
                plan.place_on_idle_cores(replace(demand, count=min(demand.count, room)))
        asked_cores, asked_jobs = plan.new_cores, len(plan.submit)
        queued_cores = self.standby.place(plan, unserved, seen)

        is_limited = len(openings) == len(campaigns) > 0
        wanted_cores = min(free_cores, max(it[0].cores for it in openings.values())) if is_limited else free_cores
        signals = {"free_cores": float(free_cores), "standby_cores": float(queued_cores)}
        if not seen.demands:
            reason = "no task is waiting for cores"
        elif asked_cores:
            reason = f"asked for {counted(asked_cores, 'idle core')} in {counted(asked_jobs, 'job')}"
        elif unserved:
            reason = "no idle cores fit a task"
        else:
            reason = "the jobs that it has will take what may start"
        if queued_cores:
            reason += f"; {counted(queued_cores, 'core')} on standby"
        if wanted_cores < free_cores:
            reason += (
                f"; tasks of about {format_duration(float(f'{judged_s[0]:.1g}'))} start on at most {wanted_cores:,} of"
                f" {counted(free_cores, 'free core')}, since normal jobs are likely to want the others first"
            )
        if judged_s and free_cores:
            signals["risk"] = self.holes.risk(free_cores, judged_s[0], self._lows(judged_s[0]))
        is_unknown = any(demand.work_s is None for demand in seen.demands)
        self.held_s = 120.0 if is_unknown or not judged_s else min(judged_s[0] / _LOOKS_PER_LENGTH, 600.0)
        if not is_unknown and wanted_cores == free_cores and not any(self.chart.futures):
            self.held_s = max(self.held_s, CALM_S)
        return HarvestDecision(
            submit=plan.submit,
            drain=plan.unwanted() + _surplus(seen, held_cores - wanted_cores),
            pace={name: Pace(openings=it) for name, it in openings.items()},
            reason=reason,
            holds_for_s=self.held_s,
            output=held_cores,
            input=asked_cores,
            signals=signals | {"allowed_cores": wanted_cores},
        )

    def _lengths_s(self, demand: Demand, seen: HarvestObservation) -> list[float]:
        """The classes of length that the demand's tasks fall in, or none if they may start in any hole."""
        longest_s = _LENGTH_PER_NEED * demand.longest_need_s
        # With no queue there are no normal jobs. Until a task has ended, starting some is the way to learn.
        if demand.checkpoints or self.waste == 1 or not seen.rules.has_queue or demand.work_s is None:
            return []
        if longest_s < _SHORTEST_JUDGED_S:
            return []
        lengths_s = [max(_LENGTH_PER_NEED * demand.shortest_need_s, _SHORTEST_JUDGED_S)]
        while lengths_s[-1] * math.sqrt(_CLASS_RATIO) < longest_s:
            lengths_s.append(lengths_s[-1] * _CLASS_RATIO)
        return lengths_s

    def _learn(self, seen: HarvestObservation, held_cores: int, free_cores: int, lengths_s: list[float]) -> None:
        least_cores = free_cores
        if seen.tasks_preempted:
            # A normal job may have come and gone between two cycles. It left only the bundles that are still there.
            least_cores = max(0, held_cores - sum(bundle.request.cores for bundle in seen.started))
        self.holes.follow(seen.now_s, seen.total_cores, free_cores, least_cores)
        self.cycle_s = min(self.cycle_s or math.inf, seen.period_s) or self.cycle_s
        unseen_s = seen.period_s if seen.period_s > self.held_s + self.cycle_s else self.cycle_s
        self.chart.follow(
            seen.gantt() if lengths_s else None, free_cores, seen.now_s, unseen_s, max(lengths_s, default=0)
        )
        if lengths_s and not seen.now_s < self.next_trial_s <= seen.now_s + lengths_s[-1] + _LEAST_TRIAL_GAP_S:
            length_s = lengths_s[self.holes.trials_made % len(lengths_s)]
            self.holes.try_out(length_s, self._lows(length_s))
            self.next_trial_s = seen.now_s + max(length_s / _LOOKS_PER_LENGTH, _LEAST_TRIAL_GAP_S)

    def _lows(self, length_s: float) -> list[int]:
        return self.chart.lows((self.holes.now_s or 0.0) + length_s, self.holes.free_cores)

    def _openings(
        self, demand: Demand, lengths_s: list[float], filled_cores: int, seen: HarvestObservation
    ) -> tuple[Opening, ...]:
        """How many cores we may hold for each class to start, shortest first. None at all if any hole will do.

        Campaigns of shorter tasks will take `filled_cores` in any case.
        """
        free_cores, shortest_s = self.holes.free_cores, lengths_s[0]
        at_stake_s = seen.mean_task_age_s() if len(lengths_s) > 1 else 0.0
        width = self._widest(shortest_s, self._most_risk(demand, shortest_s), at_stake_s)
        if width < min(filled_cores, free_cores) and self._is_safe_among(filled_cores, demand, shortest_s):
            width = filled_cores
        usable_cores = width if width >= min(filled_cores, free_cores) else 0
        self._note_holding_back(demand, usable_cores, min(seen.period_s, shortest_s), shortest_s)
        widths = [width]
        for length_s in lengths_s[1:]:
            if self._is_safe_among(width, demand, length_s):
                widths.append(width)
            else:
                widths.append(min(width, self._widest(length_s, self._most_risk(demand, length_s), 0.0)))
        if min(widths) > free_cores:
            return ()
        needs_s = [length_s * math.sqrt(_CLASS_RATIO) / _LENGTH_PER_NEED for length_s in lengths_s[:-1]]
        return tuple(map(Opening, widths, [*needs_s, None]))

    def _is_safe_among(self, cores: int, demand: Demand, length_s: float) -> bool:
        """Shorter tasks will fill `cores` anyway, and victims are drawn from all, so the middle is what counts."""
        middle = max(1, min(cores, self.holes.free_cores) // 2)
        return self.holes.risk(middle, length_s, self._lows(length_s)) <= self._most_risk(demand, length_s)

    def _most_risk(self, demand: Demand, length_s: float) -> float:
        # Every task has to run some time. One that no hole is safe for takes those that are no worse than usual.
        usual = self.holes.usual_risk(length_s)
        odds = self.waste / (1 - self.waste) * max(1.0, usual / max(1 - usual, 1e-9))
        # Towards the end, waiting for a safer hole would hold up the whole campaign.
        rounds = demand.cores * (demand.work_s or 0.0) / (length_s * self.holes.total_cores)
        odds *= 1 + _URGENCY / max(rounds, 1e-9)
        held_back = self.held_back.get(demand.campaign, 0.0)
        return 1 - (1 - held_back) / (1 + odds)

    def _note_holding_back(self, demand: Demand, width: int, period_s: float, length_s: float) -> None:
        """From 0 to 1. It grows while less than a fair part of the free cores may be used, and shrinks otherwise."""
        if self.holes.free_cores >= demand.cores:
            fair_cores = max(demand.cores, self.waste / 5 * self.holes.free_cores)
            change = max(-4.0, 1 - width / fair_cores) * period_s / (_PATIENCE_S + _PATIENCE_IN_LENGTHS * length_s)
            self.held_back[demand.campaign] = min(max(self.held_back.get(demand.campaign, 0.0) + change, 0.0), 1.0)

    def _widest(self, length_s: float, most_risk: float, at_stake_s: float) -> int:
        """The widest hole that is safe enough. It is above the free cores if one that opens next would be, too.

        Victims are drawn from all our tasks, so a short one also puts at stake the work of older ones.
        """
        holes, lows = self.holes, self._lows(length_s)
        stakes = _STAKE_WEIGHT * (1 - self.waste) / self.waste * max(0.0, at_stake_s / length_s - 0.5)
        # What closes the whole hole kills them anyway.
        floor = holes.risk(1, length_s, lows) if stakes else 0.0

        def is_safe(width: int, chart_lows: list[int]) -> bool:
            risk = holes.risk(width, length_s, chart_lows)
            return risk <= most_risk and stakes * (risk - floor) <= 1

        if not holes.free_cores or is_safe(holes.free_cores, lows):
            is_next_safe = is_safe(holes.free_cores + 1, [cores + (cores == holes.free_cores) for cores in lows])
            return holes.total_cores + 1 if is_next_safe else holes.free_cores
        low, high = 0, holes.free_cores
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if is_safe(middle, lows) else (low, middle)
        return low


def _by_campaign(demands: Sequence[Demand]) -> dict[str, Demand]:
    """A pace holds for a whole campaign, so its demands are judged as one."""
    merged: dict[str, Demand] = {}
    for demand in demands:
        if (other := merged.setdefault(demand.campaign, demand)) is not demand:
            merged[demand.campaign] = replace(
                demand,
                count=demand.count + other.count,
                work_s=None if demand.work_s is None or other.work_s is None else demand.work_s + other.work_s,
                shortest_need_s=min(demand.shortest_need_s, other.shortest_need_s),
                longest_need_s=max(demand.longest_need_s, other.longest_need_s),
            )
    return merged


def _surplus(seen: HarvestObservation, cores: int) -> list[str]:
    """Half-empty bundles to let go. A normal job takes idle cores first, but not those that lie unused in a bundle."""
    if cores <= 0:
        return []
    cores -= sum(bundle.request.cores for bundle in seen.bundles if bundle.is_running and bundle.is_leaving)
    tags = []
    unfilled = [bundle for bundle in seen.bundles if bundle.is_running and bundle.spare_cores]
    for bundle in sorted(unfilled, key=lambda bundle: bundle.request.cores - bundle.spare_cores):
        if bundle.request.cores <= cores:
            cores -= bundle.request.cores
            tags.append(bundle.tag)
    return tags
