"""Near a campaign's end, keep the last tasks from a cluster so slow that others would finish them sooner."""

from collections.abc import Iterable

from fallow.engine import health
from fallow.engine.campaign import Campaign
from fallow.engine.cluster import Cluster
from fallow.engine.state import Grant

_TASKS_BEFORE_TRUST = 3
# The mean follows about this many of the latest tasks, since the order of tasks is rarely random.
_MEMORY_TASKS = 50
# Less than this is lost in moving a task.
_LEAST_GAIN_S = 1.0


def learn(campaign: Campaign, place: str, grant: Grant, run_s: float) -> None:
    """Note how long a task took there, for each unit of its size hint."""
    count, mean_s = campaign.state.lengths.get(place, (0, 0.0))
    campaign.state.lengths[place] = (
        count + 1,
        mean_s + (run_s / (grant.hint or 1.0) - mean_s) / min(count + 1, _MEMORY_TASKS),
    )


def _length_s(campaign: Campaign, place: str, hint: float) -> float | None:
    count, mean_s = campaign.state.lengths.get(place, (0, 0.0))
    return max(mean_s * (hint or 1.0), 1e-3) if count >= _TASKS_BEFORE_TRUST else None


def is_outpaced(campaign: Campaign, cluster: Cluster, clusters: Iterable[Cluster], now_s: float) -> bool:
    """Whether running bundles elsewhere can end all the waiting tasks before one would end on `cluster`."""
    own = [grant for bundle in cluster.bundles.values() for grant in _first_of(bundle.grants.values(), campaign)]
    hint = campaign.ready.hint_range()[1] or max((grant.hint for grant in own), default=0.0)
    if (own_s := _length_s(campaign, cluster.name, hint)) is None:
        return False
    sooner = 0
    for other in clusters:
        other_s = _length_s(campaign, other.name, hint)
        if other_s is not None and other.name in campaign.state.terms.clusters and not other.is_cut_off:
            sooner += _tasks_ended_within(campaign, other, other_s, own_s - _LEAST_GAIN_S, now_s)
    in_hand = sum(max(0, it.counts.get(campaign.id, 0) - it.running) for it in cluster.bundles.values())
    return sooner > 0 and campaign.ready.count + in_hand <= sooner


def _first_of(grants: Iterable[Grant], campaign: Campaign) -> list[Grant]:
    return next(([grant] for grant in grants if grant.campaign == campaign.id), [])


def _tasks_ended_within(campaign: Campaign, cluster: Cluster, length_s: float, within_s: float, now_s: float) -> int:
    """Beyond those that its bundles hold already, each of which is taken to have just begun."""
    count, cores = 0, campaign.state.terms.on(cluster.name).cores
    for bundle in cluster.bundles.values():
        held = bundle.counts.get(campaign.id, 0)
        if bundle.state.has_greeted and not bundle.is_leaving and not health.is_benched(campaign, bundle.place):
            others_cores = bundle.cores - held * cores
            slots = min((bundle.usable_cores - others_cores) // cores, bundle.state.limits.get(campaign.id, 1 << 30))
            turns = int(min(within_s, bundle.left_s(now_s) or within_s) // length_s)
            more = max(0, max(slots, 0) * turns - held)
            count += more if bundle.tasks_allowed is None else min(more, bundle.tasks_allowed)
    return count
