"""The REST routes for campaigns, their tasks and their events."""

from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Path, Query
from starlette.responses import Response, StreamingResponse

from fallow.api.campaigns import browsing, events, steering, watching
from fallow.api.campaigns.options import CampaignOptions
from fallow.api.clusters import cluster_history
from fallow.model.errors import UnknownName
from fallow.model.status import CampaignStatus
from fallow.web.bodies import Changes, Priority, Submission
from fallow.web.replies import answers, answers_with, json_reply

router = APIRouter(prefix="/api")

Number = Annotated[int, Path(ge=1, le=10**12)]
TaskState = Literal["waiting", "running", "done", "failed", "cancelled"]
_STATUS = answers(CampaignStatus)


@router.get("/campaigns", responses=answers(list[CampaignStatus]), tags=["campaigns"])
def list_campaigns() -> Response:
    """Every campaign's status, as `fallow status --json` prints it."""
    return json_reply(watching.statuses())


@router.post("/campaigns", status_code=201, responses=answers(CampaignStatus, 201), tags=["campaigns"])
def submit_campaign(body: Submission) -> Response:
    """As `fallow submit`. A name in use resumes that campaign."""
    try:
        return json_reply(steering.submit(CampaignOptions(**body.given())), 201)
    except UnknownName as error:
        raise HTTPException(400, str(error)) from None


@router.get("/campaigns/{name}", responses=_STATUS, tags=["campaigns"])
def get_campaign(name: str) -> Response:
    return json_reply(watching.status(name))


@router.get("/campaigns/{name}/details", responses=answers(browsing.CampaignDetails), tags=["campaigns"])
def get_details(name: str) -> Response:
    """Its command, folder, clusters, priority and resources."""
    return json_reply(browsing.details(name))


@router.patch("/campaigns/{name}", responses=_STATUS, tags=["campaigns"])
def set_priority(name: str, body: Priority) -> Response:
    """A paused campaign stays paused."""
    return json_reply(steering.set_priority(name, body.priority))


@router.delete("/campaigns/{name}", status_code=204, tags=["campaigns"])
def remove_campaign(name: str) -> Response:
    """Delete a campaign that has ended, with its records and captured output."""
    steering.remove(name)
    return Response(status_code=204)


@router.post("/campaigns/{name}/pause", responses=_STATUS, tags=["campaigns"])
def pause(name: str, now: bool = False) -> Response:
    """Start no more tasks. With `now`, also stop the running ones, which will run again."""
    return json_reply(steering.pause(name, now=now))


@router.post("/campaigns/{name}/resume", responses=_STATUS, tags=["campaigns"])
def resume(name: str, body: Changes | None = None) -> Response:
    """Go on with a paused or cancelled campaign."""
    return json_reply(steering.resume(name, **(body or Changes()).given()))


@router.post("/campaigns/{name}/retry", responses=_STATUS, tags=["campaigns"])
def retry(name: str, body: Changes | None = None) -> Response:
    """Resume, and run the failed tasks again."""
    return json_reply(steering.retry(name, **(body or Changes()).given()))


@router.post("/campaigns/{name}/cancel", responses=_STATUS, tags=["campaigns"])
def cancel(name: str) -> Response:
    """Stop the running tasks and drop the waiting ones. Results are kept, and resuming undoes it."""
    return json_reply(steering.cancel(name))


@router.get("/campaigns/{name}/decisions", responses=answers(list[cluster_history.Decision]), tags=["campaigns"])
def list_campaign_decisions(name: str, limit: Annotated[int, Query(ge=1, le=1500)] = 20) -> Response:
    """What the controllers saw and decided while it was active, newest first."""
    return json_reply(cluster_history.campaign_decisions(name, limit))


@router.get("/campaigns/{name}/tasks", responses=answers(browsing.TaskPage), tags=["tasks"])
def list_tasks(
    name: str,
    state: TaskState | None = None,
    search: Annotated[str, Query(max_length=500, description="Words, `column=value`, or `#12` for task 12.")] = "",
    after: Annotated[int, Query(ge=0, le=10**12, description="The `next_after` of the page before.")] = 0,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
    hurry: Annotated[bool, Query(description="Answer at once, if need be with fewer tasks or attempts.")] = False,
) -> Response:
    """A page of tasks, in order."""
    return json_reply(browsing.task_page(name, state, search, after, limit, hurry=hurry))


@router.get("/campaigns/{name}/tasks/{task}", responses=answers(browsing.TaskRow), tags=["tasks"])
def get_task(name: str, task: Number) -> Response:
    return json_reply(browsing.task(name, task))


@router.get(
    "/campaigns/{name}/tasks/{task}/{stream}",
    response_class=Response,
    responses=answers_with("text/plain", "The bytes, as the task wrote them"),
    tags=["tasks"],
)
def get_log(
    name: str,
    task: Number,
    stream: browsing.Stream,
    tail: Annotated[int | None, Query(ge=0, le=10**12, description="Only about this many bytes from the end.")] = None,
) -> Response:
    """What the task's last attempt printed."""
    return StreamingResponse(browsing.log(name, task, stream, tail), media_type="text/plain")


@router.get("/events", responses=answers(list[events.Event]), tags=["events"])
def list_events(campaign: str | None = None, closed_too: bool = False) -> Response:
    """What needs a person."""
    return json_reply(events.events(campaign, closed_too=closed_too))


@router.delete("/campaigns/{name}/events/{event}", responses=answers(list[events.Event]), tags=["events"])
def close_event(name: str, event: int) -> Response:
    """Take note of failures or of a notice. Other events close when their cause has gone."""
    return json_reply(events.close_events(name, event))
