"""From a user's options to a policy."""

from dataclasses import dataclass

from fallow.model.errors import unknown_name
from fallow.policies.workflow.graham import ListScheduler
from fallow.policies.workflow.observation import FlowPolicy

SCHEDULERS = ("list",)
DEFAULT_SCHEDULER = "list"


@dataclass(frozen=True)
class FlowPolicyOptions:
    scheduler: str = DEFAULT_SCHEDULER
    priority: str = "order"  # Of `list`.
    is_elastic: bool = False  # Whether the policy acquires and releases nodes.


def make_flow_policy(options: FlowPolicyOptions) -> FlowPolicy:
    if options.scheduler not in SCHEDULERS:
        raise unknown_name("scheduler", options.scheduler, SCHEDULERS)
    return ListScheduler(options.priority)
