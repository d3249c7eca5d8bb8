"""Have a driver: here, in the background, as a job, or one cycle at a time."""

import contextlib
import signal
import time

from fallow.api.campaigns import watching
from fallow.clusters.base import Scheduler
from fallow.clusters.kinds import open_scheduler
from fallow.formats.site import read_site, site_file
from fallow.live import service
from fallow.model.campaign import CampaignSpec
from fallow.model.cluster import ClusterUnavailable
from fallow.model.errors import InputError
from fallow.runner.doorbell import Doorbell
from fallow.store import campaigns, clusters, files, lease, requests
from fallow.store.home import Home
from fallow.store.lease import Lease

# A poll and a round of submissions, each with a scheduler that is slow to answer.
_LONGEST_TICK_S = 120.0
_STANDBY_LOOK_S = 0.5


def tick() -> bool:
    """Run one cycle of the driver and return; for cron and `scrontab`. False if another driver is at work."""
    return tick_in(Home.find())


def tick_in(home: Home) -> bool:
    if not campaigns.names(home):
        return True
    held = Lease.acquire(home)
    if held is None:
        return False
    deadline_s = time.monotonic() + _LONGEST_TICK_S
    service.drive(home, held, lambda driver: not driver.is_busy or time.monotonic() > deadline_s, is_tick=True)
    return True


def ensure_driver(home: Home, spec: CampaignSpec) -> None:
    """See that the campaign's requests are taken up, in the way that it has chosen."""
    if spec.driver != "process":
        # The first bundles need not wait for cron, or for the driver's own job to start.
        tick_in(home)
        if spec.driver == "job" and _is_work_left(home):
            _keep_job(home, _scheduler(home, spec.terms.clusters[0]), own_id=None)
        return
    holder = lease.holder(home)
    # One that is on another host or has gone quiet may be dead, which only time will tell.
    if holder is None or not holder.is_here or holder.silent_s > 3:
        service.start_in_background(home)


def start_driver(cluster: str | None = None) -> None:
    """Start a driver in the background or, given a cluster, as a small job there that renews itself."""
    home = Home.find()
    home.prepare()
    if cluster is None:
        service.start_in_background(home)
    else:
        _keep_job(home, _scheduler(home, cluster), own_id=None)


def run_driver(cluster: str | None = None, job_id: str | None = None) -> None:
    """Be the driver until nothing is left to do, standing by while another is. `cluster` says that this is a job."""
    home = Home.find()
    if not campaigns.names(home):
        return
    scheduler = None if cluster is None else _scheduler(home, cluster)
    with service.caught_signals(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as caught:
        try:
            _serve(home, scheduler, job_id, caught)
        finally:
            # Also after a failure of ours, which each successor would only repeat.
            if scheduler is not None and not caught:
                with contextlib.suppress(ClusterUnavailable):
                    scheduler.dismiss_driver_job(service.driver_job_name(home))


def _serve(home: Home, scheduler: Scheduler | None, job_id: str | None, caught: list[int]) -> None:
    successor_due_s = 0.0

    def should_stop(_: object = None) -> bool:
        nonlocal successor_due_s
        # Queued from the start, since this job may be killed without warning.
        # Not without work: OAR may start a job that was just withdrawn, which would queue the next.
        if scheduler is not None and time.monotonic() >= successor_due_s and not caught and _is_work_left(home):
            successor_due_s = time.monotonic() + 60.0
            with contextlib.suppress(ClusterUnavailable):
                _keep_job(home, scheduler, own_id=job_id)
                successor_due_s += 840.0
        return bool(caught)

    standby: Doorbell | None = None
    while not should_stop() and files.list_folder(home.campaigns):
        if (held := Lease.acquire(home, job_id)) is not None:
            if standby is not None:
                standby.close()
                standby = None
            if not service.drive(home, held, should_stop):
                return
            continue
        # One on standby is enough for a host.
        standby = standby or Doorbell(f"{home.driver_bell}-standby")
        if (standby.is_taken and scheduler is None) or not _is_work_left(home):
            return
        time.sleep(_STANDBY_LOOK_S)


def _is_work_left(home: Home) -> bool:
    return bool(requests.waiting(home)) or any(
        status.state in ("running", "waiting") or status.jobs for status in watching.statuses_in(home)
    )


def _scheduler(home: Home, cluster: str) -> Scheduler:
    return open_scheduler(clusters.read(home, cluster, read_site(site_file())))


def _keep_job(home: Home, scheduler: Scheduler, *, own_id: str | None) -> None:
    if scheduler.settings.ssh:
        raise InputError(
            "the driver cannot be a job on a cluster that is reached through ssh", "run it on this machine"
        )
    log = home.driver / "job.log"
    # Made here, or the scheduler would make it readable by all.
    files.write_at(log, b"", is_durable=False)
    command = service.own_command(home, "driver", "run", "--as-job-on", scheduler.settings.name)
    scheduler.keep_driver_job(service.driver_job_name(home), command, str(log), own_id=own_id)
