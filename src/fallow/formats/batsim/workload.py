"""Batsim's JSON workloads, with Batsim's meaning."""

import json
import re
from collections.abc import Iterator
from itertools import pairwise
from math import inf
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from fallow.formats.batsim.profiles import Profiles, number
from fallow.formats.json import parse_json
from fallow.formats.slurm.sacct import SACCT_COMMAND
from fallow.formats.writing import plain_number
from fallow.model.errors import InputError, nearest
from fallow.model.jobs import COMPLETED, FAILED, LoggedJob, Workload
from fallow.model.limits import MAX_TIME_S
from fallow.model.platform import Platform

# Batsim records a run time of zero as this.
SHORTEST_RUN_S = 1e-5
_JOB_KEYS = {"id", "subtime", "res", "profile", "walltime", "user", "partition"}
_MOST_KEYS_NAMED = 10


def read_batsim(text: str, name: str) -> Workload:
    """Jobs that are submitted together are ordered by their id as a string, as Batsched orders them."""
    document = parse_json(text, name)
    if "meta" in document and "profiles" not in document:
        raise InputError("this is the JSON of a Slurm command", f"dump text instead: {SACCT_COMMAND}", path=name)
    if not isinstance(document.get("jobs"), list) or not isinstance(document.get("profiles"), dict):
        remedy = 'a Batsim workload has a list "jobs" and an object "profiles"'
        raise InputError("this JSON is not a Batsim workload", remedy, path=name, line=1)
    profiles = Profiles(document["profiles"], Path(name).parent)
    workload = Workload(name, "batsim", [])
    ids: set[str] = set()
    for position, entry in enumerate(document["jobs"]):
        try:
            job = job_of(entry, profiles)
            if job.id in ids:
                raise InputError(f"job {job.id} is listed twice", "give each job its own id")
        except InputError as error:
            raise error.at(name, _line_of_job(text, position)) from None
        ids.add(job.id)
        workload.jobs.append(job)
        if not _JOB_KEYS.issuperset(entry):
            workload.extra_fields[job.id] = entry
    workload.profiles, workload.notes = profiles.entries, _notes(profiles, workload)
    workload.flops = {name: outline.flops for name, outline in profiles.outlines.items()}
    workload.has_run_times = all(outline.is_plain for outline in profiles.outlines.values())
    if not workload.has_run_times or any(workload.flops.values()):
        workload.parsed_profiles = profiles.runnable()
    workload.jobs.sort(key=lambda job: (job.submit_s, job.id))
    try:
        workload.cores = int(number(document, "nb_res", "the workload", default=0, is_whole=True)) or None
    except InputError as error:
        raise error.at(name, text.count("\n", 0, text.find('"nb_res"')) + 1) from None
    if isinstance(description := document.get("description"), str):
        workload.comments = description.splitlines()
    return workload


def _notes(profiles: Profiles, workload: Workload) -> list[str]:
    """Batsim hands the fields that it does not know to the scheduler, so a slip in a key is no error."""
    notes = []
    if keys := profiles.unread_keys():
        names = ", ".join(repr(key[:40]) for key in keys[:_MOST_KEYS_NAMED])
        notes.append(f"These keys of profiles have no effect on the jobs: {names}.")
    extra = dict.fromkeys(key for it in workload.extra_fields.values() if "walltime" not in it for key in it)
    if slip := nearest("walltime", extra, cutoff=0.8):
        notes.append(f"The jobs' key {slip[:40]!r} has no effect on them; did you mean 'walltime'?")
    return notes


def time_computing(workload: Workload, platform: Platform) -> None:
    """Add to each job's run time what its flops take, unless that depends on its hosts."""
    workload.loads = dict.fromkeys(workload.flops, 0.0)
    if not any(workload.flops.values()) or not workload.has_run_times:
        return
    speed, *others = {node.flops_per_s for node in platform.nodes}
    if others or not speed:
        workload.has_run_times = False
        return
    for position, job in enumerate(workload.jobs):
        if computing_s := workload.flops[job.profile] / speed:
            if job.run_s + computing_s > MAX_TIME_S:
                raise InputError(
                    f"job {job.id} lasts more than {MAX_TIME_S:.0e} s", "check its cpu", path=workload.name
                )
            workload.jobs[position] = replace(job, run_s=job.run_s + computing_s)
            workload.loads[job.profile] = computing_s / (job.run_s + computing_s)


def batsim_lines(workload: Workload) -> Iterator[str]:
    """One `delay` profile for each run time. Ids are padded with zeros if Batsched would otherwise reorder ties."""
    jobs = workload.jobs
    ids = [job.id for job in jobs]
    if any(one.submit_s == other.submit_s and one.id > other.id for one, other in pairwise(jobs)):
        width = max(len(digits) for job_id in ids for digits in re.findall(r"\d*", job_id))
        ids = [re.sub(r"\d+", lambda digits: digits[0].zfill(width), job_id) for job_id in ids]
    if len(set(ids)) < len(ids):
        ids = [f"{place:0{len(str(len(ids)))}}-{job_id}" for place, job_id in enumerate(ids)]
    yield "{"
    if workload.comments:
        yield f' "description": {json.dumps(chr(10).join(workload.comments))},'
    yield f' "nb_res": {workload.cores or max((job.cores for job in jobs), default=1)},'
    yield ' "jobs": ['
    profiles: dict[str, dict[str, Any]] = {}
    for position, (job_id, job) in enumerate(zip(ids, jobs, strict=True), start=1):
        profile = f"delay_{plain_number(job.run_s)}" + "_failed" * (job.state == FAILED)
        profiles[profile] = {"type": "delay", "delay": job.run_s} | ({"ret": 1} if job.state == FAILED else {})
        entry = {"id": job_id, "subtime": job.submit_s, "res": job.cores, "profile": profile}
        entry |= {"walltime": job.requested_s} if job.requested_s < inf else {}
        entry |= {key: value for key, value in (("user", job.user), ("partition", job.partition)) if value}
        yield f"  {json.dumps(entry)}" + "," * (position < len(jobs))
    yield ' ],\n "profiles": {'
    yield ",\n".join(f"  {json.dumps(name)}: {json.dumps(profile)}" for name, profile in profiles.items())
    yield " }\n}"


def job_of(entry: Any, profiles: Profiles) -> LoggedJob:
    if not isinstance(entry, dict) or not isinstance(entry.get("id"), str | int) or "profile" not in entry:
        raise InputError(
            "a job lacks its id or profile", 'give each an "id" (text or an integer), "subtime", "res" and "profile"'
        )
    what = f"job {entry['id']}"
    outline = profiles.outline(str(entry["profile"]))
    walltime_s = number(entry, "walltime", what, default=-1, lowest=-1)
    state = FAILED if outline.return_code else COMPLETED
    return LoggedJob(
        str(entry["id"]),
        number(entry, "subtime", what),
        int(number(entry, "res", what, is_whole=True)),
        outline.delays_s if outline.flops else max(outline.delays_s, SHORTEST_RUN_S),
        walltime_s if walltime_s > 0 else inf,
        user=str(entry.get("user", "")),
        partition=str(entry.get("partition", "")),
        logged_state=state,
        state=state,
        profile=str(entry["profile"]),
    )


def _line_of_job(text: str, position: int) -> int | None:
    """Only an error needs this, so the text is decoded again instead of keeping every job's place."""
    start = re.search(r'"jobs"\s*:\s*\[\s*', text)
    if not start:
        return None
    offset, decoder, gap = start.end(), json.JSONDecoder(), re.compile(r"[\s,]*")
    try:
        for _ in range(position):
            skipped = gap.match(text, decoder.raw_decode(text, offset)[1])
            offset = skipped.end() if skipped else offset
    except ValueError:
        return None
    return text.count("\n", 0, offset) + 1
