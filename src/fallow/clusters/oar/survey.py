"""Ask OAR what there is, in one or two batches of commands."""

import contextlib
import math
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from fallow.clusters.base import KnownJob
from fallow.clusters.batch import TAG
from fallow.clusters.exchange import Reply, Run
from fallow.clusters.oar import replies
from fallow.clusters.oar.client import Client, sql_list
from fallow.clusters.oar.replies import Job, Resource
from fallow.model.cluster import ClusterUnavailable, JobState

# oarnodes is the dearest command, and what it says changes seldom: who holds what comes from oarstat.
_RESOURCES_KEPT_S, _MATCHES_KEPT_S, _PLANS_KEPT_S = 10.0, 600.0, 60.0
_GANTT_REACH = timedelta(days=60)
_NO_MATCH_ON_OAR_3 = 12


@dataclass(frozen=True)
class Survey:
    now: float  # on the cluster's clock, in seconds since 1970
    resources: Sequence[Resource]
    matching: frozenset[int] | None  # those that meet the user's condition, if there is one
    jobs: Sequence[Job]  # everybody's, unfinished
    own: Sequence[Job]  # the user's tagged ones, with those asked for that have ended
    planned: dict[str, Job] | None  # the Gantt chart. None if it was wanted and could not be read


class Surveyor:
    def __init__(self, client: Client, condition: str) -> None:
        self._client = client
        self._condition = condition
        self._user = ""
        self._is_oar_3 = False
        self._resources: list[Resource] = []
        self._matching: frozenset[int] | None = None
        self._ended: dict[str, Job] = {}
        self._planned: dict[str, Job] = {}
        self._planned_for: set[tuple[str, JobState]] = set()
        self._resources_s = self._matches_s = self._plans_s = -math.inf

    def survey(self, known: Sequence[KnownJob], *, reads_gantt: bool = False) -> Survey:
        clock, jobs = self._list()
        own = [job for job in jobs if self._is_own(job)]
        self._ended = {it.tag: self._ended[it.tag] for it in known if it.tag in self._ended}
        unlisted = [it for it in known if it.tag not in {*self._ended, *(job.name for job in own)}]
        commands = self._look_ups(unlisted)
        if blind := [job.id for job in jobs if job.resources is None and job.state is not JobState.WAITING]:
            commands["held"] = self._client.about_jobs("-p", blind)
        normal = {(job.id, job.state) for job in jobs if not job.is_best_effort}
        if self._is_gantt_due(normal, reads_gantt):
            span = ",".join(f"{it:%Y-%m-%d %H:%M:%S}" for it in (clock, clock + _GANTT_REACH))
            commands["gantt"] = self._client.command("oarstat", "-J", "--gantt", span)
        answers = dict(zip(commands, self._client.try_all(*commands.values()) if commands else (), strict=True))
        planned = self._take_gantt(answers.pop("gantt"), normal) if "gantt" in answers else self._planned
        texts = {key: self._client.text_of(commands[key], reply) for key, reply in answers.items()}
        if blind:
            held = replies.parse_held(texts["held"], self._resources)
            jobs = [replace(job, resources=held[job.id]) if job.id in held else job for job in jobs]
        late = self._take_look_ups(texts)
        own = [*(job for job in jobs if self._is_own(job)), *late, *self._ended.values()]
        return Survey(clock.timestamp(), self._resources, self._matching, [*jobs, *late], own, planned)

    def _is_own(self, job: Job) -> bool:
        return job.user == self._user and re.fullmatch(TAG, job.name) is not None

    def _list(self) -> tuple[datetime, list[Job]]:
        client, now_s = self._client, time.monotonic()
        commands = {"clock": client.command("date", "+%Y-%m-%dT%H:%M:%S%z")}
        if not self._user:
            commands["user"] = client.command("id", "-un")
        if now_s - self._resources_s > _RESOURCES_KEPT_S:
            commands["resources"] = client.command("oarnodes", "-J")
        if self._condition and (not self._matching or now_s - self._matches_s > _MATCHES_KEPT_S):
            commands["matching"] = client.command("oarnodes", "-J", "--sql", self._condition)
        # Without -f, OAR 3 gives little more than names and states. On OAR 2 it doubles the work.
        commands["jobs"] = client.command("oarstat", "-J", *["-f"] * self._is_oar_3)
        answers = dict(zip(commands, client.try_all(*commands.values()), strict=True))
        if "matching" in answers and answers["matching"].exit_code == _NO_MATCH_ON_OAR_3:
            answers["matching"] = Reply(exit_code=0)
        texts = {key: client.text_of(commands[key], reply) for key, reply in answers.items()}
        self._user = self._user or texts["user"].strip()
        was_oar_3 = self._is_oar_3
        if "resources" in texts:
            self._resources = replies.parse_resources(texts["resources"])
            if not self._resources:
                raise ClusterUnavailable("oarnodes shows no resources")
            self._is_oar_3, self._resources_s = replies.is_from_oar_3(texts["resources"]), now_s
        if self._is_oar_3 and not was_oar_3:
            (texts["jobs"],) = client.ask(client.command("oarstat", "-J", "-f"))
        if "matching" in texts:
            self._matching = frozenset(resource.id for resource in replies.parse_resources(texts["matching"]))
            self._matches_s = now_s
        try:
            # In the cluster's own time zone, which is how oarstat reads dates.
            clock = datetime.fromisoformat(texts["clock"].strip())
        except ValueError:
            raise ClusterUnavailable(f"date printed {texts['clock'][:80]!r}") from None
        return clock, replies.parse_jobs(texts["jobs"])

    def _look_ups(self, unlisted: Sequence[KnownJob]) -> dict[str, Run]:
        """The listing has only unfinished jobs. The others are found by id or, if the reply was lost, by tag."""
        commands = {}
        if ids := [job.id for job in unlisted if job.id]:
            commands["by id"] = self._client.about_jobs("-f", ids)
            if self._is_oar_3:
                commands["events"] = self._client.about_jobs("-e", ids)
        if (tags := [job.tag for job in unlisted if not job.id]) and not self._is_oar_3:
            condition = f"job_user IN {sql_list([self._user])} AND job_name IN {sql_list(tags)}"
            commands["by tag"] = self._client.command("oarstat", "-J", "-f", "--sql", condition)
        return commands

    def _take_look_ups(self, texts: dict[str, str]) -> list[Job]:
        """Remember the jobs that have ended, and return the others."""
        by_id, by_tag = (
            list(filter(self._is_own, replies.parse_jobs(texts.get(it, "")))) for it in ("by id", "by tag")
        )
        if left_out := [job for job in by_id if job.state not in (JobState.ENDING, JobState.ENDED)]:
            # oarstat prints nothing, and succeeds, when its query fails. Every core would seem idle.
            raise ClusterUnavailable(f"oarstat left job {left_out[0].id} out of its listing")
        fates = replies.parse_fates(texts.get("events", ""))
        for job in (*by_id, *by_tag):
            if job.state is JobState.ENDED:
                self._ended[job.name] = replace(job, fate=fates.get(job.id, job.fate))
        return [job for job in (*by_id, *by_tag) if job.state is not JobState.ENDED]

    def _is_gantt_due(self, normal: set[tuple[str, JobState]], reads_gantt: bool) -> bool:
        waiting = {job_id for job_id, state in normal if state is JobState.WAITING}
        # OAR 3 shows no predicted starts.
        if self._is_oar_3 or not (waiting or (reads_gantt and normal)):
            self._planned, self._planned_for = {}, set()
            return False
        is_old = time.monotonic() - self._plans_s > _PLANS_KEPT_S
        return is_old or normal != self._planned_for or not waiting <= self._planned.keys()

    def _take_gantt(self, reply: Reply, normal: set[tuple[str, JobState]]) -> dict[str, Job] | None:
        """Without it, a bundle that is too long for its hole only waits, until it is withdrawn."""
        with contextlib.suppress(ClusterUnavailable):
            self._planned = replies.parse_gantt(reply.text)
            self._planned_for, self._plans_s = normal, time.monotonic()
            return self._planned
        return None
