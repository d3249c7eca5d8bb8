"""fallow puts a cluster's idle time to work, or to sleep.

The public API is the names in `__all__`: here for campaigns, workflows and deadlines, in `fallow.simulation` for the
simulator, and for the five families of policies in `fallow.scheduling`, `fallow.harvest`, `fallow.power`,
`fallow.pacing` and `fallow.workflow`. Every other module is private.
"""

from typing import TYPE_CHECKING

from fallow._lazy import lazy_attributes

if TYPE_CHECKING:
    from fallow.api.campaigns.events import Event, close_events, events
    from fallow.api.campaigns.history import AttemptRecord, attempts, cycles
    from fallow.api.campaigns.options import CampaignOptions
    from fallow.api.campaigns.results import logs, results, tasks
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
    from fallow.api.deadlines.counting import progress
    from fallow.api.deadlines.pacing import deadline
    from fallow.api.deadlines.results import DeadlineResult
    from fallow.api.driving import start_driver, tick
    from fallow.api.flows.running import PlannedTask, preview_flow, run_flow, submit_flow
    from fallow.clusters.base import Finding
    from fallow.formats.flows.steps import Flow, Step
    from fallow.model.cycle import Cycle
    from fallow.model.deadline import DeadlineSample
    from fallow.model.errors import FallowError, InputError
    from fallow.model.status import CampaignStatus, FailureGroup, TaskCounts, TaskStatus

__all__ = [
    "AttemptRecord",
    "CampaignOptions",
    "CampaignStatus",
    "Cycle",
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
    "logs",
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
]

# So that `fallow status` loads only what it needs.
__getattr__, __dir__ = lazy_attributes(
    __name__,
    {
        "api.campaigns.events": "Event close_events events",
        "api.campaigns.history": "AttemptRecord attempts cycles",
        "api.campaigns.options": "CampaignOptions",
        "api.campaigns.results": "logs results tasks",
        "api.campaigns.steering": "Preview cancel pause preview remove resume retry run set_priority submit wait",
        "api.campaigns.watching": "status statuses",
        "api.clusters.managing": "add_cluster check_cluster list_clusters remove_cluster set_cluster",
        "api.deadlines.counting": "progress",
        "api.deadlines.pacing": "deadline",
        "api.deadlines.results": "DeadlineResult",
        "api.driving": "start_driver tick",
        "api.flows.running": "PlannedTask preview_flow run_flow submit_flow",
        "clusters.base": "Finding",
        "formats.flows.steps": "Flow Step",
        "model.cycle": "Cycle",
        "model.deadline": "DeadlineSample",
        "model.errors": "FallowError InputError",
        "model.status": "CampaignStatus FailureGroup TaskCounts TaskStatus",
    },
)
