"""Opens connections, directly or through a proxy, and keeps idle ones for the next call."""

import asyncio
import socket
import ssl
from collections import deque
from functools import cached_property, partial
from time import monotonic
from typing import Any

from aiohappyeyeballs import start_connection
from yarl import URL

from rienda.providers.http.address import Address, Unreachable
from rienda.providers.http.connection import Broken, Connection

CONNECT_S = 10
IDLE_S = 30
NEXT_ADDRESS_AFTER_S = 0.25  # RFC 8305's figure


class Client:
    def __init__(self) -> None:
        self._idle: dict[str, deque[Connection]] = {}  # by origin, the longest idle first
        self._look_ups: dict[tuple[str | None, int | None], asyncio.Future[Any]] = {}  # those under way
        self._sweeper: asyncio.TimerHandle | None = None

    async def post(self, address: Address, headers: dict[str, str], body: bytes) -> Connection:
        """The connection on which the response has begun. The caller must release it."""
        head = address.post(headers, len(body))
        connection = self._take(address.origin) or await self._open(address)
        try:
            await connection.ask(head, body)
        except BaseException:
            connection.abort()
            raise
        return connection

    def close(self) -> None:
        if self._sweeper:
            self._sweeper.cancel()
        self._close_idle(monotonic())

    def _take(self, origin: str) -> Connection | None:
        idle = self._idle.get(origin)
        while idle:
            if (connection := idle.pop()).is_reusable:
                return connection
        return None

    def _keep(self, origin: str, connection: Connection) -> None:
        connection.idle_since = monotonic()
        (self._idle.get(origin) or self._idle.setdefault(origin, deque())).append(connection)
        self._sweeper = self._sweeper or asyncio.get_running_loop().call_later(1, self._sweep)

    def _sweep(self) -> None:
        self._close_idle(monotonic() - IDLE_S)
        self._sweeper = asyncio.get_running_loop().call_later(1, self._sweep) if self._idle else None

    def _close_idle(self, since: float) -> None:
        for idle in self._idle.values():
            while idle and idle[0].idle_since <= since:
                idle.popleft().abort()
        self._idle = {origin: idle for origin, idle in self._idle.items() if idle}

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        context.set_alpn_protocols(["http/1.1"])
        return context

    async def _open(self, address: Address) -> Connection:
        connection, first = Connection(partial(self._keep, address.origin)), address.proxy or address.url
        if first.scheme not in ("http", "https"):
            raise Unreachable(f"{first.scheme} proxies aren't supported; use an HTTP one")
        try:
            async with asyncio.timeout(CONNECT_S):
                await self._dial(first, connection)
                try:
                    if first.scheme == "https":
                        await connection.secure(self._tls, first.raw_host)
                    if address.is_tunnelled:
                        await connection.tunnel(address.open_tunnel())
                        await connection.secure(self._tls, address.url.raw_host)
                except BaseException:
                    connection.abort()
                    raise
        except (OSError, UnicodeError, Broken) as error:
            raise Unreachable(str(error) or f"no answer in {CONNECT_S} s") from None
        return connection

    async def _dial(self, url: URL, connection: Connection) -> None:
        """Calls that connect together share a look-up, or a burst would queue for the resolver's few threads."""
        loop, place = asyncio.get_running_loop(), (url.raw_host, url.port)
        if not (look_up := self._look_ups.get(place)):
            look_up = self._look_ups[place] = asyncio.ensure_future(loop.getaddrinfo(*place, type=socket.SOCK_STREAM))
            look_up.add_done_callback(lambda _: self._look_ups.pop(place))
        opened = await start_connection(await asyncio.shield(look_up), happy_eyeballs_delay=NEXT_ADDRESS_AFTER_S)
        try:
            await loop.create_connection(lambda: connection, sock=opened)
        except BaseException:
            opened.close()
            raise
