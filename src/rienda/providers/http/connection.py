"""One HTTP/1.1 connection, and the response that is arriving on it."""

import asyncio
import zlib
from collections.abc import Callable
from typing import cast

import httptools

MAX_HEAD_BYTES = 256 * 2**10
MAX_UNREAD_BYTES = 64 * 2**10  # past this the socket isn't read, so a slow client slows the provider
MAX_INFLATED_BYTES = 2**20  # in one read


class Broken(Exception):
    """The request may have reached the provider, but no whole answer came."""


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, released: Callable[["Connection"], None]) -> None:
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        self.idle_since = 0.0
        self._released = released
        self._loop = asyncio.get_running_loop()
        self._parts: list[bytes] = []
        self.on_body = self._parts.append  # so that a chunk costs no Python call
        self._parser = httptools.HttpResponseParser(self)
        self._inflater: zlib._Decompress | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._take: Callable[[bytes], bool] | None = None
        self._fault = ""
        self._unread = 0
        self._complete, self._keep_alive = True, False

    async def ask(self, head: bytes, body: bytes = b"") -> None:
        """Returns once the status and the headers are in."""
        self.status, self.headers, self._complete, self._inflater, self._unread = 0, {}, False, None, 0
        if not self._fault:
            self.transport.writelines((head, body))
        while not self.status:
            await self._change()

    async def read(self) -> bytes:
        """Whatever has come of the body since the last read, waiting if nothing has. Empty at its end."""
        while not (data := self._unread_body()) and not self._complete:
            await self._change()
        return data

    async def feed(self, take: Callable[[bytes], bool]) -> None:
        """Gives `take` the body as it comes, until it says False or the body ends. It may also return sooner.

        `take` is called from the socket's own callback: waking a task for each chunk would cost a fifth more.
        """
        if self._give(take) and not self._complete:
            self._take = take
            try:
                await self._change()
            finally:
                self._take = None

    def _give(self, take: Callable[[bytes], bool]) -> bool:
        while self._parts:
            if (data := self._unread_body()) and not take(data):
                return False
        return True

    def _unread_body(self) -> bytes:
        data = b"".join(self._parts)
        self._parts.clear()
        if self._unread > MAX_UNREAD_BYTES and not self._fault:
            self.transport.resume_reading()
        self._unread = 0
        return self._inflated(self._inflater, data) if self._inflater else data

    @property
    def at_end(self) -> bool:
        return self._complete and not self._parts

    @property
    def is_reusable(self) -> bool:
        if self._fault or self.transport.is_closing():
            return False
        return self.at_end and self._keep_alive and not self.transport.get_write_buffer_size()

    def release(self) -> None:
        """Hangs up, unless the whole response has been read."""
        if self.is_reusable:
            self._released(self)
        else:
            self.transport.abort()

    def _inflated(self, inflater: "zlib._Decompress", data: bytes) -> bytes:
        try:
            data = inflater.decompress(data, MAX_INFLATED_BYTES)
        except zlib.error as error:
            raise Broken(str(error)) from None
        if inflater.unconsumed_tail:
            self._parts.append(inflater.unconsumed_tail)
        return data

    def _change(self) -> "asyncio.Future[None]":
        if self._fault:
            raise Broken(self._fault)
        self._waiter = self._loop.create_future()
        return self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _fail(self, fault: str) -> None:
        self._fault = self._fault or fault
        self.transport.abort()
        self._wake()

    # The transport calls these.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            return self._fail("what it sent isn't HTTP")
        if self._take and not self._complete and self._waiter and not self._waiter.done():
            try:
                return None if self._give(self._take) else self._wake()
            except Exception as error:
                return self._waiter.set_exception(error)
        self._unread += len(data)
        if not self.status:
            if self._unread > MAX_HEAD_BYTES:
                self._fail("its headers are too long")
        elif self._unread > MAX_UNREAD_BYTES and self._parts and not self._complete:
            self.transport.pause_reading()
        self._wake()

    def connection_lost(self, error: Exception | None) -> None:
        framed = b"content-length" in self.headers or b"transfer-encoding" in self.headers
        if self.status and not (framed or error or self._fault):  # such a body ends with its connection
            self._complete = True
        self._fault = self._fault or (type(error).__name__ if error else "it was closed early")
        del self._parser  # which refers back to us
        self._wake()

    # The parser calls these.

    def on_message_begin(self) -> None:
        if self._complete:  # as some servers send a 408 before they close an idle connection
            raise Broken("nothing was asked")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) < 200:  # the real answer follows
            return self.headers.clear()
        self.status, self._keep_alive = status, self._parser.should_keep_alive()
        if b"gzip" in self.headers.get(b"content-encoding", b"").lower():
            self._inflater = zlib.decompressobj(16 + zlib.MAX_WBITS)

    def on_message_complete(self) -> None:
        self._complete = bool(self.status)
