"""The files that a simulation leaves, which `fallow report` and Evalys read."""

import csv
import functools
import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fallow.formats.batsim.outputs import BATSIM_FILES, has_our_batsim_files, write_batsim_files
from fallow.formats.job_rows import JOB_COLUMNS, job_line
from fallow.formats.power_files import HORIZON_FILE, POWER_FILE, write_power_files
from fallow.formats.safe_csv import cell
from fallow.formats.text import numbered_lines
from fallow.formats.writing import plain_number, replacing
from fallow.model.errors import InputError
from fallow.model.jobs import Schedule
from fallow.model.power_record import PowerRecord

JOBS_FILE = "jobs.csv"
RESULT_FILE = "result.json"
SCENARIO_FILE = "scenario.toml"
UNUSABLE_FILE = "unusable.csv"
OUTAGES_FILE = "outages.csv"
TASKS_FILE = "tasks.csv"
CONTROL_FILE = "control.csv"
LOAD_FILE = "load.csv"
_FILES = (
    JOBS_FILE,
    SCENARIO_FILE,
    RESULT_FILE,
    UNUSABLE_FILE,
    OUTAGES_FILE,
    TASKS_FILE,
    CONTROL_FILE,
    LOAD_FILE,
    POWER_FILE,
    HORIZON_FILE,
)

# A job on every other core of a large platform lists them all.
_LONGEST_ROW_CHARS = 50_000_000
_WRITTEN_MARK = "# As simulated, with every default filled in. `fallow simulate` runs it again.\n"


class AttemptRow(NamedTuple):
    campaign: str
    task: int
    cores: int
    start_s: float
    end_s: float
    outcome: str
    write_start_s: float | None = None  # when its write got a thread
    read_start_s: float | None = None
    read_end_s: float | None = None


class LoadRow(NamedTuple):
    time_s: float
    load: float
    others_threads: float


class ControlRow(NamedTuple):
    reference: float | None
    output: float | None
    input: float | None
    signals: Mapping[str, float]


class HarvestRows(NamedTuple):
    attempts: Iterable[AttemptRow]
    cycles: Iterable[tuple[float, ControlRow]]  # read twice
    has_reads: bool = False


def check_run_folder(folder: Path, inputs: list[Path], as_batsim: bool = False) -> None:
    """Refuse, before any work is done, a folder where writing would destroy something of the user's."""
    if folder.exists() and not folder.is_dir():
        raise InputError("this is a file, not a folder", "give --out another name", path=folder)
    is_ours = _starts_with(folder / SCENARIO_FILE, _WRITTEN_MARK)
    for path in (folder / name for name in _FILES + BATSIM_FILES * as_batsim):
        if not path.exists():
            continue
        is_input = any(given.exists() and path.samefile(given) for given in inputs)
        if not is_ours or (is_input and path.name != SCENARIO_FILE):
            raise InputError("the results would overwrite this file", "give --out another folder", path=path)
    folder.mkdir(parents=True, exist_ok=True)


def write_run_folder(
    folder: Path,
    schedule: Schedule,
    scenario: Mapping[str, Any],
    result: Mapping[str, Any],
    harvest: HarvestRows | None = None,
    loads: Iterable[LoadRow] | None = None,
    power: PowerRecord | None = None,
    batsim_simulation_s: float | None = None,
) -> None:
    """The result comes last, so that a folder which has one is whole. The real time taken asks for Batsim's files."""
    import tomli_w

    if has_our_batsim_files(folder):
        for name in BATSIM_FILES:
            (folder / name).unlink(missing_ok=True)
    for name in (RESULT_FILE, TASKS_FILE, CONTROL_FILE, LOAD_FILE, POWER_FILE, HORIZON_FILE):
        (folder / name).unlink(missing_ok=True)
    with replacing(folder / SCENARIO_FILE) as file:
        # TOML cannot hold a path that is not valid text, and the report must still be able to read this.
        file.write(_WRITTEN_MARK + tomli_w.dumps(scenario).encode(errors="replace").decode())
    with replacing(folder / JOBS_FILE) as file:
        file.write(JOB_COLUMNS + "\n")
        file.writelines(job_line(run, power, schedule.metadata) for run in schedule.runs)
    with replacing(folder / UNUSABLE_FILE) as file:
        steps = zip(schedule.unusable_cores.times_s[1:], schedule.unusable_cores.values[1:], strict=True)
        file.write("time_s,cores\n")
        file.writelines(f"{plain_number(time_s)},{cores}\n" for time_s, cores in steps)
    with replacing(folder / OUTAGES_FILE) as file:
        file.write("kind,start_s,end_s,cores\n")
        file.writelines(
            f"{outage.kind},{plain_number(outage.start_s)},{plain_number(outage.end_s)},{outage.cores}\n"
            for outage in schedule.outages
        )
    if harvest is not None:
        _write_harvest(folder, harvest)
    if power is not None:
        write_power_files(folder, power)
    if batsim_simulation_s is not None:
        write_batsim_files(folder, schedule, power, batsim_simulation_s)
    if loads is not None:
        with replacing(folder / LOAD_FILE) as file:
            file.write(",".join(LoadRow._fields) + "\n")
            file.writelines(f"{plain_number(time_s)},{load:.9g},{others:.9g}\n" for time_s, load, others in loads)
    with replacing(folder / RESULT_FILE) as file:
        file.write(json.dumps(result, indent=2) + "\n")


def _write_harvest(folder: Path, harvest: HarvestRows) -> None:
    name_cell = functools.cache(cell)
    with replacing(folder / TASKS_FILE) as file:
        file.write("campaign,task,cores,start_s,write_start_s,end_s,outcome")
        file.write(",read_start_s,read_end_s\n" if harvest.has_reads else "\n")
        file.writelines(
            f"{name_cell(it.campaign)},{it.task},{it.cores},{it.start_s:.6f},{_time_cell(it.write_start_s)},"
            f"{it.end_s:.6f},{it.outcome}"
            + (f",{_time_cell(it.read_start_s)},{_time_cell(it.read_end_s)}\n" if harvest.has_reads else "\n")
            for it in harvest.attempts
        )
    own = ("time_s", "reference", "output", "input")
    signals = list(dict.fromkeys(name for _, row in harvest.cycles for name in row.signals))
    with replacing(folder / CONTROL_FILE) as file:
        file.write(",".join([*own, *(f"signal_{name}" if name in own else cell(name) for name in signals)]) + "\n")
        last_row, cells = None, ""
        for time_s, row in harvest.cycles:
            if row is not last_row:
                values = (row.reference, row.output, row.input, *map(row.signals.get, signals))
                last_row, cells = row, ",".join("" if value is None else f"{value:.10g}" for value in values)
            file.write(f"{plain_number(time_s)},{cells}\n")


def read_columns(path: Path, columns: list[str]) -> Iterator[tuple[int, list[str]]]:
    """Each row's line, and its cells in these columns."""
    csv.field_size_limit(_LONGEST_ROW_CHARS)
    lines = numbered_lines(path, undecodable_remedy=None, most_lines=sys.maxsize, most_chars=_LONGEST_ROW_CHARS)
    rows, remedy = csv.reader(line + "\n" for _, line in lines), "simulate again with --out"
    try:
        header = next(rows, [])
        if missing := [column for column in columns if column not in header]:
            cause = f"the first line has no column {missing[0]} between commas, so this is not as fallow wrote it"
            raise InputError(cause, remedy, path=path, line=1)
        positions = [header.index(column) for column in columns]
        for row in filter(any, rows):
            if len(row) != len(header):
                if not "".join(row).strip():
                    continue
                cause = f"the row has {len(row)} cells, not {len(header)}"
                raise InputError(cause, remedy, path=path, line=rows.line_num)
            yield rows.line_num, [row[position] for position in positions]
    except csv.Error:
        raise InputError("a quote is not closed", remedy, path=path, line=rows.line_num) from None


def _starts_with(path: Path, text: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(text)) == text.encode()


def _time_cell(time_s: float | None) -> str:
    return "" if time_s is None else f"{time_s:.6f}"
