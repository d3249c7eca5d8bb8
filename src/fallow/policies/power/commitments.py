"""The most that running jobs may still draw from an energy budget, and what that leaves for another."""

from itertools import pairwise

from fallow.model.power import EnergyBudget

# Far below anything that matters, and far above rounding.
_TOLERANCE = 1e-6


class Commitments:
    """The credit is what the budget has granted so far, less what was drawn.

    Committed power only falls with time, so the credit is convex. That makes each question a single pass.
    """

    def __init__(
        self, window: EnergyBudget, now_s: float, spent_j: float, floor_w: float, releases: list[tuple[float, float]]
    ) -> None:
        """Each of `releases` is a time, and the power that is drawn until then on top of `floor_w`."""
        self._window, self._now_s, self._spent_j, self._floor_w = window, now_s, spent_j, floor_w
        self._releases = sorted(releases)
        rate_w = window.energy_j / (window.to_s - window.from_s)
        time_s = max(now_s, window.from_s)
        credit_j = rate_w * (time_s - window.from_s) - spent_j
        room_w = rate_w - floor_w - sum([power_w for _, power_w in releases])
        # Within the window, from now on: each time, the credit at it, and the power left under the cap after it.
        self._points: list[tuple[float, float, float]] = []
        for until_s, power_w in (*self._releases, (window.to_s, 0.0)):
            if (until_s := min(until_s, window.to_s)) > time_s:
                self._points.append((time_s, credit_j, room_w))
                time_s, credit_j = until_s, credit_j + room_w * (until_s - time_s)
            room_w += power_w
        self._points.append((time_s, credit_j, room_w))

    def with_job(self, power_w: float, length_s: float) -> "Commitments":
        releases = [*self._releases, (self._now_s + length_s, power_w)]
        return Commitments(self._window, self._now_s, self._spent_j, self._floor_w, releases)

    def earliest_s(self, power_w: float, length_s: float, not_before_s: float, *, is_capped: bool) -> float:
        """When a job may start so that the credit never falls below zero and, if asked, the cap holds."""
        window = self._window
        if not_before_s >= window.to_s or not_before_s + length_s <= window.from_s or power_w <= 0:
            return not_before_s
        begin_s = max(not_before_s, window.from_s)
        start_s = self._affordable_s(power_w, length_s - (begin_s - not_before_s), begin_s)
        if is_capped:
            fits_s = next((time_s for time_s, _, room_w in self._points if room_w + _TOLERANCE >= power_w), window.to_s)
            start_s = max(start_s, fits_s)
        if start_s <= begin_s + _TOLERANCE:
            return not_before_s
        return min(window.to_s, max(start_s, self._affordable_s(power_w, length_s, begin_s)))

    def is_under_cap(self, power_w: float, length_s: float) -> bool:
        """For a job that starts now."""
        is_outside = self._now_s >= self._window.to_s or self._now_s + length_s <= self._window.from_s
        return is_outside or self._points[0][2] + _TOLERANCE >= power_w

    def saving_w(self, power_w: float, length_s: float, start_s: float) -> float:
        """What must be put by from now on, for a job to have at `start_s` what the cap will not give it."""
        first_s, credit_j, _ = self._points[0]
        if not first_s < start_s < self._window.to_s:
            return 0.0
        room_w = next(room_w for time_s, _, room_w in reversed(self._points) if time_s <= start_s)
        lacking_j = (power_w - room_w) * min(length_s, self._window.to_s - start_s) - credit_j
        return max(0.0, lacking_j / (start_s - first_s))

    def _affordable_s(self, power_w: float, length_s: float, start_s: float) -> float:
        """Wherever the credit is short of the job's whole energy, the job may have used no more than the credit."""
        energy_j = power_w * length_s
        for time_s, credit_j, _ in self._points:
            if credit_j < energy_j:
                start_s = max(start_s, time_s - credit_j / power_w)
        for (time_s, credit_j, room_w), (_, later_j, _) in pairwise(self._points):
            if credit_j < energy_j <= later_j:
                start_s = max(start_s, time_s + (energy_j - credit_j) / room_w - length_s)
        return start_s
