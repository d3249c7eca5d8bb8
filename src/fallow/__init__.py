"""fallow puts a cluster's idle time to work, or to sleep.

The names in `__all__`, here, in `fallow.harvest` and in `fallow.simulation`, are the public API.
Every other module is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fallow.api.campaigns.events import Event, close_events, events
    from fallow.api.campaigns.history import AttemptRecord, attempts, cycles
    from fallow.api.campaigns.options import CampaignOptions
    from fallow.api.campaigns.results import output, results, tasks
    from fallow.api.campaigns.steering import (
        Preview,
        cancel,
        pause,
        preview,
        remove,
        resume,
        retry,
        run,
        set_priority,
        submit,
        wait,
    )
    from fallow.api.campaigns.watching import status, statuses
    from fallow.api.clusters.managing import add_cluster, check_cluster, list_clusters, remove_cluster, set_cluster
    from fallow.api.clusters.remote import log_in, log_out
    from fallow.api.deadlines.counting import progress
    from fallow.api.deadlines.options import DeadlineOptions
    from fallow.api.deadlines.pacing import deadline
    from fallow.api.deadlines.results import DeadlineResult
    from fallow.api.driving import start_driver, tick
    from fallow.api.flows.running import PlannedTask, preview_flow, run_flow, submit_flow
    from fallow.clusters.base import Finding
    from fallow.formats.flows.steps import Flow, Step
    from fallow.model.cycle import Cycle
    from fallow.model.deadline import DeadlineSample, RateObservation
    from fallow.model.errors import FallowError, InputError
    from fallow.model.status import CampaignStatus, FailureGroup, TaskCounts, TaskStatus

# Imported on first use, so that `fallow status` loads only what it needs.
_NAMES_BY_MODULE = {
    "api.campaigns.steering": (
        "Preview",
        "cancel",
        "pause",
        "preview",
        "remove",
        "resume",
        "retry",
        "run",
        "set_priority",
        "submit",
        "wait",
    ),
    "api.clusters.managing": ("add_cluster", "check_cluster", "list_clusters", "remove_cluster", "set_cluster"),
    "api.deadlines.counting": ("progress",),
    "api.deadlines.options": ("DeadlineOptions",),
    "api.deadlines.results": ("DeadlineResult",),
    "api.deadlines.pacing": ("deadline",),
    "model.deadline": ("DeadlineSample", "RateObservation"),
    "api.driving": ("start_driver", "tick"),
    "api.campaigns.events": ("Event", "close_events", "events"),
    "api.flows.running": ("PlannedTask", "preview_flow", "run_flow", "submit_flow"),
    "formats.flows.steps": ("Flow", "Step"),
    "api.campaigns.history": ("AttemptRecord", "attempts", "cycles"),
    "model.cycle": ("Cycle",),
    "api.campaigns.options": ("CampaignOptions",),
    "api.campaigns.results": ("output", "results", "tasks"),
    "api.campaigns.watching": ("status", "statuses"),
    "api.clusters.remote": ("log_in", "log_out"),
    "clusters.base": ("Finding",),
    "model.errors": ("FallowError", "InputError"),
    "model.status": ("CampaignStatus", "FailureGroup", "TaskCounts", "TaskStatus"),
}

__all__ = [
    "AttemptRecord",
    "CampaignOptions",
    "CampaignStatus",
    "Cycle",
    "DeadlineOptions",
    "DeadlineResult",
    "DeadlineSample",
    "Event",
    "FailureGroup",
    "FallowError",
    "Finding",
    "Flow",
    "InputError",
    "PlannedTask",
    "Preview",
    "RateObservation",
    "Step",
    "TaskCounts",
    "TaskStatus",
    "add_cluster",
    "attempts",
    "cancel",
    "check_cluster",
    "close_events",
    "cycles",
    "deadline",
    "events",
    "list_clusters",
    "log_in",
    "log_out",
    "output",
    "pause",
    "preview",
    "preview_flow",
    "progress",
    "remove",
    "remove_cluster",
    "results",
    "resume",
    "retry",
    "run",
    "run_flow",
    "set_cluster",
    "set_priority",
    "start_driver",
    "status",
    "statuses",
    "submit",
    "submit_flow",
    "tasks",
    "tick",
    "wait",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"fallow.{module}"), name)
    raise AttributeError(f"module 'fallow' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
