"""Simulate clusters and workflows, and draw the results."""

from typing import TYPE_CHECKING

from fallow._lazy import lazy_attributes

if TYPE_CHECKING:
    from fallow.api.campaigns.reporting import report_campaign
    from fallow.api.flows.simulation_flags import simulate_flow
    from fallow.api.identify.identification import identify
    from fallow.api.simulating.estimates import estimate
    from fallow.api.simulating.reports import report
    from fallow.api.simulating.simulations import Outcome, prepare, simulate
    from fallow.api.simulating.sweeps import Sweep, sweep
    from fallow.report.sweep import Estimate, SweepRow
    from fallow.sim.simulation import Simulation

__all__ = [
    "Estimate",
    "Outcome",
    "Simulation",
    "Sweep",
    "SweepRow",
    "estimate",
    "identify",
    "prepare",
    "report",
    "report_campaign",
    "simulate",
    "simulate_flow",
    "sweep",
]

# Most of them need NumPy, SciPy or Matplotlib, and `simulate` does not.
__getattr__, __dir__ = lazy_attributes(
    __name__,
    {
        "api.campaigns.reporting": "report_campaign",
        "api.flows.simulation_flags": "simulate_flow",
        "api.identify.identification": "identify",
        "api.simulating.estimates": "estimate",
        "api.simulating.reports": "report",
        "api.simulating.simulations": "Outcome prepare simulate",
        "api.simulating.sweeps": "Sweep sweep",
        "report.sweep": "Estimate SweepRow",
        "sim.simulation": "Simulation",
    },
)
