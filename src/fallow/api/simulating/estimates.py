"""How much a cluster's own log says could be harvested, or saved by switching nodes off."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from fallow.api.simulating.shutdown_estimates import estimate_shutdown
from fallow.api.simulating.simulations import ScenarioSource, input_files
from fallow.formats.preemptible import find_preemptible
from fallow.formats.scenarios.scenario import Scenario, load_scenario
from fallow.formats.scenarios.sections import PlatformSection, WorkloadSection
from fallow.formats.text import display_name
from fallow.formats.writing import replacing
from fallow.model.errors import InputError
from fallow.model.jobs import Schedule
from fallow.model.units import counted, format_duration, format_size
from fallow.report.estimate import estimate_page, yields_document
from fallow.report.yields import Pooling, Terms, pool_yields
from fallow.sim.building import NoRecordedStarts, build_simulation
from fallow.sim.simulation import Progress, Simulation

DEFAULT_LENGTHS_S = (60.0, 600.0, 3600.0)
# A lead-in or a tail that is worth a warning, as a share of the period.
_NOTABLE_EDGE = 0.05


def estimate(
    source: ScenarioSource,
    settings: Mapping[str, Any] | None = None,
    *,
    lengths_s: Sequence[float] = DEFAULT_LENGTHS_S,
    cycle_s: float = 30.0,
    preemptible: Collection[str] = (),
    shutdown_jobs: int | None = None,
    out: str | os.PathLike[str] | None = None,
    on_progress: Progress | None = None,
) -> dict[str, Any]:
    """What `fallow estimate --json` prints. `source` and `settings` are those of `simulate`, and `out` is a page.

    `preemptible` names the partitions, queues or QOS whose jobs are harvest already taken; by default they are guessed.
    Shutdown is tried on at most `shutdown_jobs` jobs: by default 30,000, and fewer on a large platform.
    """
    if not lengths_s or not all(time_s > 0 for time_s in (*lengths_s, cycle_s)):
        raise InputError("tasks and cycles need a length", "give durations above zero")
    given = load_scenario(source, settings)
    window, platform = given.section(WorkloadSection), given.section(PlatformSection)
    if not window.file:
        raise given.placed(InputError("there is no log", "give one, or a scenario with a workload file"), "workload")
    if out is not None:
        _check_page(Path(out), given)
    simulation, is_recorded = _replay(given)
    simulation.run(on_progress=on_progress)
    schedule = simulation.schedule()
    if not schedule.runs:
        skipped = ", ".join(f"{count:,} {reason}" for reason, count in schedule.skipped.most_common())
        raise InputError(f"no job of this log ran ({skipped})", "give a longer log", path=display_name(window.file))
    first_s, last_s = _period_s(schedule, window, given)
    jobs = [run.job for run in schedule.runs]
    taken, kinds = find_preemptible(window.file, window.columns or (), jobs, preemptible)
    pooling = _pooling(schedule, platform) if is_recorded else "cluster"
    terms = Terms(first_s, last_s, lengths_s, cycle_s, platform.core_memory_bytes or 1, given.seed)
    pools = pool_yields(schedule, taken, terms, pooling)
    assumptions = _assumptions(terms, kinds, pooling, is_recorded=is_recorded)
    assumptions += _gaps(schedule, platform, terms, window)
    if any(len(pool.partitions) > 1 for pool in pools):
        assumptions.append("A partition's row covers its nodes, whoever ran there. Some share nodes, so rows overlap.")
    # An estimate writes no jobs.csv.
    assumptions += [re.sub(r", and jobs\.csv.*", ".", note) for note in schedule.notes]
    shutdown, more = estimate_shutdown(given, schedule, (first_s, last_s), shutdown_jobs, simulation.epoch_s)
    result = {
        "log": Path(display_name(window.file)).name,
        "from_s": first_s,
        "to_s": last_s,
        "jobs": sum(run.end_s > first_s and run.start_s < last_s for run in schedule.runs),
        **yields_document(pools, lengths_s),
        **({"shutdown": shutdown} if shutdown else {}),
        "assumptions": assumptions + more,
    }
    if out is not None:
        with replacing(Path(out)) as file:
            file.write(estimate_page(result))
    return result


def _check_page(path: Path, scenario: Scenario) -> None:
    if path.suffix not in (".html", ".htm") or path.resolve() in [it.resolve() for it in input_files(scenario)]:
        raise InputError("this is no name for a page", "give --out a name that ends in .html", path=path)


def _replay(given: Scenario) -> tuple[Simulation, bool]:
    """The whole log, since a window of it would start on an empty cluster, and whether its starts are recorded."""
    data = given.resolved()
    data = {key: data[key] for key in ("seed", "platform", "workload", "failure", "reservation") if key in data}
    data["workload"] = {key: value for key, value in data["workload"].items() if key not in ("from", "length")}
    data["workload"]["file"] = given.section(WorkloadSection).file
    if not given.is_overridden("workload", "still_running"):
        data["workload"]["still_running"] = "keep"
    try:
        return build_simulation(Scenario(None, data | {"scheduler": {"policy": "recorded"}}, {})), True
    except NoRecordedStarts:
        if not os.path.isfile(data["workload"]["file"]):
            raise
    return build_simulation(Scenario(None, data, {})), False


def _pooling(schedule: Schedule, section: PlatformSection) -> Pooling:
    """The finest that the log and the platform allow."""
    has_named_nodes = section.file or not (section.nodes or section.cores_per_node)
    if has_named_nodes and all(run.job.nodes for run in schedule.runs):
        return "node"
    partitions = {node.partitions for node in schedule.platform.nodes}
    are_apart = all(len(names) == 1 for names in partitions)
    return "partition" if are_apart and all((run.job.partition,) in partitions for run in schedule.runs) else "cluster"


def _period_s(schedule: Schedule, window: WorkloadSection, given: Scenario) -> tuple[float, float]:
    begin_s, end_s = min(run.job.submit_s for run in schedule.runs), max(run.end_s for run in schedule.runs)
    first_s = begin_s + (window.from_s or 0.0)
    if first_s >= end_s:
        error = InputError(f"the log spans only {format_duration(end_s - begin_s)}", "give an earlier time")
        raise given.placed(error, "workload", "from")
    return first_s, min(end_s, first_s + window.length_s) if window.length_s else end_s


def _assumptions(terms: Terms, preemptible: list[str], pooling: Pooling, *, is_recorded: bool) -> list[str]:
    if preemptible:
        taken = f"Preemptible jobs ({', '.join(preemptible)}) are harvest already taken: the estimate comes on top."
    else:
        taken = "No job counts as preemptible. To count some as harvest already taken, add --preemptible PARTITION."
    if pooling == "node":
        memory = "any memory" if terms.core_memory_bytes == 1 else format_size(terms.core_memory_bytes)
        place = f"A core is usable if its node is up and has {memory} free for it. A GPU also needs a usable core."
    elif pooling == "partition":
        place = "The log names no nodes, so each partition is one pool, and memory is not counted."
    else:
        place = "Jobs are not placed on nodes, so the cluster is one pool: partitions and memory are not told apart."
    return [
        "Normal jobs keep their recorded starts and ends: harvesting delays none of them."
        if is_recorded
        else "The log does not record when its jobs started, so they were scheduled with EASY backfilling.",
        f"Tasks never run out, take one core or GPU each, and fill every hole within a cycle of"
        f" {format_duration(terms.cycle_s)}, as the fill controller does. Start-up and file servers cost nothing.",
        "A normal job takes idle cores first, then kills bundles at random. A killed task's time is wasted: there are"
        " no checkpoints.",
        taken,
        place,
    ]


def _gaps(schedule: Schedule, platform: PlatformSection, terms: Terms, window: WorkloadSection) -> list[str]:
    """What the log does not show, and would be mistaken for idle time."""
    gaps = []
    if not platform.events:
        gaps.append("Downtime and reservations count as idle, unless --events gives them.")
    if schedule.skipped:
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in schedule.skipped.most_common())
        gaps.append(f"Left out: {counted(schedule.skipped.total(), 'job')} ({reasons}).")
    submissions_s = sorted(run.job.submit_s for run in schedule.runs)
    notable_s = _NOTABLE_EDGE * (terms.last_s - terms.first_s)
    lead_in_s = submissions_s[len(submissions_s) // 100] - terms.first_s
    if lead_in_s > notable_s and window.from_s is None:
        gaps.append(f"Few jobs came in the first {format_duration(lead_in_s)}, which looks idle. --from cuts that.")
    if (tail_s := terms.last_s - submissions_s[-1]) > notable_s and window.length_s is None:
        gaps.append(f"No job came in the last {format_duration(tail_s)}, which looks idle. --length cuts that.")
    return gaps
