"""The way to Redis: one connection to each node, shared by all callers. What is sent together goes in one write.

redis-py takes a connection and a timer for each command, which costs more than the rest of a model call.
"""

import asyncio
import ssl
from binascii import crc_hqx
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from copy import copy
from hashlib import sha1
from typing import Any, cast
from urllib.parse import unquote, urlsplit

from hiredis import Reader, ReplyError, pack_command

from rienda.store.database import unavailable

TICK_S = 0.5
SILENT_TICKS = 6  # counted, since time that this process spent busy says nothing about Redis
CONNECT_S = 3
MAX_REDIRECTS = 5

Word = str | bytes | int | float
Command = tuple[Word, ...]
Address = tuple[str, int]
Sent = tuple[Command, "asyncio.Future[Any]", int]  # and how often it has been sent on

_encode = cast(Callable[[Command], bytes], pack_command)
_sources: dict[Word, str] = {}


class Script:
    """With the shebang, a Redis that can't write refuses a script before it begins, and never halfway through."""

    def __init__(self, source: str, flags: str = "") -> None:
        source = f"#!lua{flags and ' flags='}{flags}\n{source}"
        self._sha = sha1(source.encode(), usedforsecurity=False).hexdigest()
        _sources[self._sha] = source

    def __call__(self, keys: Sequence[Word], arguments: Iterable[Word] = ()) -> Command:
        return ("EVALSHA", self._sha, len(keys), *keys, *arguments)


def _slot(command: Command) -> int:
    position = 3 if command[0] in ("EVALSHA", "EVAL") else 1
    key = str(command[position]) if len(command) > position else ""
    tag, closed, _ = key.partition("{")[2].partition("}")
    return crc_hqx((tag if tag and closed else key).encode(), 0) % 16_384


class Link:
    def __init__(self, url: str, password: str | None = None) -> None:
        parts = urlsplit(url)
        self.home: Address = parts.hostname or "", parts.port or 6379
        self.tls = ssl.create_default_context() if parts.scheme == "rediss" else None
        self.greeting: list[Command] = []
        if password := password or unquote(parts.password or ""):
            self.greeting.append(("AUTH", unquote(parts.username or "default"), password))
        if database := int(parts.path.strip("/") or 0):
            self.greeting.append(("SELECT", database))
        self._connections: dict[Address, _Connection] = {}
        self._slots: dict[int, Address] = {}  # in a cluster, as its redirections tell
        self._others: set[Address] = set()
        self.hear: Callable[[bytes], None] | None = None

    def subscriber(self, hear: Callable[[bytes], None]) -> "Link":
        """A link with connections of its own, for SUBSCRIBE alone. `hear` gets each message."""
        link = copy(self)
        link._connections, link.hear = {}, hear
        return link

    async def ask(self, *command: Word, node: Address | None = None) -> Any:
        """Raises a 503, after which the command may or may not have been carried out."""
        return _checked(await self._send(command, node))

    async def ask_all(self, commands: Iterable[Command]) -> list[Any]:
        """In one round trip, and not as one transaction."""
        return [_checked(await reply) for reply in [self._send(command) for command in commands]]

    async def scan(self, key: str) -> AsyncIterator[dict[bytes, bytes]]:
        """A hash, a page at a time."""
        cursor = b""
        while cursor != b"0":
            cursor, flat = await self.ask("HSCAN", key, cursor or 0, "COUNT", 500)
            yield dict(zip(flat[::2], flat[1::2], strict=True))

    def _send(self, command: Command, node: Address | None = None) -> "asyncio.Future[Any]":
        reply = asyncio.get_running_loop().create_future()
        address = node or (self._slots.get(_slot(command), self.home) if self._slots else self.home)
        self._to(address).send((command, reply, 0))
        return reply

    def _to(self, address: Address) -> "_Connection":
        if not (connection := self._connections.get(address)):
            connection = self._connections[address] = _Connection(self, address)
        return connection

    def send_on(self, sender: "_Connection", sent: Sent, error: ReplyError) -> bool:
        """Whether the error only says where, or how, to send the command again."""
        (command, reply, hops), (kind, *rest) = sent, str(error).split()
        if hops >= MAX_REDIRECTS:
            return False
        if kind == "NOSCRIPT":
            sender.send((("EVAL", _sources[command[1]], *command[2:]), reply, hops + 1))
        elif kind in ("MOVED", "ASK"):
            host, _, port = rest[1].rpartition(":")
            address = host or sender.address[0], int(port)
            if kind == "MOVED":
                self._slots[int(rest[0])] = address
                self._others |= {address, sender.address}
            else:
                self._to(address).send((("ASKING",), reply.get_loop().create_future(), 0))
            self._to(address).send((command, reply, hops + 1))
        return kind in ("NOSCRIPT", "MOVED", "ASK")

    def forget(self, address: Address) -> None:
        """In a cluster, another node knows who has taken over."""
        del self._connections[address]
        self._slots = {slot: owner for slot, owner in self._slots.items() if owner != address}
        if address == self.home and (others := sorted(self._others)):
            self.home = next((other for other in others if other > address), others[0])

    def close(self) -> None:
        for connection in list(self._connections.values()):
            connection.fail("the connection is closed")


def _checked(reply: Any) -> Any:
    if isinstance(reply, ReplyError):
        raise unavailable(ConnectionError(f"Redis: {str(reply).rstrip('.')}"))
    return reply


class _Connection(asyncio.Protocol):
    def __init__(self, link: Link, address: Address) -> None:
        self._link, self.address, self._loop = link, address, asyncio.get_running_loop()
        self._reader = Reader()
        self._transport: asyncio.Transport | None = None
        self._unsent: list[bytes] = []
        self._waiting: deque[Sent] = deque()
        self._ready = self._failed = False
        self._silent_ticks = 0
        self._keeper = self._loop.create_task(self._keep())

    def send(self, sent: Sent) -> None:
        if self._ready and not self._unsent:
            self._loop.call_soon(self._flush)
        self._unsent.append(_encode(sent[0]))
        self._waiting.append(sent)

    def _flush(self) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(b"".join(self._unsent))
        self._unsent = []

    async def _keep(self) -> None:
        """Nothing is sent until the greeting is accepted, or it could land in the wrong database."""
        try:
            async with asyncio.timeout(CONNECT_S):
                transport, _ = await self._loop.create_connection(lambda: self, *self.address, ssl=self._link.tls)
                for command in self._link.greeting:
                    self._waiting.appendleft((command, reply := self._loop.create_future(), 0))
                    transport.write(_encode(command))
                    if isinstance(await reply, ReplyError):
                        return self.fail(str(reply.result()))
        except OSError as error:
            return self.fail(str(error) or f"no connection within {CONNECT_S} s")
        self._ready = True
        self._flush()
        while self._silent_ticks < SILENT_TICKS:
            await asyncio.sleep(TICK_S)
            self._silent_ticks += bool(self._waiting)
        self.fail(f"no answer for {SILENT_TICKS * TICK_S:g} s")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        self._silent_ticks = 0
        hear = self._link.hear
        while (reply := self._reader.gets()) is not False:
            if hear and isinstance(reply, list) and reply[0] == b"message":
                hear(reply[2])
            elif self._waiting:
                self._answer(self._waiting.popleft(), reply)

    def _answer(self, sent: Sent, reply: Any) -> None:
        if isinstance(reply, ReplyError):
            if self._link.send_on(self, sent, reply):
                return
            if str(reply).startswith("READONLY"):  # after a failover, its name leads to another machine
                self.fail(str(reply))
        if not sent[1].done():
            sent[1].set_result(reply)

    def connection_lost(self, error: Exception | None) -> None:
        self.fail("the connection was lost")

    def fail(self, cause: str) -> None:
        if self._failed:
            return
        self._failed = True
        self._link.forget(self.address)
        self._keeper.cancel()
        if self._transport:
            self._transport.abort()
        while self._waiting:
            if not (reply := self._waiting.popleft()[1]).done():
                reply.set_result(ReplyError(cause))
