"""What runners report, and the end of their bundles, applied to the engine's state."""

from collections.abc import Iterable
from typing import Any

from fallow.engine import aside, epilogues, finish, health, write_offs
from fallow.engine.bundle import Bundle
from fallow.engine.campaign import Campaign, Ending, describe
from fallow.engine.cluster import Cluster
from fallow.engine.state import BundleState, Changes, Failure, Grant
from fallow.model.campaign import Outcome
from fallow.model.cluster import Fate
from fallow.model.file_server import EndedTask, TaskIO
from fallow.runner.worklist import EPILOGUE

_STILLBORN_BEFORE_PAUSE = 6
_OUT_OF_REACH = "its cluster was out of reach"
_OUTCOME_BY_FATE = {
    Fate.PREEMPTED: Outcome.PREEMPTED,
    Fate.TIME_LIMIT: Outcome.CUT,
    Fate.OUT_OF_MEMORY: Outcome.EVICTED,
}


class Receipts:
    def __init__(
        self, campaigns: dict[str, Campaign], clusters: dict[str, Cluster], bundles: dict[str, Bundle], changes: Changes
    ) -> None:
        self._campaigns, self._clusters, self._bundles, self._changes = campaigns, clusters, bundles, changes
        self.given_up: list[tuple[Bundle, Grant, Ending]] = []  # attempts with no receipt, for the caller to record

    def greeted(self, bundle: Bundle, node: str, left_s: float | None, now_s: float) -> None:
        state, cluster = bundle.state, self._clusters[bundle.state.cluster]
        cluster.note_running(bundle, now_s)
        if cluster.state.stillborn:
            cluster.state.stillborn, cluster.state.submit_after_s = 0, 0.0
            cluster.touch()
        state.has_greeted, state.node, state.started_s = True, state.node or node, now_s
        state.time_s, state.ends_s = left_s, None if left_s is None else now_s + left_s
        bundle.touch()

    def heard(self, bundle: Bundle, runner_s: float, now_s: float) -> None:
        """The runner's last receipt was written at `runner_s` on its own clock, and read now."""
        state = bundle.state
        if state.ends_s is not None and state.time_s is not None:
            # Receipts can only be late, so the earliest end that any of them implies is the truest.
            state.ends_s = min(state.ends_s, now_s + state.time_s - runner_s)
        state.heard_s, state.runner_s = now_s, runner_s
        bundle.touch()

    def started(self, bundle: Bundle, serial: int, now_s: float) -> None:
        grant = bundle.grants.get(serial)
        if grant is not None and grant.started_s is None:
            grant.started_s = bundle.state.started_s = now_s
            bundle.state.is_stalled = False
            bundle.queued_core_s -= grant.cores * grant.expected_s
            bundle.running += 1
            bundle.touch_grant(serial)
            self._campaigns[grant.campaign].running += 1

    def printed(self, bundle: Bundle, serial: int, where: dict[str, Any]) -> None:
        if serial in bundle.grants:
            bundle.grants[serial].printed = where
            bundle.touch_grant(serial)

    def prologue_done(self, place: str, campaign_id: str, prologue_id: str) -> None:
        if (campaign := self._campaigns.get(campaign_id)) is not None:
            campaign.state.prologues_done.add(prologue_id)
            epilogues.note_use(campaign, place)
            campaign.touch()

    def moved(self, bundle: Bundle, size_bytes: int) -> None:
        self._clusters[bundle.state.cluster].moved_bytes += size_bytes

    def room_changed(self, bundle: Bundle, cores: int, why: str) -> None:
        bundle.state.room_cores, bundle.state.room_why, bundle.state.is_stalled = cores, why, False

    def released(self, bundle: Bundle, serials: Iterable[int]) -> None:
        """Grants that never started come back, in their old order."""
        for serial in sorted(serials, reverse=True):
            if serial in bundle.grants:
                grant, campaign = self._take_back(bundle, serial)
                bundle.state.tasks_granted -= 1
                campaign.ready.put_back(grant.task, grant.hint)
                campaign.touch()

    def ended(self, bundle: Bundle, serial: int, ending: Ending, now_s: float) -> Grant | None:
        """The grant that this ends, or None if it has ended before: the first recorded result wins."""
        if serial not in bundle.grants and not self._reinstate(bundle, serial, ending, now_s):
            return None
        grant, campaign = self._take_back(bundle, serial)
        state, cluster, outcome = bundle.state, self._clusters[bundle.state.cluster], ending.outcome
        state.is_stalled = False
        core_s = grant.cores * ending.run_s
        state.core_s[campaign.id] = state.core_s.get(campaign.id, 0.0) + core_s
        is_complete = outcome in (Outcome.DONE, Outcome.FAILED, Outcome.TIMEOUT)
        wasted_core_s = 0.0 if is_complete else grant.cores * max(0.0, ending.run_s - ending.saved_s)
        campaign.spend(core_s, wasted_core_s)
        cluster.state.wasted_core_s += wasted_core_s
        if is_complete and outcome is not Outcome.DONE:
            cluster.state.failed_core_s += core_s
        else:
            cluster.state.useful_core_s += core_s - wasted_core_s
        if cluster.ended_tasks is not None:
            cluster.ended_tasks.append(EndedTask(campaign.id, now_s, ending.run_s, ending.io or TaskIO(), is_complete))
        if not is_complete and (ending.checkpoint or ending.saved_s):
            campaign.keep_checkpoint(grant, ending)
        if campaign.state.terms.by_cluster:
            epilogues.note_use(campaign, cluster.name)
        if grant.task == EPILOGUE:
            epilogues.conclude(campaign, cluster.name, ending)
        elif outcome is Outcome.DONE or outcome is Outcome.SKIPPED:
            campaign.succeed(grant, ending)
            cluster.state.tasks_done += 1
            if outcome is Outcome.DONE:
                health.note_success(campaign, bundle.place)
                if len(campaign.state.terms.clusters) > 1:
                    finish.learn(campaign, cluster.name, grant, ending.run_s)
        elif serial in state.kill:
            campaign.abandon(grant)
        elif outcome is Outcome.FAILED and ending.exit_code in (codes := campaign.state.terms.requeue_codes):
            campaign.requeued.add(grant, ending.run_s, now_s, goes_last=ending.exit_code != codes[0])
        elif outcome is Outcome.STOPPED or serial in state.written_off:
            campaign.ready.put_back(grant.task, grant.hint)
        elif outcome is Outcome.MEMORY:
            campaign.ran_out_of_memory(grant, ending, self._most_memory_bytes(campaign))
        elif outcome is Outcome.FAILED or outcome is Outcome.TIMEOUT:
            campaign.ready.setback(grant.task, grant.hint)
            failure = Failure(grant.task, describe(outcome, ending.exit_code, ending.cause), ending.stderr_tail)
            # A time limit is the task's own doing, and long tasks are started side by side.
            has_others = len(campaign.state.terms.clusters) > 1 or self.node_count(campaign) > 1
            is_doubtful = outcome is Outcome.FAILED and has_others
            if not aside.spare_from_prologue(campaign, cluster.name, failure, now_s):
                health.note_failure(campaign, bundle.place, failure, now_s, has_other_nodes=is_doubtful)
        else:
            cluster.state.tasks_preempted += outcome.is_preemption
            campaign.cut_short(grant, ending, cluster.state.rules.max_time_s)
        return grant

    def write_off(self, bundle: Bundle, campaign: Campaign, now_s: float) -> None:
        """Stop waiting for a bundle that is out of reach. Its tasks may then run twice."""
        state = bundle.state
        for serial, grant in [item for item in reversed(bundle.grants.items()) if item[1].campaign == campaign.id]:
            state.written_off[serial] = grant
            # With a history, it can be found again among the ready tasks.
            campaign.ready.setback(grant.task, grant.hint)
            if grant.started_s is None:
                self.released(bundle, [serial])
            else:
                ending = Ending(Outcome.LOST, max(0.0, state.heard_s - grant.started_s), cause=_OUT_OF_REACH)
                self.ended(bundle, serial, ending, now_s)
                self.given_up.append((bundle, grant, ending))
        bundle.drain()

    def _reinstate(self, bundle: Bundle, serial: int, ending: Ending, now_s: float) -> bool:
        """Give a written-off grant its task again, if it has succeeded before any other attempt, which is killed."""
        is_first = ending.outcome is Outcome.DONE and write_offs.would_count(bundle, serial, self._campaigns)
        grant = bundle.state.written_off.pop(serial, None)
        if grant is None or not is_first:
            return False
        campaign = self._campaigns[grant.campaign]
        if not write_offs.take_if_waiting(campaign, grant.task):
            if (holder := write_offs.holder_of(campaign, grant.task, self._bundles.values())) is None:
                return False
            self._give_up_twin(*holder, now_s)
        bundle.grants[serial] = grant
        bundle.tally(grant, campaign, 1)
        return True

    def _give_up_twin(self, bundle: Bundle, serial: int, now_s: float) -> None:
        twin, campaign = self._take_back(bundle, serial)
        bundle.state.kill = (*bundle.state.kill, serial)
        if twin.started_s is not None:
            ending = Ending(Outcome.STOPPED, now_s - twin.started_s, cause="it ended sooner on another cluster")
            campaign.spend(twin.cores * ending.run_s, twin.cores * ending.run_s)
            self.given_up.append((bundle, twin, ending))

    def left(self, bundle: Bundle) -> None:
        """The runner's goodbye gives back, in writing, all that it did not start."""
        bundle.state.has_left = True
        self.released(bundle, [serial for serial, grant in bundle.grants.items() if grant.started_s is None])
        bundle.touch()

    def _take_back(self, bundle: Bundle, serial: int) -> tuple[Grant, Campaign]:
        grant = bundle.grants.pop(serial)
        campaign = self._campaigns[grant.campaign]
        bundle.tally(grant, campaign, -1)
        bundle.touch_grant(serial)
        bundle.touch()
        return grant, campaign

    def node_count(self, campaign: Campaign) -> int:
        return sum(self._clusters[name].state.node_count for name in campaign.state.terms.clusters)

    def _most_memory_bytes(self, campaign: Campaign) -> int | None:
        return max(self._clusters[name].state.most_memory_bytes or 0 for name in campaign.state.terms.clusters) or None

    def close(self, bundle: Bundle, now_s: float, job_log: str = "") -> list[tuple[Grant, Ending]]:
        """Forget a bundle that is gone and settled, and return the attempts that died with it."""
        state, cluster = bundle.state, self._clusters[bundle.state.cluster]
        outcome = _OUTCOME_BY_FATE.get(state.fate or Fate.VANISHED, Outcome.LOST)
        if outcome is Outcome.EVICTED and state.request.most_tasks == 1:
            outcome = Outcome.MEMORY
        lost = []
        for serial, grant in list(bundle.grants.items()):
            if grant.started_s is None:
                continue
            setback = self._campaigns[grant.campaign].ready.setback(grant.task, grant.hint)
            setback.stale = [*setback.stale[-3:], bundle.tag]
            # The scheduler killed the job for memory without naming the task. Alone, each shows what it is.
            setback.is_alone = setback.is_alone or outcome is Outcome.EVICTED
            is_stopped = serial <= state.stop.get(grant.campaign, 0)
            ending = Ending(Outcome.STOPPED if is_stopped else outcome, max(0.0, state.heard_s - grant.started_s))
            self.ended(bundle, serial, ending, now_s)
            lost.append((grant, ending))
        self.released(bundle, list(bundle.grants))
        self._bill_idle_cores(cluster, state)
        if not state.has_greeted and state.fate is Fate.EXITED and not state.is_draining:
            self._note_stillborn(cluster, state.node, job_log, now_s)
        bundle.note_changed_pages()
        del self._bundles[bundle.tag], cluster.bundles[bundle.tag]
        self._changes[bundle.key] = None
        return lost

    def _bill_idle_cores(self, cluster: Cluster, state: BundleState) -> None:
        used_core_s = sum(state.core_s.values())
        idle_core_s = state.request.cores * state.runner_s - used_core_s
        if cluster.manner.is_billed and used_core_s > 0 and idle_core_s > 0:
            for name in state.core_s.keys() & self._campaigns.keys():
                self._campaigns[name].state.core_s += idle_core_s * state.core_s[name] / used_core_s
                self._campaigns[name].touch()

    def _note_stillborn(self, cluster: Cluster, node: str | None, job_log: str, now_s: float) -> None:
        state = cluster.state
        state.stillborn += 1
        cause = f"a job{f' on {node}' if node else ''} ended before its runner started" + (job_log and f": {job_log}")
        is_any_working = any(bundle.state.has_greeted for bundle in cluster.bundles.values())
        if node is not None:
            cluster.avoid(node, now_s)
        if is_any_working:
            state.stillborn = 0
        elif now_s >= state.submit_after_s:
            cluster.back_off(cause, now_s)
        cluster.touch()
        if state.stillborn >= _STILLBORN_BEFORE_PAUSE:
            for campaign in self._campaigns.values():
                if campaign.is_active and campaign.state.terms.clusters == (cluster.name,):
                    campaign.pause("fallow", f"no bundle starts on this cluster; {cause}")
