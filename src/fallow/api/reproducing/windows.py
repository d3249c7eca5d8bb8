"""Windows of job logs, and harvesting in them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fallow.api.reproducing.publications import SOURCES
from fallow.api.simulating.simulations import simulate
from fallow.formats.scenarios.scenario import load_scenario
from fallow.model.errors import InputError
from fallow.model.units import counted
from fallow.report.reproduction import Reproduction
from fallow.sim.building import workload_and_platform

_DAY_S = 86400
# A log's first months are those of a machine that is still finding its users.
_FIRST_DAY = 100
# The published controllers submit a job for each core, so their time grows with the cluster.
MOST_HARVESTED_CORES = 512
# As large as KTH-SP2, and busy for about half of its time.
_STAND_IN_NODES, _STAND_IN_JOBS_A_DAY = 100, 72
_STAND_IN_JOBS = {"interarrival": "exponential(20m)", "cores": "2^uniform(0, 6)", "run_time": "lognormal(1h, 1.2)"}
_STAND_IN_NOTE = (
    "No log was given, so the normal jobs are generated, and have no daily or weekly rhythm. For real ones, add"
    f" --trace FILE, once for each log. {SOURCES['trace']}"
)


@dataclass(frozen=True)
class Window:
    name: str
    scenario: Mapping[str, Any]


def window_of(log: Path, first_day: int, days: int) -> Window:
    workload = {"file": str(log), "from": f"{first_day}d", "length": f"{days}d"}
    name = log.name.removesuffix(".gz").removesuffix(".swf")
    return Window(f"{name}, days {first_day} to {first_day + days}", {"workload": workload})


def windows_of(logs: Sequence[Path], days: int, most_cores: int) -> list[Window]:
    """So many days of each log, or all of a shorter one. With no log, generated jobs."""
    if not logs:
        generated = {
            "platform": {"nodes": _STAND_IN_NODES},
            "generator": {"jobs": _STAND_IN_JOBS_A_DAY * days, **_STAND_IN_JOBS},
            "workload": {"length": f"{days}d"},
        }
        return [Window(f"{counted(days, 'day')} of generated jobs", generated)]
    windows = []
    for log in logs:
        workload, platform, _ = workload_and_platform(load_scenario({"workload": {"file": str(log)}}))
        if platform.cores > most_cores:
            cause = f"this machine has {platform.cores:,} cores, and the experiment takes at most {most_cores:,}"
            raise InputError(cause, "give a smaller one, or use fallow simulate", path=log)
        log_days = 1 + int((workload.jobs[-1].submit_s - workload.jobs[0].submit_s) // _DAY_S)
        windows.append(window_of(log, _FIRST_DAY if log_days >= _FIRST_DAY + days else 0, min(days, log_days)))
    return windows


def owning_up(found: Reproduction, logs: Sequence[Path]) -> Reproduction:
    """With no log, every verdict says that it rests on a stand-in."""
    if logs:
        return found
    claims = [replace(claim, evidence=f"{claim.evidence} This is on generated jobs.") for claim in found.claims]
    return replace(found, claims=claims, differences=[*found.differences, _STAND_IN_NOTE])


def endless(length: str) -> dict[str, Any]:
    return {"tasks": "endless", "duration": length, "spread": 0.2}


def harvesting(window: Window, controller: str, campaign: Mapping[str, Any]) -> dict[str, Any]:
    """The scenario of one campaign among the window's jobs."""
    return {**window.scenario, "harvest": {"controller": controller}, "campaign": [dict(campaign)]}


def harvested(window: Window, controller: str, length: str) -> dict[str, Any]:
    """The result's `harvest`, for endless tasks of about that length."""
    return dict(simulate(harvesting(window, controller, endless(length))).result["harvest"])
