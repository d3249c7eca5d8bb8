"""Clusters that are reached through ssh: logging in, and what a user's commands do there."""

import logging
import os
import sys
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from fallow.clusters.base import Finding, Scheduler
from fallow.clusters.exchange import Remove
from fallow.clusters.kinds import open_scheduler
from fallow.formats.site import read_site, site_file
from fallow.live.remote.site import folders_to_try, look_around
from fallow.model.campaign import Recipe, cluster_name
from fallow.model.cluster import LoginNeeded
from fallow.model.errors import FallowError, InputError
from fallow.model.settings import ClusterSettings, Site
from fallow.model.task_maker import inside
from fallow.store import campaigns, clusters, requests
from fallow.store.home import Home
from fallow.store.requests import Request

if TYPE_CHECKING:
    from fallow.clusters.ssh.client import Ssh
    from fallow.clusters.ssh.exchange import SshExchange

log = logging.getLogger("fallow")


def log_in(name: str) -> bool:
    """Open the cluster's shared connection, with ssh's own prompts. False if one was open, which is then used."""
    from fallow.api import driving
    from fallow.api.campaigns import watching

    home = Home.find()
    is_new = _ssh_to(home, name).log_in()
    for status in watching.statuses_in(home):
        spec = campaigns.read_spec(home.campaigns / status.name)
        if status.state in ("running", "waiting") and name in map(cluster_name, spec.terms.all_clusters):
            # It changes nothing, but ends the driver's pause.
            requests.send(home, Request("revise", spec.name, spec.id))
            driving.ensure_driver(home, spec)
    return is_new


def log_out(name: str) -> bool:
    """Close the cluster's shared connection. False if there is none, or it is the user's own."""
    return _ssh_to(Home.find(), name).log_out()


def _ssh_to(home: Home, name: str) -> "Ssh":
    settings = clusters.read(home, clusters.check_cluster_name(name), read_site(site_file()))
    if not settings.ssh:
        raise InputError(f"the cluster {name!r} is not reached through ssh", "it needs no login")
    return _ssh_of(settings)


def _ssh_of(settings: ClusterSettings) -> "Ssh":
    from fallow.clusters.ssh.exchange import ssh_of

    return ssh_of(settings)


def _exchange_of(scheduler: Scheduler) -> "SshExchange":
    from fallow.clusters.ssh.exchange import SshExchange

    assert isinstance(scheduler.exchange, SshExchange)
    return scheduler.exchange


def allow_another_try(settings: ClusterSettings) -> None:
    """A refused login stops the driver's tries. A command of the user's, who may have mended it, earns one more."""
    if settings.ssh:
        _ssh_of(settings).allow_another_try()


def connect(home: Home, scheduler: Scheduler, *, may_prompt: bool = True) -> Finding:
    """Reach the host, letting ssh ask if there is someone to answer. Raises ClusterUnavailable."""
    ssh = _ssh_of(scheduler.settings)
    ssh.allow_another_try()
    home.prepare()
    try:
        look_around(home, scheduler)
    except LoginNeeded:
        can_ask = (sys.stdin is not None and sys.stdin.isatty()) or os.environ.get("SSH_ASKPASS_REQUIRE") == "force"
        if not (may_prompt and can_ask):
            raise
        ssh.log_in()
        look_around(home, scheduler)
    there = _exchange_of(scheduler).surroundings
    assert there is not None
    return Finding("ok", "ssh", f"{ssh.host} is {there.host}, where you are {there.user}")


def note_on_folder(scheduler: Scheduler, recipe: Recipe) -> str:
    """Where the tasks will run, if a user might expect otherwise."""
    name = scheduler.settings.name
    # A JDL says where its tasks run, and inputs always go to the campaign's own folder.
    is_settled = recipe.only_on(name).folder or recipe.cigri_number is not None or recipe.inputs
    if not scheduler.settings.ssh or is_settled:
        return ""
    folder = _exchange_of(scheduler).call("likeliest_folder", candidates=folders_to_try(recipe))
    if folder is not None:
        return "" if folder == recipe.folder else f"on {name}, tasks run in {folder}"
    return (
        f"{name} has no folder {recipe.folder} that you can write, so tasks there run in an empty one; "
        f"send them files with --input, or name a folder with --on {name}:folder=PATH"
    )


def check_inputs(folder: str, names: Iterable[str]) -> None:
    for name in names:
        if inside(folder, name) is None or os.path.isabs(name):
            cause = f"the input {name!r} would not be found under that name on another machine"
            raise InputError(cause, "name it from the campaign's folder, without `..`; a link to it will do")
        if inside(folder, name) == ".":
            raise InputError("the campaign's whole folder cannot be an input", "name the files or folders in it")
        if not os.path.exists(os.path.join(folder, name)):
            raise InputError(f"the input {name!r} does not exist", "check --input")


def remove_folders(home: Home, folders: Iterable[str]) -> None:
    """Each is `CLUSTER:PATH`. A cluster that is gone for good must not keep a campaign here, so failures only warn."""
    by_cluster: dict[str, list[str]] = defaultdict(list)
    for name, _, path in (folder.partition(":") for folder in folders):
        by_cluster[name].append(path)
    for name, paths in by_cluster.items():
        try:
            settings = clusters.read(home, name, Site())
            if not settings.ssh:
                raise InputError("the name now stands for a cluster of this machine")
            errors = [reply.error for reply in open_scheduler(settings).exchange.perform(list(map(Remove, paths)))]
        except FallowError as error:
            errors = [str(error)]
        if any(errors):
            log.warning("%s stays on %s: %s", ", ".join(paths), name, next(filter(None, errors)))
