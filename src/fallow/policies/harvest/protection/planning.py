"""The law for a load average: forecast the load from the tasks in flight, and start what keeps it under the reference.

The average lags by a minute and a task writes when it ends, so a law that waited for the reading would be two minutes
late. Here the reading only corrects two slow unknowns: what others do, and the load that our bytes cause.
"""

import math
from collections.abc import Mapping

import numpy as np

from fallow.control.kalman import KalmanFilter
from fallow.control.signals import clamp
from fallow.model.file_server import LOAD_SAMPLE_S, FileServerView
from fallow.policies.harvest.protection.beliefs import Beliefs
from fallow.policies.harvest.protection.forecast import Forecast, left_by, load_of_transfer, load_of_writes
from fallow.policies.harvest.protection.profiles import Profile
from fallow.policies.harvest.protection.sharing import Claim, share_out

# A runner misses waits shorter than its look, and writes that a cache absorbs. So a first guess has a floor.
_UNSEEN_WAIT_S, _UNSEEN_BYTES, _FASTEST_BYTES_PER_S = 0.2, 20e6, 5e9
_TASKS_TO_TIME = 12
_LEAST_CORRECTION_S = 3 * LOAD_SAMPLE_S
# Per minute, as standard deviations: others' threads as a share of the reference, and the gain.
_OTHERS_DRIFT, _GAIN_DRIFT = 0.01, 0.005
_SURPRISE, _LASTING_SURPRISE = 3.5, 1.5
_MOST_NOISE = 1e4
# A shorter write is guessed well enough while it is under way, and a longer one cannot be waited for.
_SHORTEST_AWAITED_S, _LONGEST_AWAITED_S = 7.5, 120.0
# The aim stays this many standard deviations under the reference: the first if that is cheap, else down to the second.
_WIDE_MARGIN, _NARROW_MARGIN, _CHEAP_SHARE = 2.5, 1.45, 0.1
_SHARE_ABOVE, _CAUTION_PER_MINUTE = 0.05, 0.08
# While the load is under the reference a newcomer takes this much of it, so that other fallows notice and make room.
_FOOTHOLD_SHARE, _NOTICED_SHARE = 0.12, 0.09
_YIELD_SHARE, _LEAST_MARGIN_KEPT = 0.09, 0.35
_MOST_CATCHING_UP = 2.5


class Planner:
    """One cycle's reasoning. It updates `beliefs` as it is made."""

    def __init__(
        self, beliefs: Beliefs, profiles: Mapping[str, Profile], server: FileServerView, now_s: float, period_s: float
    ) -> None:
        self._beliefs = beliefs
        self._reading = server.reading
        lag_s = self._lag_s = server.reading.lag_s
        self._time_transfers(server)
        self._cycle_s = max(period_s, _LEAST_CORRECTION_S)
        profiles = {name: profile for name, profile in profiles.items() if profile.size_bytes >= 1}
        self._forecast = Forecast(profiles, beliefs.thread_s_per_byte, self._cycle_s, lag_s)
        self._running = np.zeros_like(self._forecast.times_s)
        for name in profiles:
            self._running += self._forecast.of_running(name, server.campaigns[name].ages_s)
        beliefs.ended_load *= math.exp(-max(period_s, 0.0) / lag_s)
        beliefs.ended_load += left_by(server.ended, beliefs.thread_s_per_byte, now_s, lag_s)
        flying_per_s = {name: len(server.campaigns[name].ages_s) / it.run_s for name, it in profiles.items()}
        sampling, _ = self._forecast.scatter(flying_per_s)
        for time_s, load, own_load in self._settled(profiles, server, now_s):
            self._correct(time_s, load, own_load, sampling)
        self.aim = server.reading.reference or 0.0

    def budget_bytes_per_s(self, claims: Mapping[str, Claim]) -> float:
        """The most that the coming cycle may start, if later ones start what the server can bear for ever."""
        beliefs, forecast, load = self._beliefs, self._forecast, self._reading.load
        reference = self._reading.reference
        assert load is not None and reference is not None
        threads_per_byte = beliefs.gain * beliefs.thread_s_per_byte
        if not claims:
            return 0.0
        for _ in range(3):
            self.aim = self._aim(reference, max(self.aim - beliefs.others, 0.0), claims)
        foothold = min(_FOOTHOLD_SHARE * reference, reference - beliefs.others) if load < reference else 0.0
        steady = max(self.aim - beliefs.others, foothold, 0.0) / threads_per_byte
        coasting = load * forecast.decay + beliefs.others * (1 - forecast.decay)
        coasting += beliefs.gain * (self._running - self._running[0] * forecast.decay)
        added = np.zeros_like(coasting)
        starts_per_s = share_out(steady, claims)
        for name, rate_per_s in starts_per_s.items():
            first, later = forecast.of_one_start_per_s(name)
            added += beliefs.gain * rate_per_s * first
            coasting += beliefs.gain * rate_per_s * later
        if added.max() <= 0:
            return 0.0
        # Before and after these times, the coming cycle can do little about the load.
        weights = np.maximum(added - 0.7 * added.max(), 0)
        scale = float(weights @ (self.aim - coasting) / (weights @ added))
        # Other fallows correct the same error, and together would overdo it.
        scale -= beliefs.crowding * (scale - 1) * (0.7 if scale > 1 else 0.3)
        usable = sum(rate_per_s * claims[name].size_bytes for name, rate_per_s in starts_per_s.items())
        return max(clamp(scale, 0.0, _MOST_CATCHING_UP) * usable, foothold / threads_per_byte)

    def _aim(self, reference: float, own: float, claims: Mapping[str, Claim]) -> float:
        beliefs = self._beliefs
        row = np.array([1.0, own / beliefs.gain])
        sampling, timing = self._forecast.scatter(share_out(row[1] / beliefs.thread_s_per_byte, claims))
        doubt = float(row @ np.array(beliefs.covariance) @ row)
        spread = math.sqrt(beliefs.noise * sampling + beliefs.gain**2 * timing + 0.5 * doubt)
        margin = clamp(
            _CHEAP_SHARE * reference,
            beliefs.caution * _NARROW_MARGIN * spread,
            max(1.0, beliefs.caution) * _WIDE_MARGIN * spread,
        )
        margin = min(margin, 0.6 * reference)
        # Whoever has more than the others aims lower than they do, so that fallows drift towards equal shares.
        lead = (own - beliefs.others) / max(own + beliefs.others, 1e-9)
        yielded = _YIELD_SHARE * reference * self._is_shared(reference) * clamp(4 * lead, 0.0, 1.0)
        return reference - margin * clamp(1.3 + 2 * lead, _LEAST_MARGIN_KEPT, 1.0) - yielded

    def _is_shared(self, reference: float) -> float:
        return clamp(self._beliefs.others / (_NOTICED_SHARE * reference) - 1, 0.0, 1.0)

    def _time_transfers(self, server: FileServerView) -> None:
        """Waits include queueing, so the quickest cycle tells the most."""
        beliefs = self._beliefs
        measured = [task.io for task in server.ended if task.is_whole and task.io.read_bytes + task.io.written_bytes]
        if not measured or beliefs.tasks_timed >= _TASKS_TO_TIME:
            return
        size_bytes = sum(io.read_bytes + io.written_bytes for io in measured)
        if all(io.wait_s for io in measured):
            guess = min(io.wait_s / (io.read_bytes + io.written_bytes) for io in measured)
        else:
            guess = (sum(io.wait_s for io in measured) + _UNSEEN_WAIT_S) / (size_bytes + _UNSEEN_BYTES)
        beliefs.thread_s_per_byte = max(min(guess, beliefs.thread_s_per_byte or guess), 1 / _FASTEST_BYTES_PER_S)
        beliefs.tasks_timed += len(measured)

    def _settled(
        self, profiles: Mapping[str, Profile], server: FileServerView, now_s: float
    ) -> list[tuple[float, float, float]]:
        """The readings of which our part is now known: the time, the load, and that part.

        A write shows only when its task ends. A wrong guess at the long ones under way would pass for other users.
        """
        beliefs, load, lag_s = self._beliefs, self._reading.load, self._lag_s
        per_byte = beliefs.thread_s_per_byte
        write_s = per_byte * max((it.written_bytes for it in profiles.values()), default=0.0)
        if not _SHORTEST_AWAITED_S < write_s <= _LONGEST_AWAITED_S:
            beliefs.unsettled = []
            return [] if load is None else [(now_s, load, beliefs.ended_load + float(self._running[0]))]
        readings = [
            (time_s, then, own_load + load_of_writes(server.ended, per_byte, time_s, lag_s))
            for time_s, then, own_load in beliefs.unsettled
            if time_s <= now_s
        ]
        if load is not None and (not readings or now_s - readings[-1][0] >= _LEAST_CORRECTION_S):
            of_reads = sum(
                load_of_transfer(age_s, profile.read_bytes * per_byte, lag_s)
                for name, profile in profiles.items()
                for age_s in server.campaigns[name].ages_s
            )
            readings.append((now_s, load, beliefs.ended_load + of_reads))
        beliefs.unsettled = [it for it in readings if now_s - it[0] < write_s]
        return readings[: len(readings) - len(beliefs.unsettled)]

    def _correct(self, now_s: float, load: float, own_load: float, sampling: float) -> None:
        """Undo the averaging since the last correction, and explain the busy threads that this shows."""
        beliefs, reference = self._beliefs, self._reading.reference
        if reference is None:
            return
        if beliefs.last is None:
            beliefs.state[0], beliefs.covariance[0][0] = load, reference**2
        elif not beliefs.thread_s_per_byte:
            # Our first tasks may be in this reading, and nothing is known of them yet.
            beliefs.state[0] = load
            return
        elif (elapsed_s := now_s - beliefs.last[0]) >= _LEAST_CORRECTION_S:
            # The load moves only when it is sampled.
            kept = math.exp(-round(elapsed_s / LOAD_SAMPLE_S) * LOAD_SAMPLE_S / self._lag_s)
            busy = (load - kept * beliefs.last[1]) / (1 - kept)
            own = max(0.0, (own_load - kept * beliefs.last[2]) / (1 - kept))
            least = 0.1 * LOAD_SAMPLE_S / (2 * self._lag_s) * min(1.0, reference)
            self._explain(busy, own, max(sampling, least) * (1 + kept) / (1 - kept), min(elapsed_s / 60, 10.0))
        elif elapsed_s >= 0:
            return
        beliefs.last = now_s, load, own_load

    def _explain(self, busy: float, own: float, variance: float, minutes: float) -> None:
        beliefs, reference = self._beliefs, self._reading.reference or 0.0
        estimate, row = KalmanFilter(beliefs.state, beliefs.covariance), [1.0, own]
        drifts = [(_OTHERS_DRIFT * reference) ** 2 * minutes, (_GAIN_DRIFT * beliefs.gain) ** 2 * minutes]
        miss = busy - beliefs.others - beliefs.gain * own
        doubt = float(np.dot(row, estimate.covariance) @ row)
        surprise = miss / math.sqrt(doubt + beliefs.noise * variance)
        beliefs.drift += 0.35 * (clamp(surprise, -_SURPRISE, _SURPRISE) - beliefs.drift)
        if abs(surprise) > _SURPRISE or abs(beliefs.drift) > _LASTING_SURPRISE:
            expected = beliefs.gain * own
            if own > 1.5 * beliefs.tried_threads and miss > 1.5 * expected > reference / 3:
                # We have never been this busy, and it is more than one other fallow would add.
                drifts[1] += (miss / own) ** 2
            else:
                # Others came or left. Other fallows see the same lull, so it is believed with more care.
                drifts[0] += miss**2 if miss > 0 else miss**2 / 6
            beliefs.drift = 0.0
            beliefs.noise = min(1.1 * beliefs.noise, _MOST_NOISE)
        elif own or beliefs.others:
            beliefs.noise = clamp(beliefs.noise * (1 + 0.05 * (min(surprise**2, 6.0) - 1)), 0.5, _MOST_NOISE)
        beliefs.tried_threads += 0.5 * max(0.0, own - beliefs.tried_threads)
        beliefs.crowding += max(self._is_shared(reference) - beliefs.crowding, -minutes / 3)
        if own * beliefs.gain > (reference - beliefs.others) / 2 > 0:
            excess = ((self._reading.load or 0.0) > reference) - _SHARE_ABOVE
            beliefs.caution = clamp(beliefs.caution * math.exp(_CAUTION_PER_MINUTE * minutes * excess), 0.8, 3.0)
        estimate.predict(np.eye(2).tolist(), np.diag(drifts).tolist())
        estimate.correct(busy, row, beliefs.noise * variance)
        estimate.constrain(0, 0.0, math.inf)
        gain = clamp(estimate.state[1], max(beliefs.gain / 2, 1e-3), 1e3)
        beliefs.state, beliefs.covariance = [estimate.state[0], gain], estimate.covariance
