"""Add, check and remove clusters."""

import logging
import os
from collections.abc import Mapping
from typing import Any

from fallow.api.campaigns import watching
from fallow.api.clusters import remote
from fallow.clusters.base import Finding
from fallow.clusters.kinds import open_scheduler
from fallow.engine.state import BundleState, ClusterState
from fallow.formats.site import read_site, site_file
from fallow.live.manner import manner_of
from fallow.live.probe import try_a_job
from fallow.live.sensors.watch import check_sensor
from fallow.model.campaign import LOCAL, cluster_name
from fallow.model.cluster import ClusterUnavailable, LoginNeeded
from fallow.model.errors import InputError
from fallow.model.plugins import anchored
from fallow.model.sensor import reference_of
from fallow.model.settings import CLUSTER_KEYS, Site, parse_setting
from fallow.policies.harvest import make_harvest_policy
from fallow.store import campaigns, journal
from fallow.store import clusters as stored
from fallow.store.home import Home

log = logging.getLogger("fallow")

# These decide where jobs land, so a change of one has the cluster looked at again.
_TARGET_KEYS = {"partition", "qos", "account", "options", "allow_non_preemptible", "slurm_conf", "ssh"}


def add_cluster(name: str, kind: str | None = None, settings: Mapping[str, object] | None = None) -> dict[str, Any]:
    """Store a cluster, with what could be found out about it, and return its settings.

    A target whose jobs are not preemptible is refused, unless `allow_non_preemptible` is set.
    """
    home = Home.find()
    if stored.check_cluster_name(name) in stored.names(home)[1:]:
        raise InputError(
            f"there is a cluster called {name!r}", "change it with `fallow cluster set`, or remove it first"
        )
    kind = kind or (LOCAL if name == LOCAL else "slurm")
    if name == LOCAL and (kind != LOCAL or "ssh" in (settings or {})):
        raise InputError("the name 'local' stands for this machine", "choose another")
    return _store(home, name, {"kind": anchored(kind), **(settings or {})}, discovers=True)


def set_cluster(name: str, settings: Mapping[str, object]) -> dict[str, Any]:
    """Change settings; an empty value puts one back to its default. A running driver picks them up."""
    home = Home.find()
    if "kind" in settings:
        raise InputError("a cluster's kind cannot change", "add another cluster")
    before = stored.read_written(home, name)
    if "ssh" in settings and bool(settings["ssh"]) != ("ssh" in before):
        raise InputError("a cluster cannot move between this machine and ssh", "add another cluster")
    if "sensor" in settings and str(settings["sensor"]).partition(":")[0] != before.get("sensor", "").partition(":")[0]:
        # They were in the old sensor's unit.
        before = {key: value for key, value in before.items() if key not in ("sensor_reference", "sensor_lag")}
    written = {**before, **settings}
    for key in settings:
        if settings[key] == "" and key in CLUSTER_KEYS:
            del written[key]
    return _store(home, name, written, discovers=bool(settings.keys() & _TARGET_KEYS))


def _store(home: Home, name: str, settings: Mapping[str, object], *, discovers: bool) -> dict[str, Any]:
    written: dict[str, Any] = {}
    for key, value in settings.items():
        parsed = parse_setting(key, os.fspath(value) if isinstance(value, os.PathLike) else value, CLUSTER_KEYS)[1]
        # Durations are kept as they were written.
        written[key] = str(value) if isinstance(parsed, float) and key != "sensor_reference" else parsed
    if written.get("folder"):
        if "ssh" not in written:
            written["folder"] = os.path.abspath(os.path.expanduser(os.path.expandvars(written["folder"])))
        if "\\" in written["folder"] or not written["folder"].isprintable():
            raise InputError(
                "jobs cannot write to a folder with such a name", "choose a plainer one", path=written["folder"]
            )
    if written.get("controller"):
        written["controller"] = anchored(written["controller"])
        make_harvest_policy(written["controller"])
    fields = dict(parse_setting(key, value, CLUSTER_KEYS) for key, value in written.items())
    if "ssh" in written and written.get("driver") == "job":
        raise InputError("the driver cannot be a job on a cluster that is reached through ssh", "leave that out")
    site = Site() if "ssh" in written else read_site(site_file())
    scheduler = open_scheduler(stored.under_site(name, fields, site))
    if scheduler.settings.sensor not in ("", "none"):
        reference_of(scheduler.settings.sensor, scheduler.settings.sensor_reference)
    if discovers:
        try:
            if "ssh" in written:
                remote.connect(home, scheduler)
                scheduler = open_scheduler(stored.under_site(name, fields, stored.remote_site(home, name)))
            written |= scheduler.discover()
        except ClusterUnavailable as error:
            if not scheduler.settings.allow_non_preemptible:
                if isinstance(error, LoginNeeded):
                    raise InputError(
                        str(error).rpartition("; ")[0], "add it from a terminal, where ssh can ask"
                    ) from None
                remedy = "try again where and when it answers, or add it unchecked with --allow-non-preemptible"
                raise InputError(str(error), remedy) from None
            log.warning("%s; the cluster is stored unchecked", error)
    home.prepare()
    stored.write(home, name, written)
    return written


def list_clusters() -> dict[str, dict[str, Any]]:
    """Each cluster's settings, as written, by name."""
    home = Home.find()
    return {name: stored.read_written(home, name) for name in stored.names(home)}


def check_cluster(
    name: str, *, timeout_s: float = 120.0, submits: bool = True, may_prompt: bool = True
) -> list[Finding]:
    """Read the cluster's configuration and, with `submits`, run one small job there."""
    home, site = Home.find(), read_site(site_file())
    scheduler = open_scheduler(stored.read(home, name, site))
    findings = []
    try:
        if scheduler.settings.ssh:
            findings.append(remote.connect(home, scheduler, may_prompt=may_prompt))
            site = stored.remote_site(home, name)
        findings += scheduler.inspect()
        if site.stop is not None:
            findings.append(Finding("problem", "site", f"the operator has stopped fallow: {site.stop}"))
        if submits and all(finding.level != "problem" for finding in findings):
            home.prepare()
            findings += try_a_job(home, scheduler, site, timeout_s, log.info)
        # A remote site's defaults may have arrived just now.
        findings += check_sensor(stored.read(home, name, site), manner_of(home, scheduler, site, None))
    except ClusterUnavailable as error:
        findings.append(
            Finding("problem", "ssh" if scheduler.settings.ssh and not findings else "scheduler", str(error))
        )
    return findings


def remove_cluster(name: str) -> None:
    """Forget a cluster that nothing uses. For `local`, this puts its settings back."""
    home = Home.find()
    path = stored.path_of(home, name)
    if name != LOCAL:
        for status in watching.statuses_in(home):
            places = campaigns.read_spec(home.campaigns / status.name).terms.all_clusters
            if not status.has_ended and name in map(cluster_name, places):
                remedy = "cancel that, or move it with `fallow resume --cluster`"
                raise InputError(f"the campaign {status.name!r} uses the cluster {name!r}", remedy)
        entries = journal.load(home).entries.values()
        # Jobs that are out of reach leave by themselves, and a cluster that is gone for good must not stay for ever.
        is_remote = "ssh" in stored.read_written(home, name)
        lost = {it.name for it in entries if isinstance(it, ClusterState) and it.poll_errors and is_remote}
        with_jobs = {entry.cluster for entry in entries if isinstance(entry, BundleState)} - lost
        if name in map(cluster_name, with_jobs):
            raise InputError(f"fallow still has jobs on {name!r}", "run `fallow tick` until they are gone")
    path.unlink(missing_ok=True)
