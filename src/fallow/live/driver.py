"""One step of the driver: take in what happened, let the engine decide, save, and only then act."""

import logging
import time

from fallow.formats.site import read_site_or_stop
from fallow.live.ledger import Ledger
from fallow.live.link import Link, Surroundings
from fallow.live.lookout import Lookout
from fallow.model.settings import Site
from fallow.store import requests
from fallow.store.home import Home
from fallow.store.lease import Lease, boot_id
from fallow.store.requests import Request

log = logging.getLogger("fallow.driver")

_SETTINGS_S, _REQUESTS_S, _PUBLISH_S = 1.0, 0.5, 0.1
_FIRST_TICK_GAP_S, _LONGEST_TICK_GAP_S = 60.0, 3600.0
_MOST_MARKS = 64


class Driver:
    def __init__(
        self, home: Home, lease: Lease, around: Surroundings, site_file: str, *, is_tick: bool = False
    ) -> None:
        self.ledger = Ledger(home, lease.epoch)
        self.engine = self.ledger.engine
        self.links: dict[str, Link] = {}
        self.trouble = ""  # why the state cannot be saved
        self._home = home
        self._lease = lease
        self._around = around
        self._site_file = site_file
        self._site: Site | None = None
        self._boot_id = boot_id()
        self._clock_offset_s = self._take_over_clock()
        self._away_s = self._time_to_next_tick_s() if is_tick else None
        self._settings_s = self._requests_s = self._published_s = float("-inf")
        self._is_unpublished = True
        self._has_acted = False
        self.ledger.look_at_campaigns(self.now_s())
        self.lookout = Lookout(home, self.ledger, self.now_s(), is_tick=is_tick)

    def _take_over_clock(self) -> float:
        """The engine's clock goes on from driver to driver. A gap counts as far as this host's own clock can tell."""
        state, monotonic_s = self.ledger.driver, self._around.monotonic_s()
        marked_s, clock_then_s = state.marks.pop(self._boot_id, (monotonic_s, 0.0))
        state.clock_s = max(state.clock_s, clock_then_s + monotonic_s - marked_s)
        state.marks = dict([*state.marks.items(), (self._boot_id, (monotonic_s, state.clock_s))][-_MOST_MARKS:])
        return state.clock_s - monotonic_s

    def _time_to_next_tick_s(self) -> float:
        state = self.ledger.driver
        gap_s = (
            _FIRST_TICK_GAP_S if state.ticked_s is None else min(state.clock_s - state.ticked_s, _LONGEST_TICK_GAP_S)
        )
        # One tick by hand between two from cron must not make the bundles run dry.
        state.ticked_s, state.tick_gap_s = state.clock_s, max(gap_s, 0.7 * (state.tick_gap_s or 0.0))
        return state.tick_gap_s

    def now_s(self) -> float:
        return self._around.monotonic_s() + self._clock_offset_s

    def step(self, *, is_rung: bool = False) -> None:
        """Raises Superseded if another driver has taken over."""
        now_s = self.ledger.driver.clock_s = self.now_s()
        self._lease.beat()
        if not self.trouble:
            if is_rung or now_s - self._requests_s >= _REQUESTS_S:
                self._take_requests(now_s)
            if now_s - self._settings_s >= _SETTINGS_S:
                self._configure(now_s)
            for link in self.links.values():
                link.collect(now_s, is_rung=is_rung)
            self.engine.keep_deadlines(now_s, time.time())
            self.engine.advance(now_s)
            for link in self.links.values():
                link.decide(now_s)
            self.lookout.review(now_s)
        is_saved = self._save(now_s)
        self._lease.check()
        if not is_saved:
            self.ledger.publish_trouble(self.trouble)
            return
        for link in self.links.values():
            link.act(now_s)
        self._finish_step(now_s)

    def _save(self, now_s: float) -> bool:
        try:
            self._is_unpublished = self.ledger.save() or self._is_unpublished
        except OSError as error:
            self._lease.check()
            trouble = f"the state cannot be saved in {self._home.state} ({error.strerror}); work goes on when it can"
            if trouble != self.trouble:
                log.error(trouble)
            self.trouble = trouble
            if isinstance(error, FileNotFoundError):
                self.ledger.look_at_campaigns(now_s)
            return False
        self.trouble = ""
        return True

    def _finish_step(self, now_s: float) -> None:
        applied = self.ledger.driver.requests_applied
        is_due = now_s - self._published_s >= _PUBLISH_S or not self.engine.active()
        if applied or (self._is_unpublished and is_due):
            self.publish()
        # After the status: to its sender, a request's going means that its effect shows.
        while applied:
            (self._home.requests / applied.pop()).unlink(missing_ok=True)
        self.ledger.tidy()
        if not self._has_acted:
            self._has_acted = True
            self.ledger.remove_void_files()

    def publish(self) -> None:
        self._published_s, self._is_unpublished = self.now_s(), False
        self.ledger.publish(self._published_s)

    def _take_requests(self, now_s: float) -> None:
        self._requests_s = now_s
        applied = self.ledger.driver.requests_applied
        names = [name for name in requests.waiting(self._home) if name not in applied]
        if not names:
            return
        self.ledger.look_at_campaigns(now_s)
        for name in names:
            if (request := requests.read(self._home, name)) is not None:
                self._apply(request, now_s)
            applied.append(name)
        self.ledger.touch_driver()
        self._configure(now_s)

    def _apply(self, request: Request, now_s: float) -> None:
        campaign = self.engine.campaigns.get(request.campaign_id)
        if campaign is None or campaign.id not in self.ledger.files:
            return
        log.info("%s: %s", request.name, request.action)
        if request.action in ("resume", "retry"):
            self.engine.resume(campaign, now_s, retries_failed=request.action == "retry")
        elif request.action == "cancel":
            self.engine.cancel(campaign)
        elif request.action == "kill":
            self.engine.kill(campaign, request.task)
        elif request.action != "revise":
            by = "interrupt" if request.action == "interrupt" else "user"
            self.engine.pause(campaign, by, stops_running=request.action != "pause")
        for place in self.links.keys() & campaign.state.terms.all_clusters:
            self.links[place].hurry()

    def _configure(self, now_s: float) -> None:
        self._settings_s = now_s
        self.ledger.attach_flows(now_s)
        self._site = site = read_site_or_stop(self._site_file, self._site)
        if (site.stop, site.max_running_tasks) != (self.engine.stop_message, self.engine.most_running):
            self.engine.set_site_rules(site.stop, site.max_running_tasks)
            self._is_unpublished = True
            for link in self.links.values():
                link.hurry()
        places = {place for campaign in self.engine.active() for place in campaign.state.terms.all_clusters}
        places.update(name for name, it in self.engine.clusters.items() if it.bundles or it.strays or it.state.litter)
        for place in sorted(places):
            if place not in self.links:
                self.links[place] = Link(self._home, self.ledger, place, self._lease.epoch, self._around)
            self.links[place].configure(site, self._away_s, now_s)

    @property
    def is_busy(self) -> bool:
        """A scheduler is being talked to."""
        return any(link.is_busy for link in self.links.values())

    @property
    def has_work(self) -> bool:
        """Whether there is anything that a driver on this host could still do."""
        here = {place for place, link in self.links.items() if not link.is_elsewhere}
        return (
            bool(self.trouble)
            or any(link.has_jobs or link.is_busy for link in self.links.values())
            or any(here.intersection(campaign.state.terms.all_clusters) for campaign in self.engine.active())
        )

    def pause_s(self) -> float:
        """How long the next step can wait, if nobody rings."""
        if self.trouble:
            return 1.0
        due_s = [link.next_due_s() for link in self.links.values()]
        if self._is_unpublished:
            due_s.append(self._published_s + _PUBLISH_S)
        return min(max(0.002, min(due_s, default=float("inf")) - self.now_s()), _REQUESTS_S)
