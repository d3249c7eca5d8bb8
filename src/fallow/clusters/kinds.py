"""Find a kind of cluster by name."""

import os

from fallow.clusters.base import Scheduler
from fallow.clusters.exchange import LocalExchange, Run
from fallow.model.errors import InputError
from fallow.model.plugins import find_plugin
from fallow.model.settings import ClusterSettings, as_switch

_BUILT_IN = {
    "local": "fallow.clusters.local:Local",
    "oar": "fallow.clusters.oar.scheduler:Oar",
    "slurm": "fallow.clusters.slurm.scheduler:Slurm",
}
# A controller answers a ping in milliseconds. One that is down must not hold up a local run.
_PING_TIMEOUT_S = 0.5
# OAR has no ping. Its cheapest query takes a quarter of a second, and fails at once if the database is down.
_OARSTAT_TIMEOUT_S = 2.0


def open_scheduler(settings: ClusterSettings) -> Scheduler:
    kind = find_plugin(settings.kind, what="kind of cluster", built_in=_BUILT_IN, group="fallow.clusters")
    if not settings.ssh:
        scheduler: Scheduler = kind(settings, LocalExchange())
        return scheduler
    from fallow.clusters.ssh.exchange import SshExchange
    from fallow.clusters.workstation import Workstation

    return (Workstation if settings.kind == "local" else kind)(settings, SshExchange(settings))


def scheduler_of_login_node() -> str | None:
    """The scheduler that answers here, unless this process is in one of its jobs."""
    if own_job_id() or not _may_be_login_node():
        return None
    (reply,) = LocalExchange().perform([Run(["scontrol", "ping"], timeout_s=_PING_TIMEOUT_S)])
    if " is UP" in reply.text or " are UP" in reply.text:
        return "Slurm"
    (reply,) = LocalExchange().perform([Run(["oarstat", "-s", "-j", "1"], timeout_s=_OARSTAT_TIMEOUT_S)])
    return "OAR" if reply.exit_code == 0 else None


def _may_be_login_node() -> bool:
    try:
        return as_switch(os.environ.get("FALLOW_LOGIN_NODE") or "yes")
    except InputError as error:
        raise error.at("FALLOW_LOGIN_NODE") from None


def own_job_id() -> str | None:
    """That of the batch job which this process is in."""
    return os.environ.get("SLURM_JOB_ID") or os.environ.get("OAR_JOB_ID")
