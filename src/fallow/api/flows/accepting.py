"""Store a workflow as a campaign, or bring the campaign of an earlier run in line with it.

While its tasks and their files stay as they were, the campaign goes on under a new revision. Otherwise it is stopped,
and a successor with a new id takes over its name, its folder and the results that still stand.
"""

import itertools
import os
import time
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from fallow.api.campaigns import accepting, drafting
from fallow.api.campaigns.drafting import Given, Warn
from fallow.api.campaigns.following import Follower
from fallow.api.flows.review import Review, review
from fallow.engine.state import CampaignState, GrantPage, Kept
from fallow.formats.flows.fan_out import Expanded
from fallow.formats.parameters import WHOLE
from fallow.model.campaign import CampaignSpec, FlowSpec, Terms, cluster_name
from fallow.model.errors import InputError
from fallow.model.settings import Site
from fallow.runner.records import Record
from fallow.store import campaigns, drafts, files, flows, journal, requests
from fallow.store.flows import StoredFlow
from fallow.store.home import Home
from fallow.store.requests import Request
from fallow.store.results import open_results
from fallow.store.task_list import write_part

_REST_LOOK_S = 0.5


@dataclass(frozen=True)
class Proposal:
    """A workflow that has passed every check, and is not stored yet."""

    now: Expanded
    spec: CampaignSpec  # without its tasks
    before: CampaignSpec | None
    stored: StoredFlow | None
    review: Review


def propose(home: Home, now: Expanded, given: Given, site: Site, warn: Warn) -> Proposal:
    name, before = _name_and_predecessor(home, now, given.get("name"))
    # A workflow's deadline is its scheduler's concern, and not a term of the campaign.
    of_campaign = {key: value for key, value in given.items() if key != "deadline"}
    terms = drafting.draft_terms(home, of_campaign, before.terms if before else None, site)
    _check_clusters(home, now, terms, site, warn)
    recipe = drafting.draft_recipe({**given, "folder": now.folder}, (WHOLE,))
    flow = before.flow if before and before.flow else FlowSpec()
    spec = CampaignSpec(
        id=files.unique_name(),
        name=name,
        revision=before.revision + 1 if before else 1,
        submitted=time.time(),
        recipe=replace(recipe, columns=("command", "task")),
        terms=terms,
        parts=(),
        driver=accepting.driver_mode(home, given, terms.clusters, site, before.driver if before else "process"),
        flow=FlowSpec(
            file=flow.file,
            source=_source_of(now),
            scheduler=given.get("scheduler", flow.scheduler),
            deadline=given.get("deadline"),
        ),
    )
    stored = flows.read_flow(home.campaigns / name, flow.file) if before else None
    results = _successes(home, before, stored) if before and stored else {}
    return Proposal(now, spec, before, stored, review(now, stored, results))


def accept(home: Home, now: Expanded, given: Given, site: Site, warn: Warn) -> tuple[CampaignSpec, Review]:
    home.prepare()
    while True:
        proposal = propose(home, now, given, site, warn)
        before = proposal.before
        if before is None:
            spec = _store_first(home, proposal)
        elif not proposal.review.has_changed:
            spec = _store_revision(home, proposal, before)
        elif _is_at_rest(home, before):
            spec = _store_successor(home, proposal, before)
        else:
            warn(f"the workflow has changed, so the run of {before.name} that is under way is stopped first")
            _bring_to_rest(home, before)
            continue
        # None: the same command, started elsewhere, got there first.
        if spec is not None:
            return spec, proposal.review


def _source_of(now: Expanded) -> str:
    """What tells this workflow from others, when it has no name."""
    file = now.flow.file
    return os.path.realpath(file.path) if file and os.path.isfile(file.path) else f"{now.folder}:{now.graph.name}"


def _name_and_predecessor(home: Home, now: Expanded, name: str | None) -> tuple[str, CampaignSpec | None]:
    known = campaigns.names(home)
    if name is None:
        specs = [spec for it in known if (spec := _spec_if_sound(home.campaigns / it))]
        if own := [spec for spec in specs if spec.flow and spec.flow.source == _source_of(now)]:
            latest = max(own, key=lambda spec: spec.submitted)
            if latest.recipe.folder == now.folder:
                return latest.name, latest
        stem = now.graph.name.replace("/", "-").lstrip(".- ") or "flow"
        numbered = (f"{stem}-{number}" for number in itertools.count(2))
        name = next(it for it in itertools.chain([stem], numbered) if it not in known)
    if campaigns.check_name(name) not in known:
        return name, None
    before = campaigns.read_spec(home.campaigns / name)
    if before.flow is None:
        raise InputError(f"{name!r} is a campaign, not a workflow", accepting.NEW_NAME)
    if os.path.realpath(before.recipe.folder) != os.path.realpath(now.folder):
        raise InputError(f"the workflow {name!r} runs in another folder ({before.recipe.folder})", accepting.NEW_NAME)
    return name, before


def _spec_if_sound(folder: Path) -> CampaignSpec | None:
    try:
        return campaigns.read_spec(folder)
    except InputError:
        return None


def _check_clusters(home: Home, now: Expanded, terms: Terms, site: Site, warn: Warn) -> None:
    views = drafting.check_fit(home, terms, site, warn)
    if len(views) < len(terms.clusters):
        return
    nodes = [node for view in views.values() for node in view.nodes]
    for needs, task in {recipe.needs: task for task, recipe in enumerate(now.recipes)}.items():
        size = max(needs.cores, terms.cores), max(needs.memory_bytes, terms.memory_bytes), max(needs.gpus, terms.gpus)
        if not any(node.could_hold(*size) for node in nodes):
            key = "gpus" if needs.gpus else "memory" if any(node.cores >= size[0] for node in nodes) else "cores"
            where, needed = ", ".join(map(cluster_name, terms.clusters)), drafting.size_in_words(*size)
            cause = f"task {now.recipes[task].name!r} needs {needed}, more than any node of {where}"
            raise now.fault(task, key, cause, "ask for less, or choose another --cluster")


def _successes(home: Home, spec: CampaignSpec, stored: StoredFlow) -> dict[int, Record]:
    """Each task's latest success, among those carried over and those since."""
    _, reader = open_results(home, home.campaigns / spec.name, spec.id)
    try:
        attempts = itertools.chain(stored.carried, (record for _, record in reader.records_from()))
        return {attempt["task"]: attempt for attempt in attempts if attempt["outcome"] == "done"}
    finally:
        reader.close()


def _is_at_rest(home: Home, spec: CampaignSpec) -> bool:
    """Nothing of it runs or will, and no runner has files of it that it may yet copy to the folder."""
    entries = journal.latest(home)
    state = entries.get(f"campaign/{spec.id}")
    if not isinstance(state, CampaignState) or requests.is_waiting_for(home, spec.name):
        return False
    is_over = state.paused_by is not None or state.done + state.failed + state.barred == state.total
    return is_over and not any(
        (isinstance(entry, Kept) and entry.campaign == spec.id and f"bundle/{entry.bundle}" in entries)
        or (isinstance(entry, GrantPage) and any(grant.campaign == spec.id for grant in entry.grants.values()))
        for entry in entries.values()
    )


def _bring_to_rest(home: Home, spec: CampaignSpec) -> None:
    requests.send(home, Request("interrupt", spec.name, spec.id))
    while True:
        Follower(home, spec, None, None).run()
        if _is_at_rest(home, spec):
            return
        time.sleep(_REST_LOOK_S)


def _with_tasks(folder: Path, proposal: Proposal, output_folders: list[str]) -> CampaignSpec:
    recipes, found, spec = proposal.now.recipes, proposal.review, proposal.spec
    part = write_part(folder, (((recipe.command, recipe.name), None) for recipe in recipes))
    file = flows.write_flow(folder, StoredFlow(recipes, found.stamps, found.carried, output_folders))
    assert part is not None and spec.flow is not None
    return replace(spec, parts=(part,), flow=replace(spec.flow, file=file))


def _store_first(home: Home, proposal: Proposal) -> CampaignSpec | None:
    with drafts.folder_in(home.campaigns) as draft:
        spec = _with_tasks(draft, proposal, [])
        return spec if accepting.claim(draft, home.campaigns / spec.name, spec) else None


def _store_revision(home: Home, proposal: Proposal, before: CampaignSpec) -> CampaignSpec | None:
    spec = replace(proposal.spec, id=before.id, submitted=before.submitted, parts=before.parts)
    assert proposal.stored is not None and spec.flow is not None
    if proposal.now.recipes != proposal.stored.recipes:
        file = flows.write_flow(home.campaigns / spec.name, replace(proposal.stored, recipes=proposal.now.recipes))
        spec = replace(spec, flow=replace(spec.flow, file=file))
    return before if replace(spec, revision=before.revision) == before else _put_in_place(home, spec, before)


def _store_successor(home: Home, proposal: Proposal, before: CampaignSpec) -> CampaignSpec | None:
    output_folders = journal.results_of(journal.latest(home), before.id).output_folders
    return _put_in_place(home, _with_tasks(home.campaigns / before.name, proposal, output_folders), before)


def _put_in_place(home: Home, spec: CampaignSpec, before: CampaignSpec) -> CampaignSpec | None:
    def files_of(it: CampaignSpec) -> set[str]:
        return {*(part.file for part in it.parts), *([it.flow.file] if it.flow else [])}

    folder = home.campaigns / spec.name
    is_stored = campaigns.write_spec(folder, spec)
    for name in files_of(before) - files_of(spec) if is_stored else files_of(spec) - files_of(before):
        (folder / name).unlink(missing_ok=True)
    return spec if is_stored else None
