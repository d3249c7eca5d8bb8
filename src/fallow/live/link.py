"""The driver's link to one cluster: observe, decide, and, once that is saved, act."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol

from msgspec.structs import replace

from fallow.clusters.base import KnownJob, Launch, Scheduler
from fallow.engine.bundle import Bundle
from fallow.engine.cluster import SILENCE_BEFORE_CANCEL_S
from fallow.live.controller import Controller
from fallow.live.ledger import Ledger
from fallow.live.manner import manner_of, runner_settings
from fallow.live.post import Post
from fallow.live.remote.site import look_around
from fallow.live.sensors.watch import ServerWatch
from fallow.model.campaign import cluster_name, host_of
from fallow.model.cluster import ClusterView, JobState, NormalJob, TaggedJob
from fallow.model.cycle import Cycle
from fallow.model.errors import FallowError
from fallow.model.harvest import HarvestDecision
from fallow.model.settings import ClusterSettings, Site
from fallow.store import clusters, files
from fallow.store.home import Home, host_name

log = logging.getLogger("fallow.driver")

# Something worth an early poll gets one, but over time these add at most a quarter to the regular ones.
_MOST_EARLY_POLLS, _EARLY_POLLS_PER_CYCLE = 3.0, 0.25


class Surroundings(Protocol):
    """The parts of the world that a test replaces."""

    def open_scheduler(self, settings: ClusterSettings) -> Scheduler: ...

    def in_background(self, work: Callable[[], Any]) -> "Future[Any]": ...

    def ring(self, bell: str) -> None: ...

    def monotonic_s(self) -> float: ...


class Link:
    def __init__(self, home: Home, ledger: Ledger, place: str, epoch: int, around: Surroundings) -> None:
        self.cluster = ledger.engine.cluster(place)
        self._home = home
        self._engine = ledger.engine
        self._around = around
        self._post = Post(ledger, self.cluster, epoch, home.driver_bell)
        self._host = host_of(place)
        self._scheduler: Scheduler | None = None
        self._controller = Controller(ledger.engine, self.cluster)
        self.server = ServerWatch(self.cluster)
        self._ledger = ledger
        self._site = Site()
        self._call: tuple[Future[Any], Callable[[Any, float], None]] | None = None
        self._view: ClusterView | None = None  # polled, and not yet decided on
        self._to_submit: list[Bundle] = []
        self._to_cancel: list[TaggedJob] = []
        self._is_asked_to_hurry = True
        self._early_polls = _MOST_EARLY_POLLS
        self._closing_polls = 0
        self._epoch = epoch
        self._away_s: float | None = None

    @property
    def is_elsewhere(self) -> bool:
        """A local cluster of another host: its runners can be served through their files, but none can be started."""
        return self._host not in ("", host_name())

    @property
    def is_wanted(self) -> bool:
        engine, name = self._engine, self.cluster.name
        return engine.stop_message is None and any(name in it.state.terms.all_clusters for it in engine.active())

    @property
    def has_jobs(self) -> bool:
        """Those on a remote cluster that is out of reach leave by themselves, and are not waited for if empty."""
        return any(map(self.cluster.is_awaited, self.cluster.bundles.values())) or (
            bool(self.cluster.strays) and not self.cluster.is_out_of_reach
        )

    @property
    def is_busy(self) -> bool:
        if self.cluster.is_out_of_reach and not self.is_wanted:
            # Tidying up there is worth a try, but nobody should wait for it.
            return False
        return bool(self._call or self._to_submit or self._to_cancel or self._post.is_busy)

    def hurry(self) -> None:
        self._is_asked_to_hurry = True
        self._post.hurry()

    def configure(self, site: Site, away_s: float | None, now_s: float) -> None:
        """Read the settings again. If they cannot be read, the last good ones hold."""
        self._away_s = away_s
        try:
            settings = clusters.read(self._home, self.cluster.name, site)
            if self._scheduler is None or (settings != self._scheduler.settings and self._call is None):
                self._scheduler = self._around.open_scheduler(settings)
        except FallowError as error:
            if self._scheduler is None:
                if self.cluster.state.poll_error != str(error):
                    self.cluster.poll_failed(str(error), now_s)
                return
        is_remote = bool(self._scheduler.settings.ssh)
        self._site = site = clusters.remote_site(self._home, self._scheduler.settings.name) if is_remote else site
        if is_remote and type(self._post) is Post:
            from fallow.live.remote.post import RemotePost

            self._post = RemotePost(self._ledger, self.cluster, self._epoch, self._around.in_background)
        self._controller.choose(self._scheduler.settings.controller)
        self._scheduler.reads_gantt = self._controller.reads_gantt and self.is_wanted
        users = [it.state.terms for it in self._engine.active() if self.cluster.name in it.state.terms.all_clusters]
        self._scheduler.saving_s = max((it.checkpoint_time_s for it in users if it.checkpoint_signal), default=0.0)
        self.cluster.manner = manner_of(self._home, self._scheduler, site, away_s)
        self.server.choose(self._scheduler.settings, users if self.is_wanted and not self.is_elsewhere else [])

    def collect(self, now_s: float, *, is_rung: bool) -> None:
        """Take in receipts and the scheduler's answer."""
        if self._scheduler is None:
            return
        has_answer = self._call is not None and self._call[0].done()
        self._post.read_receipts(self._scheduler, now_s, is_urgent=has_answer or is_rung)
        if self._call is not None and has_answer:
            (future, take_answer), self._call = self._call, None
            try:
                take_answer(future.result(), now_s)
            except FallowError as error:
                # Users see it in the status; the log keeps it for later.
                log.info("%s: %s", self.cluster.name, error)
                self.cluster.poll_failed(str(error), now_s)
        self._post.close_settled(self._scheduler, now_s)
        self.cluster.file_error = self._post.error

    def _polled(self, view: ClusterView, now_s: float) -> None:
        if self.cluster.state.is_remote:
            # The poll has brought word of its folder and its site's rules.
            self.configure(self._site, self._away_s, now_s)
            if not self.cluster.manner.folder:
                # Its settings have just changed, so it has to be asked again.
                self.hurry()
                return
        prefix = self._home.tag_prefix(self.cluster.name)
        # The other tags are those of the user's other homes and clusters.
        own = [job for job in view.jobs if job.tag in self.cluster.bundles or job.tag.startswith(prefix)]
        self._view = replace(view, jobs=own)
        self.cluster.reconcile(self._view, now_s)

    def decide(self, now_s: float) -> None:
        """If a poll has just come in, run the policy on it."""
        view, self._view = self._view, None
        if view is not None:
            self._run_cycle(view, now_s)
            bundles = self.cluster.bundles
            self._to_cancel = [
                job
                for job in view.jobs
                if job.state not in (JobState.ENDED, JobState.ENDING)
                and (job.tag not in bundles or bundles[job.tag].state.must_cancel)
            ]
        self._post.prepare_orders(now_s)

    def _run_cycle(self, view: ClusterView, now_s: float) -> None:
        def gantt() -> list[NormalJob] | None:
            if view.normal_jobs is None:
                return None
            return [
                job if job.start_s is None else replace(job, start_s=job.start_s + now_s) for job in view.normal_jobs
            ]

        reading = self.server.reading(now_s)
        seen = self._engine.observe(self.cluster, now_s, gantt, reading)
        if self.is_elsewhere:
            decision = HarvestDecision(reason=f"it runs only on {self._host}, and the driver is on {host_name()}")
        elif self.cluster.state.is_remote and self._site.stop is not None:
            decision = HarvestDecision(
                drain=tuple(self.cluster.bundles), reason=f"its operator has stopped fallow: {self._site.stop}"
            )
        else:
            decision = self._controller.step(seen)
        prefix = self._home.tag_prefix(self.cluster.name)
        self._to_submit = self._engine.plan(self.cluster, decision, lambda: prefix + files.unique_name(), now_s)
        users = tuple(it.id for it in self._engine.active() if self.cluster.name in it.state.terms.all_clusters)
        cycle = Cycle(
            time=round(time.time(), 3),
            cluster=cluster_name(self.cluster.name),
            controller=self._controller.name,
            campaigns=users,
            total_cores=seen.total_cores,
            idle_cores=seen.idle_cores,
            normal_cores=seen.normal_cores,
            running_cores=seen.running_cores,
            waiting_cores=seen.waiting_cores,
            tasks_ready=sum(demand.count for demand in seen.demands),
            tasks_done=seen.tasks_done,
            tasks_preempted=seen.tasks_preempted,
            cores_submitted=sum(bundle.state.request.cores for bundle in self._to_submit),
            bundles_drained=len(decision.drain),
            reason=decision.reason,
            useful_core_s=round(self.cluster.state.useful_core_s, 3),
            failed_core_s=round(self.cluster.state.failed_core_s, 3),
            wasted_core_s=round(self.cluster.state.wasted_core_s, 3),
            reference=decision.reference,
            output=decision.output,
            input=decision.input,
            signals=dict(decision.signals),
            load=reading.load if reading else None,
            load_reference=reading.reference if reading else None,
            load_unit=reading.unit.strip() if reading else "",
        )
        if users:
            self._ledger.remember(cycle)

    def act(self, now_s: float) -> None:
        """Only after a save that no later driver can have missed."""
        scheduler = self._scheduler
        if scheduler is None:
            return
        for tag in self._post.send_orders(scheduler, now_s):
            self._around.ring(tag)
        if self._call is not None:
            return
        if self._to_submit or self._to_cancel:
            settings = runner_settings(scheduler, self.cluster.manner, self._site)
            launches = [Launch(it.tag, it.state.request, it.state.folder, settings) for it in self._to_submit]
            to_cancel, self._to_submit, self._to_cancel = self._to_cancel, [], []

            def cancel_and_submit() -> object:
                if to_cancel:
                    scheduler.cancel(to_cancel)
                return scheduler.submit(launches)

            self._call = self._around.in_background(cancel_and_submit), self.cluster.submitted
        elif now_s >= self.next_poll_s() and not self._post.is_behind:
            self._spend_poll(now_s)
            known = [KnownJob(tag, it.state.job_id) for tag, it in self.cluster.bundles.items()]
            view = self._view_from_afar(now_s) if self.is_elsewhere else None

            def poll() -> ClusterView:
                self.server.wait_for_first()
                look_around(self._home, scheduler)
                return view or scheduler.poll(known)

            self._call = self._around.in_background(poll), self._polled

    def _view_from_afar(self, now_s: float) -> ClusterView:
        jobs = [
            TaggedJob(tag, "", JobState.RUNNING)
            for tag, bundle in self.cluster.bundles.items()
            if not bundle.state.has_left and now_s - bundle.state.heard_s < SILENCE_BEFORE_CANCEL_S
        ]
        return ClusterView([], jobs, self.cluster.state.rules)

    def next_poll_s(self) -> float:
        state, cycle_s = self.cluster.state, self.cluster.manner.cycle_s
        if self._scheduler is None or not (self.is_wanted or self.cluster.bundles or self.cluster.strays):
            return float("inf")
        if state.polled_s is None:
            return 0.0
        least_s = max(min(1.0, cycle_s), self._site.min_poll_period_s) if self._scheduler.is_batch else 0.01
        if self._is_asked_to_hurry or self.cluster.is_back:
            # A single cycle from cron or from a user's command cannot wait for a later turn.
            is_one_off = self.cluster.manner.is_driver_away
            return state.polled_s + (self._site.min_poll_period_s * self._scheduler.is_batch if is_one_off else least_s)
        if state.poll_errors:
            return state.polled_s + min(cycle_s * 2.0 ** min(state.poll_errors - 1, 10), self.cluster.longest_pause_s)
        if self._is_closing():
            return state.polled_s + min(cycle_s, least_s * 1.5 ** min(self._closing_polls, 30))
        if self._has_news() and (self._early_polls >= 1 or not self._scheduler.is_batch):
            return state.polled_s + min(cycle_s, 5 * least_s)
        return state.polled_s + cycle_s

    def _is_closing(self) -> bool:
        """Nothing is left to run, and somebody may be waiting to see the last jobs go."""
        return not self.is_wanted and not any(bundle.running for bundle in self.cluster.bundles.values())

    def _has_news(self) -> bool:
        bundles = self.cluster.bundles.values()
        return any(bundle.state.has_left and bundle.state.gone_s is None for bundle in bundles)

    def _spend_poll(self, now_s: float) -> None:
        since_s = now_s - (self.cluster.state.polled_s or 0.0)
        cycles = since_s / self.cluster.manner.cycle_s
        self._early_polls = min(_MOST_EARLY_POLLS, self._early_polls + _EARLY_POLLS_PER_CYCLE * cycles)
        self._closing_polls = self._closing_polls + 1 if self._is_closing() else 0
        if cycles < 0.99 and not self._closing_polls and not self._is_asked_to_hurry:
            self._early_polls -= 1
        self._is_asked_to_hurry = False

    def next_due_s(self) -> float:
        reading_s, is_behind = self._post.next_read_s(), self._post.is_behind
        return reading_s if self._call is not None or is_behind else min(reading_s, self.next_poll_s())
