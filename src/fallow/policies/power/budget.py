"""EASY backfilling within an energy budget, after Dutot, Georgiou, Glesser, Lefèvre, Poquet and Raïs (CCGrid 2017)."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from math import ceil, inf

from fallow.model.errors import InputError
from fallow.model.jobs import Job
from fallow.model.node_masks import NodeMasks
from fallow.model.power import EnergyBudget
from fallow.model.units import format_duration, format_energy, parse_energy_j
from fallow.policies.power.commitments import Commitments
from fallow.policies.power.observation import PowerDecision, PowerObservation
from fallow.policies.power.opportunistic import Opportunistic
from fallow.policies.scheduling.backlog import DueCores
from fallow.policies.scheduling.easy import time_until


@dataclass
class Budget(Opportunistic):
    """The cluster draws at most `energy` in the `length_s` that begin `from_s` after the first submission.

    A percentage is of what it would draw with every node computing. The budget comes evenly over that window, and
    `rule` says how it may be spent:

    - `cap`: never faster than it comes.
    - `save`: what is not spent is saved. A later job may pass the first only if it leaves that one its energy.
    - `lower`: the first job may use savings. The others keep to a cap, lowered so as to save what the first lacks.

    A job is charged in advance for its nodes' peak power over its requested time, so the budget is never exceeded.
    With `shutdown`, idle nodes are switched off: at once within the window, and after `idle_s` outside it.
    """

    rations = "jobs"

    period_s: float = 600.0
    energy: str = "70%"
    from_s: float = 0.0
    length_s: float = 7 * 86400.0
    rule: str = "save"
    shutdown: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rule not in ("cap", "save", "lower"):
            raise InputError(f"rule cannot be {self.rule!r}", 'write "cap", "save" or "lower"')
        if not self.length_s > 0:
            raise InputError("length must be above zero", 'write it like "7d"')
        percent = re.fullmatch(r"\s*(\d{1,3}(?:\.\d+)?)\s*%\s*", self.energy)
        self._share = float(percent[1]) / 100 if percent else None
        try:
            self._energy_j = 0.0 if percent else parse_energy_j(self.energy)
        except InputError as error:
            raise InputError(f"energy: {error.cause}", error.remedy) from None

    @property
    def switches_nodes(self) -> bool:
        return self.shutdown

    def begin(self, nodes: NodeMasks, now_s: float) -> None:
        super().begin(nodes, now_s)
        if self._share is not None:
            full_w = sum(it.computing_w * nodes.count(kind) for it, kind in nodes.kinds)
            self._energy_j = self._share * full_w * self.length_s
        self._window = self.budget = EnergyBudget(
            self._energy_j, now_s + self.from_s, now_s + self.from_s + self.length_s
        )
        # Each kind's nodes, what one draws with no job, and the most that it may draw above that.
        self._kinds = [
            (kind, floor_w := it.off_w if self.shutdown and it.can_sleep else it.idle_w, it.peak_w - floor_w)
            for it, kind in nodes.kinds
        ]
        self._floor_w = sum(floor_w * nodes.count(kind) for kind, floor_w, _ in self._kinds)
        # A job's nodes may have to finish switching off and to boot before it, and to switch off after it.
        self._halt_s = nodes.longest_halt_s if self.shutdown else 0.0
        self._lead_s = nodes.longest_boot_s + self._halt_s if self.shutdown else 0.0
        least_j = self._floor_w * self.length_s + self._above_floor_w(nodes, nodes.all) * max(
            0, self._halt_s - self.from_s
        )
        if self._energy_j < least_j:
            state = "switched off" if self.shutdown else "idle"
            cause = f"the cluster draws {format_energy(least_j)} in {format_duration(self.length_s)} even when {state}"
            raise InputError(cause, f"give more than {self.energy}" + ", or set shutdown = true" * (not self.shutdown))
        self._spent_before_j: float | None = None
        self._due = DueCores()
        self._masks: dict[Job, int] = {}
        self._review_s = now_s

    def step(self, seen: PowerObservation) -> PowerDecision:
        now_s, window = seen.now_s, self._window
        if self._spent_before_j is None and now_s >= window.from_s:
            self._spent_before_j = seen.spent_j
        for run in seen.ended:
            self._due.add(run.due_s, -run.job.cores)
            del self._masks[run.job]
        for run in seen.started:
            self._due.add(run.due_s, run.job.cores)
            self._masks[run.job] = seen.nodes.touched(run.cores.mask())
        if not seen.waiting:
            self._review_s = inf
        elif seen.submitted or seen.started or seen.ended or now_s >= self._review_s:
            # Energy comes with time, so the queue is also looked at once a period.
            self._review_s = now_s + self.period_s
            if job := self._admitted(seen):
                self._review_s = now_s
                return PowerDecision(start=job)
        edges_s = (window.from_s - self._halt_s, window.from_s, window.to_s)
        wake_s = min([self._review_s, *(edge_s for edge_s in edges_s if edge_s > now_s)])
        if not self.shutdown:
            return PowerDecision(wake_s=wake_s)
        overdue, next_s = (seen.idle, inf) if edges_s[0] <= now_s < window.to_s else self._overdue(seen)
        return PowerDecision(overdue, 0, min(wake_s, next_s))

    def _admitted(self, seen: PowerObservation) -> Job | None:
        now_s, head, free = seen.now_s, seen.waiting[0], seen.free_cores
        if not free:
            return None
        plan, is_capped = self._commitments(seen), self.rule == "cap"
        if head.cores <= free:
            head_w = self._above_floor_w(seen.nodes, seen.nodes_for(head.cores))
            shadow_s = now_s
        else:
            head_w = ceil(head.cores / seen.nodes.smallest_cores) * max(above_w for _, _, above_w in self._kinds)
            shadow_s = self._due.when(head.cores - free)[0]
        head_s = self._held_s(head.requested_s)
        start_s = plan.earliest_s(head_w, head_s, shadow_s, is_capped=is_capped)
        if head.cores <= free:
            if start_s <= now_s:
                return head
            self._review_s = min(self._review_s, start_s + 0.001, self._window.to_s)
        spare = (
            free - head.cores + sum([run.job.cores for run in seen.running if run.due_s <= start_s])
            if start_s < inf
            else free
        )
        within_s, saving_w = time_until(start_s, now_s), plan.saving_w(head_w, head_s, start_s)

        def may_pass(cores: int, requested_s: float) -> bool:
            power_w, held_s = self._above_floor_w(seen.nodes, seen.nodes_for(cores)), self._held_s(requested_s)
            if self.rule != "save" and not plan.is_under_cap(power_w + saving_w * (self.rule == "lower"), held_s):
                return False
            if plan.earliest_s(power_w, held_s, now_s, is_capped=False) > now_s:
                return False
            after = plan.with_job(power_w, held_s)
            return after.earliest_s(head_w, head_s, shadow_s, is_capped=is_capped) <= start_s + 1e-6

        later = islice(seen.waiting, 1, None)
        fitting = [it for it in later if it.cores <= free and (it.requested_s <= within_s or it.cores <= spare)]
        return _first_allowed(fitting, may_pass)

    def _commitments(self, seen: PowerObservation) -> Commitments:
        """A node may draw its peak until the last job on it is due, and it has switched off."""
        nodes, covered, releases = seen.nodes, 0, []
        for run in sorted(seen.running, key=lambda run: run.due_s, reverse=True):
            if own := self._masks[run.job] & ~covered:
                releases.append((max(run.due_s, seen.now_s) + self._halt_s, self._above_floor_w(nodes, own)))
                covered |= own
        if self.shutdown and (leaving := (seen.standby | seen.halting) & ~covered):
            # These go off before the window begins, or as soon as they can.
            until_s = seen.now_s + (
                self._lead_s + self._halt_s if seen.standby & ~covered != seen.idle else self._halt_s
            )
            releases.append((until_s, self._above_floor_w(nodes, leaving)))
        spent_j = 0.0 if self._spent_before_j is None else seen.spent_j - self._spent_before_j
        return Commitments(self._window, seen.now_s, spent_j, self._floor_w, releases)

    def _held_s(self, requested_s: float) -> float:
        return self._lead_s + requested_s + self._halt_s

    def _above_floor_w(self, nodes: NodeMasks, mask: int) -> float:
        return sum([above_w * nodes.count(mask & kind) for kind, _, above_w in self._kinds])


def _first_allowed(jobs: list[Job], allows: Callable[[int, float], bool]) -> Job | None:
    """Whatever is as wide and as long as a refused job is refused too. So mostly the few smallest settle it."""
    shortest_s: dict[int, float] = {}
    for job in jobs:
        if job.requested_s <= shortest_s.get(job.cores, inf):
            shortest_s[job.cores] = job.requested_s
    refused_s = None
    for cores, requested_s in sorted(shortest_s.items()):
        if refused_s is None or requested_s < refused_s:
            if allows(cores, requested_s):
                break
            refused_s = requested_s
    else:
        return None
    refused: list[Job] = []
    for job in jobs:
        if not any(it.cores <= job.cores and it.requested_s <= job.requested_s for it in refused):
            if allows(job.cores, job.requested_s):
                return job
            refused.append(job)
    return None
