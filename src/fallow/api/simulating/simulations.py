"""Run a scenario, and keep what it gives."""

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fallow.formats.run_folder import HarvestRows, LoadRow, check_run_folder, write_run_folder
from fallow.formats.saved_format import refuse_newer_simulation
from fallow.formats.scenarios.power_sections import PowerSection
from fallow.formats.scenarios.scenario import Scenario, load_scenario
from fallow.formats.scenarios.sections import (
    CampaignSection,
    HarvestSection,
    MetricsSection,
    PlatformSection,
    SchedulerSection,
    WorkloadSection,
)
from fallow.formats.text import Source
from fallow.model.errors import InputError, unknown_name
from fallow.model.harvest import HarvestPolicy
from fallow.model.jobs import Schedule
from fallow.model.power_record import PowerRecord
from fallow.policies.scheduling.scheduler import Scheduler
from fallow.report.energy import energy_figures
from fallow.report.metrics import summarise
from fallow.sim.building import build_simulation
from fallow.sim.file_server import FileServer
from fallow.sim.harvest import Harvest
from fallow.sim.scheduled import BrokenRuleError
from fallow.sim.simulation import Progress, Simulation

OUT_FORMATS = ("fallow", "batsim")

ScenarioSource = Source | Mapping[str, Any]


@dataclass(frozen=True)
class Outcome:
    """A simulation that has ended. Only `result` is public: the rest is in the files that `out` gets."""

    # What `fallow simulate --json` prints.
    result: dict[str, Any]
    schedule: Schedule
    # The rows of tasks.csv and control.csv, if the scenario harvests.
    harvest: HarvestRows | None = None
    # The nodes' states and power over time, if the scenario counts energy.
    power: PowerRecord | None = None
    # Those of load.csv, if it has a file server.
    loads: Iterable[LoadRow] | None = None


def prepare(
    source: ScenarioSource, settings: Mapping[str, Any] | None = None, *, scheduler: Scheduler | None = None
) -> Simulation:
    """A simulation at time zero, to step through and look into. The arguments are those of `simulate`."""
    return _built(load_scenario(source, settings), scheduler)[0]


def simulate(
    source: ScenarioSource,
    settings: Mapping[str, Any] | None = None,
    *,
    scheduler: Scheduler | None = None,
    controller: HarvestPolicy | None = None,
    out: str | os.PathLike[str] | None = None,
    out_format: str = "fallow",
    on_progress: Progress | None = None,
) -> Outcome:
    """Run a scenario to its end. Bad input, and a decision that breaks the rules, raise `InputError`.

    `source` is a scenario file, a bare workload, or a scenario's content as a dictionary. `settings` such as
    `{"scheduler.policy": "fcfs"}` go over it. A new `scheduler` or `controller` object takes the place of the
    scenario's. `out` is a folder for the files, and `on_progress` is called with the jobs ended and their total.
    With `out_format="batsim"` the folder also gets Batsim's files.
    """
    if out_format not in OUT_FORMATS:
        raise unknown_name("format", out_format, OUT_FORMATS).at("--format")
    as_batsim, began_s = out_format == "batsim", time.monotonic()
    if as_batsim and out is None:
        raise InputError("Batsim's files need a folder", "add --out DIR", path="--format")
    scenario = load_scenario(source, settings)
    simulation, harvest, server = _built(scenario, scheduler, controller)
    if out is not None:
        refuse_newer_simulation(Path(out))
        check_run_folder(Path(out), input_files(scenario), as_batsim)
    if as_batsim and simulation.energy:
        simulation.energy.log_switches()
    try:
        simulation.run(on_progress=on_progress)
    except BrokenRuleError as error:
        file = _scheduler_file(scenario)
        raise error.at(file) if file and scheduler is None else error from None
    schedule = simulation.schedule()
    power = _power(simulation)
    result = _result(scenario, schedule, harvest, server, power)
    has_reads = any(campaign.read_bytes for campaign in scenario.sections(CampaignSection))
    rows = None if harvest is None else HarvestRows(harvest.attempts, harvest.control, has_reads)
    loads = None if server is None else server.series(*_served_span_s(result, schedule))
    if out is not None:
        resolved = scenario.resolved()
        if scheduler is not None:
            resolved["scheduler"]["policy"] = type(scheduler).__name__
        if controller is not None:
            resolved["harvest"]["controller"] = type(controller).__name__
        taken_s = time.monotonic() - began_s if as_batsim else None
        write_run_folder(Path(out), schedule, resolved, result, rows, loads, power, taken_s)
    return Outcome(result, schedule, rows, power, loads)


def blank_result(scenario: Scenario) -> dict[str, Any]:
    """The result before anything has run, for the names of its figures."""
    simulation, harvest, server = _built(scenario)
    return _result(scenario, simulation.schedule(), harvest, server, _power(simulation))


def _built(
    scenario: Scenario, scheduler: Scheduler | None = None, controller: HarvestPolicy | None = None
) -> tuple[Simulation, Harvest | None, FileServer | None]:
    simulation = build_simulation(scenario, scheduler)
    harvests = scenario.has("harvest") or scenario.has("campaign") or controller is not None
    server = FileServer(simulation, scenario) if scenario.has("file_server") else None
    harvest = Harvest(simulation, scenario, controller, server) if harvests else None
    for rival in range(1, len(server.thread_s)) if server else ():
        Harvest(simulation, scenario, None, server, rival)
    return simulation, harvest, server


def _power(simulation: Simulation) -> PowerRecord | None:
    return None if simulation.energy is None else simulation.energy.record(simulation.now_s)


def _result(
    scenario: Scenario,
    schedule: Schedule,
    harvest: Harvest | None,
    server: FileServer | None,
    power: PowerRecord | None,
) -> dict[str, Any]:
    threshold_s = scenario.section(MetricsSection).slowdown_threshold_s
    result = summarise(schedule, threshold_s)
    if power is not None:
        result["energy"] = energy_figures(power, schedule.runs, threshold_s)
    if harvest is not None:
        result["harvest"] = harvest.result()
    if server is not None:
        result["file_server"] = server.result(*_served_span_s(result, schedule))
    return result


def _served_span_s(result: Mapping[str, Any], schedule: Schedule) -> tuple[float, float]:
    """The time over which the file server's load counts: that of the harvest, the window or the normal jobs."""
    if "harvest" in result:
        return result["harvest"]["from_s"], result["harvest"]["to_s"]
    return 0.0, schedule.window_s or max((run.end_s for run in schedule.runs), default=0.0)


def input_files(scenario: Scenario) -> list[Path]:
    platform, scheduler_file = scenario.section(PlatformSection), _scheduler_file(scenario)
    names = [scenario.section(WorkloadSection).file, platform.file, platform.events, scheduler_file]
    names += [campaign.durations_file for campaign in scenario.sections(CampaignSection)]
    names.append(scenario.section(HarvestSection).controller.rpartition(":")[0])
    power = scenario.section(PowerSection)
    names += [power.policy.rpartition(":")[0], power.price_file, power.carbon_file]
    return [Path(name) for name in names if name]


def _scheduler_file(scenario: Scenario) -> str:
    return scenario.section(SchedulerSection).policy.rpartition(":")[0]
