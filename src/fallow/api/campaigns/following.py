"""Stay with a campaign until it ends: as its driver if there is none, or else watching."""

import logging
import signal
import time
from collections.abc import Callable

from msgspec.structs import replace

from fallow.api import driving
from fallow.api.campaigns import watching
from fallow.live import service
from fallow.live.driver import Driver
from fallow.model.campaign import CampaignSpec
from fallow.model.errors import FallowError
from fallow.model.status import CampaignStatus
from fallow.store import lease, requests
from fallow.store.home import Home
from fallow.store.lease import Lease
from fallow.store.requests import Request

log = logging.getLogger("fallow")

OnProgress = Callable[[CampaignStatus], None]

_LOOK_S = 0.1
# After the last result, how long to stay and see the last jobs go. Past that, a background driver sees to them.
_CLOSING_S = 15.0
_RESTART_S, _JOB_CHECK_S, _TICK_S = 3.0, 120.0, 10.0


def is_over(status: CampaignStatus) -> bool:
    """Ended, or at a halt that waiting will not lift. A pause by the user is theirs to lift, so that goes on."""
    return status.has_ended or (status.paused_by in ("fallow", "interrupt") and not status.tasks.running)


class Follower:
    def __init__(self, home: Home, spec: CampaignSpec, on_progress: OnProgress | None, timeout_s: float | None) -> None:
        self._home = home
        self._spec = spec
        self._on_progress = on_progress
        self._deadline_s = float("inf") if timeout_s is None else time.monotonic() + timeout_s
        self._caught: list[int] = []
        self._interrupted_s: float | None = None
        self._over_since_s: float | None = None
        self._looked_s = self._driver_due_s = float("-inf")
        self._status: CampaignStatus | None = None

    def watch(self) -> CampaignStatus:
        """Leaves the work to a driver that goes on whatever happens to this process."""
        while not self._should_leave():
            self._keep_a_driver()
            time.sleep(_LOOK_S)
        return self._last_status()

    def run(self) -> CampaignStatus:
        """Ctrl-C stops the campaign and raises KeyboardInterrupt. A hang-up leaves it to a background driver."""
        home, has_work = self._home, False
        with service.caught_signals(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as self._caught:
            while not self._should_leave():
                if (
                    self._spec.driver == "process"
                    and self._needs_a_driver()
                    and (held := Lease.acquire(home)) is not None
                ):
                    has_work = service.drive(home, held, self._should_leave)
                    if not has_work:
                        self._looked_s = float("-inf")
                        if not self._should_leave():
                            time.sleep(5 * _LOOK_S)
                    continue
                if self._spec.driver != "process":
                    self._keep_a_driver()
                time.sleep(_LOOK_S)
        ending = next((number for number in self._caught if number != signal.SIGINT), None)
        if (has_work or requests.waiting(home)) and ending != signal.SIGTERM:
            service.start_in_background(home)
        if ending is not None:
            signal.raise_signal(ending)
        if self._caught:
            raise KeyboardInterrupt
        return self._last_status()

    def _needs_a_driver(self) -> bool:
        status = self._status
        is_at_rest = status is not None and status.state == "paused" and not status.jobs and not status.tasks.running
        return not is_at_rest or bool(requests.waiting(self._home))

    def _keep_a_driver(self) -> None:
        now_s = time.monotonic()
        if now_s < self._driver_due_s or not self._needs_a_driver() or lease.holder(self._home) is not None:
            return
        self._driver_due_s = now_s + {"process": _RESTART_S, "job": _JOB_CHECK_S, "tick": _TICK_S}[self._spec.driver]
        try:
            driving.ensure_driver(self._home, self._spec)
        except FallowError as error:
            log.warning("%s", error)

    def _should_leave(self, driver: Driver | None = None) -> bool:
        now_s = time.monotonic()
        if any(number != signal.SIGINT for number in self._caught):
            return True
        if self._interrupted_s is not None and now_s - self._interrupted_s < 0.3:
            # Some wrappers pass on a Ctrl-C that the terminal has already sent to everyone.
            del self._caught[1:]
        if self._interrupted_s is not None and len(self._caught) > 1:
            return True
        if self._caught and self._interrupted_s is None:
            self._interrupted_s = now_s
            requests.send(self._home, Request("interrupt", self._spec.name, self._spec.id))
            self._deadline_s, self._driver_due_s = now_s + 2 * _CLOSING_S, now_s
        if now_s - self._looked_s >= (_LOOK_S if driver is None else 2 * _LOOK_S):
            self._look(driver, now_s)
        if now_s >= self._deadline_s:
            return True
        if self._over_since_s is None or self._status is None:
            return False
        # A driver that is still closing jobs or talking to a scheduler is not cut short.
        is_tidy = not self._status.jobs and (driver is None or not driver.is_busy)
        return is_tidy or now_s - self._over_since_s > _CLOSING_S

    def _look(self, driver: Driver | None, now_s: float) -> None:
        self._looked_s = now_s
        # In this order: a request is removed only after its effect is in the status.
        is_pending = requests.is_waiting_for(self._home, self._spec.name)
        status = watching.status_in(self._home, self._spec.name)
        if driver is not None and driver.trouble:
            status = replace(status, why=driver.trouble)
        self._status = status
        if is_pending or not is_over(status):
            self._over_since_s = None
        elif self._over_since_s is None:
            self._over_since_s = now_s
        if self._on_progress is not None and (not is_pending or not is_over(status)):
            self._on_progress(status)

    def _last_status(self) -> CampaignStatus:
        self._look(None, time.monotonic())
        assert self._status is not None
        return self._status
