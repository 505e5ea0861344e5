"""One HTTP request and its response, as a route sees them."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec

from rienda.core.call import Caller
from rienda.core.errors import Refusal
from rienda.core.outlet import Outlet
from rienda.gateway.identity import Doorkeeper
from rienda.gateway.load import Load
from rienda.services import Services
from rienda.wire import CHAT, MESSAGES
from rienda.wire.base import MAX_BODY_BYTES, body_too_large

if TYPE_CHECKING:
    from rienda.gateway.connection import Connection

LINGER_S = 10

Scope = MutableMapping[str, Any]
Event = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]


class Exchange:
    """It is also the engine's sink. A route that is an ASGI app of its own takes `scope`, `receive` and `send`."""

    __slots__ = (
        "connection",
        "doorkeeper",
        "headers",
        "held_bytes",
        "load",
        "path",
        "receive",
        "scope",
        "send",
        "services",
        "unread",
        "url_run",
    )

    def __init__(
        self, services: Services, doorkeeper: Doorkeeper, load: Load, scope: Scope, receive: Receive, send: Send
    ) -> None:
        self.services, self.doorkeeper, self.load = services, doorkeeper, load
        self.held_bytes = 0
        self.connection: Connection = scope["state"]["connection"]
        self.scope, self.receive, self.send = scope, receive, send
        self.headers = {name.decode("latin-1"): value.decode("utf-8", "replace") for name, value in scope["headers"]}
        self.path: str = scope["path"]
        self.url_run, self.unread = "", True
        if self.path.startswith("/runs/"):
            self.url_run, _, rest = self.path[6:].partition("/")
            self.path = f"/{rest}"

    def caller(self) -> Awaitable[Caller]:
        """Raises a 401 or a 403 if the request may not come in."""
        return self.doorkeeper.admit(self.headers, self.url_run)

    async def body(self) -> bytes:
        if int(self.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            raise body_too_large()
        if self.headers.get("content-encoding", "identity") != "identity":
            raise Refusal(415, "unsupported_encoding", "Rienda doesn't read compressed requests. Send plain JSON.")
        parts, load = [], self.load
        while True:
            event = await self.receive()
            if event["type"] != "http.request":
                raise Refusal(400, "invalid_request", "The client hung up before its request was whole.")
            parts.append(part := event["body"])
            self.unread = event.get("more_body", False)
            self.held_bytes += len(part)
            load.bytes_left -= len(part)
            if self.held_bytes > MAX_BODY_BYTES:
                raise body_too_large()
            if load.bytes_left < 0:
                raise load.shed("bytes of requests in memory", "--max-request-mb")
            if not event.get("more_body"):
                return b"".join(parts)

    def start(self, status: int, headers: dict[str, str]) -> Awaitable[None]:
        pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
        self.connection.keeps_next_write = self.scope["method"] != "HEAD"
        return self.send({"type": "http.response.start", "status": status, "headers": pairs})

    def write(self, data: bytes, last: bool) -> Awaitable[None]:
        return self.send({"type": "http.response.body", "body": data, "more_body": not last})

    def offer(self, data: bytes) -> bool:
        return self.connection.offer_chunk(data)

    async def json(self, document: object, status: int = 200) -> None:
        await Outlet(self).whole(status, msgspec.json.encode(document), {})

    @property
    def speaks_anthropic(self) -> bool:
        return "anthropic-version" in self.headers or self.path.startswith("/v1/messages")

    async def refuse(self, refusal: Refusal) -> None:
        wire = MESSAGES if self.speaks_anthropic else CHAT
        body = wire.error(refusal)
        framing = {"content-type": "application/json", "content-length": str(len(body))}
        await self.start(refusal.status, framing | refusal.headers)
        await self.write(body, last=False)
        # Closing on a client that is still sending resets its connection, and it never reads why.
        with suppress(TimeoutError):
            async with asyncio.timeout(LINGER_S):
                while self.unread:
                    self.unread = (await self.receive()).get("more_body", False)
        await self.write(b"", last=True)
