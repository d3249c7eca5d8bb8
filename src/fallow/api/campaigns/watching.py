"""How campaigns stand. Only reads, and imports little, so that it answers at once."""

from msgspec.structs import replace

from fallow.formats.site import read_site_or_stop, site_file
from fallow.model.errors import InputError
from fallow.model.status import CampaignStatus, TaskCounts
from fallow.runner.stop_switch import is_stopped
from fallow.store import campaigns, lease, requests
from fallow.store.home import Home


def status(name: str) -> CampaignStatus:
    """The campaign's counts, and why its work is waiting."""
    return status_in(Home.find(), name)


def statuses() -> list[CampaignStatus]:
    """Every campaign's status, by name."""
    return statuses_in(Home.find())


def campaign_names() -> list[str]:
    return campaigns.names(Home.find())


def cluster_names() -> list[str]:
    from fallow.store import clusters

    return clusters.names(Home.find())


def statuses_in(home: Home) -> list[CampaignStatus]:
    found = []
    for name in campaigns.names(home):
        try:
            found.append(status_in(home, name))
        except InputError as error:
            # One that is damaged must not hide the others.
            if name in campaigns.names(home):
                found.append(CampaignStatus(name=name, state="paused", paused_by="fallow", why=str(error)))
    return found


def status_in(home: Home, name: str) -> CampaignStatus:
    folder = campaigns.folder_of(home, name)
    spec = campaigns.read_spec(folder)
    found = campaigns.read_status(folder, spec.id) or CampaignStatus(name=name, state="waiting")
    if added := max(0, spec.total - found.tasks.total):
        # No driver has seen these tasks yet.
        counts: TaskCounts = replace(found.tasks, total=spec.total, waiting=found.tasks.waiting + added)
        found = replace(found, tasks=counts, state="running" if counts.running else "waiting")
    holder = lease.holder(home)
    if holder is not None:
        if holder.silent_s > 10 and not found.has_ended:
            notice = f"the driver ({holder}) has shown no sign of life for {holder.silent_s:.0f}s"
            found = replace(found, notices=(*found.notices, notice))
        return replace(found, driver=str(holder))
    if found.state in ("running", "waiting") or requests.is_waiting_for(home, name):
        remedy = {
            "process": "start one with `fallow driver start`",
            "job": "its job may be waiting in the queue; `fallow wait` submits one if there is none",
            "tick": "each `fallow tick` takes the work one cycle further",
        }[spec.driver]
        if is_stopped(site := site_file()):
            remedy += f"; the operator has stopped fallow: {read_site_or_stop(site).stop}"
        why = "; ".join(filter(None, [f"no driver is alive: {remedy}", found.why and f"when last seen, {found.why}"]))
        return replace(found, why=why, tasks_per_s=None, time_left_s=None)
    return found
