"""From a deadline to a wanted speed, and the cases in which a program must run flat out instead."""

import math
from dataclasses import dataclass, field

from fallow.control.signals import clamp
from fallow.model.deadline import DeadlineDecision, DeadlineObservation, Mode, RateLaw, RateObservation, Stretch
from fallow.policies.deadline.gauge import Gauge

DEFAULT_RESERVE = 1.2
_LOOKS_PER_RUN = 120
_SHORTEST_PERIOD_S, _LONGEST_PERIOD_S = 0.01, 1.0
# Near the end, the time left always holds this many looks.
_LOOKS_AHEAD = 10
# Workers that report side by side may be this share of the milestone out of order.
_BACKWARDS_SHARE = 0.02
# The sensor's last jump begins when it needs this share of the time left.
_SPRINT_LOAD = 0.8
# So does a rest that is too short for an actuator to spread out: under these seconds, in that last share of the time.
_TOO_SHORT_TO_METER = ((0.05, 0.03), (0.01, 0.1), (0.002, 0.3))
# Shares of the time allowed: a silence that is worth a warning, a lateness that is, and how long that must last.
_SILENT_SHARE, _LATE_SHARE, _CONFIRMING_SHARE = 0.05, 0.01, 0.03
_RECOVERED_LOAD = 0.9
# A wait teaches nothing about the cost of the rest, so one for being ahead takes at most this share of the time left.
_MOST_WAITED_SHARE = 0.2
# After a first move of this share of the milestone, the program gets that share of the time to make a second.
_LARGE_MOVE_SHARE, _DOUBTING_SHARE = 0.05, 0.02
# A program that uses under this flat out mostly sleeps. If its last sleep is long, it gets a moment to begin it.
_SLEEPER_CORES, _LONG_SLEEP_S, _FALLING_ASLEEP_S = 0.05, 0.2, 0.03


def _load(flat_out_s: float, left_s: float) -> float:
    return flat_out_s / left_s if left_s > 0 else math.inf


@dataclass(slots=True)
class Pacing:
    """Let the load u be the time that the rest of the work takes flat out, over the time left until `aim_s`.

    The reference is the share u + `reserve` u^2 of full speed. With no reserve that is the even pace, work left over
    time left. A cap can always slow a program down but never speed it up, so the reserve keeps it ahead of that pace,
    the more so the less room it has, in case a slower phase or a competing load is still to come.
    """

    law: RateLaw
    aim_s: float
    deadline_s: float
    cores: float  # that the program may run on
    reserve: float = DEFAULT_RESERVE

    gauge: Gauge = field(default_factory=Gauge)
    last: DeadlineDecision = field(default_factory=lambda: DeadlineDecision(Mode.STARTING, None, 0.0))
    started_s: float | None = None
    planned: float = 0.0  # the progress that the reference has asked for so far
    capped_s: float = 0.0  # when it last had a cap
    late_since_s: float | None = None
    unused_stretch: Stretch | None = None
    law_cap_cores: float | None = None
    law_stepped_s: float = 0.0
    law_progress: float = 0.0

    def step(self, seen: DeadlineObservation) -> DeadlineDecision:
        if self.started_s is None:
            self.started_s = self.law_stepped_s = seen.now_s
            self.gauge = Gauge.starting_at(seen.now_s)
        gauge = self.gauge
        elapsed_s = seen.now_s - gauge.now.time_s
        if stretch := gauge.update(seen, self.last.cap_cores):
            is_new_phase = stretch.is_new_phase or bool(self.unused_stretch and self.unused_stretch.is_new_phase)
            self.unused_stretch = stretch._replace(is_new_phase=is_new_phase)
        mode = self._reason_not_to_pace(seen)
        if mode is None:
            decision = self._pace(seen, elapsed_s)
        else:
            self.late_since_s = None
            wake_at = math.nextafter(gauge.now.progress, math.inf) if mode in (Mode.STARTING, Mode.SILENT) else None
            decision = DeadlineDecision(mode, None, self._period_s(seen.now_s), wake_at, wanted_cores=gauge.free_cores)
        if decision.cap_cores is None:
            self.planned = gauge.now.progress
        else:
            self.capped_s = seen.now_s
        if seen.most_cores is not None and seen.most_cores < decision.wanted_cores:
            decision = decision._replace(cap_cores=seen.most_cores)
        self.last = decision
        return decision

    @property
    def _usual_period_s(self) -> float:
        return clamp(self.aim_s / _LOOKS_PER_RUN, 5 * _SHORTEST_PERIOD_S, _LONGEST_PERIOD_S)

    def _period_s(self, now_s: float) -> float:
        """Short at the start, since the program may be short too, and near the end, where no error can be made up."""
        period_s = min(self._usual_period_s, (now_s - (self.started_s or 0.0)) / 3)
        if now_s < self.aim_s:
            period_s = min(period_s, max((self.aim_s - now_s) / _LOOKS_AHEAD, 2 * _SHORTEST_PERIOD_S))
        return max(period_s, _SHORTEST_PERIOD_S)

    def _reason_not_to_pace(self, seen: DeadlineObservation) -> Mode | None:
        gauge = self.gauge
        slack = max(
            _BACKWARDS_SHARE * (seen.total or gauge.now.progress), gauge.moves.quantum * (gauge.moves.stretches > 2)
        )
        has_fallen = seen.progress is not None and seen.progress < gauge.now.progress - slack
        if has_fallen or self.last.mode is Mode.BACKWARDS:
            return Mode.BACKWARDS
        if seen.total is not None and gauge.now.progress >= seen.total:
            return Mode.FINISHING
        if self._is_silent(seen):
            return Mode.SILENT
        if not gauge.moves.stretches or self._doubts_first_move(seen.total):
            return Mode.STARTING
        return Mode.LEARNING if seen.total is None else None

    def _doubts_first_move(self, total: float | None) -> bool:
        """A large one may be a resumed run, a cheap first phase or a countdown, and say nothing about the rest."""
        moves = self.gauge.moves
        if total is None or len(moves.strides) > 1 or moves.size < _LARGE_MOVE_SHARE * total:
            return False
        since_s = self.gauge.now.awake_s - moves.last.awake_s
        return since_s < _DOUBTING_SHARE * self.aim_s or since_s > 2 * moves.awake_s

    def _is_silent(self, seen: DeadlineObservation) -> bool:
        gauge = self.gauge
        patience_s = max(1.0, _SILENT_SHARE * self.aim_s, 3 * gauge.moves.gap_s)
        if seen.now_s - gauge.moves.last.time_s < patience_s:
            return False
        # A silence is not the sensor's fault while the cap keeps the program from its next step.
        return not gauge.moves.stretches or seen.now_s - self.capped_s > patience_s / 2 or gauge.overdue > 3

    def _pace(self, seen: DeadlineObservation, elapsed_s: float) -> DeadlineDecision:
        gauge, now_s = self.gauge, seen.now_s
        assert seen.total is not None
        unreported = seen.total - gauge.now.progress
        rest = unreported - min(gauge.unseen_progress, gauge.moves.stride, 0.98 * unreported)
        full_per_s = gauge.free_cores / gauge.moves.cost_s
        flat_out_s, left_s = rest / full_per_s, self.aim_s - now_s
        share, period_s = self._share_and_period_s(now_s, unreported, flat_out_s)
        load = _load(flat_out_s, left_s)
        # A step that takes far longer than the last ones may be the start of a slower phase.
        share = min(1.0, share * max(1.0, gauge.overdue / 2))
        reference_per_s = share * full_per_s
        cap_cores = None if share == 1 else self._cap_cores(now_s, reference_per_s)
        if cap_cores is not None and self._is_ahead(elapsed_s, reference_per_s * period_s, unreported):
            cap_cores = 0.0
        # A slow phase may pass, so the verdict takes the rest to be halfway back to the cost so far.
        hope = min(1.0, (1 + gauge.moves.last.cpu_s / gauge.now.progress / gauge.moves.cost_s) / 2)
        is_late = self._is_late(now_s, now_s + hope * flat_out_s, load)
        if cap_cores is None and left_s > flat_out_s:
            period_s = clamp(flat_out_s / 4, _SHORTEST_PERIOD_S, period_s)
        return DeadlineDecision(
            mode=Mode.LATE if is_late else Mode.HURRYING if cap_cores is None else Mode.PACED,
            cap_cores=None if is_late else cap_cores,
            period_s=period_s,
            wake_at_progress=gauge.now.progress + max(3 * reference_per_s * period_s, gauge.moves.quantum / 2),
            reference_per_s=reference_per_s,
            expected_end_s=max(self.aim_s, now_s + flat_out_s),
            needed_cores=self._needed_cores(rest * gauge.moves.cost_s, left_s),
            wanted_cores=gauge.free_cores if cap_cores is None or is_late else cap_cores,
        )

    def _share_and_period_s(self, now_s: float, unreported: float, flat_out_s: float) -> tuple[float, float]:
        """The share of full speed that is wanted, and for how long."""
        gauge, moves = self.gauge, self.gauge.moves
        left_s, period_s = self.aim_s - now_s, self._period_s(now_s)
        is_last_jump = unreported <= 1.5 * gauge.jump
        is_last_sleep = is_last_jump and gauge.free_cores < _SLEEPER_CORES
        if is_last_sleep:
            is_long = moves.quickest_s * unreported > _LONG_SLEEP_S
            if is_long and gauge.now.awake_s - moves.last.awake_s < _FALLING_ASLEEP_S:
                return 1.0, _FALLING_ASLEEP_S
            # It sleeps on while it is stopped, so after a wait it needs no longer than it did for the jump before.
            flat_out_s = min(flat_out_s, moves.awake_s * unreported / moves.size)
        load = _load(flat_out_s, left_s)
        is_nearly_over = any(flat_out_s < most_s and left_s < last * self.aim_s for most_s, last in _TOO_SHORT_TO_METER)
        if not is_last_jump and not is_nearly_over:
            return load * (1 + self.reserve * load) if load < 1 else 1.0, period_s
        if load < _SPRINT_LOAD and (gauge.overdue < 1 or is_nearly_over or is_last_sleep):
            # Nothing will correct a wrong guess of the last jump's cost, and the faster it runs the less that matters.
            return 0.0, clamp(left_s - flat_out_s / _SPRINT_LOAD, _SHORTEST_PERIOD_S, period_s)
        return 1.0 if is_last_sleep else load, period_s

    def _needed_cores(self, work_core_s: float, left_s: float) -> float | None:
        # In its last moments a program keeps its place, rather than lose it for being a hair late.
        needed_cores = work_core_s / max(left_s, _LATE_SHARE * self.aim_s, _SHORTEST_PERIOD_S)
        return needed_cores if needed_cores <= max(1.0, self.gauge.free_cores) else None

    def _cap_cores(self, now_s: float, reference_per_s: float) -> float:
        if not reference_per_s:
            return 0.0
        elapsed_s, progress = now_s - self.law_stepped_s, self.gauge.now.progress
        if self.law_cap_cores is None or elapsed_s >= 0.95 * getattr(self.law, "period_s", 0.0):
            speed_per_s = (progress - self.law_progress) / elapsed_s if elapsed_s > 0 else 0.0
            seen = RateObservation(elapsed_s, reference_per_s, speed_per_s, self.cores, self.unused_stretch)
            self.law_cap_cores = clamp(self.law.step(seen), 0.0, self.cores)
            self.law_stepped_s, self.law_progress, self.unused_stretch = now_s, progress, None
        return self.law_cap_cores

    def _is_ahead(self, elapsed_s: float, tolerance: float, unreported: float) -> bool:
        """Whether the last move outran the reference. It is waited out, which paces even a program that only sleeps."""
        gauge = self.gauge
        asked = self.planned + (self.last.reference_per_s or 0.0) * elapsed_s
        lead = min(gauge.moves.size, max(gauge.jump, _MOST_WAITED_SHARE * unreported))
        self.planned = clamp(asked, gauge.now.progress - lead, gauge.now.progress + gauge.moves.size)
        return gauge.now.progress - self.planned > tolerance

    def _is_late(self, now_s: float, end_s: float, load: float) -> bool:
        if self.last.mode is Mode.LATE and load > _RECOVERED_LOAD:
            return True
        if end_s <= self.deadline_s + max(0.1, _LATE_SHARE * self.deadline_s) or self.gauge.moves.stretches < 2:
            self.late_since_s = None
            return False
        if self.late_since_s is None:
            # A program that pauses looks hopeless for as long as it does, so only one that has just moved is judged.
            if self.gauge.moves.last.time_s < now_s <= self.deadline_s:
                return False
            self.late_since_s = now_s
        return now_s - self.late_since_s >= clamp(_CONFIRMING_SHARE * self.deadline_s, 0.5, 60.0)
