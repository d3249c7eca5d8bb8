"""What every request passes before any route sees it: its host, its origin, its token and its size."""

import hmac
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fallow.model.limits import MAX_BODY_BYTES
from fallow.web import dashboard
from fallow.web.keys import Keys, Role
from fallow.web.replies import CIGRI_PREFIX, refusal

# Any port, since `ssh -L` may bring the server to another.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_READING = ("GET", "HEAD")


class Guard:
    def __init__(self, app: ASGIApp, keys: Keys) -> None:
        self._app = app
        self._keys = keys
        self._headers = {
            "content-security-policy": dashboard.content_security_policy(),
            "x-content-type-options": "nosniff",
            "x-frame-options": "DENY",
            "referrer-policy": "no-referrer",
            "cross-origin-opener-policy": "same-origin",
            "cross-origin-resource-policy": "same-origin",
            "cache-control": "no-store",
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(self._headers)
            await send(message)

        answer: ASGIApp | None = self._refusal(scope)
        if answer is None and scope["method"] not in _READING:
            body = await _whole_body(receive)
            answer = _too_large() if body is None else None
            receive = _replaying(body or b"", receive)
        await (answer or self._app)(scope, receive, send_guarded)

    def _refusal(self, scope: Scope) -> Response | None:
        request, path = HTTPConnection(scope), scope["path"]
        headers, is_reading = request.headers, scope["method"] in _READING
        if not _OWN_HOST.fullmatch(headers.get("host", "")):
            return refusal(403, "this server answers only as 127.0.0.1 or localhost")
        is_followed_link = path == "/" and is_reading and headers.get("sec-fetch-dest") == "document"
        if _is_from_elsewhere(headers) and not is_followed_link:
            return refusal(403, "requests from other origins are refused")
        role = scope["role"] = self._keys.role_of(headers.get("authorization", ""))
        if role is None and not (is_reading and dashboard.owns(path) and self._has_file_pass(request)):
            return _challenge(scope)
        if role is Role.WATCHER and not is_reading:
            return refusal(403, "this token may only watch")
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return _too_large()
        return None

    def _has_file_pass(self, request: HTTPConnection) -> bool:
        offered = request.cookies.get(dashboard.cookie_name(request), "")
        return hmac.compare_digest(offered.encode(), self._keys.file_pass.encode())


def _is_from_elsewhere(headers: Headers) -> bool:
    """Another port of this host is another origin: it may be another user's."""
    own = f"http://{headers['host']}"
    return headers.get("origin", own) != own or headers.get("sec-fetch-site", "none") not in ("none", "same-origin")


def _challenge(scope: Scope) -> Response:
    if scope["path"] == "/":
        response: Response = HTMLResponse(dashboard.entrance(), 401)
    else:
        response = refusal(401, "send the header `Authorization: Bearer TOKEN`; `fallow token` prints the token")
    # Basic would have a browser put up its own dialogue.
    scheme = "Basic" if scope["path"].startswith(CIGRI_PREFIX) else "Bearer"
    response.headers["www-authenticate"] = f'{scheme} realm="fallow"'
    return response


def _too_large() -> Response:
    return refusal(413, f"a request's body may have at most {MAX_BODY_BYTES:,} bytes")


async def _whole_body(receive: Receive) -> bytes | None:
    """None as soon as it is too large, which a body sent in chunks does not announce, or if its sender has gone."""
    body = bytearray()
    while True:
        message = await receive()
        body += message.get("body", b"")
        if len(body) > MAX_BODY_BYTES or message["type"] != "http.request":
            return None
        if not message.get("more_body"):
            return bytes(body)


def _replaying(body: bytes, receive: Receive) -> Receive:
    pending: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return pending.pop() if pending else await receive()

    return replay
