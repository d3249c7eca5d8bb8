"""Whom to tell when a campaign ends, pauses itself or stalls, and what."""

from msgspec import Struct

from fallow.model.status import CampaignStatus

OCCASIONS = ("ended", "paused", "stalled")


class Target(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A shell command or an Apprise address."""

    command: str | None = None
    address: str | None = None
    on: tuple[str, ...] = OCCASIONS
    campaign: str | None = None  # None: every campaign

    def wants(self, notification: "Notification") -> bool:
        return notification.occasion in self.on and self.campaign in (None, notification.status.name)


class NotifySettings(Struct, frozen=True):
    targets: tuple[Target, ...] = ()
    stall_after_s: float = 3600.0


class Notification(Struct, frozen=True):
    occasion: str
    title: str
    message: str
    status: CampaignStatus


class Watch(Struct):
    """What the driver remembers of an unfinished campaign, so that it tells each thing once."""

    ended: int  # its done and failed tasks
    since_s: float  # when that count last changed, or the campaign last came back to work
    told: str = ""  # the occasion that still holds
