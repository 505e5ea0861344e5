"""One HTTP/1.1 connection, and the response that is arriving on it."""

import asyncio
import ssl
import zlib
from collections.abc import Callable
from functools import partial
from typing import cast

import httptools

# Past this the socket isn't read, so a slow client slows the provider. Nor may more than this come with no body in it.
MAX_UNREAD_BYTES = 64 * 2**10
MAX_INFLATED_BYTES = 2**20  # in one read

_new_inflater = partial(zlib.decompressobj, 16 + zlib.MAX_WBITS)


class Broken(Exception):
    """The request may have reached the provider, but no whole answer came."""


class Connection(asyncio.Protocol):
    _socket: asyncio.Transport  # it is the one to pause: paused, uvloop's TLS loses what it has read if the peer closes
    _transport: asyncio.Transport  # the same, or the TLS on top of it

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
        self._unread, self._is_paused = 0, False
        self._complete, self._keep_alive = True, False

    async def secure(self, tls: ssl.SSLContext, host: str | None) -> None:
        if self._socket.is_closing():
            raise Broken(self._fault or "it was closed early")
        secured = await self._loop.start_tls(self._transport, self, tls, server_hostname=host)
        self._transport = secured or self._transport  # None if it has closed already

    async def tunnel(self, head: bytes) -> None:
        await self.ask(head)
        if self.status >= 300:
            raise Broken(f"the proxy answered {self.status}")
        self._parser, self._complete = httptools.HttpResponseParser(self), True

    async def ask(self, head: bytes, body: bytes = b"") -> None:
        """Returns once the status and the headers are in."""
        self.status, self.headers, self._complete, self._inflater, self._unread = 0, {}, False, None, 0
        if not self._socket.is_closing():
            self._transport.writelines((head, body))
        while not self.status:
            await self._change()

    async def read(self) -> bytes:
        """Whatever has come of the body since the last read, waiting if nothing has. Empty at its end."""
        while not (data := self._unread_body()) and not self.at_end:
            if not self._parts:  # which hold what is yet to be inflated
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
        if self._inflater:
            data = self._inflated(self._inflater, data)
        if data:
            self._unread = 0
        if self._is_paused and not self._parts and not self._socket.is_closing():
            self._is_paused = False
            self._socket.resume_reading()
        return data

    @property
    def at_end(self) -> bool:
        return self._complete and not self._parts

    @property
    def is_reusable(self) -> bool:
        if self._fault or self._is_paused or self._socket.is_closing() or self._transport.is_closing():
            return False
        return self.at_end and self._keep_alive and not self._socket.get_write_buffer_size()

    def release(self) -> None:
        """Hangs up, unless the whole response has been read."""
        if self.is_reusable:
            self._released(self)
        else:
            self.abort()

    def abort(self) -> None:
        self._socket.abort()

    def _inflated(self, inflater: "zlib._Decompress", data: bytes) -> bytes:
        try:
            data = inflater.decompress(data, MAX_INFLATED_BYTES)
        except zlib.error as error:
            raise Broken(str(error)) from None
        if inflater.eof:  # another member may follow
            self._inflater = _new_inflater()
        if rest := inflater.unused_data or inflater.unconsumed_tail:
            self._parts.append(rest)
        return data

    def _change(self) -> "asyncio.Future[None]":
        if self._fault:
            raise Broken(self._fault)
        if self._unread > MAX_UNREAD_BYTES:
            raise Broken("its headers or trailers are too long")
        self._waiter = self._loop.create_future()
        return self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _fail(self, fault: str) -> None:
        self._fault = self._fault or fault
        self.abort()
        self._wake()

    # The transport calls these.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            return self._fail("what it sent isn't HTTP")
        self._unread += len(data)
        if self._take and not self._complete and self._waiter and not self._waiter.done():
            try:
                if self._give(self._take) and self._unread <= MAX_UNREAD_BYTES:
                    return None
            except Exception as error:
                return self._waiter.set_exception(error)
        if self._unread > MAX_UNREAD_BYTES and not self._complete:
            self._is_paused = True
            self._socket.pause_reading()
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
            self._inflater = _new_inflater()

    def on_message_complete(self) -> None:
        self._complete = bool(self.status)
