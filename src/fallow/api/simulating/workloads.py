"""Convert and generate workloads, and write out the examples."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from fallow.formats.scenarios.scenario import load_scenario
from fallow.formats.scenarios.sections import WorkloadSection
from fallow.formats.text import Source
from fallow.formats.workloads import WRITERS, format_named_by, write_workload
from fallow.formats.writing import replacing
from fallow.model.errors import InputError, unknown_name
from fallow.sim.building import workload_and_platform
from fallow.sim.selection import select_jobs

# By pattern, since a checkout also holds whatever the examples wrote when they were run there.
_PROGRAM_FILES = ("*/*.py", "*/*.toml", "phylogeny/species.csv", "blast/prepare", "blast/serial")


@dataclass(frozen=True)
class Conversion:
    jobs: int
    skipped: Counter[str]
    notes: list[str]


def convert(
    source: Source | Mapping[str, Any], out: Path, format_name: str | None, settings: Mapping[str, Any], *, force: bool
) -> Conversion:
    """Write the jobs that a simulation of `source` would take, with their whole run times, and the platform's size."""
    format_name = format_name or format_named_by(out)
    if format_name is None:
        raise InputError("the name does not tell the format", "add --format swf, batsim or sacct", path=out)
    if format_name not in WRITERS:
        raise unknown_name("format", format_name, WRITERS).at("--format")
    if out.is_file() and not force:
        raise InputError("this file exists", "give another name, or add --force to replace it", path=out)
    scenario = load_scenario(source, settings)
    workload, platform, notes = workload_and_platform(scenario)
    if not workload.has_run_times:
        cause = "these jobs have no run times of their own: they depend on the hosts and on each other"
        raise InputError(cause, "simulate them with --platform and --out", path=workload.name)
    selection = select_jobs(workload, scenario.section(WorkloadSection), platform.cores, kills=False)
    epoch_s = None if workload.epoch_s is None else workload.epoch_s + selection.origin_s
    write_workload(replace(workload, jobs=selection.jobs, cores=platform.cores, epoch_s=epoch_s), out, format_name)
    return Conversion(len(selection.jobs), selection.skipped, notes)


def write_examples(folder: Path) -> list[str]:
    """Write the example files that `folder` lacks, and return the names of those left as they were."""
    from fallow.sim.example_site import example_site_files

    shipped = files("fallow.sim").joinpath("example_files").iterdir()
    texts = {entry.name: entry.read_text(encoding="utf-8") for entry in shipped if entry.is_file()}
    kept = []
    for name, text in sorted((texts | example_site_files() | _example_programs()).items()):
        if (folder / name).exists():
            kept.append(name)
            continue
        with replacing(folder / name) as file:
            file.write(text)
        if text.startswith("#!"):
            mode = (folder / name).stat().st_mode
            (folder / name).chmod(mode | (mode & 0o444) >> 2)
    return kept


def _example_programs() -> dict[str, str]:
    """The checkout's `examples/`, which a wheel has inside the package."""
    package = Path(str(files("fallow")))
    top = package / "examples" if (package / "examples").is_dir() else package.parents[1] / "examples"
    return {
        f"{path.parent.name}/{path.name}": path.read_text(encoding="utf-8")
        for pattern in _PROGRAM_FILES
        for path in top.glob(pattern)
    }
