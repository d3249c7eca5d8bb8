"""Store a new campaign, or a new revision of one. Once this returns, the work cannot be lost."""

import itertools
import os
import re
import time
from collections import deque
from pathlib import Path

from msgspec.structs import replace

from fallow.api.campaigns import drafting
from fallow.api.campaigns.drafting import Given, Warn
from fallow.formats.parameters import Parameters
from fallow.formats.task_sources import SOURCES, open_parameters
from fallow.model.campaign import CampaignSpec, TaskPart, host_of
from fallow.model.errors import InputError
from fallow.model.settings import Site
from fallow.store import campaigns, clusters, drafts, files
from fallow.store.home import Home
from fallow.store.task_list import TaskList, write_part

NEW_NAME = "give another --name, or first run `fallow remove` on this one"
# What a task does. Options that were left out count as unchanged.
_FIXED = {"command": "command", "stdout": "stdout", "output": "outputs", "size": "size", "size_of": "size_of"}


def accept(home: Home, given: Given, site: Site, warn: Warn) -> CampaignSpec:
    name = given.get("name")
    if name is not None and campaigns.check_name(name) in campaigns.names(home):
        return revise(home, name, given, site, warn)
    terms = drafting.draft_terms(home, given, None, site)
    parameters = require(open_parameters(given, drafting.columns_in_use(given)))
    recipe = drafting.draft_recipe(given, parameters.columns)
    maker = drafting.maker_for(recipe, warn)
    drafting.check_fit(home, terms, site, warn, recipe)
    driver = driver_mode(home, given, terms.clusters, site, "process")
    home.prepare()
    with drafts.folder_in(home.campaigns) as draft:
        part = write_part(draft, drafting.with_hints(drafting.checked_rows(parameters, maker), maker, parameters.path))
        # CiGri's campaigns may begin empty, and be added to later.
        if part is None and recipe.cigri_number is None:
            raise no_tasks(parameters.path)
        parts = () if part is None else (part,)
        spec = CampaignSpec(
            id=files.unique_name(),
            name="",
            revision=1,
            submitted=time.time(),
            recipe=recipe,
            terms=terms,
            parts=parts,
            driver=driver,
        )
        for candidate in [name] if name is not None else given.get("names_to_try") or _free_names(home, recipe.command):
            if claim(draft, home.campaigns / candidate, replace(spec, name=candidate)):
                return replace(spec, name=candidate)
        # The same command, started twice at once: the other got there first, and this one joins it.
        stored = Parameters(parameters.columns, ((None, row) for row in TaskList(draft, parts).rows()), parameters.path)
        return revise(home, str(name), given, site, warn, stored)


def require(parameters: Parameters | None) -> Parameters:
    if parameters is None:
        raise no_tasks(None)
    return parameters


def no_tasks(path: str | None) -> InputError:
    return InputError("there are no tasks", "give some with --params, --table, --range or --product", path=path)


def _free_names(home: Home, command: str | None) -> "itertools.filterfalse[str]":
    program = next((word for word in (command or "").split() if "=" not in word), "commands")
    stem = re.sub(r"[^\w.+-]", "", os.path.basename(program)).lstrip(".-")[:30] or "tasks"
    return itertools.filterfalse(set(campaigns.names(home)).__contains__, (f"{stem}-{n}" for n in itertools.count(1)))


def claim(draft: Path, folder: Path, spec: CampaignSpec) -> bool:
    """The rename is what takes the name: it fails on a folder that holds anything."""
    (draft / "spec.1").unlink(missing_ok=True)
    campaigns.write_spec(draft, spec)
    try:
        draft.rename(folder)
    except OSError:
        if not folder.is_dir():
            raise
        return False
    files.sync_folder(folder.parent)
    return True


def driver_mode(home: Home, given: Given, places: tuple[str, ...], site: Site, before: str) -> str:
    batch = [clusters.read(home, place, site) for place in places if not host_of(place)]
    batch = [settings for settings in batch if not settings.ssh or settings.driver == "tick"]
    mode: str = given.get("driver") or next((it.driver for it in batch if it.driver != "process"), before)
    if mode == "job" and (len(batch) < len(places) or any(it.ssh for it in batch)):
        if "driver" not in given:
            return "process"
        raise InputError(
            "a driver in a job cannot run tasks on this machine, or use your ssh",
            "give only batch clusters of this machine",
            path="--driver",
        )
    return mode


def revise(
    home: Home, name: str, given: Given, site: Site, warn: Warn, parameters: Parameters | None = None
) -> CampaignSpec:
    """Apply new terms and added tasks. Anything that would change what a task does is refused."""
    folder = campaigns.folder_of(home, name)
    before = campaigns.read_spec(folder)
    recipe = before.recipe
    refuse_other_work(before, given)
    here = os.path.abspath(given.get("folder") or os.getcwd())
    if "command" in given and here != recipe.folder:
        warn(f"the tasks of {name} go on running in {recipe.folder}, where it was first submitted")
    terms = drafting.draft_terms(home, given, before.terms, site)
    if terms != before.terms:
        drafting.check_fit(home, terms, site, warn)
    spec = replace(
        before,
        recipe=drafting.amend_recipe(recipe, given),
        terms=terms,
        driver=driver_mode(home, given, terms.clusters, site, before.driver),
    )
    fixed = {option: value for option, field in _FIXED.items() if (value := getattr(recipe, field))}
    fixed["on"] = {cluster: {"command": own.command} for cluster, own in spec.recipe.by_cluster.items()}
    if (spec.recipe.by_cluster, spec.recipe.inputs) != (recipe.by_cluster, recipe.inputs):
        # Inputs and a cluster's own command may be added later, so the stored rows must suit them too.
        stored = Parameters(recipe.columns, ((None, row) for row in TaskList(folder, spec.parts).rows()), None)
        deque(drafting.checked_rows(stored, drafting.maker_for(spec.recipe, lambda _: None)), maxlen=0)
    parameters = parameters or open_parameters(given, drafting.columns_in_use(fixed))
    if parameters is not None and (part := _added_part(folder, spec, parameters)) is not None:
        spec = replace(spec, parts=(*spec.parts, part))
    if spec == before:
        return spec
    spec = replace(spec, revision=before.revision + 1)
    if campaigns.write_spec(folder, spec):
        return spec
    for part in spec.parts[len(before.parts) :]:
        (folder / part.file).unlink()
    theirs = campaigns.read_spec(folder)
    if (theirs.recipe, theirs.terms, theirs.total) != (spec.recipe, spec.terms, spec.total):
        raise InputError(f"the campaign {name!r} was changed from elsewhere just now", "run this command again")
    return theirs


def refuse_other_work(spec: CampaignSpec, given: Given) -> None:
    name, recipe = spec.name, spec.recipe
    if spec.flow is not None and "deadline" in given:
        raise InputError(
            f"{name!r} is a workflow, and only a campaign takes a deadline", "leave it out", path="--deadline"
        )
    if spec.flow is not None and given.keys() & {*_FIXED, *SOURCES}:
        raise InputError(f"{name!r} is a workflow", "edit its file and use `fallow flow run`, or give another --name")
    for option, field in _FIXED.items():
        is_left_out = option not in given and not (option == "command" and given.keys() & set(SOURCES))
        if not is_left_out and given.get(option) != getattr(recipe, field):
            had = getattr(recipe, field)
            shown = ", ".join(map(repr, had)) if isinstance(had, tuple) else repr(had)
            what = "command" if option == "command" else f"--{option.replace('_', '-')}"
            raise InputError(f"the campaign {name!r} has another {what} ({shown if had else 'none'})", NEW_NAME)


def _added_part(folder: Path, spec: CampaignSpec, parameters: Parameters) -> TaskPart | None:
    if parameters.columns != spec.recipe.columns:
        raise InputError(f"the campaign {spec.name!r} has other columns", NEW_NAME, path=parameters.path)
    maker = drafting.maker_for(spec.recipe, warn=lambda _: None)
    rows = drafting.checked_rows(parameters, maker)
    for task, stored in enumerate(TaskList(folder, spec.parts).rows(), start=1):
        line, row = next(rows, (None, None))
        if row is None:
            if task == 1 and parameters.path == "standard input":
                return None
            cause = f"the campaign {spec.name!r} has {spec.total:,} tasks, and here are only {task - 1:,}"
            raise InputError(cause, f"tasks can only be added; {NEW_NAME}", path=parameters.path)
        if list(row) != stored:
            cause = f"task {task} of the campaign {spec.name!r} was {' '.join(stored)[:80]!r}, and has changed"
            raise InputError(cause, f"add new tasks at the end, or {NEW_NAME}", path=parameters.path, line=line)
    return write_part(folder, drafting.with_hints(rows, maker, parameters.path))
