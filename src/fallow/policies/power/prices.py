"""The two prices by which `auto` weighs waiting and wear against energy, each held by feedback."""

from collections import deque
from math import exp

from fallow.policies.power.observation import PowerObservation

# What opportunistic shutdown would switch with this idle time is the allowance of switches.
PEER_IDLE_S = 600.0
_SWITCH_MARGIN = 0.94
# So many jobs may wait for a boot for each that would under it, at the usual saving; more if less may be spent.
_WAITS_MARGIN = 0.83
USUAL_SAVING = 0.89
# A debt of this many days' allowance changes a price by a factor of e.
_SETTLING_S = 3 * 86400.0
_WIDEST_SWING = 4.0
_FEW_JOBS, _MOST_CONGESTION = 8, 4.0
# The debts in switches from which reserves are woken less readily, and not at all.
_WARY, _OVERSWITCHED = 0.8, 1.5
# Where the prices start, and stay while the accounts balance. A wait's is in mean allowances of energy per job.
_WAIT_PRICE = 8.0
_SWITCH_PRICE_S = 1500.0


class _Account:
    def __init__(self, most_share: float) -> None:
        """While it is young, the account settles within `most_share` of its age."""
        self._most_share = most_share
        self.allowed = self._debt = 0.0

    def pressure(self, spent: float, allowed: float, age_s: float) -> float:
        """Book both, and return the debt in allowances of the settling time. It is bounded, so it cannot wind up."""
        self.allowed += allowed
        if self.allowed <= 0:
            return 0.0
        unit = self.allowed * min(self._most_share, _SETTLING_S / age_s)
        self._debt = max(-_WIDEST_SWING * unit, min(_WIDEST_SWING * unit, self._debt + spent - allowed))
        return self._debt / unit


class Prices:
    """In core-seconds of idling, which is what a warm reserve costs."""

    def __init__(self, saving: float, cycle_loss_s: float, now_s: float, cores: int) -> None:
        """`cycle_loss_s` is what switching off and on costs beyond idling for as long, in seconds of idling."""
        # Of sparing one job the wait for a boot, and of sparing one core a switch off and on.
        self.wait = self.switch = 0.0
        # The share of its gain that waking a reserve is credited with, since a reserve that moves costs switches.
        self.eagerness = 1.0
        # Whether the debt in switches is more than a price can be trusted to repay.
        self.has_overswitched = False
        self._saving, self._cycle_loss_s = saving, cycle_loss_s
        self._waits_margin = _WAITS_MARGIN * (1 - USUAL_SAVING) / max(1 - saving, 0.01)
        self._first_s = self._last_s = now_s
        self._energy, self._switches, self._waits = _Account(0.12), _Account(0.03), _Account(0.03)
        self.jobs = self._queued_sum = self._standby = self._asleep = 0
        # The cores that the peer would have on: the greatest number in use within its idle time, with expiry times.
        self._peer_peaks = deque([(cores, now_s + PEER_IDLE_S)])
        self._in_use = 0

    def follow(self, seen: PowerObservation) -> None:
        now_s, asleep = seen.now_s, seen.asleep.bit_count()
        passed_s, self._last_s = now_s - self._last_s, now_s
        self.jobs += len(seen.submitted)
        woken, age_s = max(0, self._asleep - asleep), now_s - self._first_s + 1
        lost = self._standby * passed_s + woken * self._cycle_loss_s
        pressure = self._energy.pressure(lost, (1 - self._saving) * (self._standby + self._asleep) * passed_s, age_s)
        peer_wakes = self._peer_wakes(seen)
        waits = sum([run.start_s > now_s for run in seen.started]) if seen.started else 0
        allowed_waits = self._waits_margin if peer_wakes else 0.0
        # A debt in energy is not repaid by making nearly as many jobs wait as the peer would.
        pressure = min(pressure, max(0.0, -self._waits.pressure(waits, allowed_waits, age_s)))
        self.wait = _WAIT_PRICE * self._energy.allowed / (self.jobs + 1) * exp(-pressure)
        pressure = self._switches.pressure(woken, _SWITCH_MARGIN * peer_wakes, age_s)
        self.switch, self.eagerness = _SWITCH_PRICE_S * exp(pressure), min(1.0, exp(_WARY - pressure))
        # A boot takes capacity, which costs most while many wait. So switches are moved to quieter times.
        self._queued_sum += len(seen.waiting) * len(seen.submitted)
        self.switch *= min(
            _MOST_CONGESTION, (len(seen.waiting) + _FEW_JOBS) / (self._queued_sum / (self.jobs + 1) + _FEW_JOBS)
        )
        self.has_overswitched = pressure > _OVERSWITCHED
        self._standby, self._asleep = seen.standby.bit_count(), asleep

    def note(self, switched_off: int, switched_on: int) -> None:
        """Take in a decision's cores."""
        self._standby += switched_on - switched_off
        self._asleep += switched_off

    def _peer_wakes(self, seen: PowerObservation) -> int:
        now_s, peaks = seen.now_s, self._peer_peaks
        in_use = seen.nodes.platform.cores - (seen.idle | seen.booting | seen.asleep).bit_count()
        before, self._in_use = self._in_use, in_use
        if in_use < before:
            while peaks and peaks[-1][0] <= before:
                peaks.pop()
            peaks.append((before, now_s + PEER_IDLE_S))
        while peaks and peaks[0][1] < now_s:
            peaks.popleft()
        return max(0, in_use - max(before, peaks[0][0] if peaks else 0))
