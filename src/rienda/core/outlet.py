"""The way back to the caller, whichever door it came through."""

from collections.abc import Awaitable
from typing import Protocol

KEEP_ALIVE = b": keep-alive\n\n"
EVENT_STREAM = {"content-type": "text/event-stream; charset=utf-8", "cache-control": "no-cache"}


class Sink(Protocol):
    """A door's end of a response."""

    def start(self, status: int, headers: dict[str, str]) -> Awaitable[None]:
        """A write always follows at once."""

    def write(self, data: bytes, last: bool) -> Awaitable[None]: ...
    def offer(self, data: bytes) -> bool:
        """Writes a middle part of a stream, unless that would take waiting."""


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

    def offer_frames(self, frames: bytes) -> bytes:
        """Sends them if that takes no waiting. Otherwise it returns what the caller must `write`."""
        self.spoken = True
        if self.rewriter:
            frames = self.rewriter.frames(frames, False)
        return b"" if not frames or (self.started and self._sink.offer(frames)) else frames

    def last_frames(self, frames: bytes) -> Awaitable[None]:
        self.spoken = True
        return self.write(self.rewriter.frames(frames, True) if self.rewriter else frames, True)

    def keep_alive(self) -> Awaitable[None]:
        return self.write(KEEP_ALIVE)

    def write(self, frames: bytes, last: bool = False) -> Awaitable[None]:
        if self.started:
            return self._sink.write(frames, last)
        return self._start(200, {**self.headers, **EVENT_STREAM}, frames, last)

    def document(self, body: bytes) -> Awaitable[None]:
        return self.whole(200, self.rewriter.document(body) if self.rewriter else body, {})

    def whole(self, status: int, body: bytes, headers: dict[str, str]) -> Awaitable[None]:
        headers = {"content-type": "application/json", "content-length": str(len(body)), **self.headers, **headers}
        return self._start(status, headers, body, True)

    async def _start(self, status: int, headers: dict[str, str], data: bytes, last: bool) -> None:
        self.started = True
        await self._sink.start(status, headers)
        await self._sink.write(data, last)


class Collector:
    """A sink for callers in this process that want the whole response."""

    def __init__(self) -> None:
        self.status, self.body = 0, bytearray()
        self.headers: dict[str, str] = {}

    async def start(self, status: int, headers: dict[str, str]) -> None:
        self.status, self.headers = status, headers

    async def write(self, data: bytes, last: bool) -> None:
        self.body += data

    def offer(self, data: bytes) -> bool:
        self.body += data
        return True
