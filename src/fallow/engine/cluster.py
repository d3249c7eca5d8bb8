"""One cluster, as the engine knows it: its bundles, and what the scheduler last said about them."""

import math
from collections import deque
from collections.abc import Sequence

from msgspec import Struct

from fallow.engine.bundle import Bundle
from fallow.engine.state import Changes, ClusterState
from fallow.model.cluster import ClusterView, Fate, JobState, Node, Submission, TaggedJob
from fallow.model.file_server import EndedTask
from fallow.model.harvest import HarvestLimits

# A scheduler may leave a live job out of a listing. It counts as gone only after several, and with its runner silent.
_MISSES_AND_SILENCE_S = ((4, 45.0), (2, 900.0))
# A runner writes several times a minute. One that is silent this long is stopped or hung, and its job is cancelled.
SILENCE_BEFORE_CANCEL_S = 180.0
_LONGEST_BACK_OFF_S = 900.0
_MOST_IN_HAND, _MOST_IN_HAND_WHEN_AWAY = 2048, 50_000
_AVOID_NODE_S = 1800.0
_MOST_ENDED_TASKS = 100_000
_LIVENESS = {JobState.ENDED: 0, JobState.WAITING: 1, JobState.ENDING: 2, JobState.SUSPENDED: 3, JobState.RUNNING: 4}


class Manner(Struct, frozen=True, kw_only=True):
    """How the driver deals with a cluster."""

    folder: str = ""
    limits: HarvestLimits = HarvestLimits()
    cycle_s: float = 30.0
    horizon_s: float = 0.0  # the work that a bundle holds in hand, to bridge the wait for the driver
    read_s: float = 0.1  # between two looks at the receipts
    settle_s: float = 0.0  # how late a receipt may show
    is_driver_away: bool = False  # it runs a cycle now and then, so bundles get their work before they start
    most_running: int | None = None  # the cap of a remote cluster's own site
    is_billed: bool = True  # a bundle's idle cores count towards a cap on core-hours


class Cluster:
    def __init__(self, state: ClusterState, changes: Changes) -> None:
        self.state = state
        self.name = state.name
        self.manner = Manner()
        self.nodes: Sequence[Node] = ()
        self.bundles: dict[str, Bundle] = {}
        self.strays: list[TaggedJob] = []  # ours by their tags, but given up
        self.file_error = ""  # why orders cannot be written, or receipts read
        # Since the last decision, where a file server is watched. Not saved: the next tasks teach the same.
        self.ended_tasks: deque[EndedTask] | None = None
        self.moved_bytes = 0
        self.is_cut_off = False  # orders cannot reach its runners just now
        self.listened_s = math.inf  # up to when its receipts have been read, where that may lag
        self.is_back = False  # they can again, and the scheduler should be asked at once
        self.has_failed_this_driver = False  # a saved failure may be long past
        self._changes = changes
        self._key = f"cluster/{state.name}"

    def touch(self) -> None:
        self._changes[self._key] = self.state

    def longest_need_s(self, time_limit_s: float | None) -> float:
        """A task that seems to need more is tried in a bundle of the greatest length all the same."""
        max_time_s = self.state.rules.max_time_s
        return min(math.inf if max_time_s is None else 0.88 * max_time_s, time_limit_s or math.inf)

    @property
    def longest_pause_s(self) -> float:
        """Between two tries to reach it."""
        return max(4 * self.manner.cycle_s, 30.0)

    @property
    def is_out_of_reach(self) -> bool:
        return self.state.is_remote and self.state.unreachable_since_s is not None

    def is_awaited(self, bundle: Bundle) -> bool:
        return bool(bundle.grants) or not self.is_out_of_reach

    def can_order(self, bundle: Bundle) -> bool:
        """Whether its runner is there or, for a driver that is away, will be before the next one."""
        state = bundle.state
        is_due = state.job_id is not None and (state.is_running or state.request.node is not None)
        return (state.has_greeted or (self.manner.is_driver_away and is_due)) and not self.is_cut_off

    def most_in_hand(self, tasks_done: int, cores: int) -> int:
        """The first tasks to end are the shortest, so trust in a campaign's forecast grows with their number."""
        if self.manner.is_driver_away:
            return min(8 * tasks_done + 4 * cores, _MOST_IN_HAND_WHEN_AWAY)
        return min(2 * tasks_done, _MOST_IN_HAND)

    @property
    def cores_at_work(self) -> int:
        """Those that granted tasks hold, or are about to."""
        if self.manner.horizon_s:
            return sum(min(bundle.cores, bundle.state.request.cores) for bundle in self.bundles.values())
        return sum([bundle.cores for bundle in self.bundles.values()])

    def watch_traffic(self, is_watched: bool) -> None:
        if is_watched != (self.ended_tasks is not None):
            self.ended_tasks = deque(maxlen=_MOST_ENDED_TASKS) if is_watched else None

    def next_start_s(self, campaign_id: str) -> float:
        """For a campaign whose starts are spaced."""
        return self.state.last_start_s[campaign_id] + self.state.pace[campaign_id].least_gap_s

    def mean_task_age_s(self, now_s: float) -> float:
        grants = (grant for bundle in self.bundles.values() for grant in bundle.grants.values())
        starts_s = [grant.started_s for grant in grants if grant.started_s is not None]
        return now_s - sum(starts_s) / len(starts_s) if starts_s else 0.0

    def poll_failed(self, cause: str, now_s: float) -> None:
        self.state.polled_s = now_s
        self.state.poll_errors += 1
        self.state.poll_error = cause
        self.has_failed_this_driver, self.is_back = True, False
        if self.state.unreachable_since_s is None:
            self.state.unreachable_since_s = now_s
        self.touch()

    def reconcile(self, view: ClusterView, now_s: float) -> None:
        state = self.state
        state.polled_s, state.poll_errors, state.poll_error = now_s, 0, ""
        state.unreachable_since_s, self.is_back = None, False
        state.rules = view.rules
        self.nodes = view.nodes
        if view.nodes:
            state.node_count = len(view.nodes)
            state.most_memory_bytes = max(node.memory_bytes or 0 for node in view.nodes) or None
        if state.avoided_until_s:
            state.avoided_until_s = {
                node: until_s for node, until_s in state.avoided_until_s.items() if until_s > now_s
            }
        self.touch()
        # A client that repeats a submission can make two jobs of one tag. The livelier one speaks for both.
        jobs = {job.tag: job for job in sorted(view.jobs, key=lambda job: _LIVENESS[job.state])}
        self.strays = [job for job in view.jobs if job.tag not in self.bundles and job.state is not JobState.ENDED]
        for tag, bundle in self.bundles.items():
            if tag in jobs:
                self._listed(bundle, jobs[tag], now_s)
            elif bundle.state.gone_s is None:
                self._missing(bundle, now_s)

    def _listed(self, bundle: Bundle, job: TaggedJob, now_s: float) -> None:
        state = bundle.state
        state.missed_polls, state.job_id, state.waits_for = 0, job.id, job.reason
        state.node = state.node or job.node
        state.fate = job.fate or state.fate
        if job.state is JobState.ENDED:
            state.fate = state.fate or Fate.EXITED
            state.gone_s = now_s if state.gone_s is None else state.gone_s
        elif state.gone_s is not None:
            # Back from the dead: requeued, or wrongly thought to have vanished.
            state.gone_s = None
            bundle.cancel()
        elif job.state is JobState.WAITING:
            # Requeued. A greeting alone does not show that, since it may be newer than this listing.
            if state.was_listed_running or state.has_left:
                state.fate = Fate.PREEMPTED
                bundle.cancel()
            state.was_listed_running = state.was_listed_running or state.has_greeted
        elif job.state is JobState.SUSPENDED:
            # Its tasks would be stuck until the normal job ends.
            state.fate = Fate.PREEMPTED
            bundle.cancel()
        else:
            state.was_listed_running = True
            self.note_running(bundle, now_s)
            if min(now_s, self.listened_s) - state.heard_s > SILENCE_BEFORE_CANCEL_S + self.manner.settle_s:
                bundle.cancel()
        bundle.touch()

    def note_running(self, bundle: Bundle, now_s: float) -> None:
        if not bundle.state.is_running:
            bundle.state.is_running = True
            bundle.state.heard_s = now_s
            self.state.started.append(bundle.tag)
            self.touch()

    def _missing(self, bundle: Bundle, now_s: float) -> None:
        state = bundle.state
        state.missed_polls += 1
        silence_s = min(now_s, self.listened_s) - state.heard_s
        # With no grants at stake a mistake is cheap: if the job turns up later, it is cancelled as a stray.
        is_harmless = not bundle.grants and not state.has_greeted and state.missed_polls >= (3 if state.job_id else 2)
        if (
            state.has_left
            or self.state.rules.is_list_certain
            or is_harmless
            or any(state.missed_polls >= polls and silence_s >= least_s for polls, least_s in _MISSES_AND_SILENCE_S)
        ):
            state.gone_s = now_s
            state.fate = state.fate or (Fate.EXITED if self.state.rules.is_list_certain else Fate.VANISHED)
        bundle.touch()

    def submitted(self, submissions: Sequence[Submission], now_s: float) -> None:
        is_any_taken = any(submission.job_id for submission in submissions)
        error = next((it.error for it in submissions if it.error and not (it.is_node_at_fault and is_any_taken)), "")
        for submission in submissions:
            bundle = self.bundles.get(submission.tag)
            if bundle is None:
                continue
            bundle.state.job_id = submission.job_id
            if submission.is_node_at_fault and bundle.state.request.node is not None:
                self.avoid(bundle.state.request.node, now_s)
            if submission.is_refused and not bundle.state.has_greeted:
                bundle.state.gone_s, bundle.state.fate = now_s, Fate.CANCELLED
            bundle.touch()
        if error:
            self.back_off(error, now_s)
        elif not self.state.stillborn:
            self.state.submit_errors, self.state.submit_error = 0, ""
            self.touch()

    def avoid(self, node: str, now_s: float) -> None:
        """Leave a node alone for a while, unless it is the last one."""
        if self.state.node_count > len(self.state.avoided_until_s) + 1:
            self.state.avoided_until_s[node] = now_s + _AVOID_NODE_S
            self.touch()

    def back_off(self, cause: str, now_s: float) -> None:
        state = self.state
        pause_s = min(self.manner.cycle_s * 2 ** min(state.submit_errors, 20), _LONGEST_BACK_OFF_S)
        state.submit_errors += 1
        state.submit_error, state.submit_after_s = cause, now_s + 0.9 * pause_s
        self.touch()

    def settled(self, now_s: float) -> list[Bundle]:
        """Bundles whose job is gone and whose last receipts must have shown by now. Read them once more, then close."""
        return [
            bundle
            for bundle in self.bundles.values()
            if (gone_s := bundle.state.gone_s) is not None
            and (
                bundle.state.has_left
                or now_s - gone_s >= self.manner.settle_s
                or (
                    not bundle.grants
                    and not bundle.state.keeps_files
                    and (bundle.state.has_greeted or bundle.state.fate is not Fate.EXITED)
                )
            )
        ]
