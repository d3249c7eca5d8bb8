"""Start, steer and remove campaigns."""

import itertools
import logging
import time
from dataclasses import dataclass
from typing import Any, Literal

from fallow.api import driving
from fallow.api.campaigns import accepting, drafting, events, watching
from fallow.api.campaigns.following import Follower, OnProgress
from fallow.api.campaigns.jdl import translated
from fallow.api.campaigns.options import CampaignOptions
from fallow.api.clusters import remote
from fallow.clusters.base import Launch
from fallow.clusters.exchange import LocalExchange, Remove
from fallow.clusters.kinds import open_scheduler
from fallow.formats.site import read_site, site_file
from fallow.formats.task_sources import open_parameters
from fallow.live.manner import manner_of, runner_settings
from fallow.live.remote.site import look_around
from fallow.model.campaign import CampaignSpec, cluster_name
from fallow.model.errors import InputError, unknown_name
from fallow.model.harvest import Demand, HarvestObservation
from fallow.model.settings import Site
from fallow.model.status import CampaignStatus
from fallow.model.task_maker import TaskMaker
from fallow.policies.harvest.sizing import Room, bundle_for, task_bytes
from fallow.store import campaigns, clusters, journal, requests
from fallow.store.home import Home
from fallow.store.requests import Request

log = logging.getLogger("fallow")

# How long a command waits to see its effect. The request stands in any case.
_ANSWER_S = 10.0
_TAKE_UP_S = 3.0
_REVISABLE = (
    *("on", "input", "deadline"),
    *("cluster", "fallback", "cores", "gpus", "memory", "max_memory", "time", "expect", "retries", "slots"),
    *("priority", "weight", "max_core_hours", "max_output", "driver", "env", "setup", "shell", "refresh_env"),
    *("checkpoint", "checkpoint_time", "protect", "controller", "controller_parameters"),
)


def submit(options: CampaignOptions) -> CampaignStatus:
    """Store the campaign, see that a driver takes it up, and return. A name in use resumes that campaign."""
    return hand_over(*_accept(options), "resume")


def run(options: CampaignOptions, *, on_progress: OnProgress | None = None) -> CampaignStatus:
    """Like `submit`, but return when the campaign has ended or has paused itself.

    Ctrl-C stops its tasks, leaves it ready to be resumed, and raises KeyboardInterrupt.
    """
    return follow(*_accept(options), "resume", on_progress)


def follow(
    home: Home, spec: CampaignSpec, action: Literal["resume", "retry"], on_progress: OnProgress | None
) -> CampaignStatus:
    requests.send(home, Request(action, spec.name, spec.id))
    if spec.driver != "process":
        driving.ensure_driver(home, spec)
    return Follower(home, spec, on_progress, None).run()


def wait(name: str, *, timeout_s: float | None = None, on_progress: OnProgress | None = None) -> CampaignStatus:
    """Return when the campaign has ended or has paused itself, or after `timeout_s`. Starts a driver if none runs."""
    home = Home.find()
    return Follower(home, _spec(home, name), on_progress, timeout_s).watch()


def pause(name: str, *, now: bool = False) -> CampaignStatus:
    """Start no more tasks. With `now`, also stop the running ones, which will run again."""
    home = Home.find()
    return ask(home, _spec(home, name), "stop" if now else "pause")


def cancel(name: str) -> CampaignStatus:
    """Stop the running tasks and drop the waiting ones. Results are kept, and `resume` undoes it."""
    home = Home.find()
    return ask(home, _spec(home, name), "cancel")


def resume(name: str, **changes: Any) -> CampaignStatus:
    """Go on with a paused or cancelled campaign. `changes` are new resources, named as in CampaignOptions."""
    return _revise_and_ask(name, "resume", changes)


def retry(name: str, **changes: Any) -> CampaignStatus:
    """Like `resume`, and the failed tasks run again."""
    return _revise_and_ask(name, "retry", changes)


def set_priority(name: str, priority: int) -> CampaignStatus:
    """Among the user's campaigns, higher goes first. A paused campaign stays paused."""
    return _revise_and_ask(name, "revise", {"priority": priority})


def kill_task(name: str, task: int) -> CampaignStatus:
    """Stop one running task, which then counts as failed."""
    home = Home.find()
    return ask(home, _spec(home, name), "kill", task=task)


def remove(name: str) -> None:
    """Delete a campaign that has ended, with its records and captured output. Files that its tasks made stay."""
    home = Home.find()
    folder = campaigns.folder_of(home, name)
    spec = campaigns.read_spec(folder)
    status = watching.status_in(home, name)
    if not status.has_ended or requests.is_waiting_for(home, name):
        raise InputError(f"the campaign {name!r} has not ended", "wait for it, or cancel it first")
    outputs = journal.results_of(journal.load(home).entries, spec.id).output_folders
    remote.remove_folders(home, [path for path in outputs if not path.startswith("/")])
    for reply in LocalExchange().perform([Remove(path) for path in outputs if path.startswith("/")]):
        if reply.error:
            raise InputError(f"its output cannot be removed ({reply.error})", "mend that and try again")
    campaigns.remove(folder)


@dataclass(frozen=True)
class Preview:
    """What a campaign would run, as `--dry-run` shows it."""

    total: int
    commands: list[str]  # the first ones, as on the first cluster, with their values written in
    job_scripts: dict[str, str]  # by cluster: a bundle for one idle node


def preview(options: CampaignOptions, *, max_commands: int | None = 20) -> Preview:
    """Check the campaign as `submit` would, and show what would run. Stores and submits nothing."""
    home, site = Home.find(), read_site(site_file())
    with translated(home, options.checked(), site, log.warning, is_trial=True) as given:
        return _preview(home, given, site, max_commands)


def _preview(home: Home, given: drafting.Given, site: Site, most_commands: int | None) -> Preview:
    before = None
    if "name" in given and campaigns.check_name(given["name"]) in campaigns.names(home):
        before = _spec(home, given["name"])
        accepting.refuse_other_work(before, given)
    terms = drafting.draft_terms(home, given, None if before is None else before.terms, site)
    parameters = accepting.require(open_parameters(given, drafting.columns_in_use(given)))
    maker = drafting.maker_for(drafting.draft_recipe(given, parameters.columns), log.warning)
    views = drafting.check_fit(home, terms, site, log.warning)
    rows = drafting.with_hints(drafting.checked_rows(parameters, maker), maker, parameters.path)
    there = TaskMaker(maker.recipe.on(terms.clusters[0]))
    commands = [there.spelled_out(row) for row, _ in itertools.islice(rows, most_commands)]
    total = len(commands) + sum(1 for _ in rows)
    if not total and "jdl" not in given:
        raise accepting.no_tasks(parameters.path)
    scripts = {}
    for place, view in views.items():
        own = terms.on(place)
        cores = max(own.cores, view.rules.task_cores)
        demand = Demand("", total, cores, own.memory_bytes, own.max_memory_bytes, own.gpus, time_limit_s=own.time_s)
        most = min(total, terms.slots or total, terms.only_on(place).slots or total)
        scheduler = open_scheduler(clusters.read(home, place, site))
        look_around(home, scheduler)
        manner = manner_of(home, scheduler, site, None)
        seen = HarvestObservation(
            now_s=0, period_s=0, nodes=(), bundles=(), demands=(), rules=view.rules, limits=manner.limits
        )
        for node in view.nodes:
            room = Room(node.cores, node.memory_bytes, node.gpus, None)
            if slots := min(most, room.slots(demand, task_bytes(demand, node, seen))):
                request = bundle_for(demand, slots, node, room, seen)
                launch = Launch(
                    f"{home.tag_prefix(place)}example", request, manner.folder, runner_settings(scheduler, manner, site)
                )
                scripts[cluster_name(place)] = scheduler.job_script(launch)
                break
    return Preview(total, commands, scripts)


def _accept(options: CampaignOptions) -> tuple[Home, CampaignSpec]:
    home, site = Home.find(), read_site(site_file())
    with translated(home, options.checked(), site, log.warning) as given:
        return home, accepting.accept(home, given, site, log.warning)


def _spec(home: Home, name: str) -> CampaignSpec:
    return campaigns.read_spec(campaigns.folder_of(home, name))


def _revise_and_ask(name: str, action: Literal["resume", "retry", "revise"], changes: dict[str, Any]) -> CampaignStatus:
    for option in changes.keys() - _REVISABLE:
        raise unknown_name("option", option, _REVISABLE)
    home = Home.find()
    spec = accepting.revise(home, name, CampaignOptions(**changes).checked(), read_site(site_file()), log.warning)
    if action == "retry":
        events.forget_closed(home.campaigns / name)
    return ask(home, spec, action)


def hand_over(home: Home, spec: CampaignSpec, action: Literal["resume", "retry", "revise"]) -> CampaignStatus:
    """For work that was just accepted. It is safe already, so a driver that is still starting is no cause to warn."""
    return _send_and_watch(home, spec, action, _TAKE_UP_S)[0]


def ask(home: Home, spec: CampaignSpec, action: Any, task: int = 0) -> CampaignStatus:
    status, is_taken = _send_and_watch(home, spec, action, _ANSWER_S, task)
    if not is_taken:
        log.warning("the driver is slow to answer; the request is stored, and will be carried out")
    return status


def _send_and_watch(
    home: Home, spec: CampaignSpec, action: Any, answer_s: float, task: int = 0
) -> tuple[CampaignStatus, bool]:
    request = requests.send(home, Request(action, spec.name, spec.id, task))
    driving.ensure_driver(home, spec)
    deadline_s = time.monotonic() + answer_s
    while True:
        is_taken = not (home.requests / request).exists()
        status = watching.status_in(home, spec.name)
        is_stopping = (
            action in ("stop", "cancel") and status.driver is not None and (status.tasks.running or status.jobs)
        )
        if (is_taken and not is_stopping) or time.monotonic() > deadline_s:
            return status, is_taken
        time.sleep(0.02)
