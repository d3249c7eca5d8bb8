"""Choose whom the driver tells when a campaign ends, pauses itself or stalls."""

import os
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from fallow.live import courier, service
from fallow.model.errors import InputError
from fallow.model.notification import OCCASIONS, Notification, NotifySettings, Target
from fallow.model.settings import as_period_s
from fallow.model.status import CampaignStatus
from fallow.store import notify
from fallow.store.home import Home


def settings() -> NotifySettings:
    return notify.read(Home.find())


def add_target(
    address: str | None = None, *, command: str | None = None, on: Sequence[str] = (), campaign: str | None = None
) -> Target:
    """Add an Apprise address or a shell command. Without `on` and `campaign`, it hears of everything."""
    target = notify.checked_target(
        {"address": address, "command": command, "on": on or OCCASIONS, "campaign": campaign}
    )
    if target.address:
        courier.apprise_for(target.address)
    if target not in (before := settings()).targets:
        notify.write(Home.find(), replace(before, targets=(*before.targets, target)))
    return target


def remove_target(number: int) -> Target:
    """Targets are numbered from 1."""
    before = settings()
    if not 1 <= number <= len(before.targets):
        raise InputError(f"there is no target {number}", "see `fallow notify list`")
    notify.write(Home.find(), replace(before, targets=before.targets[: number - 1] + before.targets[number:]))
    return before.targets[number - 1]


def set_stall_after(duration: str) -> NotifySettings:
    notify.write(Home.find(), replace(settings(), stall_after_s=as_period_s(duration)))
    return settings()


def try_targets() -> list[tuple[str, str]]:
    """Send a trial to every target. Returns each one's description, and what went wrong, or nothing."""
    if not (targets := settings().targets):
        raise InputError("there is nobody to notify", "add a target with `fallow notify add`")
    trial = Notification("test", "fallow: a test", "Notifications arrive.", CampaignStatus(name="test", state="done"))
    return list(zip(map(courier.described, targets), courier.deliver(trial, targets), strict=True))


def deliver_for_driver() -> None:
    """The work of the process that a driver starts. What comes of it goes to the driver's log."""
    notification = msgspec.json.decode(os.environ[courier.PAYLOAD_VARIABLE], type=Notification)
    targets = [target for target in settings().targets if target.wants(notification)]
    with service.driver_log(Home.find()) as log:
        for target, trouble in zip(targets, courier.deliver(notification, targets), strict=True):
            outcome = f"failed: {trouble}" if trouble else "was sent"
            log.info("the notification %r to %s %s", notification.title, courier.described(target), outcome)


def describe_target(target: Target) -> str:
    return courier.described(target)
