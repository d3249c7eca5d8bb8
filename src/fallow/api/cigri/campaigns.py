"""Submit, show and steer campaigns as CiGri does."""

import itertools
import logging
import math
import os
from collections import Counter

from fallow.api.campaigns import accepting, events, steering, watching
from fallow.api.campaigns.jdl import translated
from fallow.api.cigri.shapes import Document, accepted, cluster_numbers, links, numbered_campaigns, spec_of, user_name
from fallow.engine.state import BundleState, CampaignState, GrantPage
from fallow.formats.jdl import Jdl, parameter_lines, parse_ruby_json, with_unique_names
from fallow.formats.parameters import from_values
from fallow.formats.site import read_site, site_file
from fallow.model.campaign import CampaignSpec, cluster_name
from fallow.model.errors import InputError, placed_at
from fallow.model.status import CampaignStatus
from fallow.runner.worklist import EPILOGUE
from fallow.store import cigri, journal
from fallow.store.home import Home
from fallow.store.task_list import TaskList

log = logging.getLogger("fallow")

_STATES = {"running": "in_treatment", "waiting": "in_treatment", "done": "terminated", "failed": "terminated"}


def submit(text: str, source: str = "the description", folder: str | None = None, *, base: str = "") -> Document:
    """`text` is a JDL. Keys without effect are listed under "warnings", which CiGri does not have."""
    home, site, warnings = Home.find(), read_site(site_file()), list[str]()
    jdl = Jdl(text, source, folder or os.getcwd(), warnings.append)
    with translated(home, {"jdl": jdl}, site, warnings.append) as given:
        spec = accepting.accept(home, given, site, warnings.append)
    status = steering.hand_over(home, spec, "resume")
    return _summary(home, spec, status, base) | {"warnings": warnings}


def add_tasks(number: int, text: str, source: str = "the tasks", *, base: str = "") -> Document:
    """`text` is a JSON array of parameter lines. A campaign that has ended goes on, and a paused one stays so."""
    home, spec = Home.find(), spec_of(number)
    with placed_at(source):
        added = parameter_lines(parse_ruby_json(text, source))
    if watching.status_in(home, spec.name).state == "cancelled":
        raise InputError(f"campaign {number} is cancelled", f"first run `griddel -r {number}`")
    stored = ((None, row[0]) for row in TaskList(home.campaigns / spec.name, spec.parts).rows())
    lines = (line for _, line in with_unique_names(itertools.chain(stored, added), source))
    spec = accepting.revise(home, spec.name, {}, read_site(site_file()), log.warning, from_values(lines))
    return _summary(home, spec, steering.hand_over(home, spec, "revise"), base)


def unfinished(*, base: str = "") -> Document:
    home = Home.find()
    pairs = ((spec, watching.status_in(home, spec.name)) for spec in numbered_campaigns(home).values())
    items = [_summary(home, spec, status, base) for spec, status in pairs if not status.has_ended]
    return {"items": items, "total": len(items), "links": links(base, self="/campaigns", parent="/")}


def campaign(number: int, *, base: str = "") -> Document:
    home, spec = Home.find(), spec_of(number)
    status, entries = watching.status_in(home, spec.name), journal.latest(home)
    state = _saved_state(home, spec)
    held: Counter[tuple[str, bool]] = Counter()
    for page in (entry for entry in entries.values() if isinstance(entry, GrantPage)):
        bundle = entries[f"bundle/{page.bundle}"]
        assert isinstance(bundle, BundleState)
        own = (grant for grant in page.grants.values() if grant.campaign == spec.id and grant.task != EPILOGUE)
        held.update((bundle.cluster, grant.started_s is not None) for grant in own)
    clusters = {}
    for place in spec.terms.clusters:
        name, there = cluster_name(place), spec.terms.only_on(place)
        is_closed = status.has_ended and name not in (*state.epilogues_due, *state.epilogues_failed)
        clusters[str(cluster_numbers().get(name, 0))] = {
            "cluster_name": name,
            "active_jobs": held[place, True],
            "queued_jobs": held[place, False],
            "prologue_ok": there.prologue_id is None or there.prologue_id in state.prologues_done,
            "epilogue_ok": not there.has_epilogue or is_closed,
        }
    return _summary(home, spec, status, base) | {"clusters": clusters}


def stats(number: int) -> Document:
    """Times are in seconds, and the throughput in tasks a second. The deviation is that of a fitted lognormal."""
    home, spec = Home.find(), spec_of(number)
    status, usage = watching.status_in(home, spec.name), _saved_state(home, spec).usage
    ended = status.tasks.done + status.tasks.failed
    mean_s = usage.total_s / usage.count if usage.count else None
    return {
        "average_jobs_duration": mean_s,
        "stddev_jobs_duration": mean_s and mean_s * math.sqrt(math.expm1(usage.scatter_time / usage.count)),
        "jobs_throughput": status.tasks_per_s,
        "remaining_time": 0.0 if status.has_ended else status.time_left_s,
        "failures_rate": status.tasks.failed / max(ended, 1),
        "resubmit_rate": status.preemptions / max(ended + status.preemptions, 1),
    }


def description(number: int) -> Document:
    """The JDL as it was submitted, without its `params`."""
    spec_of(number)
    return cigri.read_description(Home.find(), number)


def update(number: int, *, name: str | None = None, state: str | None = None, base: str = "") -> Document:
    actions = {"in_treatment": resume, "paused": pause, "cancelled": cancel}
    if state is not None and state not in actions:
        raise InputError(f"a campaign cannot be made {state!r}", f"choose from {', '.join(actions)}")
    if name is not None:
        cigri.write_description(Home.find(), number, description(number) | {"name": name})
    if state is not None:
        actions[state](number)
    return campaign(number, base=base)


def pause(number: int) -> Document:
    steering.pause(spec_of(number).name)
    return accepted(f"Campaign {number} paused")


def resume(number: int) -> Document:
    steering.resume(spec_of(number).name)
    return accepted(f"Campaign {number} resumed")


def cancel(number: int) -> Document:
    steering.cancel(spec_of(number).name)
    return accepted(f"Campaign {number} cancelled")


def purge(number: int) -> Document:
    steering.remove(spec_of(number).name)
    return accepted(f"Campaign {number} purged")


def _saved_state(home: Home, spec: CampaignSpec) -> CampaignState:
    saved = journal.latest(home).get(f"campaign/{spec.id}")
    return saved if isinstance(saved, CampaignState) else CampaignState(id=spec.id, name=spec.name, terms=spec.terms)


def _summary(home: Home, spec: CampaignSpec, status: CampaignStatus, base: str) -> Document:
    number = spec.recipe.cigri_number or 0
    path = f"/campaigns/{number}"
    return {
        "id": number,
        "name": str(cigri.read_description(home, number).get("name", spec.name)),
        "fallow_name": spec.name,
        "user": user_name(),
        "state": _STATES.get(status.state, status.state),
        "has_events": any(event.is_open for event in events.events_of(home, [status])),
        "submission_time": int(spec.submitted),
        "total_jobs": status.tasks.total,
        "finished_jobs": status.tasks.done,
        "links": links(base, self=path, parent="/campaigns", collection=f"{path}/jobs", item=f"{path}/jdl"),
    }
