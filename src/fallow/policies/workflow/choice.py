"""From a user's options to a policy."""

from dataclasses import dataclass

from fallow.model.errors import InputError, unknown_name
from fallow.model.plugins import anchored, find_plugin
from fallow.policies.workflow.batches import Batches
from fallow.policies.workflow.elastic import MergedLoop, SeparateLoops
from fallow.policies.workflow.graham import ORDERS, ListScheduler
from fallow.policies.workflow.guarded import Guarded
from fallow.policies.workflow.heft import Heft
from fallow.policies.workflow.locality import Locality
from fallow.policies.workflow.observation import FlowPolicy

OFFLINE_SCHEDULERS = ("list", "heft", "locality")
SCHEDULERS = (*OFFLINE_SCHEDULERS, "batch")
DEFAULT_SCHEDULER = "locality"
LOOPS = ("merged", "separate")
_SHORTEST_PERIOD_S = 0.1


@dataclass(frozen=True)
class FlowPolicyOptions:
    scheduler: str = DEFAULT_SCHEDULER
    order: str = "arrival"  # Of `list`.
    is_elastic: bool = False  # Whether the policy acquires and releases nodes.
    offline: str = "list"  # What `batch` runs on each batch.
    period_s: float | None = None  # Of `batch`. None: only when a batch has ended.
    loops: str = "merged"
    cycle_s: float = 30.0  # Of the separate allocation loop.
    linger_s: float | None = None  # How long an unused node stays. None: as long as a node takes to start.


def as_scheduler(value: object) -> str:
    """A name under which the driver finds the scheduler too."""
    name = str(value)
    if name not in SCHEDULERS:
        _own_scheduler(name)
    return anchored(name)


def _own_scheduler(name: str) -> FlowPolicy:
    # The built-in ones are made elsewhere, and listed here to be suggested.
    built_in = dict.fromkeys(SCHEDULERS, "")
    return Guarded(find_plugin(name, what="scheduler", built_in=built_in, group="fallow.workflow"), name)


def make_flow_policy(options: FlowPolicyOptions) -> FlowPolicy:
    for what, name, known in (
        ("offline scheduler", options.offline, OFFLINE_SCHEDULERS),
        ("order", options.order, tuple(ORDERS)),
        ("arrangement of the loops", options.loops, LOOPS),
    ):
        if name not in known:
            raise unknown_name(what, name, known)
    if not options.cycle_s >= _SHORTEST_PERIOD_S:
        raise InputError("this is too short", f"give at least {_SHORTEST_PERIOD_S}s", path="--cycle")
    name = options.offline if options.scheduler == "batch" else options.scheduler
    policy: FlowPolicy
    if name == "list":
        policy = ListScheduler(options.order)
    elif name in OFFLINE_SCHEDULERS:
        policy = Heft() if name == "heft" else Locality(options.is_elastic)
    else:
        policy = _own_scheduler(name)
    if options.is_elastic and options.loops == "merged":
        policy = MergedLoop(policy, options.linger_s)
    elif options.is_elastic:
        policy = SeparateLoops(policy, options.cycle_s, options.linger_s)
    return Batches(policy, options.period_s) if options.scheduler == "batch" else policy
