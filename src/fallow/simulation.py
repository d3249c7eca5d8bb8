"""The simulator's public API: run a scenario, or write a scheduler."""

import importlib
from typing import TYPE_CHECKING, Any

from fallow.api.simulating.reports import report
from fallow.api.simulating.simulations import Outcome, prepare, simulate
from fallow.api.simulating.sweeps import Sweep, sweep
from fallow.model.cores import CoreSet
from fallow.model.errors import InputError
from fallow.model.jobs import Job, RunningJob
from fallow.model.node_masks import NodeMasks
from fallow.policies.power.observation import PowerDecision, PowerObservation, PowerPolicy
from fallow.policies.scheduling.observation import Decision, Observation, Placed, Room
from fallow.policies.scheduling.scheduler import Scheduler
from fallow.sim.simulation import Simulation

if TYPE_CHECKING:
    from fallow.api.campaigns.reporting import report_campaign
    from fallow.api.flows.simulating import FlowPolicyOptions, FlowStream, FlowWorld, simulate_flow
    from fallow.api.identify.identification import identify, plot_identification
    from fallow.api.simulating.estimates import estimate

# They load much that a scheduler's file has no use for, such as NumPy, SciPy and Matplotlib.
_LAZY = {
    "report_campaign": "campaigns.reporting",
    "estimate": "simulating.estimates",
    **dict.fromkeys(("FlowPolicyOptions", "FlowStream", "FlowWorld", "simulate_flow"), "flows.simulating"),
    "identify": "identify.identification",
    "plot_identification": "identify.identification",
}

__all__ = [
    "CoreSet",
    "Decision",
    "FlowPolicyOptions",
    "FlowStream",
    "FlowWorld",
    "InputError",
    "Job",
    "NodeMasks",
    "Observation",
    "Outcome",
    "Placed",
    "PowerDecision",
    "PowerObservation",
    "PowerPolicy",
    "Room",
    "RunningJob",
    "Scheduler",
    "Simulation",
    "Sweep",
    "estimate",
    "identify",
    "plot_identification",
    "prepare",
    "report",
    "report_campaign",
    "simulate",
    "simulate_flow",
    "sweep",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"fallow.api.{_LAZY[name]}"), name)
