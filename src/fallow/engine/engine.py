"""The campaign state machine. Events come in as calls; what should happen is left in the state for the caller to do.

The caller saves `take_changes()` before it acts on any of it. Nothing here reads a clock or a file, so the live driver
and the simulator share it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from fallow.engine import aside, epilogues, health, write_offs
from fallow.engine.bundle import Bundle
from fallow.engine.campaign import Campaign
from fallow.engine.cluster import Cluster
from fallow.engine.deadlines import keep_deadline
from fallow.engine.demand import demands_of
from fallow.engine.flows.campaign import FlowCampaign
from fallow.engine.grants import Granter
from fallow.engine.ready import ReadyTasks
from fallow.engine.receipts import Receipts
from fallow.engine.state import (
    BundleState,
    CampaignState,
    Changes,
    ClusterState,
    GrantPage,
    Kept,
    Lot,
    MarkPage,
    Saved,
    Setback,
)
from fallow.engine.traffic import server_view
from fallow.model.campaign import Terms
from fallow.model.file_server import Reading
from fallow.model.harvest import Gantt, HarvestDecision, HarvestObservation, no_gantt
from fallow.runner.worklist import EVERY

_LONG_AGO_S = -1e18


class Engine:
    def __init__(self, saved: Iterable[Saved] = ()) -> None:
        self.campaigns: dict[str, Campaign] = {}
        self.clusters: dict[str, Cluster] = {}
        self.bundles: dict[str, Bundle] = {}
        self.most_running: int | None = None  # the operator's cap on running tasks
        self.stop_message: str | None = None  # the operator's stop switch
        self.changes: Changes = {}
        self.receipts = Receipts(self.campaigns, self.clusters, self.bundles, self.changes)
        self._restore(list(saved))

    def _restore(self, saved: list[Saved]) -> None:
        lots: dict[str, list[Lot]] = defaultdict(list)
        setbacks: dict[str, list[Setback]] = defaultdict(list)
        progress: dict[str, list[MarkPage | Kept]] = defaultdict(list)
        for record in saved:
            if isinstance(record, Lot):
                lots[record.campaign].append(record)
            elif isinstance(record, Setback):
                setbacks[record.campaign].append(record)
            elif isinstance(record, MarkPage | Kept):
                progress[record.campaign].append(record)
            elif isinstance(record, ClusterState):
                self.clusters[record.name] = Cluster(record, self.changes)
        for record in saved:
            if isinstance(record, CampaignState):
                self._add_campaign(record, lots[record.id], setbacks[record.id], progress[record.id])
        for record in saved:
            if isinstance(record, BundleState):
                self._add_bundle(record)
        for page in sorted((it for it in saved if isinstance(it, GrantPage)), key=lambda page: min(page.grants)):
            self.bundles[page.bundle].grants.update(page.grants)
            for grant in page.grants.values():
                self.bundles[page.bundle].tally(grant, self.campaigns[grant.campaign], 1)

    def _add_campaign(
        self, state: CampaignState, lots: Sequence[Lot], setbacks: Sequence[Setback], progress: list[MarkPage | Kept]
    ) -> None:
        if state.is_flow:
            self.campaigns[state.id] = FlowCampaign(state, self.changes, progress, setbacks)
        else:
            self.campaigns[state.id] = Campaign(state, self.changes, ReadyTasks(state, lots, setbacks, self.changes))

    def take_changes(self) -> Changes:
        for bundle in self.bundles.values():
            bundle.note_changed_pages()
        changes = dict(self.changes)
        self.changes.clear()
        return changes

    def cluster(self, name: str) -> Cluster:
        if name not in self.clusters:
            self.clusters[name] = Cluster(ClusterState(name=name), self.changes)
        return self.clusters[name]

    def active(self) -> list[Campaign]:
        return [campaign for campaign in self.campaigns.values() if campaign.is_active]

    # What the user asks for.

    def set_terms(self, campaign_id: str, name: str, terms: Terms, now_s: float, *, is_flow: bool = False) -> Campaign:
        """Make a campaign, or change its terms. Tasks that have not started get the new ones."""
        if campaign_id not in self.campaigns:
            self._add_campaign(CampaignState(id=campaign_id, name=name, terms=terms, is_flow=is_flow), (), (), [])
        campaign = self.campaigns[campaign_id]
        campaign.state.terms = terms
        for bundle in self.bundles.values():
            bundle.recall(campaign_id)
        self._join(campaign, now_s)
        return campaign

    def add_tasks(self, campaign: Campaign, count: int, hints: Sequence[float] | None = None) -> None:
        campaign.ready.add(count, hints)
        campaign.touch()

    def pause(self, campaign: Campaign, by: str, reason: str = "", *, stops_running: bool = False) -> None:
        campaign.pause(by, reason)
        if stops_running:
            for bundle in self.bundles.values():
                bundle.stop(campaign.id)

    def cancel(self, campaign: Campaign) -> None:
        self.pause(campaign, "user", stops_running=True)
        campaign.state.is_cancelled = bool(campaign.unfinished)

    def kill(self, campaign: Campaign, task: int) -> None:
        """Stop a running task, which then counts as failed."""
        for bundle in self.bundles.values():
            bundle.kill(campaign.id, task)

    def resume(self, campaign: Campaign, now_s: float, *, retries_failed: bool = False) -> None:
        state = campaign.state
        if retries_failed:
            campaign.ready.retry_failed()
            epilogues.retry_failed(campaign)
            state.failed, state.failure_groups = 0, {}
            state.failures_before_success = None if state.usage.count else 0
            state.blames_tasks = False
        elif state.paused_by == "fallow" and state.failed:
            state.failures_before_success = None
        state.paused_by, state.pause_reason, state.is_cancelled = None, "", False
        state.resumes += 1
        aside.lift(campaign)
        for name in state.terms.all_clusters:
            cluster = self.cluster(name)
            cluster.state.submit_after_s, cluster.state.stillborn, cluster.state.avoided_until_s = 0.0, 0, {}
            cluster.touch()
        self._join(campaign, now_s)

    def _join(self, campaign: Campaign, now_s: float) -> None:
        """A newcomer gets its share from now on, with no credit for the time before."""
        shares_s = [other.state.share_s for other in self.active() if other is not campaign]
        campaign.state.share_s = min(shares_s, default=0.0)
        campaign.state.served_s = now_s
        campaign.state.progress, campaign.state.capacity = [], None
        campaign.touch()

    def remove(self, campaign: Campaign) -> None:
        assert not campaign.granted
        campaign.ready.clear()
        self.changes[campaign.key] = None
        del self.campaigns[campaign.id]

    def set_site_rules(self, stop_message: str | None, most_running: int | None) -> None:
        if (
            most_running is not None
            and sum(bundle.slots_held(EVERY) for bundle in self.bundles.values()) > most_running
        ):
            for bundle in self.bundles.values():
                bundle.recall()
        self.stop_message, self.most_running = stop_message, most_running

    # Once a cycle.

    def keep_deadlines(self, now_s: float, calendar_s: float) -> None:
        """Call it before granting or observing. `calendar_s` is the time on the clock that deadlines are given by."""
        for campaign in self.active():
            if campaign.state.terms.deadline is not None:
                keep_deadline(campaign, self.clusters, now_s, calendar_s)

    def observe(
        self, cluster: Cluster, now_s: float, gantt: Gantt = no_gantt, reading: Reading | None = None
    ) -> HarvestObservation:
        state = cluster.state
        campaigns = [] if self.stop_message is not None else self.active()
        granter = Granter(self.clusters.values(), campaigns, self.most_running, now_s)
        views = {tag: bundle.view(now_s) for tag, bundle in cluster.bundles.items() if bundle.state.gone_s is None}
        return HarvestObservation(
            now_s=now_s,
            period_s=cluster.manner.cycle_s if state.decided_s is None else now_s - state.decided_s,
            nodes=cluster.nodes,
            bundles=list(views.values()),
            demands=[
                demand
                for campaign in sorted(campaigns, key=lambda campaign: campaign.rank(now_s))
                if cluster.name in campaign.state.terms.all_clusters and not granter.is_outpaced(campaign, cluster.name)
                for demand in demands_of(campaign, cluster, granter.room(campaign, None))
            ],
            rules=state.rules,
            limits=cluster.manner.limits,
            started=[views[tag] for tag in state.started if tag in views],
            tasks_done=state.tasks_done,
            tasks_preempted=state.tasks_preempted,
            gantt=gantt,
            mean_task_age_s=lambda: cluster.mean_task_age_s(now_s),
            file_server=None if reading is None else server_view(reading, cluster, self.campaigns.values(), now_s),
        )

    def plan(
        self, cluster: Cluster, decision: HarvestDecision, new_tag: Callable[[], str], now_s: float
    ) -> list[Bundle]:
        """Carry out a decision within the limits, and return the bundles to submit once they are saved."""
        state, limits = cluster.state, cluster.manner.limits
        state.decided_s, state.started, state.tasks_done, state.tasks_preempted = now_s, [], 0, 0
        state.pace = dict(decision.pace)
        if state.last_start_s or state.pace:
            spaced = (name for name, pace in state.pace.items() if pace.least_gap_s > 0)
            state.last_start_s = {name: state.last_start_s.get(name, _LONG_AGO_S) for name in spaced}
        state.reason, state.pace_reason = decision.reason, decision.pace_reason
        state.bundle_bytes_per_s, cluster.moved_bytes = decision.bundle_bytes_per_s, 0
        if cluster.ended_tasks:
            cluster.ended_tasks.clear()
        cluster.touch()
        for tag in decision.drain:
            if tag in cluster.bundles:
                cluster.bundles[tag].drain()
        live = [bundle for bundle in cluster.bundles.values() if bundle.state.gone_s is None]
        running = sum(bundle.state.is_running for bundle in live)
        room = min(limits.max_waiting_jobs - (len(live) - running), limits.max_jobs - len(live)) - len(cluster.strays)
        if now_s < state.submit_after_s or self.stop_message is not None:
            return []
        intents: list[Bundle] = []
        for request in decision.submit:
            for _ in range(min(request.count, room - len(intents))):
                bundle = self._add_bundle(
                    BundleState(
                        name=new_tag(),
                        cluster=cluster.name,
                        folder=cluster.manner.folder,
                        request=replace(request, count=1),
                        created_s=now_s,
                        heard_s=now_s,
                    )
                )
                bundle.touch()
                intents.append(bundle)
        return intents

    def _add_bundle(self, state: BundleState) -> Bundle:
        bundle = self.bundles[state.name] = Bundle(state, self.changes)
        self.cluster(state.cluster).bundles[state.name] = bundle
        return bundle

    # Between cycles.

    def advance(self, now_s: float) -> None:
        """Grant what can be granted, take back what should not run, and send idle bundles home."""
        for campaign in self.campaigns.values():
            if campaign.unfinished or campaign.granted:
                self._review(campaign, now_s)
            if isinstance(campaign, FlowCampaign):
                campaign.advance(self.clusters, self.bundles, now_s, is_halted=self.stop_message is not None)
        campaigns = [] if self.stop_message is not None else self.active()
        Granter(self.clusters.values(), campaigns, self.most_running, now_s).run()
        for cluster in self.clusters.values():
            if cluster.bundles:
                is_wanted = any(cluster.name in campaign.state.terms.all_clusters for campaign in campaigns)
                for bundle in cluster.bundles.values():
                    self._tend(cluster, bundle, is_wanted, now_s)

    def refill(self, bundle: Bundle, now_s: float) -> None:
        """Grant to one bundle what it can start at once. Unlike `advance`, it costs the same on any cluster."""
        if self.stop_message is None:
            granter = Granter(self.clusters.values(), self.active(), self.most_running, now_s)
            granter.refill(self.clusters[bundle.state.cluster], bundle)

    def paced_starts_s(self, cluster_name: str) -> list[float]:
        """The next turn of each campaign there whose starts are spaced and that has a task ready."""
        cluster = self.clusters[cluster_name]
        campaigns = filter(None, map(self.campaigns.get, cluster.state.last_start_s))
        return [cluster.next_start_s(it.id) for it in campaigns if it.ready.count and it.is_active]

    def _review(self, campaign: Campaign, now_s: float) -> None:
        state = campaign.state
        campaign.requeued.release(now_s)
        if state.epilogues_due:
            epilogues.review(campaign)
        if campaign.is_active and state.terms.max_core_s is not None:
            spent_core_s = self.core_s_spent(campaign, now_s)
            if spent_core_s >= state.terms.max_core_s:
                reason = f"it has used its cap of {state.terms.max_core_s / 3600:g} core-hours"
                self.pause(campaign, "fallow", reason, stops_running=True)
        if state.streaks or state.avoided:
            busy = {bundle.place for bundle in self.bundles.values() if bundle.counts.get(campaign.id)}
            doubted = aside.review_failures(campaign, self.clusters, busy, now_s) if campaign.is_active else ()
            health.review(campaign, busy, self.receipts.node_count(campaign), now_s, doubted)
        for cluster in self.clusters.values():
            if cluster.state.unreachable_since_s is not None and campaign.granted:
                room = Granter(self.clusters.values(), (), self.most_running, now_s).room(campaign, None)
                is_starved = not campaign.ready.count or not room
                for bundle in aside.bundles_to_write_off(
                    campaign, cluster, self.clusters, now_s, is_starved=is_starved
                ):
                    self.receipts.write_off(bundle, campaign, now_s)
        is_halted = self.stop_message is not None
        if campaign.granted and (is_halted or not campaign.is_active or state.streaks or state.avoided):
            for bundle in self.bundles.values():
                if is_halted:
                    bundle.stop(campaign.id)
                elif not campaign.is_active or health.is_benched(campaign, bundle.place):
                    bundle.recall(campaign.id)

    def core_s_spent(self, campaign: Campaign, now_s: float) -> float:
        """Core time so far, with that of running attempts."""
        if not campaign.running:
            return campaign.state.core_s
        return campaign.state.core_s + sum(
            grant.cores * (now_s - grant.started_s)
            for bundle in self.bundles.values()
            for grant in bundle.grants.values()
            if grant.started_s is not None and grant.campaign == campaign.id
        )

    def _tend(self, cluster: Cluster, bundle: Bundle, is_wanted: bool, now_s: float) -> None:
        state, horizon_s = bundle.state, cluster.manner.horizon_s
        if state.written_off and not cluster.is_cut_off:
            write_offs.kill_needless(bundle, self.campaigns)
        if bundle.is_leaving or cluster.is_cut_off:
            return
        if not state.has_greeted:
            if not is_wanted:
                bundle.drain()
        elif not bundle.counts[EVERY]:
            if state.idle_since_s is None:
                state.idle_since_s = now_s
                bundle.touch()
            # Tasks that were recalled from another bundle may be on their way.
            patience_s = 0.0 if cluster.manner.is_driver_away else horizon_s
            if max(self.paced_starts_s(cluster.name), default=now_s) > now_s and not cluster.manner.is_driver_away:
                state.idle_since_s, patience_s = now_s, max(patience_s, 1.0)
            if not is_wanted or bundle.tasks_allowed == 0 or now_s - state.idle_since_s >= patience_s:
                bundle.drain()
        elif not state.is_stalled and now_s - state.started_s > 3 * horizon_s > 0 and bundle.has_surplus:
            state.is_stalled = True
            bundle.recall()
