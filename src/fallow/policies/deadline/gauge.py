"""What a program's readings say about it: how far it is, what progress costs, and how fast it could go."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from fallow.model.deadline import DeadlineObservation, Stretch

# A stretch ends after this many of the sensor's smallest steps or this many looks, so that neither rounding dominates.
_STRETCH_QUANTA, _STRETCH_LOOKS = 10, 4
# The weight that the earlier stretches of a phase keep at each new one.
_COST_MEMORY = 0.75
# A cost is that of a new phase when its logarithm is off by this much, beyond rounding and the usual scatter.
_PHASE_LOG_RATIO, _PHASE_SCATTERS = 0.25, 3.0
# The weight that earlier looks keep at each new one. A look in which the program was mostly held back counts for less.
_FREE_CORES_MEMORY, _LEAST_WEIGHT = 0.8, 0.25
# A program sleeps on while it is stopped, and so looks busier than it is in the moments when it is not.
_MOST_RISE_WHILE_CAPPED = 1.5
_STRIDES_KEPT = 3
# A jump that takes less than this flat out may be a cheap phase between two looks, and is no sign of a coarse sensor.
_SHORTEST_JUMP_S = 0.02
_TINY_CPU_S = 1e-6
# A program that works in batches reports each in a burst of lines, which a look may cut in two. Moves that follow a
# jump this closely, as a share of the CPU time before it and outright, are part of it.
_BURST_SHARE, _LONGEST_BURST_CPU_S = 0.1, 0.05


class _Mark(NamedTuple):
    time_s: float = 0.0
    progress: float = 0.0
    cpu_s: float = 0.0
    offered_core_s: float = 0.0
    looks: int = 0  # only those between which the program ran
    awake_s: float = 0.0  # in which it was not stopped, or more where that is unknown


class Moves(NamedTuple):
    """All that the sensor's moves have taught."""

    last: _Mark = _Mark()  # when the reading last rose
    anchor: _Mark = _Mark()  # where the present stretch began
    size: float = 0.0  # of the last
    gap_s: float = 0.0  # the usual time between two
    awake_s: float = 0.0  # that the last took
    quickest_s: float = math.inf  # the least time that a unit of progress has taken
    quantum: float = 0.0  # the sensor's smallest step
    strides: tuple[float, ...] = ()  # the last few sizes; 0 for a move that came at the very next look
    stretches: int = 0
    phases: int = 0
    phase_cpu_s: float = 0.0
    phase_progress: float = 0.0
    scatter: float = 0.0

    @property
    def cost_s(self) -> float:
        """CPU seconds for one unit of progress in the present phase. Known once the sensor has moved."""
        return self.phase_cpu_s / self.phase_progress

    @property
    def stride(self) -> float:
        """The jump that the sensor makes at a time, or 0 if it moves at every look."""
        return min(self.strides, default=0.0)

    def after_move(self, now: _Mark, look_cpu_s: float) -> "Moves":
        """`look_cpu_s` is the CPU time since the look before, within which the move came."""
        size = now.progress - self.last.progress
        is_whole = size.is_integer() and self.quantum.is_integer()
        moves = self._replace(
            last=now,
            size=size,
            gap_s=(self.gap_s + now.time_s - self.last.time_s) / 2,
            awake_s=now.awake_s - self.last.awake_s,
            quickest_s=min(self.quickest_s, (now.time_s - self.last.time_s) / size),
            quantum=float(math.gcd(int(size), int(self.quantum))) if is_whole else min(size, self.quantum or size),
            strides=(*self.strides[1 - _STRIDES_KEPT :], size if now.looks - self.last.looks > 1 else 0.0),
        )
        is_stretch_over = (
            self.stretches < 2
            or now.progress - self.anchor.progress >= _STRETCH_QUANTA * moves.quantum
            or now.looks - self.anchor.looks >= _STRETCH_LOOKS
        )
        return moves._after_stretch(look_cpu_s) if is_stretch_over else moves

    def _after_stretch(self, look_cpu_s: float) -> "Moves":
        progress = self.last.progress - self.anchor.progress
        cpu_s = max(self.last.cpu_s - self.anchor.cpu_s, _TINY_CPU_S)
        # The first stretch holds the program's start-up, so it is only a stopgap.
        is_new_phase, scatter = True, self.scatter
        if self.stretches >= 2:
            miss = abs(math.log(cpu_s / progress / self.cost_s))
            rounding = min(self.quantum / progress, look_cpu_s / cpu_s)
            threshold = max(_PHASE_LOG_RATIO + rounding, _PHASE_SCATTERS * scatter)
            is_new_phase, scatter = miss > threshold, scatter + 0.15 * (min(miss, threshold) - scatter)
        kept = 0.0 if is_new_phase else _COST_MEMORY
        return self._replace(
            anchor=self.last,
            stretches=self.stretches + 1,
            phases=self.phases + is_new_phase,
            phase_cpu_s=kept * self.phase_cpu_s + cpu_s,
            phase_progress=kept * self.phase_progress + progress,
            scatter=scatter,
        )


@dataclass(slots=True)
class Gauge:
    """Progress is measured against CPU time, which a cap and a competing load leave unchanged."""

    now: _Mark = field(default_factory=_Mark)
    moves: Moves = field(default_factory=Moves)
    before_burst: Moves = field(default_factory=Moves)
    burst_ends_cpu_s: float = -1.0
    free_core_s: float = 0.0
    free_s: float = 0.0

    @classmethod
    def starting_at(cls, now_s: float) -> "Gauge":
        return cls(_Mark(now_s), Moves(_Mark(now_s), _Mark(now_s)))

    @property
    def free_cores(self) -> float:
        """What the program would use with no cap."""
        return max(self.free_core_s, _TINY_CPU_S) / self.free_s if self.free_s else 1.0

    @property
    def jump(self) -> float:
        """What the sensor can be trusted to report at once."""
        sizes = (self.moves.stride, self.moves.quantum)
        real = (size for size in sizes if size * self.moves.cost_s / self.free_cores >= _SHORTEST_JUMP_S)
        return max(real, default=min(self.moves.quantum, 1.0))

    @property
    def unseen_progress(self) -> float:
        """What the CPU used since the sensor last moved should have bought."""
        return (self.now.cpu_s - self.moves.last.cpu_s) / self.moves.cost_s

    @property
    def overdue(self) -> float:
        """How many times over the sensor should have moved by now."""
        return self.unseen_progress / max([self.moves.size, *self.moves.strides])

    def update(self, seen: DeadlineObservation, cap_cores: float | None) -> Stretch | None:
        """Take in a reading made after a time under `cap_cores`, and return the stretch that it ends, if any."""
        before = self.now
        elapsed_s, used_s = seen.now_s - before.time_s, max(0.0, seen.cpu_s - before.cpu_s)
        free_s = elapsed_s if cap_cores is None else seen.free_s
        is_bound = cap_cores is not None and free_s < 0.9 * elapsed_s
        self.now = _Mark(
            seen.now_s,
            max(before.progress, float(seen.progress or 0.0)),
            before.cpu_s + used_s,
            before.offered_core_s + ((cap_cores or 0.0) * elapsed_s if is_bound else used_s),
            before.looks + (used_s > 0),
            before.awake_s + (free_s or (elapsed_s if cap_cores else 0.0)),
        )
        self._follow_free_cores(used_s, free_s, elapsed_s)
        if self.now.progress > before.progress:
            return self._take_move(before)
        if used_s > 0 or cap_cores is None:
            self.burst_ends_cpu_s = -1.0
        return None

    def _follow_free_cores(self, used_s: float, free_s: float, elapsed_s: float) -> None:
        if free_s < 0.9 * elapsed_s and used_s > _MOST_RISE_WHILE_CAPPED * self.free_cores * free_s:
            # That counts only if it used more than it was thought able to, even spread over the whole time.
            free_s = elapsed_s if used_s > self.free_cores * elapsed_s else 0.0
        if free_s > 0 and elapsed_s > 0:
            # A sleep within a step must not wipe out the memory of the work between two sleeps.
            is_napping = not used_s and self.now.time_s - self.moves.last.time_s < 2 * self.moves.gap_s
            kept = 1.0 if is_napping else _FREE_CORES_MEMORY ** max(free_s / elapsed_s, _LEAST_WEIGHT)
            self.free_core_s, self.free_s = kept * self.free_core_s + used_s, kept * self.free_s + free_s

    def _take_move(self, look_before: _Mark) -> Stretch | None:
        now, replaced = self.now, self.moves
        if look_before.cpu_s > self.burst_ends_cpu_s:
            self.before_burst = replaced
            self.burst_ends_cpu_s = -1.0
            if now.looks - replaced.last.looks > 2:
                jump_cpu_s = now.cpu_s - replaced.last.cpu_s
                self.burst_ends_cpu_s = now.cpu_s + min(_BURST_SHARE * jump_cpu_s, _LONGEST_BURST_CPU_S)
        # Within a burst, what its first part seemed to teach is taken back.
        base = self.before_burst
        moves = self.moves = base.after_move(now, now.cpu_s - look_before.cpu_s)
        if moves.stretches == base.stretches:
            return None
        span_s = now.time_s - base.anchor.time_s
        if max(moves.phases, replaced.phases) > base.phases:
            # A new phase starts from the CPU really used: one odd stretch says little about the actuator.
            return Stretch(span_s, moves.phase_progress, moves.phase_cpu_s, is_new_phase=True)
        offered_core_s = max(now.offered_core_s - base.anchor.offered_core_s, _TINY_CPU_S)
        return Stretch(span_s, now.progress - base.anchor.progress, offered_core_s)
