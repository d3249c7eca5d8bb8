"""What needs a person. An event is derived from the saved state, so it goes when its cause does."""

import contextlib
import hashlib
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from fallow.api.campaigns import watching
from fallow.engine.state import ClusterState
from fallow.formats.site import read_site_or_stop, site_file
from fallow.model.campaign import CampaignSpec, cluster_name
from fallow.model.errors import InputError, UnknownName
from fallow.model.status import CampaignStatus
from fallow.model.units import counted
from fallow.store import campaigns, files, journal
from fallow.store.home import Home
from fallow.store.journal import DriverState, Entry

# These stay true whatever the person does about them, so they can be closed by hand.
_CLOSABLE = ("failures", "notice")
_MARK = "closed."
# Notices of what fallow has dealt with by itself, or of what another event says already.
_NEEDS_NOBODY = (
    *("tasks are suspended", "had to run again", "): moved to ", "depending on one that failed"),
    *("stayed on the nodes", "idle cores will not do"),
)
# Of the reasons why work waits, those that time does not cure.
_UNSAVED, _BLIND = "the state cannot be saved", "so fallow backs off"


class Event(Struct, frozen=True, kw_only=True):
    """`kind` is failures, paused, stalled, no_driver, disk, cluster, sensor, stopped, damage or notice."""

    id: int = 0  # the same for as long as the event lasts
    kind: str
    campaign: str
    cluster: str | None = None
    message: str
    remedy: str = ""
    tasks: tuple[int, ...] = ()  # of failures, the first few
    stderr_tail: str = ""
    can_close: bool = False
    is_open: bool = True


def events(name: str | None = None, *, closed_too: bool = False) -> list[Event]:
    """The events of one campaign, or of all."""
    home = Home.find()
    statuses = watching.statuses_in(home) if name is None else [watching.status_in(home, name)]
    return [event for event in events_of(home, statuses) if event.is_open or closed_too]


def events_of(home: Home, statuses: list[CampaignStatus]) -> list[Event]:
    """Open and closed ones, for a caller that has read the statuses already."""
    entries = {} if all(status.has_ended for status in statuses) else journal.latest(home)
    found = []
    for status in statuses:
        if status.has_ended and not status.failures and not status.notices:
            continue
        folder = home.campaigns / status.name
        try:
            spec = campaigns.read_spec(folder)
        except InputError as error:
            damage = Event(kind="damage", campaign=status.name, message=error.cause, remedy=error.remedy)
            found.append(replace(damage, id=_number(status.name)))
            continue
        marks = set(files.list_folder(folder))
        for key, event in _conditions(status, spec, entries):
            event = replace(event, id=_number(spec.id, event.kind, key), can_close=event.kind in _CLOSABLE)
            found.append(replace(event, is_open=_mark(event) not in marks))
    return found


def close_events(name: str, event_id: int | None = None) -> list[Event]:
    """Take note of one event, or of all that can be closed, and return those. More failures open theirs again."""
    chosen = [event for event in events(name, closed_too=True) if event_id in (None, event.id)]
    if event_id is not None and not chosen:
        raise UnknownName(f"the campaign {name!r} has no event {event_id}", "its cause may have gone")
    if event_id is not None and not chosen[0].can_close:
        raise InputError("this event closes by itself when its cause has gone", chosen[0].remedy)
    closed = [replace(event, is_open=False) for event in chosen if event.can_close]
    for event in closed:
        files.write_at(Home.find().campaigns / name / _mark(event), b"", is_durable=False)
    return closed


def forget_closed(folder: Path) -> None:
    """After a retry, the same failure is news again."""
    for name in files.list_folder(folder):
        if name.startswith(_MARK):
            with contextlib.suppress(OSError):
                (folder / name).unlink()


def _conditions(
    status: CampaignStatus, spec: CampaignSpec, entries: Mapping[str, Entry]
) -> Iterator[tuple[object, Event]]:
    """Each event, after what tells it from the campaign's others of its kind."""
    name, notices = shlex.quote(status.name), list(status.notices)

    def event(kind: str, message: str, remedy: str = "") -> Event:
        return Event(kind=kind, campaign=status.name, message=message, remedy=remedy)

    if status.paused_by == "fallow":
        yield "", event("paused", status.why, f"mend the cause, then run `fallow resume {name}`")
    if status.state in ("running", "waiting"):
        if (stop := read_site_or_stop(site_file()).stop) is not None:
            yield "", event("stopped", f"the operator has stopped fallow: {stop}")
        if status.driver is None and spec.driver != "tick":
            yield "", event("no_driver", "no driver is alive", f"`fallow wait {name}` starts one")
        if status.why.startswith(_UNSAVED):
            yield "", event("disk", status.why, "make room there, or have your quota raised")
        driver = entries.get("driver")
        if isinstance(driver, DriverState) and (watch := driver.watches.get(spec.id)) and watch.told == "stalled":
            yield (
                "",
                event("stalled", "it has stalled: no task has ended for a long time", f"see `fallow status {name}`"),
            )
        for place in spec.terms.all_clusters:
            saved, cluster = entries.get(f"cluster/{place}"), cluster_name(place)
            if not isinstance(saved, ClusterState):
                continue
            if _BLIND in saved.reason:
                found = event("sensor", f"on {cluster}, {saved.reason}", "mend the sensor, or choose another")
                yield place, replace(found, cluster=cluster)
            if trouble := trouble_of(saved):
                message = next((it for it in notices if it.endswith(trouble)), f"on {cluster}, {trouble}")
                notices = [notice for notice in notices if notice != message]
                found = event("cluster", message, f"run `fallow cluster check {cluster}`")
                yield place, replace(found, cluster=cluster)
    for group in status.failures:
        remedy = f"read `fallow logs {name} {group.tasks[0]} --stderr`, mend the cause, then run `fallow retry {name}`"
        found = event("failures", f"{counted(group.count, 'task')} failed: {group.cause}", remedy)
        yield group.tasks[0], replace(found, tasks=tuple(group.tasks), stderr_tail=group.stderr_tail)
    for notice in notices:
        if not any(words in notice for words in _NEEDS_NOBODY):
            # Without its examples, numbers and plurals, which may change at every look.
            yield re.sub(r"\(.*?\)|\b\d\S*|s\b", "", notice), event("notice", notice)


def trouble_of(cluster: ClusterState) -> str:
    return cluster.poll_error or (cluster.submit_error and f"submissions fail: {cluster.submit_error}")


def _mark(event: Event) -> str:
    return f"{_MARK}{event.id}.{_number(event.message) if event.kind == 'failures' else 0}"


def _number(*parts: object) -> int:
    """Within 31 bits, for programs that keep it in an integer."""
    return int.from_bytes(hashlib.blake2s(ascii(parts).encode(), digest_size=4).digest()) >> 1
