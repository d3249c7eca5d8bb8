"""Batsim's JSON workloads, with Batsim's meaning."""

import json
import re
from collections.abc import Iterator
from itertools import pairwise
from math import inf
from typing import Any

from msgspec.structs import replace

from fallow.formats.sacct import SACCT_COMMAND
from fallow.formats.writing import plain_number
from fallow.model.errors import InputError, unknown_name
from fallow.model.jobs import COMPLETED, FAILED, MAX_TIME_S, LoggedJob, Workload
from fallow.model.platform import Platform

# Batsim records a run time of zero as this.
_SHORTEST_RUN_S = 1e-5
_MAX_NESTING = 100
_MAX_FLOPS = 1e30


def read_batsim(text: str, name: str) -> Workload:
    """Jobs that are submitted together are ordered by their id as a string, as Batsched orders them."""
    try:
        document = json.loads(text.rstrip("\x1a"))
    except json.JSONDecodeError as error:
        raise InputError(f"not valid JSON: {error.msg}", "mend it there", path=name, line=error.lineno) from None
    except (RecursionError, ValueError):
        raise InputError("the JSON is nested too deeply or holds a huge number", "check the file", path=name) from None
    if "meta" in document and "profiles" not in document:
        raise InputError("this is the JSON of a Slurm command", f"dump text instead: {SACCT_COMMAND}", path=name)
    if not isinstance(document.get("jobs"), list) or not isinstance(document.get("profiles"), dict):
        remedy = 'a Batsim workload has a list "jobs" and an object "profiles"'
        raise InputError("this JSON is not a Batsim workload", remedy, path=name, line=1)
    profiles = _Profiles(document["profiles"])
    workload = Workload(name, "batsim", [])
    ids: set[str] = set()
    for position, entry in enumerate(document["jobs"]):
        try:
            job = _job(entry, profiles)
            if job.id in ids:
                raise InputError(f"job {job.id} is listed twice", "give each job its own id")
        except InputError as error:
            raise error.at(name, _line_of_job(text, position)) from None
        ids.add(job.id)
        workload.jobs.append(job)
    workload.flops = {name: flops for name, (_, flops, _) in profiles.outcomes.items()}
    workload.jobs.sort(key=lambda job: (job.submit_s, job.id))
    try:
        workload.cores = int(_number(document, "nb_res", "the workload", default=0, is_whole=True)) or None
    except InputError as error:
        raise error.at(name, text.count("\n", 0, text.find('"nb_res"')) + 1) from None
    if isinstance(description := document.get("description"), str):
        workload.comments = description.splitlines()
    return workload


def time_computing(workload: Workload, platform: Platform) -> None:
    """Add to each job's run time what its flops take on the platform."""
    workload.loads = dict.fromkeys(workload.flops, 0.0)
    if not any(workload.flops.values()):
        return
    speed, *others = {node.flops_per_s for node in platform.nodes}
    if others or not speed:
        remedy = "give --platform a SimGrid file whose hosts have one speed, or use delay profiles"
        raise InputError("profiles that compute need the speed of their hosts", remedy, path=workload.name)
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
        ids = [f"{number:0{len(str(len(ids)))}}-{job_id}" for number, job_id in enumerate(ids)]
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


class _Profiles:
    def __init__(self, entries: dict[str, Any]) -> None:
        self._entries = entries
        self.outcomes: dict[str, tuple[float, float, bool]] = {}

    def outcome(self, name: str, depth: int = 0) -> tuple[float, float, bool]:
        """The profile's delays, the flops that it computes on each host, and whether it fails."""
        if name not in self.outcomes:
            self.outcomes[name] = self._work_out(name, depth)
        return self.outcomes[name]

    def _work_out(self, name: str, depth: int) -> tuple[float, float, bool]:
        if name not in self._entries:
            raise unknown_name("profile", name, self._entries, 'define it under "profiles"')
        entry, what = self._entries[name], f"profile {name!r}"
        kind = entry.get("type") if isinstance(entry, dict) else None
        only_computes = kind == "parallel_homogeneous" and entry.get("com") == 0
        if kind not in ("delay", "composed") and not only_computes:
            remedy = "use delay or composed profiles, or parallel_homogeneous ones with com = 0"
            raise InputError(f"{what} has the type {kind!r}, which is not simulated", remedy)
        fails = _number(entry, "ret", what, default=0, lowest=-MAX_TIME_S) != 0
        if kind == "delay":
            return _number(entry, "delay", what), 0.0, fails
        if only_computes:
            return 0.0, _number(entry, "cpu", what, limit=_MAX_FLOPS), fails
        if depth > _MAX_NESTING or not isinstance(entry.get("seq"), list):
            raise InputError(f"{what} has no seq, or contains itself", 'list other profiles under "seq"')
        total_s = flops = 0.0
        for step in entry["seq"]:
            step_s, step_flops, step_fails = self.outcome(str(step), depth + 1)
            total_s, flops = total_s + step_s, flops + step_flops
            if step_fails:
                return total_s, flops, True
        repeats = _number(entry, "repeat", what, default=1, is_whole=True)
        if total_s * repeats > MAX_TIME_S:
            raise InputError(f"{what} lasts more than {MAX_TIME_S:.0e} s", "check its repeats")
        return total_s * repeats, flops * repeats, fails


def _job(entry: Any, profiles: _Profiles) -> LoggedJob:
    if not isinstance(entry, dict) or not isinstance(entry.get("id"), str | int) or "profile" not in entry:
        raise InputError("a job lacks its id or profile", 'give each an "id", "subtime", "res" and "profile"')
    what = f"job {entry['id']}"
    run_s, flops, fails = profiles.outcome(str(entry["profile"]))
    walltime_s = _number(entry, "walltime", what, default=-1, lowest=-1)
    state = FAILED if fails else COMPLETED
    return LoggedJob(
        str(entry["id"]),
        _number(entry, "subtime", what),
        int(_number(entry, "res", what, is_whole=True)),
        run_s if flops else max(run_s, _SHORTEST_RUN_S),
        walltime_s if walltime_s > 0 else inf,
        user=str(entry.get("user", "")),
        partition=str(entry.get("partition", "")),
        logged_state=state,
        state=state,
        profile=str(entry["profile"]),
    )


def _number(
    entry: dict[str, Any],
    key: str,
    what: str,
    default: float | None = None,
    lowest: float = 0,
    is_whole: bool = False,
    limit: float = MAX_TIME_S,
) -> float:
    value: Any = default if entry.get(key) is None else entry[key]
    if type(value) not in (int, float) or not lowest <= value < limit or (is_whole and value % 1):
        found = f"has {key} = {json.dumps(value)[:40]}" if key in entry else f"has no {key}"
        raise InputError(
            f"{what} {found}",
            f"give a {'whole ' * is_whole}number from {lowest:g} to {limit:.0e}, unquoted".replace("e+", "e"),
        )
    return float(value)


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
