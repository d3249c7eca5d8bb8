"""The jobs and profiles that an external scheduler knows of, by their names in the protocol."""

from dataclasses import dataclass, field
from itertools import takewhile
from math import inf
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from fallow.formats.batsim.profiles import Profiles
from fallow.formats.batsim.workload import job_of
from fallow.formats.writing import plain_number
from fallow.model.errors import InputError
from fallow.model.jobs import COMPLETED, LoggedJob, Workload
from fallow.model.profiles import Profile, Trace

STATIC = "w0"
_MOST_STEPS_TOLD = 10_000


@dataclass(eq=False)
class Entry:
    # Such as `w0!17`.
    name: str
    logged: LoggedJob
    extra_fields: dict[str, Any] = field(default_factory=dict)
    # Or waiting, running or over.
    stage: str = "yet to be submitted"
    # When the scheduler declared it running, on no host.
    declared_start_s: float | None = None

    @property
    def workload(self) -> str:
        return self.name.partition("!")[0]


class Catalogue:
    def __init__(self, workload: Workload) -> None:
        self.entries: dict[str, Entry] = {}
        self._workload = workload
        self._folder = Path(workload.name).parent
        self._profiles = {STATIC: Profiles(dict(workload.profiles), self._folder)}
        self._runnable: dict[str, dict[str, Profile]] = {}
        for name, profile in workload.parsed_profiles.items():
            if isinstance(profile, Trace):
                self._profiles[STATIC].take(name, profile)

    def add_static(self, job: LoggedJob) -> Entry:
        """A job from a log of another format gets a delay profile."""
        if not job.profile:
            fails = job.state != COMPLETED
            job = replace(job, profile=f"delay_{plain_number(job.run_s)}" + "_failed" * fails)
            self._profiles[STATIC].entries[job.profile] = {"type": "delay", "delay": job.run_s, "ret": int(fails)}
        name = f"{STATIC}!{job.id}"
        while name in self.entries:
            name += "+"
        entry = self.entries[name] = Entry(name, job, self._workload.extra_fields.get(job.id, {}))
        return entry

    def add_job(self, name: str, fields: dict[str, Any], now_s: float) -> Entry:
        workload, _, own = name.partition("!")
        if not own or name in self.entries:
            raise InputError(f"{name[:60]!r} is not a new id of the form workload!job")
        profiles = self._profiles.get(workload) or Profiles({}, self._folder)
        job = job_of({**fields, "id": own if workload == STATIC else name, "subtime": now_s}, profiles)
        entry = self.entries[name] = Entry(name, job, fields)
        return entry

    def add_profile(self, workload: str, name: str, fields: dict[str, Any]) -> None:
        entries = self._profiles.setdefault(workload, Profiles({}, self._folder)).entries
        if entries.setdefault(name, fields) != fields:
            raise InputError(f"redefines the profile {name[:60]!r}")

    def runnable(self, workload: str, profile: str) -> dict[str, Profile]:
        """The workload's profiles, this one and all that it leads to among them."""
        known = self._runnable.setdefault(workload, {})
        if profile not in known:
            profiles = self._profiles[workload]
            profiles.outline(profile)
            for name in list(takewhile(lambda name: name not in known, reversed(profiles.outlines))):
                # The scheduler is told at which step it killed a job, so sequences stay as they are if they can.
                is_long = profiles.outlines[name].steps > _MOST_STEPS_TOLD
                known[name] = profiles.shortened(name) if is_long else profiles.parsed[name]
        return known

    def is_moldable(self, entry: Entry) -> bool:
        """Whether the job may run on another number of hosts than it asked for."""
        descriptions = self.descriptions(entry.workload)
        own = descriptions[entry.logged.profile]
        parts = [descriptions[str(name)] for name in own["seq"]] if own["type"] == "composed" else [own]
        return all(part["type"] in ("parallel_homogeneous_total", "data_staging", "smpi") for part in parts)

    def descriptions(self, workload: str) -> dict[str, Any]:
        return self._profiles[workload].entries

    def submission(self, entry: Entry, with_profile: bool) -> dict[str, Any]:
        """The data of JOB_SUBMITTED."""
        job = entry.logged
        walltime_s = job.requested_s if job.requested_s < inf else -1
        own = {"id": entry.name, "subtime": job.submit_s, "walltime": walltime_s, "res": job.cores}
        named = {key: value for key, value in (("user", job.user), ("partition", job.partition)) if value}
        data = {"job_id": entry.name, "job": named | entry.extra_fields | own | {"profile": job.profile}}
        return data | ({"profile": self.descriptions(entry.workload)[job.profile]} if with_profile else {})
