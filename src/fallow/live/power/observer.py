"""From successive looks at a real cluster to the observations that a simulation would give."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import groupby
from math import inf

from fallow.clusters.power_switch import PoweredNode
from fallow.model.cluster import NormalJob
from fallow.model.jobs import Job, RunningJob
from fallow.model.node_masks import NodeMasks
from fallow.policies.power.observation import PowerObservation

# OAR's chart leaves a minute between two jobs, but the second starts as soon as the first has gone.
_CHART_PADDING_S = 65.0


class Observer:
    """Energy is worked out from the nodes' states and figures; no meter is read."""

    def __init__(self, nodes: NodeMasks, now_s: float) -> None:
        self.nodes = nodes
        self._spent_j = self._power_w = 0.0
        self._last_s = now_s
        self._is_first = True
        self._idle_since_s: dict[str, float] = {}
        self._jobs: dict[str, Job] = {}
        self._running: dict[str, RunningJob] = {}
        self._ranks = 0

    def mask(self, some: Sequence[PoweredNode]) -> int:
        return self.nodes.of(*(self.nodes.platform.node_by_name[node.name] for node in some))

    def observe(self, nodes: Sequence[PoweredNode], jobs: Sequence[NormalJob], now_s: float) -> PowerObservation:
        self._spent_j += self._power_w * (now_s - self._last_s)
        self._power_w, self._last_s = self._draw_w(nodes), now_s
        serving = [node for node in nodes if not node.is_out_of_service]
        jobless = [node for node in serving if node.free_cores == node.cores and not node.barred]
        idle = [node for node in jobless if node.state == "on"]
        asleep = self.mask([node for node in jobless if node.state in ("off", "halting")])
        booting = self.mask([node for node in jobless if node.state == "booting"])
        submitted, started, ended = self._follow_jobs(jobs, now_s)
        dues_s = sorted(run.due_s for run in self._running.values())
        starts_s = {
            self._jobs[it.id]: inf if it.start_s is None else _without_padding(now_s + it.start_s, dues_s)
            for it in jobs
            if it.id not in self._running
        }
        partly_free = sorted((node for node in serving if node.free_cores), key=readiness)
        return PowerObservation(
            now_s=now_s,
            nodes=self.nodes,
            idle=self.mask(idle),
            idle_since=self._idle_since(idle, now_s),
            asleep=asleep,
            booting=booting,
            halting=self.mask([node for node in nodes if node.state == "halting"]),
            standby=self.mask([*idle, *(node for node in serving if node.state == "booting")]),
            free_cores=sum(node.free_cores for node in serving),
            warm_cores=sum(node.free_cores for node in serving if node.state in ("on", "booting")),
            waiting=list(starts_s),
            running=self._running.values(),
            submitted=submitted,
            started=started,
            ended=ended,
            spent_j=self._spent_j,
            expected_starts=lambda: starts_s,
            nodes_for=lambda cores: self.mask(first_nodes_with(partly_free, cores)),
        )

    def _idle_since(self, idle: Sequence[PoweredNode], now_s: float) -> list[tuple[float, int]]:
        since_s = {}
        for node in idle:
            # A job may have come and gone between two looks.
            told_s = None if node.idle_for_s is None else now_s - node.idle_for_s
            seen_s = self._idle_since_s.get(node.name, told_s if self._is_first and told_s else now_s)
            since_s[node.name] = told_s if told_s and told_s > seen_s + 2 else seen_s
        self._idle_since_s, self._is_first = since_s, False
        ordered = sorted(idle, key=lambda node: since_s[node.name])
        return [(time_s, self.mask(list(alike))) for time_s, alike in groupby(ordered, lambda node: since_s[node.name])]

    def _follow_jobs(
        self, jobs: Sequence[NormalJob], now_s: float
    ) -> tuple[list[Job], list[RunningJob], list[RunningJob]]:
        """The jobs submitted, started and ended since the last look. One that was requeued ends and is submitted."""
        submitted, started, platform = [], [], self.nodes.platform
        is_running = {it.id: it.is_running for it in jobs}
        ended = [self._running.pop(job_id) for job_id in list(self._running) if not is_running.get(job_id)]
        gone = {run.job.id for run in ended}
        self._jobs = {job_id: job for job_id, job in self._jobs.items() if job_id in is_running and job_id not in gone}
        for it in jobs:
            if it.id not in self._jobs:
                self._ranks += 1
                self._jobs[it.id] = Job(
                    it.id, now_s, max(1, it.cores), it.limit_s or inf, it.user or "", "", self._ranks
                )
                submitted.append(self._jobs[it.id])
            if it.is_running and it.id not in self._running:
                job, start_s = self._jobs[it.id], now_s + (it.start_s or 0.0)
                cores = platform.cores_of(
                    platform.node_by_name[name] for name in it.nodes if name in platform.node_by_name
                )
                self._running[it.id] = RunningJob(job, start_s, start_s + job.requested_s, cores)
                started.append(self._running[it.id])
        return submitted, started, ended

    def _draw_w(self, nodes: Sequence[PoweredNode]) -> float:
        masks = {
            state: self.mask([it for it in nodes if it.state == state]) for state in ("on", "booting", "halting", "off")
        }
        computing = masks["on"] & self.mask([node for node in nodes if node.free_cores < node.cores])
        return sum(
            power_w * self.nodes.count(mask & kind)
            for it, kind in self.nodes.kinds
            for mask, power_w in (
                (computing, it.computing_w),
                (masks["on"] ^ computing, it.idle_w),
                (masks["booting"], it.switching_on_w),
                (masks["halting"], it.switching_off_w),
                (masks["off"], it.off_w),
            )
        )


def _without_padding(start_s: float, dues_s: Sequence[float]) -> float:
    earlier = bisect_right(dues_s, start_s)
    return dues_s[earlier - 1] if earlier and start_s - dues_s[earlier - 1] <= _CHART_PADDING_S else start_s


def first_nodes_with(nodes: Sequence[PoweredNode], free_cores: int) -> list[PoweredNode]:
    chosen = []
    for node in nodes:
        if free_cores <= 0:
            break
        chosen.append(node)
        free_cores -= node.free_cores
    return chosen


def readiness(node: PoweredNode) -> tuple[bool, int]:
    """Nodes that compute anyway come first, then those that are ready soonest."""
    return node.free_cores == node.cores, ("on", "booting", "off", "halting").index(node.state)
