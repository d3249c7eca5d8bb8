"""A simulation's folder, read back as arrays."""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fallow.formats import run_folder
from fallow.formats.json import parse_json
from fallow.formats.power_files import HORIZON_FILE, POWER_FILE
from fallow.formats.text import read_text
from fallow.formats.toml import read_toml
from fallow.model.errors import InputError
from fallow.model.limits import MAX_DOCUMENT_BYTES
from fallow.model.power import STATES
from fallow.model.units import parse_duration_s
from fallow.report.figures import headline_figures
from fallow.report.harvested import Floats as Floats
from fallow.report.harvested import Harvested, read_control, read_work

_AGAIN = "run fallow simulate FILE --out DIR again"


@dataclass(frozen=True)
class Blocks:
    """Rectangles of time and cores. `row` is the line of the table that each belongs to."""

    start_s: Floats
    end_s: Floats
    first_core: Floats
    stop_core: Floats
    row: NDArray[np.int64]


@dataclass(frozen=True)
class SavedRun:
    name: str
    result: dict[str, Any]
    # By dotted name.
    settings: dict[str, Any]
    # One entry for each row of jobs.csv.
    submit_s: Floats
    start_s: Floats
    end_s: Floats
    cores: Floats
    is_lost_attempt: NDArray[np.bool_]
    job_blocks: Blocks
    outage_blocks: Blocks
    unusable_times_s: Floats
    unusable_cores: Floats
    harvest: Harvested | None = None
    # The columns of power.csv up to the states, and those of horizon.csv.
    power: Floats | None = None
    horizons: Floats | None = None
    loads: Floats | None = None  # the columns of load.csv

    @property
    def platform_cores(self) -> int:
        return int(self.result["platform"]["cores"])


def load_runs(folders: Sequence[Path]) -> list[SavedRun]:
    return list(map(_load, folders, run_names(folders)))


def run_names(folders: Sequence[Path]) -> list[str]:
    names = [folder.resolve().name for folder in folders]
    if len(set(names)) < len(names):
        names = [str(folder) for folder in folders]
    # A name that is not valid text cannot be drawn.
    return [name.encode(errors="replace").decode() for name in names]


def _load(folder: Path, name: str) -> SavedRun:
    if not (folder / run_folder.RESULT_FILE).is_file():
        raise InputError(
            "this is not the folder of a simulation", "make one with fallow simulate FILE --out DIR", path=folder
        )
    columns = ["submission_time", "requested_number_of_resources", "starting_time", "finish_time"]
    jobs, job_blocks = _table(folder / run_folder.JOBS_FILE, columns, "allocated_resources")
    labels = run_folder.read_columns(folder / run_folder.JOBS_FILE, ["job_id", "final_state"])
    result = read_result(folder / run_folder.RESULT_FILE)
    is_lost = np.zeros(len(jobs), dtype=bool)
    if len(jobs) > result["jobs"]:
        is_lost[:] = ["#" in job_id and state.endswith("KILLED") for _, (job_id, state) in labels]
    if not len(jobs) - is_lost.sum() <= result["jobs"] <= len(jobs):
        cause = f"this has {len(jobs):,} rows for {result['jobs']:,} jobs, so some were added or removed"
        raise InputError(cause, _AGAIN, path=folder / run_folder.JOBS_FILE)
    if not np.isfinite(jobs).all():
        raise InputError("a time or a size is not a finite number", _AGAIN, path=folder / run_folder.JOBS_FILE)
    unusable, _ = _table(folder / run_folder.UNUSABLE_FILE, ["time_s", "cores"])
    run = SavedRun(
        name,
        result,
        dict(_flattened(read_toml(folder / run_folder.SCENARIO_FILE).data)),
        submit_s=jobs[:, 0],
        start_s=jobs[:, 2],
        end_s=jobs[:, 3],
        cores=jobs[:, 1],
        is_lost_attempt=is_lost,
        job_blocks=job_blocks,
        outage_blocks=_table(folder / run_folder.OUTAGES_FILE, ["start_s", "end_s"], "cores")[1],
        unusable_times_s=unusable[:, 0],
        unusable_cores=unusable[:, 1],
    )
    if "energy" in result and (folder / POWER_FILE).exists():
        power, _ = _table(folder / POWER_FILE, ["time_s", "power_w", *STATES])
        run = replace(run, power=power, horizons=_table(folder / HORIZON_FILE, ["time_s", "horizon_s"])[0])
    if "file_server" in result:
        run = replace(run, loads=_table(folder / run_folder.LOAD_FILE, list(run_folder.LoadRow._fields))[0])
    return replace(run, harvest=_harvested(folder, run)) if "harvest" in result else run


def _harvested(folder: Path, run: SavedRun) -> Harvested:
    figures = run.result["harvest"]
    work = read_work(folder, parse_duration_s(str(run.settings.get("harvest.notice", "0s"))))
    title = figures["controller"] if run.name == figures["controller"] else f"{run.name}: {figures['controller']}"
    times_s = np.concatenate([[figures["from_s"]], run.start_s, run.end_s, run.unusable_times_s])
    changes = np.concatenate([[run.platform_cores], -run.cores, run.cores, -np.diff(run.unusable_cores, prepend=0)])
    # Harvesting stops there, and the changes then add up to nothing.
    times_s = np.append(np.minimum(times_s, figures["to_s"]), figures["to_s"])
    return Harvested(run.name, work, [read_control(folder, title)], times_s, np.append(changes, -changes.sum()))


def read_result(path: Path) -> dict[str, Any]:
    result: dict[str, Any] = parse_json(read_text(path, MAX_DOCUMENT_BYTES), str(path), remedy=_AGAIN)
    try:
        headline_figures(result)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError("this is not a result of fallow", _AGAIN, path=path) from None
    return result


def _table(path: Path, columns: list[str], cores_column: str | None = None) -> tuple[Floats, Blocks]:
    """The numbers in `columns`, and the blocks of `cores_column` between the last two of them."""
    numbers, spans, width = array("d"), array("q"), len(columns)
    rows = run_folder.read_columns(path, [*columns, cores_column] if cores_column else columns)
    for row, (line, cells) in enumerate(rows):
        try:
            numbers.extend(map(float, cells[:width]))
            for span in cells[width].split() if cores_column else ():
                first, _, last = span.partition("-")
                spans.extend((int(first), int(last or first) + 1, row))
        except (ValueError, OverflowError):
            raise InputError("the row holds something other than numbers", _AGAIN, path=path, line=line) from None
    table, blocks = np.array(numbers).reshape(-1, width), np.array(spans, dtype=np.int64).reshape(-1, 3)
    of_row = blocks[:, 2]
    return table, Blocks(
        table[of_row, -2], table[of_row, -1], blocks[:, 0].astype(float), blocks[:, 1].astype(float), of_row
    )


def _flattened(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in data.items():
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            value = dict(enumerate(value, start=1))
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
