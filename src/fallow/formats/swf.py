"""The Standard Workload Format of the Parallel Workloads Archive."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from math import hypot, inf
from operator import attrgetter
from sys import intern

from msgspec.structs import replace

from fallow.formats.writing import plain_number
from fallow.model.errors import InputError
from fallow.model.jobs import COMPLETED, FAILED, KILLED, LoggedJob, Workload
from fallow.model.limits import MAX_TIME_S
from fallow.model.units import counted

_FIELDS = 18
_NUMERIC_FIELDS = {
    0: "job number",
    1: "submit time",
    2: "wait time",
    3: "run time",
    4: "allocated processors",
    7: "requested processors",
    8: "requested time",
}
_STATES = {"0": FAILED, "5": KILLED}
# A job that was swapped out has a line for each part, besides the line for the whole.
_PART_STATUSES = ("2", "3", "4")
# A spreadsheet leaves its separators and quotes between the words, and may group the digits.
_HEADER = re.compile(
    r"""[;#,"\s]*+(MaxProcs|MaxNodes|UnixStartTime)\s*+[:=][;,"\s]*+"""
    r"(-?\d{1,3}(?:[,.' \xa0\u202f]\d{3}){1,5}(?!\s*\w)|-?\d{1,18})",
    re.IGNORECASE,
)
_MOST_NUMBERS_IN_A_TITLE = 3
_MAX_COMMENTS = 1000


def read_swf(lines: Iterable[tuple[int, str]], name: str) -> Workload:
    workload = Workload(name, "swf", [])
    jobs, parts = workload.jobs, []
    header: dict[str, int] = {}
    width = 0
    for number, line in lines:
        fields = line.split()
        if not fields:
            continue
        if len(fields) != width or fields[0][0] in ";#":
            if fields[0][0] in ";#" or line.startswith('";') or (not width and _is_title(line)):
                _note_comment(line.strip(), header, workload)
                continue
            if not (fields := _fields_of_odd_line(line)):
                continue
            width = _checked_width(len(fields), width, name, number)
        try:
            submit_s, wait_s, run_s = float(fields[1]), float(fields[2]), float(fields[3])
            allocated, cores, requested_s = float(fields[4]), float(fields[7]), float(fields[8])
            # One comparison catches huge values, infinities and NaN.
            size = hypot(float(fields[0]), submit_s, wait_s, run_s, allocated, cores, requested_s)
            if not size < MAX_TIME_S or cores % 1 or allocated % 1:
                raise ValueError
        except ValueError:
            raise _bad_field(fields, name, number) from None
        if submit_s < 0:
            workload.unplaced["no submission time"] += 1
            continue
        if fields[10] in _PART_STATUSES:
            parts.append(len(jobs))
        queue = fields[14] if fields[14] != "-1" else fields[15]
        jobs.append(
            LoggedJob(
                fields[0],
                submit_s,
                int(cores if cores > 0 else allocated),
                run_s,
                requested_s if requested_s > 0 else run_s,
                submit_s + wait_s if wait_s >= 0 else None,
                intern(fields[11]) if fields[11] != "-1" else "",
                intern(queue) if queue != "-1" else "",
                _STATES.get(fields[10], COMPLETED),
                int(allocated) if cores != allocated > 0 else None,
            )
        )
    if parts:
        _flag_parts(jobs, parts)
    jobs.sort(key=attrgetter("submit_s"))
    workload.notes += _notes_on_repeats(jobs)
    workload.cores = next((header[key] for key in ("maxprocs", "maxnodes") if header.get(key, 0) > 0), None)
    workload.epoch_s = header.get("unixstarttime")
    return workload


def swf_lines(workload: Workload) -> Iterator[str]:
    """SWF has only numbers, so other ids, users and partitions are numbered in order of appearance."""
    stale = re.compile(r";+\s*(MaxProcs|MaxJobs|MaxRecords|UnixStartTime)\s*:", re.IGNORECASE)
    comments = (comment if comment.startswith(";") else f"; {comment}" for comment in workload.comments)
    yield from (comment for comment in comments if not stale.match(comment))
    yield f"; MaxJobs: {len(workload.jobs)}"
    yield f"; MaxRecords: {len(workload.jobs)}"
    if workload.epoch_s is not None:
        yield f"; UnixStartTime: {round(workload.epoch_s)}"
    if workload.cores:
        yield f"; MaxProcs: {workload.cores}"
    ids = _numbering(job.id for job in workload.jobs)
    users = _numbering(job.user for job in workload.jobs)
    queues = _numbering(job.partition for job in workload.jobs)
    statuses = {COMPLETED: 1, KILLED: 5}
    for job in workload.jobs:
        wait = -1 if job.start_s is None else plain_number(job.start_s - job.submit_s)
        requested = plain_number(job.requested_s if job.requested_s < inf else -1)
        yield (
            f"{ids[job.id]} {plain_number(job.submit_s)} {wait} {plain_number(job.run_s)}"
            f" {job.allocated_cores or job.cores} -1 -1 {job.cores} {requested} -1 {statuses.get(job.logged_state, 0)}"
            f" {users[job.user]} -1 -1 {queues[job.partition]} -1 -1 -1"
        )


def _numbering(names: Iterable[str]) -> dict[str, str]:
    distinct = [name for name in dict.fromkeys(names) if name]
    is_numeric = all(name.isascii() and name.isdigit() and len(name) < 12 for name in distinct)
    return {"": "-1"} | {name: name if is_numeric else str(number) for number, name in enumerate(distinct, start=1)}


def _note_comment(comment: str, header: dict[str, int], workload: Workload) -> None:
    if found := _HEADER.match(comment):
        header.setdefault(found[1].lower(), int(re.sub(r"[^-\d]", "", found[2])))
    if not workload.jobs and len(workload.comments) < _MAX_COMMENTS:
        workload.comments.append(comment)


def _is_title(line: str) -> bool:
    """Or a row of the fields' names. A job with a damaged first field is neither."""
    numbers = [word for word in re.split(r"[\s,;]+", line) if re.fullmatch(r"-?[\d.]+", word)]
    return line.lstrip('" \t')[:1].isalpha() and len(numbers) <= _MOST_NUMBERS_IN_A_TITLE


def _fields_of_odd_line(line: str) -> list[str]:
    """It ends in a comment, or a spreadsheet saved it."""
    for separator in ";,":
        cells = [cell.strip().strip('"') for cell in line.rstrip(f"{separator} ").split(separator)]
        if cells == [""]:
            return []
        if len(cells) > _FIELDS // 2 and all(len(cell.split()) == 1 for cell in cells):
            return cells
    return line.partition(";")[0].split()


def _checked_width(count: int, usual: int, name: str, line: int) -> int:
    """A short line does not tell which fields it lacks. Some logs add fields of their own, to every line."""
    if count < _FIELDS or count != (usual or count):
        others = f"those above have {usual}" if usual > _FIELDS else f"an SWF job has {_FIELDS}"
        remedy = "put spaces between the fields and -1 for each unknown one, or start the line with ; to leave it out"
        raise InputError(f"the line has {counted(count, 'field')}, and {others}", remedy, path=name, line=line)
    return count


def _bad_field(fields: list[str], name: str, line: int) -> InputError:
    problem = f"its values are too large: times are limited to {MAX_TIME_S:.0e} s"
    for position, meaning in _NUMERIC_FIELDS.items():
        try:
            value = float(fields[position])
        except ValueError:
            value = inf
        if not abs(value) < MAX_TIME_S or (value % 1 and "processors" in meaning):
            kind = "whole number" if "processors" in meaning else "number"
            problem = f"field {position + 1} ({meaning}) is {fields[position][:40]!r}, not a {kind} below 1e12"
            break
    return InputError(problem, "write a number, or -1 if it is unknown", path=name, line=line)


def _notes_on_repeats(jobs: list[LoggedJob]) -> list[str]:
    """As when a log is pasted twice, or two excerpts overlap."""
    if len({job.id for job in jobs}) == len(jobs):
        return []
    repeated = [job.id for job, count in Counter(jobs).items() if count > 1 and not job.flaw]
    if not repeated:
        return []
    found = f"The log lists {counted(len(repeated), 'job')} more than once, from job {repeated[0]} on."
    return [f"{found} Each line counts as a job: remove those that are copies."]


def _flag_parts(jobs: list[LoggedJob], parts: list[int]) -> None:
    is_part = set(parts)
    wholes = {job.id for position, job in enumerate(jobs) if position not in is_part}
    for position in parts:
        if jobs[position].id in wholes:
            jobs[position] = replace(jobs[position], flaw="a part of a job that is also listed whole")
