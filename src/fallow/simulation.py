"""The simulator's public API: run a scenario, or write a scheduler."""

import importlib
from typing import TYPE_CHECKING, Any

from fallow.api.reports import report
from fallow.api.simulations import Outcome, prepare, simulate
from fallow.api.sweeps import Sweep, sweep
from fallow.model.cores import CoreSet
from fallow.model.errors import InputError
from fallow.model.jobs import Job, RunningJob
from fallow.model.node_masks import NodeMasks
from fallow.policies.power.observation import PowerDecision, PowerObservation, PowerPolicy
from fallow.policies.scheduling.observation import Decision, Observation, Placed, Room
from fallow.policies.scheduling.scheduler import Scheduler
from fallow.sim.simulation import Simulation

if TYPE_CHECKING:
    from fallow.api.campaign_reports import report_campaign
    from fallow.api.estimates import estimate
    from fallow.api.flow_simulations import FlowPolicyOptions, FlowStream, FlowWorld, simulate_flow
    from fallow.api.identification import identify, plot_identification

# They load much that a scheduler's file has no use for, such as NumPy, SciPy and Matplotlib.
_LAZY = {
    "report_campaign": "campaign_reports",
    "estimate": "estimates",
    **dict.fromkeys(("FlowPolicyOptions", "FlowStream", "FlowWorld", "simulate_flow"), "flow_simulations"),
    "identify": "identification",
    "plot_identification": "identification",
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
