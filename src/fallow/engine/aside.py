"""Set a cluster aside while a campaign's other clusters go on: one that fails every task, or cannot be reached.

Both come back by themselves. A failing one is tried again after a pause that doubles. An unreachable one is polled
with growing pauses, and keeps its tasks until the others have nothing else to do.
"""

from collections.abc import Collection, Mapping

from fallow.engine import health
from fallow.engine.bundle import Bundle
from fallow.engine.campaign import Campaign, with_last_line
from fallow.engine.cluster import Cluster
from fallow.engine.state import Avoidance, Failure

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 30.0, 3600.0
_NODES_THAT_BLAME_THE_CLUSTER = 3
# Twice the time between a runner's heartbeats.
_SILENCE_S = 30.0


def review_failures(
    campaign: Campaign, clusters: Mapping[str, Cluster], busy_nodes: Collection[str], now_s: float
) -> set[str]:
    """Returns the nodes whose failures may not be blamed on the tasks yet, since their cluster is in doubt."""
    state, doubted = campaign.state, set()
    for place in state.terms.clusters:
        key = health.whole(place)
        streaks = [node for node in state.streaks if node.startswith(key)]
        benched = [node for node in health.benched_nodes(campaign) if node.startswith(key) and node != key]
        others = (clusters[other] for other in state.terms.clusters if other != place)
        if not (streaks or benched) or not any(_can_stand_in(campaign, other) for other in others):
            continue
        busy = [node for node in busy_nodes if node.startswith(key)]
        working = sum(node not in benched for node in busy)
        enough = min(_NODES_THAT_BLAME_THE_CLUSTER, max(clusters[place].state.node_count, 1))
        is_widespread = len(benched) >= enough and len(benched) > 3 * working
        is_unproven = place not in state.lengths
        # With nothing more to try there, only another cluster can tell whose fault it is.
        is_overdue = any(now_s - state.streaks[node].since_s > health.PATIENCE_S for node in streaks)
        if is_widespread or (is_unproven and streaks and not busy and (is_overdue or not campaign.ready.count)):
            _set_aside(campaign, place, now_s)
        elif is_unproven:
            doubted.update(streaks)
    return doubted


def spare_from_prologue(campaign: Campaign, place: str, failure: Failure, now_s: float) -> bool:
    """A prologue that fails says nothing of the task, which goes back if another cluster may yet run it."""
    state = campaign.state
    others = (other for other in state.terms.clusters if other != place)
    if not campaign.needs_prologue(place) or not any(
        other not in state.times_aside or not campaign.needs_prologue(other) for other in others
    ):
        return False
    if health.whole(place) not in state.avoided:
        _set_aside(campaign, place, now_s)
    aside = state.avoided[health.whole(place)]
    aside.cause = with_last_line(failure.cause, failure.stderr_tail)
    health.forgive(campaign, failure, aside)
    return True


def _can_stand_in(campaign: Campaign, cluster: Cluster) -> bool:
    if cluster.name in campaign.state.times_aside:
        return False
    terms, state = campaign.state.terms.on(cluster.name), cluster.state
    fits = not cluster.nodes or any(it.could_hold(terms.cores, terms.memory_bytes, terms.gpus) for it in cluster.nodes)
    return cluster.name in campaign.state.lengths or (fits and not state.poll_errors and not state.submit_errors)


def _set_aside(campaign: Campaign, place: str, now_s: float) -> None:
    state, key = campaign.state, health.whole(place)
    times = state.times_aside[place] = state.times_aside.get(place, 0) + 1
    aside = Avoidance(now_s + min(_FIRST_PAUSE_S * 2.0 ** min(times - 1, 20), _LONGEST_PAUSE_S), "")
    # Its nodes come back together with it, and have to prove themselves anew.
    for node in [node for node in state.avoided if node.startswith(key)]:
        avoidance = state.avoided.pop(node)
        aside.cause, aside.tasks = avoidance.cause, aside.tasks + avoidance.tasks
    for node in [node for node in state.streaks if node.startswith(key)]:
        for failure in state.streaks.pop(node).held:
            aside.cause = failure.cause
            health.forgive(campaign, failure, aside)
    state.proven_nodes = {node for node in state.proven_nodes if not node.startswith(key)}
    state.lengths.pop(place, None)
    state.avoided[key] = aside
    campaign.touch()


def lift(campaign: Campaign) -> None:
    """The user may have mended something, so every cluster gets another chance now."""
    for place in campaign.state.times_aside:
        campaign.state.avoided.pop(health.whole(place), None)
    campaign.state.times_aside = {}


def bundles_to_write_off(
    campaign: Campaign, cluster: Cluster, clusters: Mapping[str, Cluster], now_s: float, *, is_starved: bool
) -> list[Bundle]:
    """Those on an unreachable cluster whose grants should not be waited for any longer."""
    since_s, places = cluster.state.unreachable_since_s, campaign.state.terms.all_clusters
    if since_s is None or not cluster.has_failed_this_driver:
        return []
    holders = [bundle for bundle in cluster.bundles.values() if bundle.counts.get(campaign.id)]
    if not campaign.is_active:
        # The order to stop cannot be delivered, and the user must not have to wait for that.
        return [bundle for bundle in holders if cluster.is_cut_off and _is_told_to_stop(bundle, campaign)]
    has_other = any(clusters[it].state.unreachable_since_s is None for it in places if it != cluster.name)
    # An epilogue can run nowhere else.
    is_wanted_elsewhere = has_other and campaign.tasks_left and (is_starved or cluster.name not in places)
    if not is_wanted_elsewhere or now_s - since_s < _SILENCE_S:
        return []
    # If only the scheduler is down, runners that are at work go on writing, and their receipts may be late.
    silence_s = _SILENCE_S + (0.0 if cluster.is_cut_off else cluster.manner.settle_s)
    return [bundle for bundle in holders if now_s - bundle.state.heard_s >= silence_s]


def _is_told_to_stop(bundle: Bundle, campaign: Campaign) -> bool:
    through = bundle.state.stop.get(campaign.id, 0)
    return all(serial <= through for serial, grant in bundle.grants.items() if grant.campaign == campaign.id)
