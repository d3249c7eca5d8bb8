"""Answers in JSON, their part of the OpenAPI description, and errors."""

import json
from http import HTTPStatus
from typing import Any

import msgspec
from msgspec import Struct
from starlette.responses import Response

CIGRI_PREFIX = "/cigri"

# FastAPI describes Pydantic's models, and the API's are msgspec's. These are the ones that routes have declared.
SCHEMAS: dict[str, Any] = {}


class Problem(Struct):
    """The shape is CiGri's."""

    status: int
    title: str
    message: str


def json_reply(content: object, status: int = 200) -> Response:
    try:
        body = msgspec.json.encode(content)
    except UnicodeEncodeError:
        # A parameter or a path that is not UTF-8.
        body = json.dumps(msgspec.to_builtins(content)).encode()
    return Response(body, status, media_type="application/json")


def refusal(status: int, message: str) -> Response:
    return json_reply(Problem(status, HTTPStatus(status).phrase, message), status)


def answers(kind: object, status: int | str = 200, description: str = "Success") -> dict[int | str, dict[str, Any]]:
    """For a route's `responses`."""
    (schema,), named = msgspec.json.schema_components([kind], ref_template="#/components/schemas/{name}")
    SCHEMAS.update(named)
    return {status: {"description": description, "content": {"application/json": {"schema": schema}}}}


def answers_with(media_type: str, description: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"description": description, "content": {media_type: {"schema": {"type": "string"}}}}}
