"""What a program's readings say about it: how far it is, what progress costs, and how fast it could go."""

import math
from dataclasses import dataclass, field

from fallow.model.deadline import DeadlineObservation, Stretch

# A stretch ends after this many of the sensor's smallest steps or this many looks, so that neither rounding dominates.
_STRETCH_QUANTA, _STRETCH_LOOKS = 10, 4
# The weight that the earlier stretches of a phase keep at each new one.
_COST_MEMORY = 0.75
# A cost is that of a new phase when its logarithm is off by this much, beyond rounding and the usual scatter.
_PHASE_LOG_RATIO, _PHASE_SCATTERS = 0.25, 3.0
_FREE_CORES_MEMORY = 0.8
_STRIDES_KEPT = 3
_TINY_CPU_S = 1e-6


@dataclass(slots=True)
class _Mark:
    time_s: float = 0.0
    progress: float = 0.0
    cpu_s: float = 0.0
    offered_core_s: float = 0.0
    looks: int = 0  # only those between which the program ran


@dataclass(slots=True)
class Gauge:
    """Progress is measured against CPU time, which a cap and a competing load leave unchanged."""

    now: _Mark = field(default_factory=_Mark)
    moved: _Mark = field(default_factory=_Mark)  # when the reading last rose
    anchor: _Mark = field(default_factory=_Mark)  # where the present stretch began
    last_move: float = 0.0
    gap_s: float = 0.0  # the usual time between two moves
    quantum: float = 0.0  # the sensor's smallest step
    strides: list[float] = field(default_factory=list)  # the last moves; 0 for one that came at the very next look
    stretches: int = 0
    phases: int = 0
    phase_cpu_s: float = 0.0
    phase_progress: float = 0.0
    scatter: float = 0.0
    free_core_s: float = 0.0
    free_s: float = 0.0

    @property
    def cost_s(self) -> float:
        """CPU seconds for one unit of progress in the present phase. Known once the sensor has moved."""
        return max(self.phase_cpu_s, _TINY_CPU_S) / self.phase_progress

    @property
    def free_cores(self) -> float:
        """What the program would use with no cap."""
        return max(self.free_core_s, _TINY_CPU_S) / self.free_s if self.free_s else 1.0

    @property
    def stride(self) -> float:
        """The jump that the sensor makes at a time, or 0 if it moves at every look."""
        return min(self.strides, default=0.0)

    @property
    def unseen_progress(self) -> float:
        """What the CPU used since the sensor last moved should have bought."""
        return (self.now.cpu_s - self.moved.cpu_s) / self.cost_s

    @property
    def overdue(self) -> float:
        """How many times over the sensor should have moved by now."""
        return self.unseen_progress / max([self.last_move, *self.strides])

    def update(self, seen: DeadlineObservation, cap_cores: float | None) -> Stretch | None:
        """Take in a reading made after a time under `cap_cores`, and return the stretch that it ends, if any."""
        before = self.now
        elapsed_s, used_s = seen.now_s - before.time_s, max(0.0, seen.cpu_s - before.cpu_s)
        free_cores = used_s / elapsed_s if cap_cores is None and elapsed_s > 0 else seen.free_cores
        is_bound = cap_cores is not None and (free_cores is None or free_cores > cap_cores)
        self.now = _Mark(
            seen.now_s,
            max(before.progress, seen.progress or 0.0),
            before.cpu_s + used_s,
            before.offered_core_s + ((cap_cores or 0.0) * elapsed_s if is_bound else used_s),
            before.looks + (used_s > 0),
        )
        self._follow_free_cores(free_cores, used_s, elapsed_s)
        if self.now.progress == before.progress:
            return None
        self._note_move()
        return self._end_stretch(used_s) if self._is_stretch_over() else None

    def _follow_free_cores(self, free_cores: float | None, used_s: float, elapsed_s: float) -> None:
        if free_cores is None and used_s > self.free_cores * elapsed_s:
            # Even under its cap it used more than it was thought able to.
            free_cores = used_s / elapsed_s if elapsed_s > 0 else None
        if free_cores is not None:
            self.free_core_s = _FREE_CORES_MEMORY * self.free_core_s + free_cores * elapsed_s
            self.free_s = _FREE_CORES_MEMORY * self.free_s + elapsed_s

    def _note_move(self) -> None:
        move = self.last_move = self.now.progress - self.moved.progress
        is_whole = move.is_integer() and self.quantum.is_integer()
        self.quantum = float(math.gcd(int(move), int(self.quantum))) if is_whole else min(move, self.quantum or move)
        is_jump = self.now.looks - self.moved.looks > 1
        self.strides = [*self.strides[1 - _STRIDES_KEPT :], move if is_jump else 0.0]
        self.gap_s += 0.5 * (self.now.time_s - self.moved.time_s - self.gap_s)
        self.moved = self.now

    def _is_stretch_over(self) -> bool:
        progress = self.now.progress - self.anchor.progress
        return (
            self.stretches < 2
            or progress >= _STRETCH_QUANTA * self.quantum
            or self.now.looks - self.anchor.looks >= _STRETCH_LOOKS
        )

    def _end_stretch(self, last_look_cpu_s: float) -> Stretch:
        now, anchor = self.now, self.anchor
        progress, cpu_s = now.progress - anchor.progress, max(now.cpu_s - anchor.cpu_s, _TINY_CPU_S)
        is_new_phase = True
        if self.stretches:
            miss = abs(math.log(cpu_s / progress / self.cost_s))
            rounding = min(self.quantum / progress, last_look_cpu_s / cpu_s)
            threshold = max(_PHASE_LOG_RATIO + rounding, _PHASE_SCATTERS * self.scatter)
            is_new_phase = miss > threshold
            self.scatter += 0.15 * (min(miss, threshold) - self.scatter)
        # The first stretch holds the program's start-up, so it is only a stopgap.
        is_new_phase = is_new_phase or self.stretches == 1
        kept = 0.0 if is_new_phase else _COST_MEMORY
        self.phase_cpu_s = kept * self.phase_cpu_s + cpu_s
        self.phase_progress = kept * self.phase_progress + progress
        self.phases += is_new_phase
        self.stretches += 1
        self.anchor = now
        offered_core_s = max(now.offered_core_s - anchor.offered_core_s, _TINY_CPU_S)
        # A new phase starts from the CPU really used: one odd stretch says little about the actuator.
        return Stretch(now.time_s - anchor.time_s, progress, cpu_s if is_new_phase else offered_core_s, is_new_phase)
