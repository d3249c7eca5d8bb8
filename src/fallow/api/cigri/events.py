"""Events as CiGri shows and closes them."""

from fallow.api.campaigns import events, steering, watching
from fallow.api.campaigns.events import Event
from fallow.api.cigri import jobs
from fallow.api.cigri.shapes import Document, accepted, cluster_numbers, date, job_number, numbered_campaigns, spec_of
from fallow.model.errors import UnknownName
from fallow.store.campaigns import status_changed_s
from fallow.store.home import Home

# By fallow's kind. Those that are not of class job or campaign concern every campaign.
_CLASS_AND_CODE = {
    "failures": ("job", "EXIT_ERROR"),
    "paused": ("campaign", "BLACKLIST"),
    "cluster": ("cluster", "CLUSTER_UNAVAILABLE"),
    "stopped": ("cluster", "CLUSTER_MANUALLY_DISABLED"),
    "sensor": ("cluster", "SENSOR_ERROR"),
    "no_driver": ("log", "NO_DRIVER"),
    "disk": ("log", "STATE_NOT_SAVED"),
}


def of_campaign(number: int, *, closed_too: bool = False) -> Document:
    items = [_item(number, event) for event in events.events(spec_of(number).name, closed_too=closed_too)]
    return {"items": items, "total": len(items), "offset": 0}


def of_all() -> Document:
    """Those of clusters and of the driver, each once."""
    items = {it["message"]: it for it in _all(closed_too=False) if it["class"] not in ("job", "campaign")}
    return {"items": list(items.values()), "total": len(items), "offset": 0}


def event(event_id: int) -> Document:
    if (found := next((item for item in _all(closed_too=True) if item["id"] == event_id), None)) is None:
        raise UnknownName(f"there is no event {event_id}", "its cause may have gone")
    return found


def close(event_id: int, *, resubmit: bool = False) -> Document:
    found = event(event_id)
    name = spec_of(found["campaign_id"]).name
    if found["code"] != "BLACKLIST":
        events.close_events(name, event_id)
    _go_on(name, resubmit)
    return accepted(f"Event {event_id} closed")


def close_all(number: int, *, resubmit: bool = False) -> Document:
    name = spec_of(number).name
    events.close_events(name)
    _go_on(name, resubmit)
    return accepted(f"Events of campaign {number} closed")


def _go_on(name: str, resubmit: bool) -> None:
    """A campaign that paused itself is what a blacklist is to CiGri. One that its owner stopped stays so."""
    status = watching.status(name)
    if resubmit and status.state != "cancelled":
        steering.retry(name)
        if status.paused_by == "user":
            steering.pause(name)
    elif status.paused_by == "fallow":
        steering.resume(name)


def _all(*, closed_too: bool) -> list[Document]:
    numbers = {spec.name: number for number, spec in numbered_campaigns(Home.find()).items()}
    return [_item(numbers[it.campaign], it) for it in events.events(closed_too=closed_too) if it.campaign in numbers]


def _date_open(number: int, event: Event) -> str:
    """When the first of its tasks failed. Other events are not stored, and date from the status that shows them."""
    attempts = jobs.task(number, event.tasks[0])["execution"] if event.tasks else []
    if attempts and attempts[0]["stop_time"]:
        return str(attempts[0]["stop_time"])
    return date(status_changed_s(Home.find().campaigns / event.campaign) or spec_of(number).submitted)


def _item(number: int, event: Event) -> Document:
    kind, code = _CLASS_AND_CODE.get(event.kind, ("campaign", event.kind.upper()))
    for word, own_code in (("the prologue", "PROLOG_EXIT_ERROR"), ("the epilogue failed", "EPILOG_EXIT_ERROR")):
        code = own_code if event.can_close and word in event.message else code
    return {
        "id": event.id,
        "class": kind,
        "code": code,
        "campaign_id": number,
        "job_id": job_number(number, event.tasks[0]) if event.tasks else None,
        "cluster_id": cluster_numbers().get(event.cluster or ""),
        "cluster_name": event.cluster,
        "date_open": _date_open(number, event),
        "message": "\n".join([event.message, *event.stderr_tail.strip().splitlines()[-5:]]),
        "parent": None,
        "state": "open" if event.is_open else "closed",
    }
