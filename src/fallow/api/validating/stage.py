"""The nodes of a real cluster on which a validation plays, with or without a campaign."""

import contextlib
import logging
import os
import signal
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import repeat
from math import ceil

from msgspec.structs import replace

from fallow.api.campaigns import history, steering, watching
from fallow.api.campaigns.options import CampaignOptions
from fallow.api.clusters import remote
from fallow.clusters.base import Scheduler
from fallow.clusters.kinds import open_scheduler
from fallow.formats.site import read_site, site_file
from fallow.live import service
from fallow.live.manner import manner_of
from fallow.live.player import Player, Venue
from fallow.model.campaign import Outcome, cluster_name
from fallow.model.errors import FallowError, InputError, unknown_name
from fallow.model.hostlist import expand_hostlist
from fallow.model.limits import MAX_PLAYED_CORES
from fallow.model.settings import ClusterSettings, Site
from fallow.model.units import counted
from fallow.model.validation import Experiment, PlannedJob, Play, PlayedTask
from fallow.sim.generator import DEFAULT_NODES
from fallow.store import campaigns, clusters
from fallow.store.home import Home

log = logging.getLogger("fallow")

_LEAST_POLL_S, _CAMPAIGN_LEAVING_S = 15.0, 120.0


def patience_s(jobs: Sequence[PlannedJob], cores: int) -> float:
    """When a play is given up: three times as late as a tight packing would end, and five minutes."""
    packed_s = max(sum(job.cores * job.run_s for job in jobs) / cores, *(job.submit_s + job.run_s for job in jobs))
    return 3 * packed_s + 300


class Stage:
    def __init__(self, cluster: str, normal_cluster: str | None) -> None:
        """Normal jobs go where `normal_cluster` says, or else where the driver's own job would."""
        self._home = Home.find()
        self._harvested = self._open(cluster)
        settings = self.settings = self._harvested.settings
        if not self._harvested.is_batch:
            raise InputError(f"{cluster} has no batch scheduler", "name a Slurm or OAR cluster", path="--cluster")
        self._normal = self._open(normal_cluster).settings if normal_cluster else _for_normal_jobs(settings)
        if (self._normal.kind, self._normal.ssh) != (settings.kind, settings.ssh):
            cause = f"{normal_cluster} is not the same scheduler as {cluster}"
            raise InputError(cause, "add its ordinary partition with --allow-non-preemptible", path="--normal-cluster")
        self.site = self._site()
        self.manner = manner_of(self._home, self._harvested, self.site, None)
        self._view = self._harvested.poll([])
        self.backfill_period_s = self._harvested.backfill_period_s()
        self.has_whole_nodes = self._view.rules.whole_nodes

    def choose_nodes(self, wanted: str | None) -> tuple[list[str], int]:
        """Idle nodes of one size, and that size. `wanted` is a number or a list; by default, enough for 32 cores."""
        if wanted is not None and not wanted.isdecimal():
            names = list(dict.fromkeys(expand_hostlist(wanted)))
            size = self.size_of(names)
        else:
            idle = [node for node in self._view.nodes if node.idle_cores == node.cores > 0]
            if not idle:
                raise FallowError(f"no node of {self.settings.name} is idle; try later, or name some with --nodes")
            ((size, most),) = Counter(node.cores for node in idle).most_common(1)
            count = min(most, ceil(DEFAULT_NODES / size)) if wanted is None else int(wanted[:9])
            if not 1 <= count <= most:
                raise InputError(f"{counted(most, 'node')} of one size can be had now", f"give from 1 to {most}")
            names = [node.name for node in idle if node.cores == size][:count]
        if len(names) * size > MAX_PLAYED_CORES:
            raise InputError(f"this is more than {MAX_PLAYED_CORES:,} cores", "give fewer nodes")
        return names, size

    def size_of(self, nodes: Sequence[str]) -> int:
        cores_by_name = {node.name: node.cores for node in self._view.nodes}
        for name in (it for it in nodes if it not in cores_by_name):
            raise unknown_name("node", name, cores_by_name)
        if len(sizes := {cores_by_name[name] for name in nodes}) != 1:
            raise InputError("the nodes must all have the same number of cores", "list some that do")
        return sizes.pop()

    def play(self, experiment: Experiment, jobs: Sequence[PlannedJob]) -> Play:
        """Ctrl-C, a hang-up and a failure all cancel the play's jobs and its campaign."""
        self._check_way_is_clear(experiment)
        keeping = self._harvested.options_for_nodes(experiment.nodes)
        scheduler = open_scheduler(replace(self._normal, options=(*self._normal.options, *keeping)))
        poll_s = max(_LEAST_POLL_S, self.manner.cycle_s)
        venue = Venue(scheduler, experiment.nodes, self.manner.folder, poll_s, self.manner.settle_s)
        longest_s, tasks = patience_s(jobs, experiment.cores), list[tuple[float, float, bool]]()
        self._home.prepare()
        with service.caught_signals(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as caught:
            player = Player(venue, jobs, experiment.folder, lambda: bool(caught))
            with contextlib.ExitStack() as undo:
                undo.callback(player.clear)
                player.prepare()
                with self._campaign(experiment, keeping, longest_s, tasks):
                    try:
                        play = player.play(longest_s)
                    finally:
                        undo.close()
        if caught:
            raise KeyboardInterrupt
        first = player.began
        return replace(play, tasks=[PlayedTask(round(a - first, 3), round(b - first, 3), done) for a, b, done in tasks])

    @contextlib.contextmanager
    def _campaign(
        self, experiment: Experiment, keeping: list[str], longest_s: float, tasks: list[tuple[float, float, bool]]
    ) -> Iterator[None]:
        """It is finite, so that it ends even if this process is killed. Its attempts are left in `tasks`."""
        if (campaign := experiment.campaign) is None:
            yield
            return
        name = f"validate-{os.urandom(3).hex()}"
        options = CampaignOptions(
            command="sleep {}",
            name=name,
            values=repeat(round(campaign.task_s, 3), ceil(experiment.cores * longest_s / campaign.task_s)),
            cluster=experiment.cluster,
            on={experiment.cluster: {"options": keeping, "cycle": f"{campaign.cycle_s:f}s"}},
            controller=campaign.controller,
            driver="process",
        )
        try:
            steering.submit(options)
            yield
        finally:
            # A submission can fail after the campaign was stored.
            if name in campaigns.names(self._home):
                tasks += _dismiss(name)

    def _check_way_is_clear(self, experiment: Experiment) -> None:
        if (stop := self._site().stop) is not None:
            raise FallowError(f"the operator has stopped fallow: {stop}")
        for status in watching.statuses():
            terms = campaigns.read_spec(campaigns.folder_of(self._home, status.name)).terms
            if status.state in ("running", "waiting") and experiment.cluster in map(cluster_name, terms.all_clusters):
                cause = f"the campaign {status.name!r} runs on {experiment.cluster}, and would be measured too"
                raise InputError(cause, "wait for it, or pause it")

    def _open(self, name: str) -> Scheduler:
        scheduler = open_scheduler(clusters.read(self._home, name, read_site(site_file())))
        if scheduler.settings.ssh:
            remote.connect(self._home, scheduler)
        return scheduler

    def _site(self) -> Site:
        return clusters.remote_site(self._home, self.settings.name) if self.settings.ssh else read_site(site_file())


def _dismiss(campaign: str) -> list[tuple[float, float, bool]]:
    """Cancel and remove it. Gives each attempt's start and end, and whether it succeeded."""
    status, deadline_s = steering.cancel(campaign), time.monotonic() + _CAMPAIGN_LEAVING_S
    while (is_left := status.jobs or not status.has_ended) and time.monotonic() < deadline_s:
        time.sleep(0.5)
        status = watching.status(campaign)
    tasks = [(it.started, it.started + it.run_s, it.outcome == Outcome.DONE) for it in history.attempts(campaign)]
    if is_left:
        log.warning("the jobs of the cancelled campaign have not left yet; see fallow status %s", campaign)
    else:
        with contextlib.suppress(InputError):
            steering.remove(campaign)
    return tasks


def _for_normal_jobs(settings: ClusterSettings) -> ClusterSettings:
    # OAR has no other word for the queue that is not best effort, and there the account is the user's project.
    is_oar = settings.kind == "oar"
    return replace(
        settings,
        partition=settings.driver_partition or "default" * is_oar,
        qos="",
        account=settings.account * is_oar,
        options=settings.driver_options,
        allow_non_preemptible=True,
    )
