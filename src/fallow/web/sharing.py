"""Let open dashboards share answers, so that twenty of them read the state no more often than one."""

import asyncio
import time
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_FRESH_S = 1.5


@dataclass
class _Answer:
    asked_s: float
    messages: list[Message] = field(default_factory=list)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class SharedAnswers:
    """Only a request that says `Cache-Control: max-stale` gets an answer that is not its own."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._answers: dict[tuple[object, ...], _Answer] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "GET":
            await self._app(scope, receive, send)
            self._answers = {}
        elif "max-stale" not in Headers(scope=scope).get("cache-control", ""):
            await self._app(scope, receive, send)
        else:
            for message in await self._shared(scope, receive):
                await send(dict(message))

    async def _shared(self, scope: Scope, receive: Receive) -> list[Message]:
        now_s = time.monotonic()
        self._answers = {key: it for key, it in self._answers.items() if now_s - it.asked_s < _FRESH_S}
        answer = self._answers.setdefault((scope["role"], scope["path"], scope["query_string"]), _Answer(now_s))
        messages: list[Message] = []

        async def keep(message: Message) -> None:
            messages.append(message)

        async with answer.lock:
            if not answer.messages:
                await self._app(scope, receive, keep)
                # A stream is cut short if its first asker hangs up.
                is_whole = len(messages) > 1 and not messages[-1].get("more_body")
                answer.messages = messages if is_whole else []
        return answer.messages or messages
