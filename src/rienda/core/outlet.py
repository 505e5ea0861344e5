"""The way back to the caller, whichever door it came through."""

from typing import Protocol

EVENT_STREAM = "text/event-stream; charset=utf-8"


class Sink(Protocol):
    """A door's end of a response."""

    async def start(self, status: int, headers: dict[str, str]) -> None: ...
    async def write(self, data: bytes, last: bool) -> None: ...


class Rewriter(Protocol):
    """Changes an answer's text on its way out, as unmasking does."""

    def text(self, text: str) -> str: ...
    def arguments(self, arguments: str) -> str: ...
    def document(self, body: bytes) -> bytes: ...
    def frames(self, frames: bytes, last: bool) -> bytes:
        """Takes and gives whole frames. It may keep text back until `last`."""


class Outlet:
    """Sends the status as late as it can, so that a call can still be refused or passed to another model."""

    __slots__ = ("_sink", "headers", "rewriter", "spoken", "started")

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self.headers: dict[str, str] = {}
        self.rewriter: Rewriter | None = None
        self.started = False  # the status has gone
        self.spoken = False  # part of an answer has gone, so no other can take its place

    async def frames(self, frames: bytes, last: bool = False) -> None:
        self.spoken = True
        await self.write(self.rewriter.frames(frames, last) if self.rewriter else frames, last)

    async def keep_alive(self) -> None:
        await self.write(b": keep-alive\n\n")

    async def write(self, frames: bytes, last: bool = False) -> None:
        if not self.started:
            self.started = True
            await self._sink.start(200, {**self.headers, "content-type": EVENT_STREAM, "cache-control": "no-cache"})
        await self._sink.write(frames, last)

    async def document(self, body: bytes) -> None:
        await self.whole(200, self.rewriter.document(body) if self.rewriter else body, {})

    async def whole(self, status: int, body: bytes, headers: dict[str, str]) -> None:
        self.started = True
        framing = {"content-type": "application/json", "content-length": str(len(body))}
        await self._sink.start(status, framing | self.headers | headers)
        await self._sink.write(body, True)


class Collector:
    """A sink for callers in this process that want the whole response."""

    def __init__(self) -> None:
        self.status, self.body = 0, bytearray()
        self.headers: dict[str, str] = {}

    async def start(self, status: int, headers: dict[str, str]) -> None:
        self.status, self.headers = status, headers

    async def write(self, data: bytes, last: bool) -> None:
        self.body += data
