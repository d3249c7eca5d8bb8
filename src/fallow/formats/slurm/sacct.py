"""Slurm's accounting dumps."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from math import ceil
from operator import attrgetter
from sys import intern

from msgspec.structs import replace

from fallow.formats.slurm import values as slurm
from fallow.formats.slurm.table import Line, Row, SlurmTable, read_slurm_table
from fallow.model.errors import InputError
from fallow.model.jobs import COMPLETED, FAILED, KILLED, TIMED_OUT, LoggedJob, Workload

COLUMNS = "JobID,User,Partition,State,Submit,Start,End,Elapsed,Timelimit,NCPUS,AllocTRES,NodeList"
SACCT_COMMAND = (
    "SLURM_TIME_FORMAT=%s sacct --allusers --allocations --duplicates --parsable2 --noconvert"
    f" --starttime now-90days --endtime now --format {COLUMNS} > jobs.sacct"
)
STILL_RUNNING = "still running"

_CORE_COLUMNS = ("alloccpus", "ncpus", "alloctres", "reqcpus", "reqtres")
_TIME_COLUMNS = ("submit", "start", "end")
_KNOWN = {"jobid", "jobidraw", "jobname", "state", "elapsed", "user", "partition", *_CORE_COLUMNS, *_TIME_COLUMNS}
_BLANK_FOR_STEPS = {"user", "partition", "timelimit", "timelimitraw"}
_STATES = {"": COMPLETED, "COMPLETED": COMPLETED, "TIMEOUT": TIMED_OUT, "FAILED": FAILED, "OUT": FAILED}
_STATE_NAMES = {COMPLETED: "COMPLETED", TIMED_OUT: "TIMEOUT", FAILED: "FAILED", KILLED: "CANCELLED"}
_HOUR_S = 3600
# 2024-01-01, for a workload that has no dates of its own.
_DEFAULT_EPOCH_S = 1_704_067_200


@dataclass(frozen=True)
class SacctOptions:
    # For a dump with no header.
    columns: tuple[str, ...] = ()
    time_format: str | None = None
    timezone: str | None = None


def read_sacct(lines: Iterable[Line], name: str, options: SacctOptions) -> Workload:
    """Steps are left out, and each element of an array is a job. Times count from the first submission."""
    table = read_slurm_table(lines, name, _KNOWN, options.columns)
    if table is None:
        raise InputError(
            "this is not SWF, Batsim JSON or a scenario, and has no sacct header",
            "for a dump with no header, name its columns with --columns JobID,Submit,... (workload.columns in a"
            f" scenario), or dump again with: {SACCT_COMMAND}",
            path=name,
            line=1,
        )
    _check_columns(table)
    workload = Workload(name, "sacct", [])
    rows, read_time = _job_rows(table, options)
    # Dumps of successive months repeat the jobs that cross them, and the later row knows more.
    jobs: dict[tuple[str, float], LoggedJob] = {}
    for number, row in rows:
        try:
            job = _job(row, read_time, is_zoned=bool(options.timezone))
        except InputError as error:
            raise error.at(name, number) from None
        if job is None:
            # Without a job's number either, it is a row of totals or units.
            if re.match(r"\d", row.get("jobid") or row.get("jobidraw", "")):
                workload.unplaced["no submission time"] += 1
            continue
        key, earlier = (job.id, job.submit_s), jobs.get((job.id, job.submit_s))
        if earlier and earlier.start_s is not None and job.start_s not in (None, earlier.start_s):
            key = (f"{job.id} again", job.start_s or 0)
        if not (job.flaw and earlier and not earlier.flaw and key == (job.id, job.submit_s)):
            jobs[key] = job
    first_s = workload.epoch_s = min((job.submit_s for job in jobs.values()), default=0.0)
    workload.jobs = [
        replace(job, submit_s=job.submit_s - first_s, start_s=None if job.start_s is None else job.start_s - first_s)
        for job in sorted(jobs.values(), key=attrgetter("submit_s"))
    ]
    return workload


def sacct_lines(workload: Workload) -> Iterator[str]:
    """Times are whole seconds in UTC. A job with no logged start is written as starting at once."""
    epoch_s = workload.epoch_s or _DEFAULT_EPOCH_S

    def stamp(time_s: float) -> str:
        return datetime.fromtimestamp(epoch_s + ceil(time_s), UTC).strftime("%Y-%m-%dT%H:%M:%S")

    yield COLUMNS.replace(",", "|")
    for job in workload.jobs:
        start_s = ceil(job.submit_s if job.start_s is None else job.start_s)
        tres = f"cpu={job.cores}" + f",gres/gpu={job.gpus}" * bool(job.gpus)
        tres += f",mem={job.memory_bytes >> 20}M" * bool(job.memory_bytes)
        # A dot would make it a step.
        cells = [job.id.replace(".", "_"), job.user, job.partition, _STATE_NAMES[job.logged_state]]
        cells += [stamp(job.submit_s), stamp(start_s), stamp(start_s + job.run_s)]
        cells += [slurm.clock_text(job.run_s), slurm.clock_text(job.requested_s)]
        yield "|".join(re.sub(r"[|\r\n]", "_", cell) for cell in [*cells, str(job.cores), tres, job.nodes])


def _check_columns(table: SlurmTable) -> None:
    has = set(table.columns)
    has_elapsed = bool(has & {"elapsed", "elapsedraw"})
    needs = {
        "JobID": has & {"jobid", "jobidraw"},
        "Submit": "submit" in has,
        "Start": "start" in has or ("end" in has and has_elapsed),
        "End": "end" in has or ("start" in has and has_elapsed),
        "NCPUS": has.intersection(_CORE_COLUMNS),
    }
    if missing := [column for column, is_met in needs.items() if not is_met]:
        cause = f"the dump lacks the column{'s' * (len(missing) > 1)} {', '.join(missing)}"
        raise InputError(cause, f"make it with: {SACCT_COMMAND}", path=table.name, line=table.header_line)


def _job_rows(table: SlurmTable, options: SacctOptions) -> tuple[Iterable[tuple[int, Row]], slurm.TimeReader]:
    rows = _without_steps(table)
    zone = slurm.zone_named(options.timezone)
    first = next(rows, None)
    if first is None or options.time_format or slurm.is_standard_time(first[1]["submit"]):
        return chain([first] if first else [], rows), slurm.time_reader(zone, options.time_format)
    held = [first, *rows]
    try:
        samples = [row.get(column, "") for _, row in held for column in _TIME_COLUMNS]
        return held, slurm.time_reader(zone, samples=samples)
    except InputError as error:
        raise error.at(table.name, first[0]) from None


def _without_steps(table: SlurmTable) -> Iterator[tuple[int, Row]]:
    """sacct ends a value with `+` where it cut it to fit a column. A cut id no longer tells steps or jobs apart."""
    job_columns = _BLANK_FOR_STEPS.intersection(table.columns)
    has_jobs, number, job_id = False, 0, ""
    for number, row in table.rows(_is_sound):
        job_id = row.get("jobid") or row.get("jobidraw", "")
        has_jobs = has_jobs or "." not in job_id or "[" in job_id
        # A bracket lists the elements of an array that have not started, and a long list ends in dots.
        if "[" in job_id:
            yield number, row
            continue
        if "." not in job_id and job_id.endswith("+"):
            job_id = row["jobid"] = row.get("jobidraw") or job_id
        if "." in job_id:
            continue
        if not job_id.endswith("+"):
            yield number, row
        elif not job_columns or any(row[column] for column in job_columns):
            raise _cut_short("job id", job_id).at(table.name, number)
    if job_id and not has_jobs:
        cause = f"every job id has a dot, as {job_id!r} does, which marks a step and not a job"
        raise InputError(cause, "save the ids as plain whole numbers", path=table.name, line=number)


def _cut_short(what: str, text: str) -> InputError:
    return InputError(f"sacct cut the {what} {text!r} short to fit its column", f"dump again with: {SACCT_COMMAND}")


def _is_sound(row: Row) -> bool:
    times = (row.get(column, "") for column in _TIME_COLUMNS)
    counts = (row.get(column, "") for column in ("ncpus", "alloccpus", "reqcpus", "nnodes"))
    return (
        all(slurm.is_absent(text) or re.search(r"\d:\d\d|^\d{9}", text) for text in times)
        and all(re.fullmatch(r"[\d.]*[KM]?", text) for text in counts)
        and bool(re.fullmatch(r"([A-Z_]+( by \d+|\+)?)?", row.get("state", "")))
    )


def _job(row: Row, read_time: slurm.TimeReader, *, is_zoned: bool) -> LoggedJob | None:
    cell = row.get
    submit_s, start_s, end_s = read_time(row["submit"]), read_time(cell("start", "")), read_time(cell("end", ""))
    if submit_s is None:
        return None
    state = re.split("[ _+]", cell("state", "").upper())[0]
    elapsed_s = slurm.duration_s(cell("elapsedraw") or cell("elapsed", ""), 1)
    if elapsed_s and "start" not in row and end_s is not None:
        start_s = end_s - elapsed_s
    flaw, run_s = "", elapsed_s or 0.0
    if state == "PENDING" or (start_s is None and ("start" in row or not elapsed_s)):
        flaw, start_s = "never started", None
    elif state in ("RUNNING", "SUSPENDED") or (end_s is None and "end" in row):
        flaw = STILL_RUNNING
    elif start_s is not None and end_s is not None:
        run_s = _run_s(start_s, end_s, elapsed_s, is_zoned=is_zoned)
        if run_s < 0:
            flaw = "ends before it starts"
    if start_s is not None and start_s < submit_s:
        flaw = flaw or "starts before it is submitted"

    tres = cell("alloctres") or cell("reqtres", "")
    cores = (
        slurm.count(cell("alloccpus") or cell("ncpus", ""))
        or slurm.count(slurm.resources(cell("alloctres", "")).get("cpu", ""))
        or slurm.count(cell("reqcpus") or slurm.resources(tres).get("cpu", ""))
    )
    if not cores and not flaw and tres.endswith("+"):
        raise _cut_short("resources", tres)
    node_count = slurm.count(cell("allocnodes") or cell("nnodes") or cell("reqnodes", "")) or 1
    nodes = cell("nodelist", "")
    return LoggedJob(
        cell("jobid") or cell("jobidraw", ""),
        submit_s,
        cores,
        run_s,
        slurm.duration_s(cell("timelimitraw") or cell("timelimit", ""), 60) or run_s,
        start_s,
        intern(cell("user") or cell("uid", "")),
        intern(cell("partition", "")),
        _STATES.get(state, KILLED),
        nodes="" if slurm.is_absent(nodes) else intern(nodes),
        memory_bytes=_memory_bytes(slurm.resources(tres).get("mem") or cell("reqmem", ""), cores, node_count),
        gpus=slurm.gpus_in_tres(tres) or slurm.gpus_in_gres(cell("allocgres") or cell("reqgres", "")),
        flaw=flaw,
    )


def _run_s(start_s: float, end_s: float, elapsed_s: float | None, *, is_zoned: bool) -> float:
    """From start to end, unless Elapsed shows that the clocks changed, or that a spreadsheet dropped the seconds."""
    if elapsed_s is None:
        return end_s - start_s
    gap_s, precision_s = abs(end_s - start_s - elapsed_s), 1 if start_s % 60 or end_s % 60 else 60
    is_elapsed_truer = gap_s < precision_s or (not is_zoned and abs(gap_s - _HOUR_S) < precision_s)
    return elapsed_s if is_elapsed_truer else end_s - start_s


def _memory_bytes(text: str, cores: int, nodes: int) -> int:
    """Before Slurm 21.08, ReqMem ends in `c` or `n`: for each core, or each node. Anything odd counts as unknown."""
    found = re.fullmatch(r"(\d{1,15}(?:\.\d*)?[KMGTP]?)([cn]?)", text, re.IGNORECASE)
    return slurm.memory_bytes(found[1]) * {"c": cores, "n": nodes}.get(found[2].lower(), 1) if found else 0
