"""The load average that our tasks cause: those that run, and those that a plan would start.

A task is taken to read as it starts and to write as it ends, holding one thread each time.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fallow.model.file_server import LOAD_SAMPLE_S, EndedTask
from fallow.policies.harvest.protection.profiles import Profile

Floats = NDArray[np.float64]
_MOST_STEPS, _MOST_CYCLES = 400, 100
# More tasks than this are represented by so many of them.
_MOST_AGES = 200
_STARTS_PER_CYCLE = 12
# Fitted in simulation: a transfer's effect on the load is smoother than `scatter` takes it to be.
_TIMING_WEIGHT, _ROUNDING_TASKS = 0.6, 0.2


def load_of_transfer(since_start_s: float, length_s: float, lag_s: float) -> float:
    return math.exp(-max(0.0, since_start_s - length_s) / lag_s) - math.exp(-max(0.0, since_start_s) / lag_s)


def load_of_writes(tasks: Sequence[EndedTask], thread_s_per_byte: float, time_s: float, lag_s: float) -> float:
    """At `time_s`, which may be before they ended."""
    writes = ((task.end_s, task.io.written_bytes * thread_s_per_byte) for task in tasks)
    return sum(load_of_transfer(time_s - end_s + length_s, length_s, lag_s) for end_s, length_s in writes)


def left_by(tasks: Sequence[EndedTask], thread_s_per_byte: float, now_s: float, lag_s: float) -> float:
    """What tasks that have ended still add to the load."""
    load = 0.0
    for task in tasks:
        read_s = min(task.io.read_bytes * thread_s_per_byte, task.run_s)
        since_s = max(0.0, now_s - task.end_s)
        load -= math.expm1(-task.io.written_bytes * thread_s_per_byte / lag_s) * math.exp(-since_s / lag_s)
        load -= math.expm1(-read_s / lag_s) * math.exp(-(since_s + task.run_s - read_s) / lag_s)
    return load


class Forecast:
    """Loads at `times_s`, which count from now."""

    def __init__(self, profiles: Mapping[str, Profile], thread_s_per_byte: float, cycle_s: float, lag_s: float) -> None:
        self._profiles = profiles
        self._thread_s_per_byte = thread_s_per_byte
        self._lag_s = lag_s
        longest_s = max((max(it.runs_s) for it in profiles.values()), default=0.0)
        self._cycle_s = max(cycle_s, longest_s / _MOST_CYCLES)
        horizon_s = self._cycle_s + longest_s + lag_s / 2
        self.times_s = np.linspace(0, horizon_s, min(_MOST_STEPS, math.ceil(horizon_s / 2.5)) + 1)
        self.decay = np.exp(-self.times_s / lag_s)

    def of_running(self, name: str, ages_s: Sequence[float]) -> Floats:
        """Each ends as the ended ones did that outlasted its age. The first value is what they have caused so far."""
        if not ages_s:
            return np.zeros_like(self.times_s)
        ages = np.sort(ages_s)[:: math.ceil(len(ages_s) / _MOST_AGES)]
        ends_s = np.array(self._profiles[name].runs_s) - ages[:, None]
        is_possible = ends_s > 0
        # One that has outlasted them all may end at any time, up to half its age from now.
        is_overdue = ~is_possible.any(axis=1)
        ends_s[is_overdue] = ages[is_overdue, None] * np.linspace(0.02, 0.5, ends_s.shape[1])
        is_possible[is_overdue] = True
        each = len(ages_s) / len(ages)
        chances = is_possible / is_possible.sum(axis=1, keepdims=True)
        return self._of_tasks(name, -ages, np.full(len(ages), each), ends_s[is_possible], each * chances[is_possible])

    def of_one_start_per_s(self, name: str) -> tuple[Floats, Floats]:
        """That rate during the coming cycle only, and during all later cycles only."""
        runs_s, each = np.array(self._profiles[name].runs_s), self._cycle_s / _STARTS_PER_CYCLE
        starts_s = (np.arange(_STARTS_PER_CYCLE) + 0.5) * each
        ends_s = (starts_s[:, None] + runs_s).ravel()
        first = self._of_tasks(
            name, starts_s, np.full(len(starts_s), each), ends_s, np.full(len(ends_s), each / len(runs_s))
        )
        shifts_s = np.arange(self._cycle_s, self.times_s[-1], self._cycle_s)
        return first, np.interp(self.times_s - shifts_s[:, None], self.times_s, first, left=0).sum(axis=0)

    def scatter(self, starts_per_s: Mapping[str, float]) -> tuple[float, float]:
        """The variance of the load under steady rates: from the sensor's sampling, and from the tasks' own timing."""
        lag_s, sampling, timing = self._lag_s, 0.0, 0.0
        for name, rate_per_s in starts_per_s.items():
            profile = self._profiles[name]
            runs_s = np.array(profile.runs_s)
            differences_s = np.abs(runs_s[:, None] - runs_s)
            for size_bytes, offsets_s in ((profile.read_bytes, np.zeros(1)), (profile.written_bytes, differences_s)):
                length_s = size_bytes * self._thread_s_per_byte
                threads, samples = rate_per_s * length_s, length_s / LOAD_SAMPLE_S
                # Evenly spaced transfers keep the two whole numbers of threads around their mean busy in turn.
                even = min(threads, 0.18, rate_per_s * LOAD_SAMPLE_S / 4)
                disorder = min(1.0, float(offsets_s.mean()) / LOAD_SAMPLE_S)
                random = rate_per_s * LOAD_SAMPLE_S * (samples % 1) * (1 - samples % 1)
                sampling += max(even, disorder * random + (1 - disorder) * even) * LOAD_SAMPLE_S / (2 * lag_s)
                if length_s and rate_per_s:
                    # The variance if they came at random, less what the even starts still cancel.
                    unrelated = threads * (1 + lag_s / length_s * math.expm1(-length_s / lag_s))
                    timing += _TIMING_WEIGHT * unrelated * float(np.mean(-np.expm1(-offsets_s / lag_s)))
                    # A plan is a rate, and tasks are whole.
                    timing += (_ROUNDING_TASKS * math.expm1(-length_s / lag_s)) ** 2
        return sampling, timing

    def _of_tasks(self, name: str, starts_s: Floats, starts: Floats, ends_s: Floats, ends: Floats) -> Floats:
        profile = self._profiles[name]
        read_s, write_s = (it * self._thread_s_per_byte for it in (profile.read_bytes, profile.written_bytes))
        load = np.zeros_like(self.times_s)
        if read_s:
            load += self._of_transfers(starts_s, starts, read_s)
        if write_s:
            load += self._of_transfers(ends_s - write_s, ends, write_s)
        return load

    def _of_transfers(self, starts_s: Floats, counts: Floats, length_s: float) -> Floats:
        order = np.argsort(starts_s)
        starts_s, counts = starts_s[order], counts[order]
        begun, moments = (np.concatenate([[0], np.cumsum(it)]) for it in (counts, counts * starts_s))

        def time_since_starts(times_s: Floats) -> Floats:
            index = np.searchsorted(starts_s, times_s)
            total: Floats = begun[index] * times_s - moments[index]
            return total

        thread_s = time_since_starts(self.times_s) - time_since_starts(self.times_s - length_s)
        gained = np.diff(thread_s) / self.times_s[1] * (1 - self.decay[1])
        past_s = np.minimum([starts_s + length_s, starts_s], 0)
        present = float(counts @ (np.exp(past_s[0] / self._lag_s) - np.exp(past_s[1] / self._lag_s)))
        coming: Floats = np.concatenate([[0], np.convolve(gained, self.decay)[: len(gained)]])
        return coming + present * self.decay
