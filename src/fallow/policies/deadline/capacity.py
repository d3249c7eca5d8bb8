"""How many of a campaign's tasks must run at once for it to end on time, and how many of those as normal jobs."""

import math

from msgspec import Struct

# Idle cores may be gone tomorrow, so this much more than an even pace is taken while they are there.
_RESERVE = 1.2
# The least share of its slots that a campaign is assumed to get, which bounds how far the cap is raised to make up.
_LEAST_YIELD = 0.25
# Of its slots, some are always between two tasks.
_FULL_SHARE = 0.9
# Shares of the whole time allowed: kept in hand at the end, and spent on watching before any work is moved.
_SLACK_SHARE, _WATCHING_SHARE = 0.02, 0.05
# Work is moved once the share that idle cores would leave undone exceeds this times the share of the time that is left.
# Until then they may yet open up, and the price of waiting is only more normal cores at once.
_PATIENCE = 1.4


class Outlook(Struct, frozen=True, kw_only=True):
    """A campaign at one cycle. A slot is one task's worth of cores."""

    now_s: float
    left_s: float  # until the deadline
    unfinished: int
    mean_s: float | None  # of a task; None until one has ended
    need_s: float  # a time that most tasks stay under
    ages_s: list[float]  # of the running tasks
    running_on_idle: int
    spare_slots: int  # on idle cores that nobody uses
    wasted_s: float  # task time lost to preemptions so far
    start_s: float  # from asking for idle cores to running on them
    normal_wait_s: float | None  # how long a normal job has had to wait. None: the user allows none


class Capacity(Struct):
    """The need N is the work left over the time left, less one task's length and some slack.

    On idle cores the campaign may hold 1.2 N slots, divided by the share of its slots that it has lately got and kept.
    If what it can keep, S, is well below N, N - S slots go to the normal partition and idle cores are not capped.
    """

    slots: int | None = None  # on all clusters together. None: all that can be had
    normal_slots: int = 0
    lateness_s: float = 0.0  # expected, once it is clear that there will be some
    began_s: float | None = None
    stepped_s: float = 0.0
    wasted_s: float = 0.0
    normal_wait_s: float = 0.0
    # Integrals over a fading window: of time, of slots allowed, and of slots kept on idle cores and on all.
    window_s: float = 0.0
    allowed_slot_s: float = 0.0
    idle_slot_s: float = 0.0
    all_slot_s: float = 0.0
    declined_slot_s: float = 0.0  # idle ones that its own cap left unused
    allowed_slots: float = 0.0

    def step(self, seen: Outlook) -> None:
        if self.began_s is None:
            self.began_s, self.stepped_s, self.wasted_s = seen.now_s, seen.now_s, seen.wasted_s
        spent_s = seen.now_s - self.began_s
        span_s = max(spent_s + seen.left_s, 1e-9)
        mean_s, need_s = _lengths_s(seen)
        work_s = max(seen.unfinished * mean_s - sum(min(age_s, 0.9 * mean_s) for age_s in seen.ages_s), 0.0)
        usable_s = seen.left_s - need_s - seen.start_s - _SLACK_SHARE * span_s
        self._follow_supply(seen, memory_s=max(usable_s / 2, mean_s, seen.start_s))
        need = seen.unfinished if usable_s <= mean_s else min(seen.unfinished, work_s / usable_s)
        prior_slot_s = max(need, 1.0) * max(mean_s, 2 * seen.start_s)
        share_kept = (self.idle_slot_s + prior_slot_s) / (self.allowed_slot_s + prior_slot_s)
        wanted = _RESERVE * need / min(1.0, max(share_kept, _LEAST_YIELD))
        self.allowed_slots = max(1, min(math.ceil(wanted), seen.unfinished))
        is_watching = spent_s < max(_WATCHING_SHARE * span_s, 2 * seen.start_s)
        self.normal_slots = 0
        if seen.normal_wait_s is not None and not is_watching:
            self.normal_wait_s = max(self.normal_wait_s, seen.normal_wait_s)
            tolerance = _PATIENCE * max(0.0, usable_s / span_s)
            self.normal_slots = self._slots_to_move(seen, usable_s, mean_s, tolerance)
        self.slots = None if self.normal_slots or usable_s <= mean_s else int(self.allowed_slots)
        self.lateness_s = 0.0 if is_watching or seen.mean_s is None else self._lateness_s(seen, work_s, span_s)

    def _follow_supply(self, seen: Outlook, memory_s: float) -> None:
        elapsed_s, lost_s = seen.now_s - self.stepped_s, seen.wasted_s - self.wasted_s
        self.stepped_s, self.wasted_s = seen.now_s, seen.wasted_s
        # Until a first bundle could have started, having none says nothing about the cluster.
        if seen.now_s - (self.began_s or 0.0) <= seen.start_s and not seen.ages_s:
            return
        kept = math.exp(-elapsed_s / max(memory_s, 1e-9))
        self.window_s = kept * self.window_s + elapsed_s
        self.allowed_slot_s = kept * self.allowed_slot_s + self.allowed_slots * elapsed_s
        self.idle_slot_s = max(0.0, kept * self.idle_slot_s + seen.running_on_idle * elapsed_s - lost_s)
        is_held_back = self.slots is not None and seen.running_on_idle >= _FULL_SHARE * self.slots
        declined = min(seen.spare_slots, self.allowed_slots / _LEAST_YIELD) if is_held_back else 0
        self.declined_slot_s = kept * self.declined_slot_s + declined * elapsed_s
        self.all_slot_s = max(0.0, kept * self.all_slot_s + len(seen.ages_s) * elapsed_s - lost_s)

    def _slots_to_move(self, seen: Outlook, usable_s: float, mean_s: float, tolerance: float) -> int:
        """`usable_s` is the time left in which a task may start."""
        if seen.mean_s is None and not seen.ages_s and usable_s > 0:
            # No task has run, so nothing is known of the need until one does.
            return 1
        usual = (self.idle_slot_s + self.declined_slot_s) / self.window_s if self.window_s else 0.0
        # Idle cores that have just opened up count for half, until they have lasted. In the end, only they count.
        supply = max(usual, (usual + seen.running_on_idle) / 2) if usable_s > mean_s else seen.running_on_idle
        waiting = seen.unfinished - len(seen.ages_s)
        left_over = waiting - supply * max(usable_s, 0.0) / mean_s
        if left_over <= tolerance * waiting:
            return 0
        rounds = max((usable_s - self.normal_wait_s) / mean_s + 0.5, 1.0)
        return math.ceil((left_over + len(seen.ages_s) - seen.running_on_idle) / rounds)

    def _lateness_s(self, seen: Outlook, work_s: float, span_s: float) -> float:
        usual = self.all_slot_s / self.window_s if self.window_s else 0.0
        slots = max(usual, len(seen.ages_s))
        lateness_s = (work_s / slots if slots else math.inf) - seen.left_s
        is_held_back = self.slots is not None and len(seen.ages_s) >= self.slots
        return 0.0 if is_held_back or lateness_s <= _SLACK_SHARE * span_s else min(lateness_s, 1e9)


def _lengths_s(seen: Outlook) -> tuple[float, float]:
    """A task's mean time and need. Until one has ended, the oldest is taken to be three quarters done."""
    if seen.mean_s is None:
        guess_s = max(max(seen.ages_s, default=0.0) / 0.75, 1e-3)
        return guess_s, guess_s
    # The first to end are the shortest.
    mean_s = max(seen.mean_s, sum(seen.ages_s) / max(len(seen.ages_s), 1), 1e-3)
    return mean_s, max(seen.need_s, mean_s)
