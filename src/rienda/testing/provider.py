"""A model provider on loopback that answers by script, in every protocol, and keeps its own bill."""

import asyncio
import inspect
import secrets
import socket
import threading
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec
from aiohttp import web
from xxhash import xxh3_128_digest

from rienda.core.conversation import Message, ToolCall
from rienda.core.money import Usage
from rienda.core.request import Answer, Finish, Request
from rienda.testing.streams import Json, in_pieces
from rienda.wire import WIRES, sse
from rienda.wire.base import MAX_BODY_BYTES

PRICE = {"input": 2.5, "output": 10.0}  # dollars per million tokens


@dataclass
class Received:
    """A request as the provider got it, and what it charged. It counts four bytes as a token."""

    path: str
    headers: dict[str, str]
    raw: bytes
    request: Request
    cost: float = 0
    hung_up: bool = False

    @property
    def body(self) -> Any:
        return msgspec.json.decode(self.raw)

    @property
    def messages(self) -> list[Message]:
        return [self.request.wire.message(item) for item in self.request.items]

    @property
    def last_text(self) -> str:
        last = self.request.wire.message(self.request.items[-1])
        return "".join([result.text for result in last.results]) + last.text

    @property
    def allows_tools(self) -> bool:
        return self.request.offers_tools and self.body.get("tool_choice") not in ("none", {"type": "none"})


@dataclass
class Reply:
    """What to answer. The request's output limit and `tool_choice: none` are honoured."""

    text: str = "ok"
    tools: Sequence[tuple[str, Json]] = ()  # (name, arguments) of each call, in place of the text
    output_tokens: int = 10
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    delay: float = 0
    chunk_chars: int = 3
    chunk_delay: float = 0
    cut_after: int | None = None  # drop the connection after this many stream events
    raw: bytes | None = None  # send exactly this body, or these frames


Script = Callable[[Received], Reply | Awaitable[Reply]]


class SimulatedProvider:
    """Serves at `url` while a `with` block lasts. A script may be async; it mustn't block."""

    def __init__(self, script: Script = lambda received: Reply()) -> None:
        self.script = script
        self.received: list[Received] = []
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/v1"
        self._loop, self._told = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=lambda: self._loop.run_until_complete(self._serve()), daemon=True)

    @property
    def bill(self) -> float:
        return sum(received.cost for received in self.received)

    def settings(self, model: str = "m") -> Json:
        """The `providers` and `models` of a rienda.yaml that points here."""
        return {"providers": {"main": {"base_url": self.url}}, "models": {model: {"provider": "main", "price": PRICE}}}

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._told.set)
            self._thread.join()
            self._loop.close()

    async def _serve(self) -> None:
        app = web.Application(client_max_size=2 * MAX_BODY_BYTES)
        app.add_routes([web.post(f"/v1{path}", self._handle) for path in WIRES])
        app.add_routes([web.get("/v1/models", _list_models)])
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)
        await runner.setup()
        await web.SockSite(runner, self._listener, backlog=4096).start()
        await self._told.wait()
        await runner.cleanup()

    async def _handle(self, http: web.Request) -> web.StreamResponse:
        raw, headers = await http.read(), {name.lower(): value for name, value in http.headers.items()}
        self.received.append(received := Received(http.path_qs, headers, raw, WIRES[http.path[3:]].parse(raw)))
        try:
            reply = self.script(received)
            return await _respond(http, received, await reply if inspect.isawaitable(reply) else reply)
        except (asyncio.CancelledError, ConnectionError):
            received.hung_up = True
            raise asyncio.CancelledError from None


async def _list_models(http: web.Request) -> web.Response:
    return web.json_response({"object": "list", "data": [{"id": "m", "object": "model"}]})


def _answer(received: Received, reply: Reply) -> tuple[Answer, Usage]:
    request = received.request
    written = min(reply.output_tokens, request.max_output or reply.output_tokens) if request.wire.generates else 0
    calls = [
        ToolCall(f"call_{secrets.token_hex(12)}", name, msgspec.json.encode(arguments).decode())
        for name, arguments in (reply.tools if received.allows_tools else ())
    ]
    finish: Finish = "length" if written < reply.output_tokens else "calls" if calls else "stop"
    usage = Usage(len(received.raw) // 4, written * request.choices)
    return Answer("" if calls else reply.text, calls, finish, usage), usage


def _embeddings(received: Received, usage: Usage) -> Json:
    texts = received.body["input"]
    vectors = [
        [byte / 255 for byte in xxh3_128_digest(str(text).encode())]
        for text in ([texts] if isinstance(texts, str) else texts)
    ]
    data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
    counts = {"prompt_tokens": usage.input, "total_tokens": usage.input}
    return {"object": "list", "model": received.request.model, "data": data, "usage": counts}


async def _respond(http: web.Request, received: Received, reply: Reply) -> web.StreamResponse:
    request, wire = received.request, WIRES[http.path[3:]]
    answer, usage = _answer(received, reply)
    if reply.status == 200 and wire.billed:
        received.cost = (usage.input * PRICE["input"] + usage.output * PRICE["output"]) / 1e6
    await asyncio.sleep(reply.delay)
    if reply.raw is None and reply.status != 200:
        error = {"type": "error", "error": {"type": "api_error", "message": reply.text}}
        return web.json_response(error, status=reply.status, headers=reply.headers)
    if reply.raw is None and not wire.generates:
        return web.json_response(_embeddings(received, usage) if wire.billed else {"input_tokens": usage.input})
    body = wire.render(request, answer) if reply.raw is None else reply.raw
    if not request.stream or reply.status != 200:
        return web.Response(body=body, status=reply.status, content_type="application/json", headers=reply.headers)

    if reply.raw is None:
        events = [piece for event in sse.events_of(body) for piece in in_pieces(event, reply.chunk_chars)]
        body = wire.frames(events, last=True)
    response = web.StreamResponse(headers={"content-type": "text/event-stream", **reply.headers})
    await response.prepare(http)
    for frame in body.removesuffix(b"\n\n").split(b"\n\n")[: reply.cut_after]:
        await response.write(frame + b"\n\n")
        await asyncio.sleep(reply.chunk_delay)
    if reply.cut_after is not None and http.transport:
        http.transport.close()
    return response
