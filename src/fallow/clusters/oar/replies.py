"""Read what the commands of OAR 2 and OAR 3 print. The two name their fields differently, and OAR 3 tells less."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from fallow.model.cluster import ClusterUnavailable, Fate, JobState

Fields = Mapping[str, Any]

_FOR_EVER = 2**31 - 1
# A site's `mem` is megabytes as a rule. Less than this for a core shows another unit, which cannot be told.
_LEAST_MEBIBYTES_PER_CORE = 128

_STATE_BY_WORD = {
    **dict.fromkeys(("Waiting", "Hold", "toAckReservation"), JobState.WAITING),
    **dict.fromkeys(("Suspended", "Resuming"), JobState.SUSPENDED),
    **dict.fromkeys(("Finishing", "toError"), JobState.ENDING),
    **dict.fromkeys(("Terminated", "Error"), JobState.ENDED),
}
# Events are not listed in order of time, and every kill also logs a FRAG_JOB_REQUEST: the first here decides.
_FATE_BY_EVENT = {
    "BESTEFFORT_KILL": Fate.PREEMPTED,
    "WALLTIME": Fate.TIME_LIMIT,
    "CHECKPOINT": Fate.PREEMPTED,  # the only trace of a preemption, if the job left on notice
    "FRAG_JOB_REQUEST": Fate.CANCELLED,
    **dict.fromkeys(("EXTERMINATE_JOB", "PING_CHECKER_NODE_SUSPECTED", "EXIT_VALUE_OAREXEC"), Fate.NODE_FAILED),
}


@dataclass(frozen=True)
class Resource:
    """What OAR hands out: a core at most sites. All but its id and its state are the site's own properties."""

    id: int
    node: str
    state: str
    takes_best_effort: bool
    is_draining: bool
    available_until: int | None  # in seconds since 1970; None: with no end, or never woken
    can_be_woken: bool
    fields: Fields

    def is_asleep(self, now: float) -> bool:
        return self.state == "Absent" and self.can_be_woken and (self.available_until or _FOR_EVER) > now

    @property
    def gpu(self) -> object | None:
        """The GPU that it comes with. Sites mark those that have none in several ways."""
        return None if self.fields.get("gpu") in (None, "", "NO", "YES", 0, "0") else self.fields["gpu"]


@dataclass(frozen=True)
class Job:
    id: str
    name: str
    user: str
    state: JobState
    queue: str
    is_best_effort: bool
    resources: frozenset[int] | None  # held or, in the Gantt chart, planned. None: this listing does not tell
    width: int | None  # how many it asked for
    start: int | None  # in seconds since 1970
    walltime_s: float | None
    reason: str
    fate: Fate | None  # None without its events


def _document(text: str, command: str) -> Any:
    """The JSON among a wrapper's warnings. OAR 2 prints nothing at all for no jobs."""
    opening = re.search(r'^(?:\{|\[\s*(?:[{\]"]|\Z))', text, re.MULTILINE)
    try:
        return json.JSONDecoder(strict=False).raw_decode(text, opening.start())[0] if opening else {}
    except ValueError:
        raise ClusterUnavailable(
            f"{command} printed JSON that cannot be read: {' '.join(text[:200].split())}"
        ) from None


def _records(document: Any, command: str) -> list[Fields]:
    records = list(document.values()) if isinstance(document, dict) else document
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise ClusterUnavailable(f"{command} printed something other than a list of records")
    return records


def _first(fields: Fields, *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name) is not None), None)


def _number(value: object) -> int | None:
    """With MySQL, numbers come as strings."""
    return int(str(value)) if str(value).isdecimal() else None


def _id(fields: Fields, command: str, *names: str) -> int:
    if (number := _number(_first(fields, *names))) is None or not isinstance(fields.get("state"), str):
        # Passing it over would make a job seem to have vanished, or its cores idle.
        raise ClusterUnavailable(f"{command} printed a record with no id or state: {str(fields)[:200]}")
    return number


def is_from_oar_3(oarnodes_text: str) -> bool:
    return isinstance(_document(oarnodes_text, "oarnodes"), list)


def parse_resources(text: str) -> list[Resource]:
    """From `oarnodes -J`. Licences, subnets and disks are resources too, and are left out."""
    resources = []
    for fields in _records(_document(text, "oarnodes"), "oarnodes"):
        if fields.get("type", "default") == "default" and fields.get("network_address"):
            until = _number(fields.get("available_upto"))
            resource = Resource(
                id=_id(fields, "oarnodes", "resource_id", "id"),
                node=str(fields["network_address"]),
                state=fields["state"],
                takes_best_effort=fields.get("besteffort", "YES") == "YES",
                is_draining=fields.get("drain") == "YES",
                available_until=until if until and until < _FOR_EVER else None,
                can_be_woken=bool(until),
                fields=fields,
            )
            resources.append(resource)
    return sorted(resources, key=lambda resource: resource.id)


def memory_per_core_bytes(node: Collection[Resource]) -> int | None:
    """From all the resources of one node. OAR does not schedule memory: a job's share goes with its cores."""
    mebibytes = _number(_first(next(iter(node)).fields, "memnode", "mem")) or 0
    return (mebibytes << 20) // len(node) if mebibytes >= _LEAST_MEBIBYTES_PER_CORE * len(node) else None


def parse_jobs(text: str) -> list[Job]:
    """From `oarstat -J`, with or without `-f`."""
    return sorted(map(_job, _records(_document(text, "oarstat"), "oarstat")), key=lambda job: int(job.id))


def parse_gantt(text: str) -> dict[str, Job]:
    """From `oarstat -J --gantt` of OAR 2, by id. A waiting job is there once the scheduler has planned it."""
    chart = _document(text, "oarstat")
    if not isinstance(chart, dict) or "jobs" not in chart:
        raise ClusterUnavailable("oarstat printed no Gantt chart")
    return {job.id: job for job in map(_job, _records(chart["jobs"] or {}, "oarstat"))}


def _job(fields: Fields) -> Job:
    job_id = _id(fields, "oarstat", "Job_Id", "job_id", "id")
    queue, message = str(_first(fields, "queue", "queue_name") or ""), str(fields.get("message") or "")
    held = _first(fields, "assigned_resources", "resource_id")
    ids = [_number(it) for it in held] if isinstance(held, list) else [None]
    # The scheduler sums a job up as `R=32,W=2:0:0,J=B` (OAR 3: `W=7200`), or says what is wrong with it.
    summary = re.match(r"R=(\d+),W=(?:(\d+):(\d+):)?(\d+)", message)
    width, hours, minutes, seconds = (int(part or 0) for part in summary.groups()) if summary else (0, 0, 0, 0)
    state, events = _STATE_BY_WORD.get(fields["state"], JobState.RUNNING), fields.get("events")
    reason = "it is on hold" if fields["state"] == "Hold" else "" if summary else message.strip()
    return Job(
        id=str(job_id),
        name=str(_first(fields, "name", "job_name") or ""),
        user=str(_first(fields, "owner", "user", "job_user") or ""),
        state=state,
        queue=queue,
        is_best_effort=queue == "besteffort" or "besteffort" in (fields.get("types") or ()),
        resources=None if None in ids else frozenset(it for it in ids if it is not None),
        width=width or None,
        start=_number(_first(fields, "startTime", "start_time")) or None,
        walltime_s=float(_number(fields.get("walltime")) or (hours * 60 + minutes) * 60 + seconds) or None,
        reason=reason if state is JobState.WAITING else "",
        fate=fate_of(events) if state is JobState.ENDED and isinstance(events, list) else None,
    )


def fate_of(events: Iterable[Fields]) -> Fate:
    """Of a job that has ended. Its state says nothing: `Terminated` is also how a preempted job may end."""
    # The module that watches walltimes gives the same notice as the scheduler does for a preemption.
    kinds = {
        "WALLTIME" if it.get("type") == "CHECKPOINT" and "sarko" in str(it.get("description")) else it.get("type")
        for it in events
    }
    return next((fate for kind, fate in _FATE_BY_EVENT.items() if kind in kinds), Fate.EXITED)


def _lists_by_job(text: str) -> dict[str, list[Fields]]:
    document = _document(text, "oarstat")
    if not isinstance(document, dict):
        raise ClusterUnavailable("oarstat printed something other than a table of jobs")
    return {job_id: _records(records, "oarstat") for job_id, records in document.items()}


def parse_fates(text: str) -> dict[str, Fate]:
    """From `oarstat -J -e` of OAR 3, by job."""
    return {job_id: fate_of(events) for job_id, events in _lists_by_job(text).items()}


def parse_held(text: str, resources: Iterable[Resource]) -> dict[str, frozenset[int]]:
    """From `oarstat -J -p` of OAR 3: the resources of each job. Their ids may be left out as internal."""
    ids_by_place: dict[tuple[object, object], list[int]] = {}
    for resource in resources:
        ids_by_place.setdefault((resource.node, resource.fields.get("cpuset")), []).append(resource.id)

    def ids(fields: Fields) -> list[int]:
        if (number := _number(_first(fields, "resource_id", "id"))) is not None:
            return [number]
        alike = ids_by_place.get((fields.get("network_address"), fields.get("cpuset")), [])
        return [alike.pop()] if alike else []

    return {job: frozenset(it for fields in held for it in ids(fields)) for job, held in _lists_by_job(text).items()}


def parse_job_id(text: str) -> str | None:
    """From `oarsub`, among the admission rules' lines. A refusal prints a negative id, an empty one or none."""
    found = re.findall(r"^OAR_JOB_ID=([1-9]\d*)\s*$", text, re.MULTILINE)
    return found[-1] if found else None
