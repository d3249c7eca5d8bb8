"""Submit a workload's normal jobs to a real cluster, each at its time, and collect when they ran."""

import contextlib
import logging
import os
import re
import shlex
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from math import inf

from fallow.clusters.base import KnownJob, NormalLaunch, Scheduler
from fallow.clusters.exchange import MakeFolder, Operation, Put, Read, Remove, Run
from fallow.model.cluster import ClusterUnavailable, ClusterView, JobState, TaggedJob
from fallow.model.errors import FallowError, InputError
from fallow.model.units import counted, format_duration
from fallow.model.validation import PlannedJob, Play, PlayedJob
from fallow.store.home import JOB_PREFIX

log = logging.getLogger("fallow")

# A job times itself, so no accounting database is needed, and to the millisecond, which none would give.
_SCRIPT = """start=$(date +%s.%N)
{work}
status=$?
echo "$start $(date +%s.%N) $status" >{stamp}
"""
_PROGRAM = "(cd 2>/dev/null; cd {folder} && FALLOW_CORES={cores} exec /bin/sh -c {program}) </dev/null >{log} 2>&1"
_STAMP = re.compile(r"(\d+\.\d+) (\d+\.\d+) (\d+)\n")
_LOOK_S, _NAP_S, _TELL_S = 1.0, 0.1, 60.0
# A poll can take seconds, and must not make a submission late.
_POLL_ROOM_S = 3.0
_LEAVING_S, _CLOCK_ERROR_S = 60.0, 0.5


@dataclass(frozen=True)
class Venue:
    """Where jobs are played."""

    scheduler: Scheduler  # of normal jobs, and kept to the nodes
    nodes: Collection[str]
    folder: str  # that the nodes share
    poll_s: float
    settle_s: float


class Player:
    """One play. Its jobs carry a tag that nothing else has, and it touches no others."""

    def __init__(self, venue: Venue, jobs: Sequence[PlannedJob], work_folder: str, is_stopped: Callable[[], bool]):
        self.began = 0.0  # on the cluster's clock, in seconds since 1970
        self._venue, self._jobs, self._work_folder, self._is_stopped = venue, jobs, work_folder, is_stopped
        # Not hexadecimal to its end, so that a driver takes these for anybody's normal jobs.
        self._prefix = f"{JOB_PREFIX}{os.urandom(4).hex()}-v"
        self._folder = f"{venue.folder}/{self._prefix}"
        self._perform = venue.scheduler.exchange.perform
        self._submits_s: list[float] = []
        self._ids: dict[str, str] = {}
        self._played: dict[int, PlayedJob] = {}
        self._gone_s: dict[int, float] = {}
        self._others: set[str] = set()
        # Tags whose submission got no answer. A busy scheduler may list the job only later.
        self._in_doubt: set[str] = set()

    def prepare(self) -> None:
        files: list[Operation] = [MakeFolder(self._venue.folder), MakeFolder(self._folder)]
        for number, job in enumerate(self._jobs):
            path = self._path(number)
            words = {"folder": self._work_folder, "program": job.program, "log": f"{path}.log"}
            program = _PROGRAM.format(cores=job.cores, **{key: shlex.quote(it) for key, it in words.items()})
            script = _SCRIPT.format(work=program if job.program else f"sleep {job.run_s:.3f}", stamp=shlex.quote(path))
            files.append(Put(f"{path}.sh", os.fsencode(script)))
        if error := next((reply.error for reply in self._perform(files) if reply.error), ""):
            raise InputError(error, "choose another folder with fallow cluster set NAME folder=PATH")
        self._venue.scheduler.poll([])

    def play(self, patience_s: float) -> Play:
        """Returns when every job has ended. Whatever comes of it, call `clear` next."""
        self._venue.scheduler.reads_gantt = True
        self.began, first_s = self._clock()
        jobs, looked_s, polled_s, told_s = self._jobs, 0.0, 0.0, 0.0
        while len(self._played) < len(jobs):
            if self._is_stopped():
                log.info("Cancelling the run's jobs.")
                raise KeyboardInterrupt
            now_s, number = time.monotonic() - first_s, len(self._submits_s)
            spare_s = jobs[number].submit_s - now_s if number < len(jobs) else inf
            if now_s - told_s > _TELL_S:
                told_s = now_s
                log.info("  %d of %s have ended.", len(self._played), counted(len(jobs), "job"))
            if spare_s <= 0:
                self._submit(number, now_s)
            elif now_s > patience_s:
                left = counted(len(jobs) - len(self._played), "job")
                raise FallowError(f"{left} had not ended after {format_duration(now_s)}; try when the nodes are idle")
            elif spare_s > _POLL_ROOM_S and now_s - polled_s > self._venue.poll_s:
                polled_s = now_s
                with contextlib.suppress(ClusterUnavailable):
                    self._take_view(self._venue.scheduler.poll([]), now_s)
            elif spare_s > _LOOK_S and now_s - looked_s > _LOOK_S:
                looked_s = now_s
                with contextlib.suppress(ClusterUnavailable):
                    self._read_stamps(now_s)
            else:
                time.sleep(min(spare_s, _NAP_S))
        return Play([self._played[number] for number in range(len(jobs))], others_jobs=len(self._others))

    def clear(self) -> None:
        """Cancel its jobs, see them go, and remove their files."""
        scheduler, deadline_s, pause_s = self._venue.scheduler, time.monotonic() + _LEAVING_S, 0.5
        scheduler.reads_gantt = False
        ended = {self._tag(number) for number in self._played}
        # A site's submit filter may have sent one to another cluster, where only its id leads.
        known = [KnownJob(tag, job_id) for tag, job_id in self._ids.items() if tag not in ended]
        while self._submits_s:
            with contextlib.suppress(ClusterUnavailable):
                view = scheduler.poll(known)
                self._in_doubt -= {job.tag for job in view.jobs}
                if not (jobs := self._own(view)) and not self._in_doubt:
                    break
                # Asked again each time, since a request can be lost.
                scheduler.cancel([job for job in jobs if job.tag not in ended and job.state is not JobState.ENDING])
            if time.monotonic() > deadline_s:
                log.warning("jobs named %s* may be left; each ends by itself once it has run", self._prefix)
                return
            time.sleep(pause_s := min(1.5 * pause_s, 10.0))
        with contextlib.suppress(ClusterUnavailable):
            self._perform([Remove(self._folder)])

    def _tag(self, number: int) -> str:
        return f"{self._prefix}{number + 1}"

    def _path(self, number: int) -> str:
        return f"{self._folder}/{number + 1}"

    def _own(self, view: ClusterView) -> list[TaggedJob]:
        return [job for job in view.jobs if job.tag.startswith(self._prefix) and job.state is not JobState.ENDED]

    def _clock(self) -> tuple[float, float]:
        """One instant on the cluster's clock, which over ssh is not ours, and on our steady one."""
        if not self._venue.scheduler.settings.ssh:
            return time.time(), time.monotonic()
        before_s = time.monotonic()
        (reply,) = self._perform([Run(["date", "+%s.%N"])])
        try:
            return float(reply.text), (before_s + time.monotonic()) / 2
        except ValueError:
            raise ClusterUnavailable(f"date printed {reply.text[:80]!r}") from None

    def _submit(self, number: int, now_s: float) -> None:
        job = self._jobs[number]
        # Noted first: the job may exist even if the submission fails.
        self._submits_s.append(now_s)
        launch = NormalLaunch(self._tag(number), job.cores, job.limit_s, f"{self._path(number)}.sh", not job.program)
        self._in_doubt.add(launch.tag)
        submission = self._venue.scheduler.start_normal(launch)
        if submission.is_refused or submission.job_id is not None:
            self._in_doubt.clear()
        if submission.is_refused:
            remedy = "choose other --nodes, or say where normal jobs go with --normal-cluster"
            raise InputError(f"a job of {counted(job.cores, 'core')} was refused ({submission.error})", remedy)
        if submission.job_id is None or submission.error:
            raise FallowError(f"a submission failed, which spoils this run ({submission.error})")
        self._ids[launch.tag] = submission.job_id

    def _take_view(self, view: ClusterView, now_s: float) -> None:
        listed, ids, nodes = {job.tag for job in self._own(view)}, set(self._ids.values()), set(self._venue.nodes)
        numbers = range(len(self._submits_s))
        self._gone_s = {it: self._gone_s.get(it, now_s) for it in numbers if self._tag(it) not in listed}
        running = (job for job in view.normal_jobs or () if job.is_running and not nodes.isdisjoint(job.nodes))
        self._others |= {job.id for job in running} - ids

    def _read_stamps(self, now_s: float) -> None:
        numbers = [number for number in range(len(self._submits_s)) if number not in self._played]
        for number, reply in zip(numbers, self._perform([Read(self._path(it)) for it in numbers]), strict=True):
            if stamp := _STAMP.fullmatch(reply.text):
                self._played[number] = self._job_from(number, float(stamp[1]), float(stamp[2]), int(stamp[3]))
            elif now_s - self._gone_s.get(number, inf) > self._venue.settle_s + 2 * _LOOK_S:
                raise FallowError(
                    f"job {self._ids[self._tag(number)]} is gone and did not finish: it was cancelled, outran its"
                    f" limit of {format_duration(self._jobs[number].limit_s)}, or cannot write to {self._venue.folder}"
                )

    def _job_from(self, number: int, started: float, ended: float, status: int) -> PlayedJob:
        job, submit_s = self._jobs[number], self._submits_s[number]
        if status:
            (tail,) = self._perform([Read(f"{self._path(number)}.log", -300)])
            said = f": {' '.join(tail.text.split())}" if tail.text.strip() else ""
            raise FallowError(f"{job.program or 'sleep'!r} on {counted(job.cores, 'core')} exited with {status}{said}")
        if (early_s := submit_s - (started - self.began)) > _CLOCK_ERROR_S:
            raise FallowError(f"a node's clock is {format_duration(early_s)} or more behind, so waits cannot be timed")
        start_s = round(started - self.began, 3)
        return PlayedJob(job.cores, round(submit_s, 3), start_s, max(round(ended - self.began, 3), start_s + 0.001))
