"""What switching idle nodes off would save on a site's log, and what it would cost in waiting."""

from collections import Counter
from typing import Any

from msgspec.structs import replace

from fallow.formats.scenarios.power_settings import powered_nodes, tariffs_of
from fallow.formats.scenarios.scenario import Scenario
from fallow.model.jobs import LoggedJob, Schedule
from fallow.model.limits import MAX_POWERED_CORES
from fallow.model.units import counted, format_duration
from fallow.policies.power import find_power_policy
from fallow.policies.scheduling.easy import Easy
from fallow.report.energy import energy_figures
from fallow.report.metrics import summarise
from fallow.sim.power.energy import Energy
from fallow.sim.simulation import Simulation

DEFAULT_SHUTDOWN_JOBS = 30_000
_POLICIES = ("none", "opportunistic", "auto")
# On a platform of this many cores a job takes twice as long to simulate.
_COSTLY_CORES = 8000


def estimate_shutdown(
    given: Scenario, schedule: Schedule, period_s: tuple[float, float], most_jobs: int | None, epoch_s: float | None
) -> tuple[dict[str, Any] | None, list[str]]:
    """The estimate's `shutdown` section, and its assumptions. `most_jobs` is by default what takes seconds."""
    platform = schedule.platform
    jobs = sorted(
        (
            _limited(run.job)
            for run in schedule.runs
            if period_s[0] <= run.job.submit_s <= period_s[1] and not run.lost_attempt
        ),
        key=lambda job: job.submit_s,
    )
    if most_jobs is None:
        most_jobs = DEFAULT_SHUTDOWN_JOBS * _COSTLY_CORES // max(_COSTLY_CORES, platform.cores)
    if not jobs or not most_jobs or platform.cores > MAX_POWERED_CORES:
        return None, []
    first, all_jobs = max(0, (len(jobs) - most_jobs) // 2), len(jobs)
    jobs = jobs[first : first + most_jobs]
    # The log already shows what failures did to its jobs.
    outages = [replace(it, kind="drain") if it.kind == "failure" else it for it in schedule.outages]
    nodes, tariffs, rows = powered_nodes(given, platform), tariffs_of(given, epoch_s), []
    for name in _POLICIES:
        energy = Energy(name, find_power_policy(name)(), nodes, tariffs)
        simulation = Simulation(energy.powered_jobs(jobs, outages, Easy(), None, jobs[0].submit_s), Counter())
        simulation.run()
        result = summarise(simulation.schedule(), 10.0)
        figures = energy_figures(energy.record(simulation.now_s), (), 10.0)
        kept = ("policy", "kwh", "cost", "co2_kg", "switches", "jobs_waiting_for_boot")
        rows.append({key: figures[key] for key in kept if key in figures} | {"mean_wait_s": result["mean_wait_s"]})
    for row in rows:
        row["saved_kwh"] = rows[0]["kwh"] - row["kwh"]
    span_s = jobs[-1].submit_s - jobs[0].submit_s
    has_figures = given.has("node_power") or any(node.power for node in platform.nodes)
    assumptions = [
        "For shutdown, all jobs were scheduled anew with EASY on one pool of cores: compare these waits only."
        + " Nodes draw what Grid'5000's Taurus does: give yours in a scenario's [[node_power]]." * (not has_figures)
    ]
    if len(jobs) < all_jobs:
        assumptions.append(
            f"Shutdown was tried on the middle {counted(len(jobs), 'job')}, which span {format_duration(span_s)}."
            f" For all, add --shutdown-jobs {all_jobs}."
        )
    return {"jobs": len(jobs), "from_s": jobs[0].submit_s, "to_s": jobs[-1].submit_s, "policies": rows}, assumptions


def _limited(job: LoggedJob) -> LoggedJob:
    """A recorded job may have outrun its request, which a scheduler would not let it."""
    return replace(job, requested_s=job.run_s) if job.run_s > job.requested_s else job
