"""Backfilling as OAR and Slurm do it: no promise is kept, and each pass plans the queue anew on particular cores."""

from functools import partial
from math import floor, inf, nextafter

from msgspec.structs import replace

from fallow.model.cores import CoreSet, lowest_bits
from fallow.model.jobs import Job
from fallow.model.platform import Platform
from fallow.policies.scheduling.observation import Decision, Observation, Placed
from fallow.policies.scheduling.plan import CorePlan
from fallow.policies.scheduling.scheduler import Scheduler

# How far down the queue a pass looks: the default of Slurm's bf_max_job_test.
_DEPTH = 500
# How precisely Slurm first looks at the ends of running jobs. See its bf_window_linear.
_FIRST_WINDOW_S = 30.0


class Oar(Scheduler):
    """Each job in turn is planned on the lowest cores that will be free, with a `gap` after every job."""

    def __init__(self, gap_s: float = 60.0) -> None:
        self.gap_s = gap_s

    def step(self, seen: Observation) -> Decision:
        running = [replace(run, due_s=run.due_s + self.gap_s) for run in seen.running]
        plan, starts, free_cores = CorePlan.of(replace(seen, running=running)), [], seen.free_cores
        for job in _worth_planning(seen):
            start_s, held = plan.book(replace(job, requested_s=job.requested_s + self.gap_s))
            if start_s == seen.now_s:
                starts.append(plan.start_of(job, held))
                if not (free_cores := free_cores - job.cores):
                    break
        return Decision(starts)


class Slurm(Scheduler):
    """Jobs start in order while they fit. Once a `period`, later ones may pass, on nodes that no earlier one is due on.

    A waiting job reserves whole nodes. Slurm rounds its plan outwards to `bf_resolution`; `margin` is half of that.
    """

    def __init__(self, period_s: float = 30.0, margin_s: float = 30.0) -> None:
        self.period_s, self.margin_s = period_s, margin_s
        self._backfill_s = inf

    def step(self, seen: Observation) -> Decision:
        now_s, plan, starts = seen.now_s, CorePlan.of(seen), list[Placed]()
        is_backfilling = self._backfill_s <= now_s or not self.period_s
        dues_s = [run.due_s for run in seen.running] if is_backfilling else []
        for job in _worth_planning(seen):
            if placed := plan.book_now(job, partial(_best_fit, seen.platform)):
                starts.append(placed)
            elif is_backfilling:
                self._reserve_nodes(job, plan, seen, dues_s)
            else:
                if self._backfill_s == inf:
                    next_s = (floor(now_s / self.period_s) + 1) * self.period_s
                    self._backfill_s = max(next_s, nextafter(now_s, inf))
                break
        if is_backfilling:
            self._backfill_s = inf
        return Decision(starts, self._backfill_s if self._backfill_s < inf else None)

    def _reserve_nodes(self, job: Job, plan: CorePlan, seen: Observation, dues_s: list[float]) -> None:
        start_s, eligible = plan.gap_for(job, seen.now_s)
        if (late_s := _last_of_its_window(start_s, dues_s)) > start_s:
            start_s, eligible = plan.gap_for(job, late_s)
        if start_s < inf:
            held = _best_fit(seen.platform, eligible, job.cores)
            nodes = seen.platform.cores_of(seen.platform.count_by_node(CoreSet.of_mask(held)))
            plan.close(start_s - self.margin_s, start_s + job.requested_s + self.margin_s, nodes.mask())


def _last_of_its_window(start_s: float, dues_s: list[float]) -> float:
    """Slurm tries a waiting job after whole batches of ends, in windows that double."""
    if not dues_s or not min(dues_s) <= start_s < max(dues_s):
        return start_s
    # The windows begin at the next multiple of the first one on the wall clock: on average, half of it later.
    origin_s, window_s = min(dues_s) + _FIRST_WINDOW_S / 2, _FIRST_WINDOW_S
    while origin_s + window_s < start_s:
        window_s *= 2
    return max(due_s for due_s in dues_s if due_s <= origin_s + window_s)


def _best_fit(platform: Platform, eligible: int, count: int) -> int:
    """As Slurm's cons_tres: the fullest node that holds the whole job, or else the first nodes."""
    rooms = [(room, node) for node, room in platform.count_by_node(CoreSet.of_mask(eligible)).items() if room >= count]
    return lowest_bits(eligible & platform.cores_of([min(rooms)[1]]).mask() if rooms else eligible, count)


def _worth_planning(seen: Observation) -> list[Job]:
    """The queue up to the last job that the free cores could hold."""
    jobs = list(seen.waiting[:_DEPTH])
    while jobs and jobs[-1].cores > seen.free_cores:
        jobs.pop()
    return jobs
