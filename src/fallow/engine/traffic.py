"""Our tasks' use of the file server, as a harvest policy sees it."""

from collections.abc import Iterable

from fallow.engine.campaign import Campaign
from fallow.engine.cluster import Cluster
from fallow.model.file_server import FileServerView, Reading, Traffic


def server_view(reading: Reading, cluster: Cluster, campaigns: Iterable[Campaign], now_s: float) -> FileServerView:
    ages_s: dict[str, list[float]] = {}
    for bundle in cluster.bundles.values():
        for grant in bundle.grants.values():
            start_s = max(now_s, grant.not_before_s) if grant.started_s is None else grant.started_s
            ages_s.setdefault(grant.campaign, []).append(now_s - start_s)
    traffic = {}
    for campaign in campaigns:
        terms = campaign.state.terms
        if campaign.unfinished and cluster.name in terms.all_clusters:
            turn_s = cluster.state.last_start_s.get(campaign.id)
            traffic[campaign.id] = Traffic(
                ages_s.get(campaign.id, ()),
                terms.cores,
                terms.priority,
                terms.weight,
                None if turn_s is None else now_s - turn_s,
            )
    return FileServerView(reading, traffic, cluster.ended_tasks or (), cluster.moved_bytes)
