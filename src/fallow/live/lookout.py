"""Notice when a campaign ends, pauses itself or stalls."""

import contextlib

from fallow.engine.campaign import Campaign
from fallow.engine.summary import summarise
from fallow.live.ledger import Ledger
from fallow.model.errors import InputError
from fallow.model.notification import Notification, NotifySettings, Watch
from fallow.model.units import format_duration
from fallow.store import notify
from fallow.store.home import Home

_SETTINGS_S = 10.0
# Running tasks are given this many times their usual length before they count as stuck.
_LENGTHS_BEFORE_STALL = 3


class Lookout:
    def __init__(self, home: Home, ledger: Ledger, now_s: float, *, is_tick: bool) -> None:
        self._home = home
        self._ledger = ledger
        self._watches = ledger.driver.watches
        self._settings, self._settings_s = NotifySettings(), float("-inf")
        self._unsent: list[Notification] = []
        if not is_tick:
            # Time without a driver is no stall: work is about to go on.
            for watch in self._watches.values():
                watch.since_s = now_s

    def review(self, now_s: float) -> None:
        """Call before the step is saved."""
        if now_s - self._settings_s >= _SETTINGS_S:
            self._settings_s = now_s
            # A broken file is reported when there is something to send.
            with contextlib.suppress(InputError, OSError):
                self._settings = notify.read(self._home)
        campaigns = self._ledger.engine.campaigns
        for gone in self._watches.keys() - campaigns.keys():
            del self._watches[gone]
        for campaign in campaigns.values():
            if campaign.id in self._watches:
                self._review(campaign, self._watches[campaign.id], now_s)
            elif campaign.unfinished and not campaign.state.is_cancelled:
                self._watches[campaign.id] = Watch(campaign.state.done + campaign.state.failed, now_s)

    def take(self) -> list[Notification]:
        """Call after the step is saved, so that a later driver does not tell the same again."""
        taken, self._unsent = self._unsent, []
        return taken

    def _review(self, campaign: Campaign, watch: Watch, now_s: float) -> None:
        state = campaign.state
        has_moved = watch.ended != state.done + state.failed
        if has_moved or not campaign.is_active or watch.told == "paused":
            watch.ended, watch.since_s = state.done + state.failed, now_s
        if not campaign.unfinished or (state.is_cancelled and not campaign.running):
            occasion = "ended"
            del self._watches[campaign.id]
        elif not campaign.is_active:
            occasion = "paused" if state.paused_by == "fallow" else ""
        elif watch.told == "stalled" and not has_moved:
            occasion = "stalled"
        else:
            occasion = "stalled" if self._is_stalled(campaign, now_s - watch.since_s) else ""
        if occasion != watch.told:
            watch.told = occasion
            self._ledger.touch_driver()
            if occasion:
                self._unsent.append(self._notification(campaign, occasion, now_s - watch.since_s, now_s))

    def _is_stalled(self, campaign: Campaign, still_s: float) -> bool:
        if still_s < self._settings.stall_after_s:
            return False
        usual_s = campaign.forecast_s(0.0)[0]
        return not campaign.running or (usual_s is not None and still_s > _LENGTHS_BEFORE_STALL * usual_s)

    def _notification(self, campaign: Campaign, occasion: str, still_s: float, now_s: float) -> Notification:
        status = summarise(self._ledger.engine, campaign, now_s)
        endings = {"done": "is done", "failed": "has ended with failures", "cancelled": "was cancelled"}
        what = {"paused": "has paused itself", "stalled": "has stalled"}.get(occasion) or endings[status.state]
        lines = [f"{status.tasks.done:,} of {status.tasks.total:,} tasks are done."]
        if occasion == "stalled":
            lines.append(f"No task has ended for {format_duration(still_s)}.")
        if status.why:
            lines.append(f"It is waiting because {status.why}.")
        lines += [f"{group.count:,} failed: {group.cause}." for group in status.failures]
        return Notification(occasion, f"fallow: {status.name} {what}", "\n".join(lines), status)
