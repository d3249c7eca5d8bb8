"""Each cluster as the driver has seen it: its cores over time, and what its controller decided."""

import itertools
import time
from collections.abc import Mapping

from msgspec import Struct

from fallow.api.campaigns import history
from fallow.api.campaigns.events import trouble_of
from fallow.engine.state import BundleState, CampaignState, ClusterState
from fallow.formats.site import read_site_or_stop, site_file
from fallow.model.campaign import cluster_name
from fallow.model.cycle import Cycle, runs_alike
from fallow.model.errors import InputError
from fallow.store import clusters, journal
from fallow.store.home import Home
from fallow.store.journal import Entry


class ClusterStatus(Struct, frozen=True, kw_only=True):
    name: str
    kind: str
    trouble: str  # why it cannot be used; empty if all is well
    is_in_use: bool  # by a campaign that is neither paused nor over
    jobs: int  # fallow's, waiting or running
    useful_core_s: float  # since its first use: of done tasks and saved progress
    failed_core_s: float
    wasted_core_s: float  # lost when attempts were cut short
    last_cycle: Cycle | None  # of those in which a campaign was active there


class ClusterPoint(Struct, frozen=True):
    """Means over the cycles up to `time`, but the highest load, and core times since the cluster's first use."""

    time: float
    normal_cores: float
    harvested_cores: float
    idle_cores: float
    useful_core_s: float
    failed_core_s: float
    wasted_core_s: float
    load: float | None  # the file server's, where a sensor watches one
    load_reference: float | None
    reference: float | None
    output: float | None


class Decision(Struct, frozen=True):
    """Cycles in a row that saw the same cores and did the same."""

    since: float
    cycles: int
    tasks_done: int
    tasks_preempted: int
    last: Cycle


def cluster_statuses() -> list[ClusterStatus]:
    home = Home.find()
    entries = journal.latest(home)
    last_cycles = {cycle.cluster: cycle for cycle in history.cycles_in(entries)}
    return [_status(home, name, entries, last_cycles.get(name)) for name in clusters.names(home)]


def _status(home: Home, name: str, entries: Mapping[str, Entry], last_cycle: Cycle | None) -> ClusterStatus:
    # The local cluster has a state for each host that it was used on.
    states = [it for it in entries.values() if isinstance(it, ClusterState) and cluster_name(it.name) == name]
    try:
        kind = clusters.read(home, name, read_site_or_stop(site_file())).kind
        trouble = next(filter(None, map(trouble_of, states)), "")
    except InputError as error:
        kind, trouble = "", str(error)
    return ClusterStatus(
        name=name,
        kind=kind,
        trouble=trouble,
        is_in_use=any(name in _active_on(it) for it in entries.values() if isinstance(it, CampaignState)),
        jobs=sum(isinstance(it, BundleState) and cluster_name(it.cluster) == name for it in entries.values()),
        useful_core_s=sum(it.useful_core_s for it in states),
        failed_core_s=sum(it.failed_core_s for it in states),
        wasted_core_s=sum(it.wasted_core_s for it in states),
        last_cycle=last_cycle,
    )


def _active_on(campaign: CampaignState) -> list[str]:
    is_active = campaign.done + campaign.failed + campaign.barred < campaign.total and campaign.paused_by is None
    return [cluster_name(place) for place in campaign.terms.all_clusters if is_active]


def timeline(cluster: str, last_s: float | None = None, most_points: int = 240) -> list[ClusterPoint]:
    """Over the last `last_s`, or all that is kept. Nothing is recorded while no campaign is active there."""
    cycles = [cycle for cycle in _cycles_on(cluster) if last_s is None or cycle.time >= time.time() - last_s]
    if not cycles:
        return []
    first = cycles[0].time
    step_s = (max(cycle.time for cycle in cycles) - first) / most_points or 1.0
    slices = itertools.groupby(cycles, lambda cycle: min((cycle.time - first) // step_s, most_points - 1))
    return [_point(list(members)) for _, members in slices]


def _point(cycles: list[Cycle]) -> ClusterPoint:
    last, count = cycles[-1], len(cycles)
    return ClusterPoint(
        last.time,
        round(sum(cycle.normal_cores for cycle in cycles) / count, 2),
        round(sum(cycle.running_cores for cycle in cycles) / count, 2),
        round(sum(cycle.idle_cores for cycle in cycles) / count, 2),
        last.useful_core_s,
        last.failed_core_s,
        last.wasted_core_s,
        max((cycle.load for cycle in cycles if cycle.load is not None), default=None),
        last.load_reference,
        last.reference,
        last.output,
    )


def _cycles_on(cluster: str) -> list[Cycle]:
    home = Home.find()
    clusters.path_of(home, cluster)
    return [cycle for cycle in history.cycles_in(journal.latest(home)) if cycle.cluster == cluster]


def cluster_decisions(cluster: str, most: int = 20) -> list[Decision]:
    """Newest first."""
    return _decisions(_cycles_on(cluster), most)


def campaign_decisions(name: str, most: int = 20) -> list[Decision]:
    """Those made on its clusters while it was active, newest first."""
    return _decisions(history.cycles(name), most)


def _decisions(cycles: list[Cycle], most: int) -> list[Decision]:
    return [
        Decision(
            run[0].time, len(run), sum(it.tasks_done for it in run), sum(it.tasks_preempted for it in run), run[-1]
        )
        for run in reversed(runs_alike(cycles)[-most:])
    ]
