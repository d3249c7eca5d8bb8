"""Find a kind of cluster by name."""

from fallow.clusters.base import Scheduler
from fallow.clusters.exchange import LocalExchange
from fallow.model.plugins import find_plugin
from fallow.model.settings import ClusterSettings

_BUILT_IN = {
    "local": "fallow.clusters.local:Local",
    "oar": "fallow.clusters.oar.scheduler:Oar",
    "slurm": "fallow.clusters.slurm.scheduler:Slurm",
}


def open_scheduler(settings: ClusterSettings) -> Scheduler:
    kind = find_plugin(settings.kind, what="kind of cluster", built_in=_BUILT_IN, group="fallow.clusters")
    if not settings.ssh:
        scheduler: Scheduler = kind(settings, LocalExchange())
        return scheduler
    from fallow.clusters.ssh.exchange import SshExchange
    from fallow.clusters.workstation import Workstation

    return (Workstation if settings.kind == "local" else kind)(settings, SshExchange(settings))
