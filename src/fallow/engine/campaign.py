"""One campaign: what becomes of a task when an attempt at it ends."""

import re
import signal
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from fallow.engine.ready import ReadyTasks
from fallow.engine.requeue import Requeued
from fallow.engine.state import CampaignState, Changes, Failure, Grant, Setback
from fallow.model.campaign import Outcome, cluster_name
from fallow.model.file_server import TaskIO
from fallow.model.status import FailureGroup
from fallow.model.units import format_duration, format_size
from fallow.runner.worklist import EPILOGUE

# A campaign pauses itself when this many tasks have failed and none has succeeded.
FAILURES_BEFORE_PAUSE = 20
# A task that was cut short this often is reported, and moves to the fallback cluster if there is one.
LOSSES_BEFORE_REPORT = 3
# A task may be what kills its bundle. It runs alone to show that, and is then given up.
DEATHS_BEFORE_ALONE, DEATHS_BEFORE_FAILURE = 5, 10
# A priority rises by one for each such wait with nothing running, so that no campaign starves.
AGEING_S = 60.0
# Charged for an attempt of unknown length while it runs.
UNKNOWN_LENGTH_S = 60.0
_PREEMPTIONS_BEFORE_GUESS, _LONG_S = 30, 120.0
_MOST_FAILURE_GROUPS, _EXAMPLES_PER_GROUP = 12, 5
_LEAST_DOUBLED_BYTES = 256_000_000


class Ending(Struct, frozen=True):
    """How an attempt ended, as far as the engine cares."""

    outcome: Outcome
    run_s: float = 0.0
    exit_code: int | None = None
    peak_bytes: int = 0
    cause: str = ""
    stderr_tail: str = ""
    checkpoint: str = ""  # where it saved its progress, if it did
    saved_s: float = 0.0  # how much of this attempt's `run_s` that holds
    io: TaskIO | None = None


def describe(outcome: str, exit_code: int | None, cause: str) -> str:
    """An attempt's end in a few words."""
    if cause:
        return cause
    if outcome == Outcome.FAILED and exit_code is not None:
        if exit_code - 128 in list(signal.Signals):
            return f"exit code {exit_code} ({signal.Signals(exit_code - 128).name})"
        return f"exit code {exit_code}" + {126: " (not executable)", 127: " (command not found)"}.get(exit_code, "")
    return {"memory": "out of memory", "timeout": "over its time limit"}.get(outcome, outcome)


def with_last_line(cause: str, stderr_tail: str) -> str:
    last_line = stderr_tail.strip().rpartition("\n")[2]
    return f"{cause}: {last_line}" if last_line else cause


class Campaign:
    def __init__(self, state: CampaignState, changes: Changes, ready: ReadyTasks) -> None:
        self.state = state
        self.id = state.id
        self.key = f"campaign/{state.id}"
        self.ready = ready
        self.requeued = Requeued(self.ready)
        self._changes = changes
        # Sums over the bundles' grants.
        self.granted = 0
        self.running = 0
        self.granted_core_s = 0.0

    def touch(self) -> None:
        self._changes[self.key] = self.state

    @property
    def tasks_left(self) -> int:
        return self.state.total - self.state.done - self.state.failed - self.state.barred

    @property
    def unfinished(self) -> int:
        """Its tasks and, after them, its epilogues."""
        state = self.state
        return state.total - state.done - state.failed - state.barred or len(state.epilogues_due)

    @property
    def is_active(self) -> bool:
        return bool(self.unfinished) and not self.state.is_cancelled and self.state.paused_by is None

    def rank(self, now_s: float) -> tuple[float, float]:
        """Lowest goes first: by priority with ageing, then by the share had so far, running work included."""
        state = self.state
        aged = 0 if self.granted else (now_s - state.served_s) // AGEING_S
        return -state.terms.priority - aged, state.share_s + self.granted_core_s / state.terms.weight

    def forecast_s(self, hint: float) -> tuple[float | None, float]:
        """A task's mean time if known, and the time that a bundle must have left to start it.

        The limit only caps these: a generous one must not bar short tasks from short holes.
        """
        terms = self.state.terms
        if self.state.usage.count:
            mean_s, need_s = self.state.usage.forecast_s(hint)
        elif terms.expect_s is not None:
            mean_s = need_s = terms.expect_s
        elif self.state.preemptions >= _PREEMPTIONS_BEFORE_GUESS and self.state.longest_cut_s >= _LONG_S:
            # None has ever ended, but they are known to be longer than this.
            mean_s = need_s = 1.5 * self.state.longest_cut_s
        else:
            return None, 0.0
        return (mean_s, need_s) if terms.time_s is None else (min(mean_s, terms.time_s), min(need_s, terms.time_s))

    def memory_of(self, setback: Setback) -> int:
        return max(setback.memory_bytes, self.state.terms.memory_bytes)

    @property
    def grantable(self) -> int:
        """At most how many tasks could be granted now."""
        return self.ready.count

    def retries_of(self, task: int) -> int:
        return self.state.terms.retries

    def name_of(self, task: int) -> str | None:
        """Only a workflow's tasks have names."""
        return None

    def may_run_on(self, cluster: str, setback: Setback | None) -> bool:
        terms = self.state.terms
        if setback is not None and setback.task == EPILOGUE:
            return cluster_name(cluster) in self.state.epilogues_due
        if terms.fallback is not None and setback is not None and setback.losses >= LOSSES_BEFORE_REPORT:
            return cluster == terms.fallback
        return cluster in terms.clusters or self.overflows_to(cluster)

    def overflows_to(self, cluster: str) -> bool:
        """Whether its deadline sends tasks of any kind to this, its fallback cluster."""
        capacity = self.state.capacity
        return capacity is not None and capacity.normal_slots > 0 and cluster == self.state.terms.fallback

    def most_running(self) -> int | None:
        """The user's cap, or what its deadline calls for if that is less."""
        slots, capacity = self.state.terms.slots, self.state.capacity
        return slots if capacity is None or capacity.slots is None else min(capacity.slots, slots or capacity.slots)

    def most_running_on(self, cluster: str) -> int | None:
        slots, capacity = self.state.terms.only_on(cluster).slots, self.state.capacity
        if capacity is None or not self.overflows_to(cluster):
            return slots
        return min(capacity.normal_slots, slots or capacity.normal_slots)

    def needs_prologue(self, place: str) -> bool:
        prologue_id = self.state.terms.only_on(place).prologue_id
        return prologue_id is not None and prologue_id not in self.state.prologues_done

    def pause(self, by: str, reason: str = "") -> None:
        if self.unfinished and not self.state.is_cancelled:
            self.state.paused_by, self.state.pause_reason = by, reason
            self.touch()

    def spend(self, core_s: float, wasted_core_s: float) -> None:
        state = self.state
        state.core_s += core_s
        state.share_s += core_s / state.terms.weight
        state.wasted_core_s += wasted_core_s
        self.touch()

    def succeed(self, grant: Grant, ending: Ending) -> None:
        state = self.state
        state.done += 1
        saved_s = self.ready.forget(grant.task)
        if ending.outcome is Outcome.SKIPPED:
            state.skipped += 1
        else:
            state.usage.learn(saved_s + ending.run_s, grant.hint, ending.peak_bytes)
            state.failures_before_success = None

    def keep_checkpoint(self, grant: Grant, ending: Ending) -> None:
        setback = self.ready.setback(grant.task, grant.hint)
        setback.checkpoint = ending.checkpoint or setback.checkpoint
        setback.saved_s += ending.saved_s

    def charge(self, failure: Failure) -> None:
        """Count a failure against its task."""
        setback = self.ready.setback(failure.task, 0.0)
        setback.failures += 1
        if setback.failures <= self.retries_of(failure.task):
            self.ready.put_back(setback.task, setback.hint)
        else:
            self._give_up(setback, failure)

    def ran_out_of_memory(self, grant: Grant, ending: Ending, node_bytes: int | None) -> None:
        setback = self.ready.setback(grant.task, grant.hint)
        terms = self.state.terms
        ceiling_bytes = min(terms.max_memory_bytes, node_bytes or terms.max_memory_bytes)
        if grant.memory_bytes and grant.memory_bytes < terms.memory_bytes:
            # The user raised the limit while it ran.
            self.ready.put_back(grant.task, grant.hint)
        elif grant.memory_bytes < ceiling_bytes:
            doubled_bytes = 2 * grant.memory_bytes or max(2 * ending.peak_bytes, _LEAST_DOUBLED_BYTES)
            setback.memory_bytes = min(doubled_bytes, ceiling_bytes)
            self.ready.put_back(grant.task, grant.hint)
        else:
            limit = f" (limit {format_size(grant.memory_bytes)})" if grant.memory_bytes else ""
            self.charge(Failure(grant.task, f"out of memory{limit}", ending.stderr_tail))

    def cut_short(self, grant: Grant, ending: Ending, longest_job_s: float | None) -> None:
        """The attempt was ended from outside. That is not failure, and uses up no retry."""
        self.state.preemptions += ending.outcome.is_preemption
        if ending.outcome is Outcome.CHECKPOINTED or ending.saved_s:
            # It has advanced, so it needs neither a longer bundle nor another cluster.
            self.ready.put_back(grant.task, grant.hint)
            return
        setback = self.ready.setback(grant.task, grant.hint)
        self.state.longest_cut_s = max(self.state.longest_cut_s, ending.run_s)
        setback.losses += 1
        setback.deaths += ending.outcome is Outcome.LOST
        setback.is_alone = setback.is_alone or setback.deaths >= DEATHS_BEFORE_ALONE
        # Out of time, it is known to be longer than that, by any amount. A preemption says only "at least".
        setback.need_s = max(setback.need_s, ending.run_s * (2.0 if ending.outcome is Outcome.CUT else 1.25))
        if ending.outcome is Outcome.CUT and longest_job_s is not None and ending.run_s > 0.85 * longest_job_s:
            if self.state.terms.fallback is None or setback.losses > LOSSES_BEFORE_REPORT:
                cause = f"longer than the longest job allowed ({format_duration(longest_job_s)})"
                self._give_up(setback, Failure(grant.task, cause))
                return
            setback.losses = LOSSES_BEFORE_REPORT
        if setback.deaths >= DEATHS_BEFORE_FAILURE:
            self._give_up(setback, Failure(grant.task, "its bundle died each time that it ran"))
        else:
            self.ready.put_back(grant.task, grant.hint)

    def abandon(self, grant: Grant) -> None:
        self._give_up(self.ready.setback(grant.task, grant.hint), Failure(grant.task, "killed by the user"))

    def restore(self, done: Mapping[int, Sequence[int]], failures: Iterable[Failure]) -> None:
        """Mark tasks of a campaign that has just been made as having ended before.

        With each done task come the positions of its outputs that were left on a node.
        """
        by_task = {failure.task: failure for failure in failures}
        self.state.done, self.state.failures_before_success = len(done), None
        entries = [self.ready.take_plain(from_front=True) for _ in range(self.ready.plain_count)]
        for task, hint in reversed(entries):
            if task in by_task:
                self._give_up(self.ready.setback(task, hint), by_task[task])
            elif task not in done:
                self.ready.put_back(task, hint)

    def _give_up(self, setback: Setback, failure: Failure) -> None:
        state = self.state
        state.failed += 1
        self.ready.fail(setback.task, setback.hint)
        group = self._group_of(failure)
        group.count += 1
        if len(group.tasks) < _EXAMPLES_PER_GROUP:
            group.tasks.append(failure.task)
            group.names += filter(None, [self.name_of(failure.task)])
        if state.failures_before_success is not None:
            state.failures_before_success += 1
            # With only a few left there is no allocation to save, and a whole result is worth more.
            if state.failures_before_success >= FAILURES_BEFORE_PAUSE and self.unfinished > FAILURES_BEFORE_PAUSE:
                commonest = max(state.failure_groups.values(), key=lambda group: group.count)
                self.pause("fallow", f"its first {state.failures_before_success} tasks all failed: {commonest.cause}")
        self.touch()

    def _group_of(self, failure: Failure) -> FailureGroup:
        groups = self.state.failure_groups
        last_line = failure.stderr_tail.strip().rpartition("\n")[2]
        # Numbers, paths and quoted text are most likely the task's own parameters.
        shape = re.sub(r"""'[^']*'|"[^"]*"|\S*[\d/]\S*|\w+\.\w+""", "*", last_line)[:120]
        for key in (f"{failure.cause}\n{shape}", failure.cause, "other causes"):
            if key in groups:
                return groups[key]
            if len(groups) < _MOST_FAILURE_GROUPS * (2 if key == failure.cause else 1):
                break
        cause = key.partition("\n")[0] if key != failure.cause else key
        return groups.setdefault(key, FailureGroup(cause, failure.stderr_tail))
