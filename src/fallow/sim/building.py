"""From a scenario to a simulation that is ready to run."""

from msgspec.structs import replace

from fallow.formats.batsim.workload import time_computing
from fallow.formats.scenarios.scenario import Scenario
from fallow.formats.scenarios.sections import (
    DelaysSection,
    GeneratorSection,
    PlatformSection,
    SchedulerSection,
    WorkloadSection,
)
from fallow.formats.slurm.sacct import SACCT_COMMAND, STILL_RUNNING, SacctOptions
from fallow.formats.workloads import read_workload
from fallow.model.errors import InputError
from fallow.model.jobs import Workload
from fallow.model.limits import MAX_CORES
from fallow.model.platform import Outage, Platform
from fallow.model.units import counted, format_duration
from fallow.policies.scheduling.orders import Score, score_for
from fallow.policies.scheduling.scheduler import Scheduler
from fallow.sim.batsim.building import external_jobs, network_to_run_on
from fallow.sim.batsim.profiled import PoweredProfiledJobs, ProfiledJobs
from fallow.sim.delayed import DelayedJobs, DelayedProfiledJobs
from fallow.sim.generator import DEFAULT_NODES, generate_workload
from fallow.sim.normal_jobs import NormalJobs
from fallow.sim.outages import injected_outages, logged_outages
from fallow.sim.placements import with_placement
from fallow.sim.platforms import nodes_of, platform_of
from fallow.sim.power.energy import Energy, counts_energy
from fallow.sim.replayed import ReplayedJobs
from fallow.sim.scheduled import ScheduledJobs
from fallow.sim.schedulers import scheduler_of
from fallow.sim.selection import NO_RECORDED_START, Selection, select_jobs
from fallow.sim.simulation import Simulation


class NoRecordedStarts(InputError):
    """The log cannot be replayed."""


def build_simulation(scenario: Scenario, scheduler: Scheduler | None = None) -> Simulation:
    """`scheduler` takes the place of the scenario's policy."""
    notes: list[str] = []
    scheduler = scheduler or scheduler_of(scenario, notes)
    score, section = _score(scenario), scenario.section(WorkloadSection)
    workload, platform, assumptions = workload_and_platform(scenario)
    network, is_external = network_to_run_on(scenario, workload, platform), scenario.has("protocol")
    selection = select_jobs(
        workload,
        section,
        # As in Batsim, it is for an external scheduler to reject what is too large.
        MAX_CORES if is_external and workload.format == "batsim" else platform.cores,
        is_replay=scheduler is None,
        needs_limit=getattr(scheduler, "needs_time_limit", False),
        kills=not is_external,
    )
    notes += assumptions + _selection_notes(workload, selection)
    outages = _outages(scenario, workload, selection, platform, notes)
    jobs: NormalJobs
    epoch_s = None if workload.epoch_s is None else workload.epoch_s + selection.origin_s
    energy = Energy.of(scenario, workload, platform, epoch_s, notes) if counts_energy(scenario, platform) else None
    scheduler = with_placement(scenario, scheduler, platform, bool(energy and energy.policy.rations))
    delays = _delays(
        scenario, "an external scheduler" * is_external or "a replay" * (not scheduler) or "energy" * bool(energy)
    )
    if is_external:
        jobs = external_jobs(scenario, workload, selection.jobs, platform, energy)
    elif scheduler is None:
        jobs = _replay(scenario, workload, selection, platform, outages, notes)
        if energy:
            energy.watch_replay(scenario, jobs)
    else:
        if energy:
            if network:
                energy.jobs_class = PoweredProfiledJobs
            jobs = energy.scheduled(scenario, selection.jobs, outages, scheduler, score)
        elif delays:
            kind = DelayedProfiledJobs if network else DelayedJobs
            jobs = kind(platform, selection.jobs, outages, scheduler, score, delays)
        else:
            jobs = (ProfiledJobs if network else ScheduledJobs)(platform, selection.jobs, outages, scheduler, score)
        if network and isinstance(jobs, ProfiledJobs | PoweredProfiledJobs):
            jobs.run_profiles(workload, network)
        if workload.format == "sacct":
            notes.append(
                "These jobs were scheduled anew, on one pool of cores. To replay them as they really ran, add"
                " --scheduler recorded."
            )
    jobs.rejected += selection.unfit
    return Simulation(jobs, selection.skipped, section.length_s, notes, energy, epoch_s)


def workload_and_platform(scenario: Scenario) -> tuple[Workload, Platform, list[str]]:
    """The whole log, the platform, and notes on what had to be assumed."""
    section = scenario.section(WorkloadSection)
    if scenario.has("generator"):
        if section.file:
            error = InputError("the jobs come both from a file and from a generator", "keep one of the two")
            raise scenario.placed(error, "generator")
        platform, notes = platform_of(scenario, None, default_cores=DEFAULT_NODES)
        try:
            return generate_workload(scenario.section(GeneratorSection), platform.cores, scenario.seed), platform, notes
        except InputError as error:
            raise scenario.placed(error, "generator", "interarrival") from None
    if not section.file:
        if scenario.has("workload") and not section.length_s:
            raise scenario.placed(InputError("the workload has no file", 'add file = "site.swf"'), "workload")
        return Workload("none", "generated", []), *platform_of(scenario, None)
    try:
        workload = read_workload(section.file, _sacct_options(section))
    except InputError as error:
        if error.cause.startswith("cannot be read") and scenario.is_file:
            error = InputError(f"{error.path} {error.cause}", "paths are relative to the scenario")
        raise scenario.placed(error, "workload", "timezone" if "time zone" in error.cause else "file") from None
    if not workload.jobs:
        remedy = f"check the period, and dump with: {SACCT_COMMAND}" if workload.format == "sacct" else "check the file"
        raise InputError("this holds no job", remedy, path=workload.name)
    per_host = scenario.section(PlatformSection).cores_per_node or 1
    if workload.format == "batsim" and per_host > 1:
        workload.jobs = [replace(job, cores=job.cores * per_host) for job in workload.jobs]
    platform, notes = platform_of(scenario, workload)
    time_computing(workload, platform)
    return workload, platform, workload.notes + notes


def _sacct_options(section: WorkloadSection) -> SacctOptions:
    return SacctOptions(section.columns or (), section.time_format, section.timezone)


def _delays(scenario: Scenario, obstacle: str) -> DelaysSection | None:
    delays = scenario.section(DelaysSection)
    if delays == DelaysSection():
        return None
    if obstacle:
        raise scenario.placed(InputError(f"delays are not simulated with {obstacle}", "remove [delays]"), "delays")
    return delays


def _score(scenario: Scenario) -> Score | None:
    section = scenario.section(SchedulerSection)
    is_replaced = scenario.is_overridden("scheduler", "order")
    if section.order != "priority" and (section.priorities or section.ageing_s) and not is_replaced:
        error = InputError("priorities and ageing have no effect in this order", 'add order = "priority"')
        raise scenario.placed(error, "scheduler", "priorities" if section.priorities else "ageing")
    return score_for(section.order, section.priorities or {}, section.ageing_s)


def _selection_notes(workload: Workload, selection: Selection) -> list[str]:
    notes = []
    if workload.jobs and not selection.jobs and not selection.skipped:
        span = format_duration(workload.jobs[-1].submit_s - workload.jobs[0].submit_s)
        notes.append(f"No job was submitted in the window. The log's submissions span {span}.")
    if running := selection.skipped[STILL_RUNNING]:
        notes.append(
            f"Leaving out {counted(running, 'job')} still running at the time of the dump makes its end look idler."
            ' With an Elapsed column, workload.still_running = "keep" counts what they had run.'
        )
    return notes


def _outages(
    scenario: Scenario, workload: Workload, selection: Selection, platform: Platform, notes: list[str]
) -> list[Outage]:
    section, jobs = scenario.section(WorkloadSection), selection.jobs
    span_s = (jobs[0].submit_s, jobs[-1].submit_s) if jobs else (0.0, 0.0)
    outages = injected_outages(scenario, platform, (0.0, section.length_s) if section.length_s else span_s)
    if events := scenario.section(PlatformSection).events:
        if workload.epoch_s is None:
            error = InputError("the workload has no dates to set the events against", "use them with a sacct dump")
            raise scenario.placed(error, "platform", "events")
        logged, more = logged_outages(events, _sacct_options(section), platform, workload.epoch_s + selection.origin_s)
        outages += logged
        notes += more
    return outages


def _replay(
    scenario: Scenario,
    workload: Workload,
    selection: Selection,
    platform: Platform,
    outages: list[Outage],
    notes: list[str],
) -> NormalJobs:
    if not selection.jobs and selection.skipped[NO_RECORDED_START]:
        error = scenario.placed(
            InputError(f"{workload.name} does not record when its jobs started"), "scheduler", "policy"
        )
        raise NoRecordedStarts(error.cause, 'choose a scheduler, such as "easy"', path=error.path, line=error.line)
    section = scenario.section(PlatformSection)
    names_nodes = any(job.nodes for job in selection.jobs)
    on_logged_nodes = names_nodes and bool(section.file or not (section.nodes or section.cores_per_node))
    if on_logged_nodes:
        known = platform.node_by_name.keys()
        lists = {job.nodes: job for job in selection.jobs}
        is_known = {text: bool(text) and known >= set(nodes_of(job, workload.name)) for text, job in lists.items()}
        if not any(is_known.values()):
            error = InputError(
                f"the platform has none of the log's nodes, such as {max(lists)}", "give its sinfo output"
            )
            raise scenario.placed(error, "platform", "file")
        selection.skipped.update(
            "ran on a node that the platform lacks" for j in selection.jobs if not is_known[j.nodes]
        )
        selection.jobs = [job for job in selection.jobs if is_known[job.nodes]]
    elif names_nodes:
        notes.append("The jobs keep their times but not their nodes, since the platform is given only by its size.")
    return ReplayedJobs(
        platform,
        selection.jobs,
        outages,
        on_logged_nodes=on_logged_nodes,
        core_memory_bytes=section.core_memory_bytes or 1,
    )
