"""What ASGI has no cheap way to do: send two writes together, write without awaiting, and hear of a hang-up."""

import asyncio
from collections.abc import Callable
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class Connection:
    """Stands in for uvicorn's transport. A request finds it in `scope["state"]`."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self.is_closing = transport, transport.is_closing
        self._kept = b""
        self.keeps_next_write = False  # until the one after it, so that a head and its body share a packet
        self.on_hang_up: Callable[[], object] | None = None

    def write(self, data: bytes) -> None:
        if self.keeps_next_write:
            self._kept, self.keeps_next_write = data, False
        elif self._kept:
            data, self._kept = self._kept + data, b""
            self._transport.write(data)
        else:
            self._transport.write(data)

    def offer_chunk(self, data: bytes) -> bool:
        """Of a chunked response that has begun. False if the client is behind, or gone."""
        if self.is_closing() or self._transport.get_write_buffer_size():
            return False
        self._transport.write(b"%x\r\n%b\r\n" % (len(data), data))
        return True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class Protocol(HttpToolsProtocol):
    def connection_made(self, transport: Any) -> None:
        self._connection = Connection(transport)
        self.app_state = {"connection": self._connection}
        super().connection_made(cast(asyncio.Transport, self._connection))

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if self.flow.read_paused and not self.pipeline:  # by a large body; but only by reading is a hang-up heard
            self.flow.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._connection.on_hang_up:
            self._connection.on_hang_up()
