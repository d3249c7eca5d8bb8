"""Inertial shutdown (Poquet, 2017): the number of usable nodes follows the trend of the cluster's unresponsiveness."""

from dataclasses import dataclass
from math import floor, inf

from fallow.model.errors import InputError
from fallow.model.node_masks import NodeMasks
from fallow.policies.power.horizon import horizon_s, load_core_s
from fallow.policies.power.observation import PowerDecision, PowerObservation
from fallow.policies.power.opportunistic import Opportunistic
from fallow.policies.power.proportional import surplus

# Means that differ by less are the same but for rounding.
_SAME_S = 1e-6


@dataclass
class Inertial(Opportunistic):
    """Every period, the mean liquid load horizon is compared with that of the period before.

    While switching on, it goes on if the mean rose and otherwise turns round. While switching off, it goes on unless
    the mean rose. A turn moves no node, and each step after it moves `growth` of the last step's count, at least one.
    At or above `bound_s` it switches on. With `future_switches`, busy nodes may be taken out of use too, and go off
    when their jobs end. With `idle_s`, usable nodes are also switched off opportunistically.
    """

    rations = "cores"

    idle_s: float = inf
    bound_s: float = 10_000.0
    growth: str = "n+1"
    future_switches: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.growth not in ("n+1", "2n"):
            raise InputError(f"growth cannot be {self.growth!r}", 'write "n+1" or "2n"')

    def begin(self, nodes: NodeMasks, now_s: float) -> int:
        super().begin(nodes, now_s)
        self._usable_nodes, self._usable_cores = len(nodes.platform.nodes), nodes.platform.cores
        self._is_switching_on = False
        self._moved = self._queued = self._busy_cores = self._periods = 0
        self._queued_core_s = 0.0
        self._returns: list[tuple[float, int]] = []
        # The horizon at `_sampled_s`, its integral over this period so far, and its mean over the last.
        self._horizon_s = self._integral = self._mean_s = 0.0
        self._sampled_s, self._period_end_s, self._quiet_until_s = now_s, now_s + self.period_s, -inf
        return self._usable_cores

    def step(self, seen: PowerObservation) -> PowerDecision:
        now_s = seen.now_s
        if now_s > self._period_end_s:
            self._skip_periods(now_s)
        is_period_end = now_s >= self._period_end_s
        has_changed = seen.submitted or seen.started or seen.ended or self._queued != len(seen.waiting)
        if has_changed or is_period_end:
            horizon = self._horizon_at(now_s)
            self._integral += (self._horizon_s + horizon) / 2 * (now_s - self._sampled_s)
            self._horizon_s, self._sampled_s = horizon, now_s
        if has_changed:
            self._follow_jobs(seen)
        switch_on = self._end_period(seen, is_steady=not has_changed) if is_period_end else 0
        overdue, next_s = self._overdue(seen)
        tick_s = self._period_end_s if self._period_end_s > self._quiet_until_s else self._quiet_until_s
        switch_off = overdue | surplus(seen, self._usable_cores, overdue)
        return PowerDecision(switch_off, switch_on, tick_s if tick_s < next_s else next_s, self._usable_cores)

    def _horizon_at(self, time_s: float) -> float:
        return horizon_s(time_s, self._queued_core_s, self._usable_cores - self._busy_cores, self._returns)

    def _follow_jobs(self, seen: PowerObservation) -> None:
        for job in seen.submitted:
            self._queued_core_s += load_core_s(job)
        for run in seen.started:
            self._queued_core_s -= load_core_s(run.job)
        self._queued += len(seen.submitted) - len(seen.started)
        # On a real cluster a job may also leave the queue by being cancelled.
        if not seen.waiting or self._queued != len(seen.waiting):
            self._queued, self._queued_core_s = len(seen.waiting), sum(map(load_core_s, seen.waiting))
        if seen.started or seen.ended:
            self._returns = sorted([(run.due_s, run.job.cores) for run in seen.running])
            self._busy_cores = seen.nodes.platform.cores - seen.free_cores
        self._horizon_s, self._quiet_until_s = self._horizon_at(seen.now_s), -inf

    def _end_period(self, seen: PowerObservation, *, is_steady: bool) -> int:
        """Take the period's step, and return the nodes to switch on."""
        mean_s = self._integral / self.period_s
        has_risen, is_over = mean_s > self._mean_s + _SAME_S, mean_s >= self.bound_s
        self._mean_s, self._integral = mean_s, 0.0
        self._periods += 1
        self._period_end_s = self._first_s + (self._periods + 1) * self.period_s
        if (has_risen or is_over) != self._is_switching_on:
            self._is_switching_on, self._moved = not self._is_switching_on, 0
            if not is_over:
                return 0
        nodes, platform = seen.nodes, seen.nodes.platform
        wanted = self._moved + 1 if self.growth == "n+1" else max(1, 2 * self._moved)
        if self._is_switching_on:
            self._moved = min(wanted, len(platform.nodes) - self._usable_nodes)
        else:
            busy_nodes = 0 if self.future_switches else platform.node_of(self._busy_cores - 1) + 1
            self._moved = max(0, min(wanted, self._usable_nodes - max(1, busy_nodes)))
        if not self._moved:
            if is_steady:
                self._rest(is_over=is_over)
            return 0
        self._usable_nodes += self._moved if self._is_switching_on else -self._moved
        self._usable_cores = platform.first_core(self._usable_nodes)
        self._horizon_s = self._horizon_at(seen.now_s)
        if not self._is_switching_on:
            return 0
        lacking_cores = self._usable_cores - self._busy_cores - seen.warm_cores
        return nodes.lowest(nodes.covering(seen.asleep, lacking_cores), self._moved)

    def _rest(self, *, is_over: bool) -> None:
        """Until a job comes or goes, the horizon can only fall, and no faster than time passes.

        So the periods in which nothing can be moved need no step.
        """
        if is_over:
            periods = floor((self._horizon_s - self.bound_s) / self.period_s) - 1
            self._quiet_until_s = self._period_end_s + periods * self.period_s
        elif not self._is_switching_on and self._horizon_s <= self._mean_s:
            self._quiet_until_s = inf

    def _skip_periods(self, now_s: float) -> None:
        """Take up the count at the period that holds `now_s`, after a rest or a live poll that came late."""
        if now_s > self._quiet_until_s + _SAME_S:
            self._period_end_s = now_s
            return
        self._periods = max(self._periods, floor((now_s - self._first_s - _SAME_S) / self.period_s))
        begin_s = self._first_s + self._periods * self.period_s
        if begin_s > self._sampled_s:
            before, self._horizon_s = self._horizon_at(begin_s - self.period_s), self._horizon_at(begin_s)
            self._mean_s, self._sampled_s, self._integral = (before + self._horizon_s) / 2, begin_s, 0.0
        self._period_end_s = max(now_s, begin_s + self.period_s)
