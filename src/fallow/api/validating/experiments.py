"""Plan a validation on a real cluster, say what it will use, and play it."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from msgspec.structs import replace

from fallow.api.validating import profiles
from fallow.api.validating.stage import Stage
from fallow.api.validating.twin import Twin
from fallow.api.validating.workloads import Recipe
from fallow.formats import validation_folder as stored
from fallow.model.errors import InputError
from fallow.model.limits import MAX_WORKLOADS
from fallow.model.units import counted, format_duration
from fallow.model.validation import RUNS, Campaign, Experiment, PlannedJob, Play
from fallow.policies.harvest import DEFAULT_CONTROLLER
from fallow.report.figures import core_hours
from fallow.report.validation.figures import figures_of

log = logging.getLogger("fallow")

# Shorter tasks would be too many to record and to simulate again and again.
_SHORTEST_TASK_S = 1.0


@dataclass(frozen=True, kw_only=True)
class Request:
    cluster: str
    normal_cluster: str | None = None
    nodes: str | None = None
    workloads: int = 4
    seed: int = 1
    task_s: float | None = None
    programs: Sequence[str] = ()
    program_limit_s: float = 300.0
    settings: Mapping[str, Any] = field(default_factory=dict)  # of the generator


@dataclass(frozen=True)
class Usage:
    """What some runs will take of a cluster. For programs that are yet to be measured, it is the most."""

    cluster: str
    nodes: list[str]
    cores: int
    runs: int
    jobs: int
    normal_core_s: float
    best_effort_core_s: float
    length_s: float
    is_measuring: bool = False

    def describe(self) -> str:
        nodes = ", ".join(self.nodes[:8]) + f" and {len(self.nodes) - 8:,} more" * (len(self.nodes) > 8)
        about = "at most" if self.is_measuring else "about"
        return (
            f"On {self.cluster} ({nodes}; {counted(self.cores, 'core')}): {counted(self.jobs, 'normal job')} in"
            f" {counted(self.runs, 'run')}{', to measure the programs' * self.is_measuring}. They use {about}"
            f" {core_hours(self.normal_core_s)}"
            + f", and a campaign about {core_hours(self.best_effort_core_s)} of best-effort time"
            * bool(self.best_effort_core_s)
            + f". That takes {about} {format_duration(self.length_s)}, and longer if the scheduler is slow."
            + " What the workloads use is said once they are measured." * self.is_measuring
        )


# Is told what comes next, before anything of it is submitted. It raises to refuse.
Consent = Callable[[Usage], None]


def play_new(request: Request, folder: Path, consent: Consent) -> None:
    if (folder / stored.EXPERIMENT_FILE).exists():
        remedy = f"give --out another folder, or go on with: fallow validate {folder} --resume"
        raise InputError("this folder already holds a validation", remedy, path=folder)
    stored.check_is_free(folder)
    if not 2 <= request.workloads <= MAX_WORKLOADS:
        remedy = f"give 2 to {MAX_WORKLOADS}: one is for the fit, and the others judge it"
        raise InputError(f"{request.workloads:,} is out of range", remedy, path="--workloads")
    if request.task_s is not None and request.task_s < _SHORTEST_TASK_S:
        raise InputError("such tasks are too short", f"give at least {_SHORTEST_TASK_S:g}s", path="--task")
    if not all(program.strip() and "\0" not in program for program in request.programs):
        raise InputError("this is no command", "give one, in quotes", path="--program")
    stage = Stage(request.cluster, request.normal_cluster)
    experiment = _draft(request, stage)
    recipe = Recipe(experiment.cores, experiment.cores_per_node if stage.has_whole_nodes else 1, request.settings)
    seeds = range(request.seed, request.seed + request.workloads)
    sizes = recipe.sizes(seeds)
    if request.programs:
        experiment = _measured(experiment, request, sizes, stage, consent)
    experiment = replace(experiment, workloads=[recipe.workload(seed, experiment.profiles) for seed in seeds])
    runs = [(number, run) for number in range(len(seeds)) for run in RUNS]
    consent(_usage(experiment, runs, stage))
    stored.write(folder / stored.EXPERIMENT_FILE, experiment)
    _play(experiment, runs, stage, folder)


def resume(folder: Path, consent: Consent) -> None:
    """Play the runs that the folder lacks, on the same nodes."""
    experiment = stored.read_experiment(folder)
    every = ((number, run) for number in range(len(experiment.workloads)) for run in RUNS)
    if runs := [it for it in every if stored.read_play(folder, experiment, *it) is None]:
        stage = Stage(experiment.cluster, experiment.normal_cluster)
        if stage.size_of(experiment.nodes) != experiment.cores_per_node:
            raise InputError("the nodes have changed in size", "start a new validation", path=folder)
        consent(_usage(experiment, runs, stage))
        _play(experiment, runs, stage, folder)


def _draft(request: Request, stage: Stage) -> Experiment:
    try:
        nodes, cores_per_node = stage.choose_nodes(request.nodes)
    except InputError as error:
        raise error.at("--nodes") from None
    controller = stage.settings.controller or DEFAULT_CONTROLLER
    return Experiment(
        cluster=request.cluster,
        normal_cluster=request.normal_cluster,
        kind=stage.settings.kind,
        nodes=nodes,
        cores_per_node=cores_per_node,
        backfill_period_s=stage.backfill_period_s,
        folder=os.getcwd() if request.programs and not stage.settings.ssh else ".",
        campaign=Campaign(request.task_s, controller, stage.manner.cycle_s) if request.task_s else None,
    )


def _measured(experiment: Experiment, request: Request, sizes: list[int], stage: Stage, consent: Consent) -> Experiment:
    classes = [
        (program, profiles.measuring_plays(program, cores, experiment.cores, request.program_limit_s))
        for program in dict.fromkeys(request.programs)
        for cores in sizes
    ]
    plays = [jobs for _, its_plays in classes for jobs in its_plays]
    core_s = sum(job.cores * job.limit_s for jobs in plays for job in jobs)
    where = experiment.cluster, experiment.nodes, experiment.cores
    length_s = len(plays) * request.program_limit_s
    consent(Usage(*where, len(plays), sum(map(len, plays)), core_s, 0.0, length_s, is_measuring=True))
    measured, quiet = [], replace(experiment, campaign=None)
    for program, its_plays in classes:
        log.info("Measuring %r on %s.", program, counted(its_plays[0][0].cores, "core"))
        measured.append(profiles.profile_from(program, [stage.play(quiet, jobs) for jobs in its_plays]))
    return replace(experiment, profiles=measured)


def _usage(experiment: Experiment, runs: Sequence[tuple[int, int]], stage: Stage) -> Usage:
    """From a simulation with no delays, which also shows whether the site's limits would hold."""
    with TemporaryDirectory(prefix="fallow-") as scratch:
        quiet = replace(experiment, campaign=None)
        plays = {it: Twin(quiet, it, Path(scratch, str(it))).play({}) for it in {number for number, _ in runs}}
    for play in plays.values():
        _check_site_limits(play, stage)
    length_s = sum(figures_of(plays[number], quiet).makespan_s for number, _ in runs)
    jobs: list[PlannedJob] = [job for number, _ in runs for job in experiment.workloads[number].jobs]
    normal_core_s = sum(job.cores * job.run_s for job in jobs)
    idle_core_s = experiment.cores * length_s - normal_core_s if experiment.campaign else 0.0
    where = experiment.cluster, experiment.nodes, experiment.cores
    return Usage(*where, len(runs), len(jobs), normal_core_s, idle_core_s, length_s)


def _check_site_limits(play: Play, stage: Stage) -> None:
    site, jobs = stage.site, play.jobs
    for what, most, ends_s in (
        ("waiting jobs", site.max_waiting_jobs, [job.start_s for job in jobs]),
        ("jobs", site.max_jobs, [job.end_s for job in jobs]),
    ):
        if most is not None:
            peak = max(number + 1 - sum(it < job.submit_s for it in ends_s) for number, job in enumerate(jobs))
            if peak > most:
                cause = f"a run would have {peak:,} {what} at once, and the site allows {most:,}"
                raise InputError(cause, "play fewer with --set generator.jobs=N")


def _play(experiment: Experiment, runs: Sequence[tuple[int, int]], stage: Stage, folder: Path) -> None:
    for done, (number, run) in enumerate(runs):
        log.info("Run %d of %d: workload %d.", done + 1, len(runs), number + 1)
        try:
            play = stage.play(experiment, experiment.workloads[number].jobs)
        except BaseException:
            log.info("The finished runs are kept. Go on with: fallow validate %s --resume", folder)
            raise
        stored.write(stored.play_path(folder, number, run), play)
