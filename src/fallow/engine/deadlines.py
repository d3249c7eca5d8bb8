"""Hold a campaign that has a deadline to the capacity that it needs, and say how it stands."""

from collections.abc import Mapping

from fallow.engine.campaign import LOSSES_BEFORE_REPORT, Campaign
from fallow.engine.cluster import Cluster
from fallow.model.campaign import cluster_name
from fallow.model.units import counted, format_duration
from fallow.policies.deadline.capacity import Capacity, Outlook

# A bundle is asked for in one cycle and seen running in the next.
_CYCLES_TO_START = 2


def keep_deadline(campaign: Campaign, clusters: Mapping[str, Cluster], now_s: float, calendar_s: float) -> None:
    """Once a cycle, however often it is called. `calendar_s` is the time on the clock that the deadline is given by."""
    state, terms = campaign.state, campaign.state.terms
    idle = [clusters[name] for name in terms.clusters if name in clusters]
    if terms.deadline is None or not idle:
        return
    cycle_s = min(cluster.manner.cycle_s for cluster in idle)
    if state.capacity is not None and now_s - state.capacity.stepped_s < 0.99 * cycle_s:
        return
    normal = clusters.get(terms.fallback or "") if terms.fallback not in terms.clusters else None
    idle_ages_s = [age_s for cluster in idle for age_s in _ages_s(campaign, cluster, now_s)]
    # With hints the longest tasks go first, so those that are left lie between the two ends.
    hints = campaign.ready.hint_range() if campaign.ready.plain_count else (0.0, 0.0)
    mean_s, need_s = campaign.forecast_s((hints[0] + hints[1]) / 2)
    outlook = Outlook(
        now_s=now_s,
        left_s=terms.deadline - calendar_s,
        unfinished=campaign.unfinished,
        mean_s=mean_s,
        need_s=need_s,
        ages_s=idle_ages_s + (_ages_s(campaign, normal, now_s) if normal else []),
        running_on_idle=len(idle_ages_s),
        spare_slots=sum(node.idle_cores // terms.cores for cluster in idle for node in cluster.nodes),
        wasted_s=state.wasted_core_s / terms.cores,
        start_s=_CYCLES_TO_START * cycle_s,
        normal_wait_s=_longest_wait_s(normal, now_s) if normal else None,
    )
    state.capacity = state.capacity or Capacity()
    state.capacity.step(outlook)
    if state.capacity.normal_slots:
        # Tasks that were cut short too often go there in any case.
        losers = sum(setback.losses >= LOSSES_BEFORE_REPORT for setback in campaign.ready.setbacks.values())
        state.capacity.normal_slots = max(state.capacity.normal_slots, losers)
    campaign.touch()


def _ages_s(campaign: Campaign, cluster: Cluster, now_s: float) -> list[float]:
    return [
        now_s - grant.started_s
        for bundle in cluster.bundles.values()
        for grant in bundle.grants.values()
        if grant.started_s is not None and grant.campaign == campaign.id
    ]


def _longest_wait_s(cluster: Cluster, now_s: float) -> float:
    waiting = (bundle.state for bundle in cluster.bundles.values() if not bundle.is_leaving)
    return max((now_s - state.created_s for state in waiting if not state.has_greeted), default=0.0)


def deadline_notices(campaign: Campaign) -> list[str]:
    capacity, terms = campaign.state.capacity, campaign.state.terms
    if capacity is None or not campaign.is_active:
        return []
    notices = []
    if capacity.normal_slots:
        tasks, where = counted(capacity.normal_slots, "task"), cluster_name(terms.fallback or "")
        notices.append(f"idle cores will not do for the deadline: {tasks} at once may run on {where}")
    if capacity.lateness_s:
        outcome = "no cores can be had"
        if capacity.lateness_s < 1e9:
            outcome = f"it ends about {format_duration(float(f'{capacity.lateness_s:.1g}'))} late"
        remedy = "" if terms.fallback else "; --fallback CLUSTER would move work to a normal partition"
        notices.append(f"the deadline cannot be met at the present rate: {outcome}{remedy}")
    return notices
