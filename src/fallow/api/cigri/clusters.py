"""Clusters as CiGri shows them."""

from fallow.api.campaigns.events import trouble_of
from fallow.api.cigri.shapes import Document, cluster_numbers, links
from fallow.clusters.kinds import open_scheduler
from fallow.engine.state import BundleState, CampaignState, ClusterState
from fallow.formats.site import read_site, site_file
from fallow.model.campaign import cluster_name
from fallow.model.cluster import ClusterUnavailable
from fallow.model.errors import UnknownName
from fallow.store import clusters, journal
from fallow.store.home import Home


def listed(*, base: str = "") -> Document:
    items = [cluster(number, base=base) for number in cluster_numbers().values()]
    return {"items": items, "total": len(items), "links": links(base, self="/clusters", parent="/")}


def cluster(number: int, *, base: str = "") -> Document:
    home, name = Home.find(), _name_of(number)
    settings = clusters.read(home, name, read_site(site_file()))
    entries = journal.latest(home).values()
    # Trouble is looked into only for a campaign's sake, so that of a campaign that is over would stay for ever.
    going = (it for it in entries if isinstance(it, CampaignState) and it.done + it.failed < it.total)
    places = {place for it in going if not it.is_cancelled for place in it.terms.all_clusters}
    states = (it for it in entries if isinstance(it, ClusterState) and it.name in places)
    trouble = next(filter(None, (trouble_of(it) for it in states if cluster_name(it.name) == name)), "")
    return {
        "id": number,
        "name": name,
        "batch": settings.kind,
        "ssh_host": settings.ssh,
        "blacklisted": bool(trouble),
        "under_stress": False,
        "stress_factor": None,
        "trouble": trouble,
        "settings": clusters.read_written(home, name),
        "links": links(base, self=f"/clusters/{number}", parent="/clusters"),
    }


def usage(number: int) -> Document:
    """Cores, as the scheduler tells now. "error" stands in their place if it does not answer."""
    home, name = Home.find(), _name_of(number)
    try:
        nodes = open_scheduler(clusters.read(home, name, read_site(site_file()))).poll([]).nodes
    except ClusterUnavailable as error:
        return {"cluster_name": name, "error": str(error)}
    bundles = (it for it in journal.latest(home).values() if isinstance(it, BundleState))
    total = sum(node.cores for node in nodes)
    ours = sum(it.request.cores for it in bundles if cluster_name(it.cluster) == name and it.is_running)
    used = total - sum(node.idle_cores for node in nodes)
    return {"cluster_name": name, "max_resources": total, "used_resources": used, "used_by_cigri": min(ours, used)}


def _name_of(number: int) -> str:
    if (name := next((name for name, it in cluster_numbers().items() if it == number), None)) is None:
        raise UnknownName(f"there is no cluster {number}", "gridclusters lists them")
    return name
