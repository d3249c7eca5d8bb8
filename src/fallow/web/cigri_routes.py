"""CiGri's campaign, job, event and cluster routes, in its shapes."""

import json
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, HTTPException, Path, Query, Request
from starlette.responses import Response

from fallow.api.cigri import campaigns, clusters, events, jobs
from fallow.api.cigri.shapes import Document, links
from fallow.model.errors import InputError
from fallow.web.keys import Role
from fallow.web.replies import CIGRI_PREFIX as BASE
from fallow.web.replies import json_reply

router = APIRouter(prefix=BASE, tags=["cigri"], generate_unique_id_function=lambda route: f"cigri_{route.name}")

Number = Annotated[int, Path(ge=0, le=10**18)]
Limit = Annotated[int, Query(ge=1, le=10**9)]
Offset = Annotated[int, Query(ge=0, le=10**12)]
Flag = Annotated[str | None, Query(description="Counts if it is there, whatever its value.")]

_MOST_JOBS = 10_000


async def _body_text(request: Request) -> str:
    """Whatever its stated type, since `curl -d @file` calls it a form."""
    body = await request.body()
    try:
        return body.decode(json.detect_encoding(body))
    except UnicodeError:
        raise InputError("the request's body is not text", "send it as UTF-8") from None


Text = Annotated[str, Depends(_body_text)]


def _takes(schema: dict[str, Any], example: object) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema, "example": example}}}}


def _reply(request: Request, document: Document, status: int = 200) -> Response:
    if "pretty" in request.query_params:
        return Response(json.dumps(document, indent=2) + "\n", status, media_type="application/json")
    return json_reply(document, status)


def _created(request: Request, campaign: Document) -> Response:
    response = _reply(request, campaign, 201)
    response.headers["location"] = f"{BASE}/campaigns/{campaign['id']}"
    return response


@router.get("")
def root(request: Request) -> Response:
    collections = [
        {"rel": "collection", "href": f"{BASE}/{title}", "title": title} for title in ("campaigns", "clusters")
    ]
    return _reply(request, {"links": [*links(BASE, self="/"), *collections]})


@router.get("/campaigns")
def list_campaigns(request: Request) -> Response:
    """The unfinished ones that came from a JDL."""
    return _reply(request, campaigns.unfinished(base=BASE))


@router.post(
    "/campaigns",
    status_code=201,
    openapi_extra=_takes(
        {"type": "object"}, {"name": "try", "nb_jobs": 3, "clusters": {"local": {"exec_file": "echo"}}}
    ),
)
def submit_campaign(request: Request, jdl: Text) -> Response:
    return _created(request, campaigns.submit(jdl, base=BASE))


@router.get("/campaigns/{campaign}")
def get_campaign(request: Request, campaign: Number) -> Response:
    return _reply(request, campaigns.campaign(campaign, base=BASE))


@router.put("/campaigns/{campaign}", status_code=202)
def update_campaign(
    request: Request, campaign: Number, form: Text, name: str | None = None, state: str | None = None
) -> Response:
    """The values may also come as a form."""
    given = dict(parse_qsl(form))
    changed = campaigns.update(campaign, name=given.get("name", name), state=given.get("state", state), base=BASE)
    return _reply(request, changed, 202)


@router.delete("/campaigns/{campaign}", status_code=202)
def stop_campaign(
    request: Request, campaign: Number, hold: Flag = None, resume: Flag = None, purge: Flag = None
) -> Response:
    """Cancel it, unless a flag says otherwise."""
    flagged = ((hold, campaigns.pause), (resume, campaigns.resume), (purge, campaigns.purge))
    action = next((action for flag, action in flagged if flag is not None), campaigns.cancel)
    return _reply(request, action(campaign), 202)


@router.get("/campaigns/{campaign}/stats")
def get_stats(request: Request, campaign: Number) -> Response:
    return _reply(request, campaigns.stats(campaign))


@router.get("/campaigns/{campaign}/jdl")
def get_jdl(request: Request, campaign: Number) -> Response:
    return _reply(request, campaigns.description(campaign))


@router.get("/campaigns/{campaign}/jobs")
def list_tasks(request: Request, campaign: Number, limit: Limit = 100, offset: Offset = 0) -> Response:
    """At most 10,000 at a time; the `next` link leads on."""
    return _reply(request, jobs.listed(campaign, min(limit, _MOST_JOBS), offset, base=BASE))


@router.post(
    "/campaigns/{campaign}/jobs",
    status_code=201,
    openapi_extra=_takes({"type": "array", "items": {"type": "string"}}, ["fourth 4", "fifth 5"]),
)
def add_tasks(request: Request, campaign: Number, lines: Text) -> Response:
    return _created(request, campaigns.add_tasks(campaign, lines, base=BASE))


@router.get("/campaigns/{campaign}/jobs/finished")
def list_finished_tasks(request: Request, campaign: Number, limit: Limit = _MOST_JOBS, offset: Offset = 0) -> Response:
    return _reply(request, jobs.listed(campaign, min(limit, _MOST_JOBS), offset, only_finished=True, base=BASE))


@router.get("/campaigns/{campaign}/jobs/{task}")
def get_task(request: Request, campaign: Number, task: Number) -> Response:
    return _reply(request, jobs.task(campaign, task, base=BASE))


@router.get("/campaigns/{campaign}/events")
def list_campaign_events(
    request: Request, campaign: Number, closed_too: Annotated[str | None, Query(alias="all")] = None
) -> Response:
    """As in CiGri, none is a 404."""
    return _reply(request, _unless_empty(events.of_campaign(campaign, closed_too=closed_too is not None)))


@router.delete("/campaigns/{campaign}/events", status_code=202)
def close_campaign_events(request: Request, campaign: Number, resubmit: Flag = None) -> Response:
    return _reply(request, events.close_all(campaign, resubmit=resubmit is not None), 202)


@router.get("/events")
def list_events(request: Request) -> Response:
    """Those of clusters and of the driver. As in CiGri, none is a 404."""
    return _reply(request, _unless_empty(events.of_all()))


def _unless_empty(listing: Document) -> Document:
    if not listing["items"]:
        raise HTTPException(404, "there are no events")
    return listing


@router.get("/events/{event}")
def get_event(request: Request, event: Number) -> Response:
    return _reply(request, events.event(event))


@router.delete("/events/{event}", status_code=202)
def close_event(request: Request, event: Number, resubmit: Flag = None) -> Response:
    return _reply(request, events.close(event, resubmit=resubmit is not None), 202)


@router.get("/jobs/{job}")
def get_job(request: Request, job: Number) -> Response:
    return _reply(request, jobs.job(job))


@router.delete("/jobs/{job}", status_code=202)
def kill_job(request: Request, job: Number) -> Response:
    return _reply(request, jobs.kill(job), 202)


@router.get("/jobs/{job}/stdout")
def get_stdout(request: Request, job: Number) -> Response:
    return _reply(request, jobs.output(job))


@router.get("/jobs/{job}/stderr")
def get_stderr(request: Request, job: Number) -> Response:
    return _reply(request, jobs.output(job, stderr=True))


@router.get("/jobs/{job}/cinfos")
def get_scheduler_view(request: Request, job: Number) -> Response:
    return _reply(request, jobs.scheduler_view(job))


@router.get("/clusters")
def list_clusters(request: Request) -> Response:
    listing = clusters.listed(base=BASE)
    return _reply(request, listing | {"items": [_shown_to(request, item) for item in listing["items"]]})


@router.get("/clusters/{cluster}")
def get_cluster(request: Request, cluster: Number) -> Response:
    return _reply(request, _shown_to(request, clusters.cluster(cluster, base=BASE)))


def _shown_to(request: Request, cluster: Document) -> Document:
    """A cluster's settings may hold commands and addresses with secrets in them."""
    return cluster if request.scope["role"] is Role.OWNER else cluster | {"settings": {}}
