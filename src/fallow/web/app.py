"""The application: its routes, behind the guard."""

import contextlib
import errno
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from fallow.api.clusters import cluster_history
from fallow.api.simulating.shelf import Shelf
from fallow.model.errors import FallowError, InputError, UnknownName
from fallow.model.limits import MAX_BODY_BYTES
from fallow.web import campaign_routes, cigri_routes, cluster_routes, dashboard, metrics
from fallow.web.guard import Guard
from fallow.web.keys import Keys
from fallow.web.replies import SCHEMAS, Problem, answers, refusal
from fallow.web.sharing import SharedAnswers

_ERRORS = (
    "400 bad input, 401 no valid token, 403 not allowed, 404 no such name, 409 it cannot be done now, "
    f"413 a body of more than {MAX_BODY_BYTES:,} bytes"
)


class _Application(FastAPI):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # CiGri takes a path with or without a last slash, and scripts seldom follow a redirection.
        await super().__call__({**scope, "path": scope["path"].rstrip("/") or "/"}, receive, send)

    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        components = document.setdefault("components", {})
        components.setdefault("schemas", {}).update(SCHEMAS)
        components["securitySchemes"] = {
            "bearer": {"type": "http", "scheme": "bearer", "description": "What `fallow token` prints."},
            "basic": {"type": "http", "scheme": "basic", "description": "Any user, and the token as the password."},
        }
        document["security"] = [{"bearer": []}, {"basic": []}]
        return document


def make_app(shelf: Shelf) -> ASGIApp:
    app = _Application(
        title="fallow",
        version=version("fallow"),
        description="Watch and steer one user's campaigns. The read-only token may use GET alone.",
        # Their pages load scripts from the internet.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses=answers(Problem, "4XX", _ERRORS),
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys((FallowError, OSError, HTTPException, RequestValidationError), _explained),
    )
    app.state.keys, app.state.shelf = Keys(), shelf
    for module in (campaign_routes, cluster_routes, cigri_routes, metrics, dashboard):
        app.include_router(module.router)
    # The journal's first reading is the long one, and no page should wait for it.
    with contextlib.suppress(FallowError, OSError):
        cluster_history.cluster_statuses()
    return Guard(SharedAnswers(app), app.state.keys)


async def _explained(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        response = refusal(error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, RequestValidationError):
        return refusal(400, "; ".join(f"{'.'.join(map(str, it['loc']))}: {it['msg']}" for it in error.errors()[:5]))
    if isinstance(error, OSError):
        status = 400 if error.errno == errno.ENAMETOOLONG else 503
        return refusal(status, f"the server cannot use its files: {error}")
    return refusal(404 if isinstance(error, UnknownName) else 400 if isinstance(error, InputError) else 409, str(error))
