"""How the driver deals with a cluster, from its settings, the site's rules and the file system under its folder."""

import os
from typing import TYPE_CHECKING

from fallow.clusters.base import Scheduler
from fallow.engine.cluster import Manner
from fallow.model.harvest import HarvestLimits
from fallow.model.settings import Site
from fallow.runner.machine import file_system_of
from fallow.runner.records import Record
from fallow.store.home import JOB_PREFIX, Home

if TYPE_CHECKING:
    from fallow.clusters.ssh.exchange import Surroundings

# NFS clients keep attributes for up to 60 s.
NETWORK_SETTLE_S = 90.0
# Anything else is taken for a network file system: waiting needlessly costs less than running a task twice.
_LOCAL_FILE_SYSTEMS = {
    "ext2",
    "ext3",
    "ext4",
    "xfs",
    "btrfs",
    "zfs",
    "f2fs",
    "bcachefs",
    "tmpfs",
    "ramfs",
    "overlay",
    "rootfs",
}
# For orders and receipts to cross the connection, and for the pause between two trips.
_SSH_HORIZON_S, _SSH_READ_S = 3.0, 0.5


def is_local_file_system(kind: str) -> bool:
    return kind in _LOCAL_FILE_SYSTEMS


def _surroundings(scheduler: Scheduler) -> "Surroundings | None":
    return getattr(scheduler.exchange, "surroundings", None)


def bundles_folder(home: Home, scheduler: Scheduler) -> tuple[str, str]:
    """With its file system. Those of a remote cluster are known once it has answered, before any bundle is made."""
    settings, remote = scheduler.settings, _surroundings(scheduler)
    # A folder of its own, since the one given may be shared.
    own = os.path.join(settings.folder if remote is None else remote.folder, f"{JOB_PREFIX}{home.id}")
    if settings.ssh:
        return ("", "unknown") if remote is None else (own, remote.file_system)
    folder = own if settings.folder else str(home.state / "work")
    return folder, file_system_of(folder)


def manner_of(home: Home, scheduler: Scheduler, site: Site, away_s: float | None) -> Manner:
    """`away_s` is the time until the next driver, if this one runs a single cycle."""
    settings = scheduler.settings
    folder, file_system = bundles_folder(home, scheduler)
    is_networked = scheduler.is_batch and not is_local_file_system(file_system)
    cycle_s = settings.cycle_s or scheduler.default_cycle_s
    horizon_s = 20.0 if is_networked else 2.0 if scheduler.is_batch else 1.0
    return Manner(
        folder=folder,
        limits=HarvestLimits(
            max_waiting_jobs=settings.max_waiting_jobs,
            max_jobs=settings.max_jobs,
            bundle_time_s=settings.bundle_time_s,
            wakes_nodes=settings.wake_nodes,
        ),
        cycle_s=max(cycle_s, site.min_poll_period_s) if scheduler.is_batch else cycle_s,
        horizon_s=horizon_s + _SSH_HORIZON_S * bool(settings.ssh) + 1.5 * (away_s or 0.0),
        read_s=1.0 if is_networked else _SSH_READ_S if settings.ssh else 0.2,
        settle_s=(NETWORK_SETTLE_S if is_networked else 0.0) if settings.settle_s is None else settings.settle_s,
        is_driver_away=away_s is not None,
        most_running=site.max_running_tasks if settings.ssh else None,
        is_billed=scheduler.is_batch,
    )


def runner_settings(scheduler: Scheduler, manner: Manner, site: Site) -> Record:
    remote = _surroundings(scheduler)
    return {
        "batch": scheduler.is_batch,
        "polite": scheduler.settings.polite and not scheduler.is_batch,
        "scratch": scheduler.settings.scratch,
        "site_file": site.path if remote is None else remote.site_file,
        "poll_s": manner.read_s,
        # Long enough to meet the next driver, and for a receipt that is late to be answered.
        "linger_s": (15.0 if scheduler.is_batch else 3.0) + manner.horizon_s + manner.settle_s / 2,
    }
