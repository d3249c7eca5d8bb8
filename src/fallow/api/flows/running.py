"""Run workflows. Once accepted, one is a campaign: `status`, `wait`, `pause`, `retry` and the rest take its name."""

import logging
import os
import time
from dataclasses import dataclass
from typing import Any

from fallow.api.campaigns import steering
from fallow.api.campaigns.drafting import Given
from fallow.api.campaigns.following import OnProgress
from fallow.api.campaigns.options import CampaignOptions
from fallow.api.flows import accepting
from fallow.formats.flows.fan_out import Expanded, expand
from fallow.formats.flows.reading import read_flow
from fallow.formats.flows.steps import Flow, PathLike
from fallow.formats.site import read_site, site_file
from fallow.model.campaign import CampaignSpec
from fallow.model.errors import InputError, placed_at, unknown_name
from fallow.model.flow_options import FLOW_OPTIONS
from fallow.model.moments import chosen_deadline
from fallow.model.settings import Parser
from fallow.model.status import CampaignStatus
from fallow.policies.workflow.choice import as_scheduler
from fallow.store.home import Home

log = logging.getLogger("fallow")


_OWN_CHECKS: dict[str, Parser] = {
    "scheduler": as_scheduler,
    "deadline": lambda value: chosen_deadline(str(value), time.time()),
}


@dataclass(frozen=True)
class PlannedTask:
    """A task of a workflow that would run."""

    id: int
    name: str
    command: str  # with its values written in
    reason: str  # why it has to run


def run_flow(flow: Flow | PathLike, *, on_progress: OnProgress | None = None, **options: Any) -> CampaignStatus:
    """Run what is outdated of a workflow or a TOML file, and return when it has ended or has paused itself.

    `options` are the flags of `fallow flow run`, such as `cluster="big"` or `deadline="2h"`. Ctrl-C stops the tasks
    and raises KeyboardInterrupt; the same call resumes.
    """
    home, spec, _ = accept_flow(flow, options)
    return steering.follow(home, spec, "retry", on_progress)


def submit_flow(flow: Flow | PathLike, **options: Any) -> CampaignStatus:
    """Like `run_flow`, but return as soon as a driver has taken it up."""
    home, spec, _ = accept_flow(flow, options)
    return steering.hand_over(home, spec, "retry")


def preview_flow(flow: Flow | PathLike, **options: Any) -> list[PlannedTask]:
    """The tasks that `run_flow` would run, each after those that it depends on. Stores and runs nothing."""
    now, given = _checked(flow, options)
    reasons = accepting.propose(Home.find(), now, given, read_site(site_file()), log.warning).review.reasons
    planned = (task for task in now.graph.order if task in reasons)
    return [PlannedTask(task + 1, now.recipes[task].name, now.recipes[task].command, reasons[task]) for task in planned]


def accept_flow(flow: Flow | PathLike, options: dict[str, Any]) -> tuple[Home, CampaignSpec, int]:
    """Also returns how many tasks have to run."""
    home = Home.find()
    spec, found = accepting.accept(home, *_checked(flow, options), read_site(site_file()), log.warning)
    return home, spec, len(found.reasons)


def _checked(source: Flow | PathLike, options: dict[str, Any]) -> tuple[Expanded, Given]:
    for option in options.keys() - {*FLOW_OPTIONS, *_OWN_CHECKS}:
        raise unknown_name("option", option, (*FLOW_OPTIONS, *_OWN_CHECKS))
    flow = source if isinstance(source, Flow) else read_flow(source)
    given = CampaignOptions(**{key: value for key, value in options.items() if key in FLOW_OPTIONS}).checked()
    for key, check in _OWN_CHECKS.items():
        with placed_at(f"--{key}"):
            if options.get(key) is not None and (value := check(options[key])) is not None:
                given[key] = value
    own = _own_options(flow)
    now = expand(flow)
    if not os.path.isdir(now.folder):
        raise InputError("the workflow's folder does not exist", "make it first", path=now.folder)
    now.refuse_missing_inputs()
    for task, recipe in enumerate(now.recipes if "deadline" in given else ()):
        if recipe.expect_s is None:
            cause = f"--deadline needs to know how long {recipe.step!r} takes"
            raise now.fault(task, "name", cause, 'add a guess, like expect = "10m"')
    return now, {**own, **given, "env": own.get("env", {}) | given.get("env", {})}


def _own_options(flow: Flow) -> Given:
    own: Given = {}
    for key in ("name", "env", "setup", "shell"):
        try:
            own |= CampaignOptions(**{key: getattr(flow, key)}).checked()
        except InputError as error:
            unplaced = InputError(f"{key}: {error.cause}", error.remedy)
            raise (flow.file.placed(unplaced, key) if flow.file else unplaced) from None
    # The workflow's own name is only a label: two folders may hold workflows of the same one.
    own.pop("name", None)
    return own
