"""The dashboard's own files, and how a browser gets in."""

import base64
import hashlib
import re
import socket
from functools import cache
from importlib import resources

from fastapi import APIRouter, HTTPException, Request
from msgspec import Struct
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, Response

from fallow.api.cigri.shapes import user_name
from fallow.web.keys import Keys, Role
from fallow.web.replies import answers, json_reply

router = APIRouter()

_MEDIA_TYPES = {"js": "text/javascript", "css": "text/css", "html": "text/html"}


class Session(Struct):
    key: str  # stands in for the token until this server ends
    can_steer: bool
    owner: str
    host: str


@cache
def _files() -> dict[str, str]:
    return {file.name: file.read_text("utf-8") for file in (resources.files("fallow.web") / "static").iterdir()}


def entrance() -> str:
    """The page that asks for the token and then loads the dashboard. It holds no data, and is the body of the 401."""
    return _files()["index.html"]


def owns(path: str) -> bool:
    return path == "/" or path.startswith("/static/")


def cookie_name(request: HTTPConnection) -> str:
    return f"fallow{request.headers['host'].rpartition(':')[2].strip(']')}"


def content_security_policy() -> str:
    def inline(tag: str) -> str:
        (text,) = re.findall(rf"<{tag}[^>]*>(.*?)</{tag}>", entrance(), re.DOTALL)
        return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"

    return (
        f"default-src 'none'; script-src 'self' {inline('script')}; style-src 'self' {inline('style')}; "
        "connect-src 'self'; img-src blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    )


@router.get("/", include_in_schema=False)
async def index() -> Response:
    return HTMLResponse(entrance())


@router.get("/static/{name}", include_in_schema=False)
async def static(name: str) -> Response:
    if name not in _files():
        raise HTTPException(404, "there is no such file")
    return Response(_files()[name], media_type=_MEDIA_TYPES[name.rpartition(".")[2]])


@router.get("/api/session", responses=answers(Session), tags=["server"])
async def session(request: Request) -> Response:
    """What the token may do, and a key that a browser keeps in its place."""
    keys: Keys = request.app.state.keys
    role: Role = request.scope["role"]
    response = json_reply(Session(keys.session_key(role), role is Role.OWNER, user_name(), socket.gethostname()))
    response.set_cookie(cookie_name(request), keys.file_pass, httponly=True, samesite="strict")
    return response
