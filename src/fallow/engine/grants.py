"""Who gets which task: fill free cores first, then give each bundle a little in hand, and take back what is stuck."""

import math
from collections.abc import Collection, Sequence

from fallow.engine import finish, health
from fallow.engine.bundle import TIME_MARGIN_S, Bundle
from fallow.engine.campaign import UNKNOWN_LENGTH_S, Campaign
from fallow.engine.cluster import Cluster
from fallow.engine.flows.campaign import FlowCampaign, Offer
from fallow.engine.state import Grant
from fallow.runner.worklist import EVERY

_SETBACKS_LOOKED_AT = 200
_UNLIMITED = 1 << 62


class Granter:
    """One round of granting, at one instant."""

    def __init__(
        self, clusters: Collection[Cluster], campaigns: Sequence[Campaign], most_running: int | None, now_s: float
    ) -> None:
        """`campaigns` are the active ones, and `most_running` is the cap on all of them together."""
        self._clusters = clusters
        self._campaigns = campaigns
        self._most_running = most_running
        self._now_s = now_s
        self._held: dict[tuple[str, str | None], int] = {}
        self._outpaced: dict[tuple[str, str], bool] = {}

    def refill(self, cluster: Cluster, bundle: Bundle) -> None:
        if not self._takes_work(cluster, bundle):
            return
        campaign, state = self._campaigns[0] if len(self._campaigns) == 1 else None, bundle.state
        if (
            campaign is None
            or cluster.state.last_start_s
            or state.limits
            or self._caps(campaign, cluster)
            or bundle.counts[EVERY] > bundle.running
        ):
            self._fill(cluster, bundle, None)
        elif self._serves(bundle, campaign):
            # One campaign and no cap: there is nothing to weigh. A simulation comes here once for each task.
            while (
                bundle.spare_cores > 0
                and bundle.tasks_allowed != 0
                and (grant := self._take(cluster, bundle, campaign, may_wait=False, most_core_s=None))
            ):
                bundle.add(grant, campaign)
                campaign.state.served_s = state.started_s = self._now_s
                state.idle_since_s = None
                campaign.touch()
                bundle.touch()

    def run(self) -> None:
        pairs = ((cluster, bundle) for cluster in self._clusters for bundle in cluster.bundles.values())
        takers = [(cluster, bundle) for cluster, bundle in pairs if self._takes_work(cluster, bundle)]
        for cluster, bundle in takers:
            if bundle.spare_cores > 0:
                self._fill(cluster, bundle, None)
        total_cores = sum(bundle.state.request.cores for _, bundle in takers)
        ready = {campaign.id: campaign.grantable for campaign in self._campaigns}
        for cluster, bundle in takers:
            if cluster.manner.horizon_s and not bundle.state.is_stalled:
                # No more than its share of what is left, so that the end is spread over all bundles.
                share = bundle.state.request.cores / total_cores
                self._fill(cluster, bundle, {name: math.ceil(count * share) for name, count in ready.items()})
        if any(cluster.manner.horizon_s for cluster in self._clusters):
            self._recall_for_idle_cores(takers)
        for campaign in self._campaigns:
            for cluster, bundle in takers if len(campaign.state.lengths) > 1 else ():
                if bundle.has_surplus and self.is_outpaced(campaign, cluster.name):
                    bundle.recall(campaign.id)

    def is_outpaced(self, campaign: Campaign, place: str) -> bool:
        if len(campaign.state.lengths) < 2 or campaign.state.is_flow or not campaign.tasks_left:
            return False
        if (campaign.id, place) not in self._outpaced:
            cluster = next(cluster for cluster in self._clusters if cluster.name == place)
            self._outpaced[campaign.id, place] = finish.is_outpaced(campaign, cluster, self._clusters, self._now_s)
        return self._outpaced[campaign.id, place]

    def room(self, campaign: Campaign, cluster: Cluster | None) -> int:
        """How many more of the campaign's tasks could run at once, within every cap and the pace of `cluster`."""
        rooms = [cap - self._slots_held(key, scope) for key, scope, cap in self._caps(campaign, cluster)]
        return max(0, min(rooms, default=_UNLIMITED))

    def _takes_work(self, cluster: Cluster, bundle: Bundle) -> bool:
        state = bundle.state
        if bundle.is_leaving or (state.is_stalled and bundle.counts[EVERY] > bundle.running):
            return False
        return cluster.can_order(bundle)

    def _serves(self, bundle: Bundle, campaign: Campaign) -> bool:
        request, terms = bundle.state.request, campaign.state.terms
        if campaign.state.lengths and self.is_outpaced(campaign, bundle.state.cluster):
            return False
        if terms.by_cluster:
            terms = terms.on(bundle.state.cluster)
            if campaign.needs_prologue(bundle.state.cluster) and self._is_served_by_another(bundle, campaign):
                return False
        return (
            (bundle.state.cluster in terms.clusters or bundle.state.cluster == terms.fallback)
            and (request.campaigns is None or campaign.id in request.campaigns)
            and terms.cores <= request.cores
            and terms.gpus <= request.gpus
            and not ((campaign.state.avoided or campaign.state.streaks) and health.is_benched(campaign, bundle.place))
        )

    def _is_served_by_another(self, bundle: Bundle, campaign: Campaign) -> bool:
        cluster = next(cluster for cluster in self._clusters if cluster.name == bundle.state.cluster)
        return any(other.counts.get(campaign.id) for other in cluster.bundles.values() if other is not bundle)

    def _fill(self, cluster: Cluster, bundle: Bundle, quotas: dict[str, int] | None) -> None:
        """Grant tasks that can start at once or, with `quotas` by campaign, tasks to hold in hand."""
        candidates = [campaign for campaign in self._campaigns if campaign.grantable and self._serves(bundle, campaign)]
        state = bundle.state
        last_serial = state.last_serial
        has_rivals = len(candidates) > 1 and not state.is_stalled
        was_waiting = bundle.counts[EVERY] > bundle.running
        while candidates and bundle.tasks_allowed != 0 and (quotas is not None or bundle.spare_cores > 0):
            campaign = candidates[0] if len(candidates) == 1 else min(candidates, key=lambda it: it.rank(self._now_s))
            caps = self._caps(campaign, cluster)
            limits = self._limits(bundle, caps, is_in_hand=quotas is not None) if caps else {}
            grant = None
            is_spaced = campaign.id in cluster.state.last_start_s
            turn_s = max(self._now_s, cluster.next_start_s(campaign.id)) if is_spaced else 0.0
            if turn_s > self._now_s + cluster.manner.horizon_s:
                limits = None
            if limits is not None and quotas is None:
                # Among rivals, a wide task takes its turn and waits for cores; narrow ones would starve it.
                grant = self._take(cluster, bundle, campaign, may_wait=has_rivals, most_core_s=None)
            elif limits is not None and quotas and quotas[campaign.id] > 0:
                quotas[campaign.id] -= 1
                most_core_s = self._room_in_hand_core_s(cluster, bundle, campaign, limits)
                if most_core_s > 0:
                    grant = self._take(cluster, bundle, campaign, may_wait=True, most_core_s=most_core_s)
            if grant is None or limits is None:
                # What waits in hand starts next, so a lesser campaign gets none while a cap is not the reason.
                if quotas is not None and limits == {} and campaign.ready.count:
                    break
                candidates.remove(campaign)
                continue
            if is_spaced:
                grant.not_before_s = cluster.state.last_start_s[campaign.id] = turn_s
                cluster.touch()
            held_before = [bundle.slots_held(key) for key, _, _ in caps]
            if limits or state.limits:
                kept = {key: limit for key, limit in state.limits.items() if key not in (campaign.id, EVERY)}
                state.limits = kept | limits
            bundle.add(grant, campaign)
            for (key, scope, _), before in zip(caps, held_before, strict=True):
                self._held[key, scope] += bundle.slots_held(key) - before
            campaign.state.served_s = self._now_s
            campaign.touch()
        if state.last_serial != last_serial:
            state.idle_since_s = None
            state.started_s = state.started_s if was_waiting else self._now_s
            bundle.touch()

    def _caps(self, campaign: Campaign, cluster: Cluster | None) -> list[tuple[str, str | None, int]]:
        """Each cap on running tasks: whose tasks it counts, on which cluster (None: all), and how many."""
        caps: list[tuple[str, str | None, int]] = []
        if (slots := campaign.most_running()) is not None:
            caps.append((campaign.id, None, slots))
        if self._most_running is not None:
            caps.append((EVERY, None, self._most_running))
        if cluster is not None and cluster.manner.most_running is not None:
            caps.append((EVERY, cluster.name, cluster.manner.most_running))
        if cluster is not None and (pace := cluster.state.pace.get(campaign.id)) and pace.most_running is not None:
            caps.append((campaign.id, cluster.name, pace.most_running))
        if cluster is not None and (slots := campaign.most_running_on(cluster.name)) is not None:
            paced = caps.pop()[2] if caps and caps[-1][:2] == (campaign.id, cluster.name) else slots
            caps.append((campaign.id, cluster.name, min(slots, paced)))
        return caps

    def _slots_held(self, key: str, scope: str | None) -> int:
        if (key, scope) not in self._held:
            clusters = (cluster for cluster in self._clusters if scope in (None, cluster.name))
            self._held[key, scope] = sum(
                bundle.slots_held(key) for cluster in clusters for bundle in cluster.bundles.values()
            )
        return self._held[key, scope]

    def _limits(
        self, bundle: Bundle, caps: list[tuple[str, str | None, int]], *, is_in_hand: bool
    ) -> dict[str, int] | None:
        """This bundle's part of each cap, or None if it may have no more.

        The parts never add up to more than the cap. One is lowered only to what the bundle's grants could still
        use, so no answer from the runner is needed.
        """
        limits: dict[str, int] = {}
        for key, scope, cap in caps:
            held = bundle.slots_held(key)
            part = min(cap - self._slots_held(key, scope) + held, bundle.state.request.cores)
            if part < max(held, 1) or (not is_in_hand and bundle.counts.get(key, 0) >= part):
                return None
            limits[key] = min(part, limits.get(key, part))
        return limits

    def _room_in_hand_core_s(
        self, cluster: Cluster, bundle: Bundle, campaign: Campaign, limits: dict[str, int]
    ) -> float:
        manner, state = cluster.manner, campaign.state
        task_cores = state.terms.on(cluster.name).cores
        cores = min([max(bundle.usable_cores, 1), *(limit * task_cores for limit in limits.values())])
        queued = max(0, bundle.counts.get(campaign.id, 0) - cores // task_cores)
        if queued >= cluster.most_in_hand(state.done, cores):
            return 0.0
        if not state.usage.count and state.terms.expect_s is None:
            return math.inf
        return manner.horizon_s * cores - bundle.queued_core_s

    def _take(
        self, cluster: Cluster, bundle: Bundle, campaign: Campaign, *, may_wait: bool, most_core_s: float | None
    ) -> Grant | None:
        request, terms = bundle.state.request, campaign.state.terms.on(cluster.name)
        if terms.max_core_s is not None and campaign.granted:
            known_core_s = campaign.granted_core_s if campaign.state.usage.count else 0.0
            if campaign.state.core_s + known_core_s >= terms.max_core_s:
                return None
        free_bytes = request.memory_bytes or _UNLIMITED
        if bundle.counts[EVERY] and not may_wait:
            free_bytes -= bundle.memory_bytes
            if terms.cores > bundle.spare_cores or bundle.gpus + terms.gpus > request.gpus:
                return None
        left_s = bundle.left_s(self._now_s)
        in_hand_s = 0.0 if most_core_s is None else bundle.queued_core_s / request.cores
        most_need_s = math.inf if left_s is None else left_s - TIME_MARGIN_S - in_hand_s
        pace = cluster.state.pace.get(campaign.id)
        if pace is not None and pace.openings is not None:
            # A task in hand will take the place of one that ends.
            cores = cluster.cores_at_work + (terms.cores if most_core_s is None else 0)
            needs_s = [it.need_s or math.inf for it in pace.openings if cores <= it.cores]
            if not needs_s:
                return None
            most_need_s = min(most_need_s, max(needs_s))
        if isinstance(campaign, FlowCampaign):
            return campaign.take(cluster, bundle, Offer(may_wait, most_need_s, most_core_s), self._now_s)
        longest_need_s = cluster.longest_need_s(terms.time_s)

        def draft(hint: float, memory_bytes: int, least_s: float) -> Grant | None:
            """A grant for such a task, if it fits the bundle's time and memory."""
            mean_s, need_s = campaign.forecast_s(hint)
            need_s = min(max(need_s, least_s), longest_need_s)
            if need_s > most_need_s or memory_bytes > free_bytes:
                return None
            mean_s = max(UNKNOWN_LENGTH_S if mean_s is None else mean_s, least_s)
            return Grant(
                campaign.id, 0, terms.cores, terms.gpus, memory_bytes, hint, round(need_s, 3), round(mean_s, 5)
            )

        ready = campaign.ready
        most_mean_s = math.inf if most_core_s is None else most_core_s / terms.cores
        for looked_at, setback in enumerate(ready.ready_setbacks.values()):
            # Bounded while there is other work, so that many tasks that fit nowhere do not slow every grant.
            if looked_at >= _SETBACKS_LOOKED_AT and ready.plain_count:
                break
            if campaign.may_run_on(cluster.name, setback) and (request.most_tasks == 1 or not setback.is_alone):
                grant = draft(setback.hint, campaign.memory_of(setback), setback.need_s)
                if grant is not None and grant.expected_s <= most_mean_s:
                    ready.take_setback(setback)
                    grant.task = setback.task
                    return grant
        if not ready.plain_count or not campaign.may_run_on(cluster.name, None):
            return None
        last_hint, first_hint = ready.hint_range()
        first = draft(first_hint, terms.memory_bytes, 0.0)
        # A task too long for this hole must not bar the short ones from it.
        grant = first or draft(last_hint, terms.memory_bytes, 0.0)
        if grant is None or grant.expected_s > most_mean_s:
            return None
        grant.task = ready.take_plain(from_front=first is not None)[0]
        return grant

    def _recall_for_idle_cores(self, takers: Sequence[tuple[Cluster, Bundle]]) -> None:
        for campaign in self._campaigns:
            if campaign.ready.count or campaign.granted == campaign.running:
                continue
            idle_slots = sum(
                min(bundle.spare_cores // campaign.state.terms.on(cluster.name).cores, self.room(campaign, cluster))
                for cluster, bundle in takers
                if bundle.spare_cores > 0
                and not bundle.has_surplus
                and not cluster.manner.is_driver_away
                and self._serves(bundle, campaign)
            )
            for _, bundle in takers:
                # What will start within a moment is not worth the round trip.
                if idle_slots > 0 and bundle.has_surplus and self._now_s - bundle.state.started_s > 0.25:
                    idle_slots -= bundle.counts.get(campaign.id, 0) - bundle.running
                    bundle.recall(campaign.id)
