"""Opens connections, directly or through a proxy, and keeps idle ones for the next call."""

import asyncio
import socket
import ssl
from collections import deque
from functools import cached_property, partial
from time import monotonic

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
        self._sweeper: asyncio.TimerHandle | None = None

    async def post(self, address: Address, headers: dict[str, str], body: bytes) -> Connection:
        """The connection on which the response has begun. The caller must release it."""
        head = address.post(headers, len(body))
        connection = self._take(address.origin) or await self._open(address)
        try:
            await connection.ask(head, body)
        except BaseException:
            connection.transport.abort()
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
                idle.popleft().transport.abort()
        self._idle = {origin: idle for origin, idle in self._idle.items() if idle}

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        context.set_alpn_protocols(["http/1.1"])
        return context

    async def _open(self, address: Address) -> Connection:
        connection = Connection(partial(self._keep, address.origin))
        try:
            async with asyncio.timeout(CONNECT_S):
                if address.proxy and address.is_tunnelled:
                    await self._tunnel(address.proxy, address, connection)
                else:
                    await self._dial(address.proxy or address.url, connection)
        except (OSError, UnicodeError, Broken) as error:
            raise Unreachable(str(error) or f"no answer in {CONNECT_S} s") from None
        return connection

    async def _dial(self, url: URL, connection: Connection) -> None:
        if url.scheme not in ("http", "https"):
            raise OSError(f"{url.scheme} proxies aren't supported; use an HTTP one")
        loop, secure = asyncio.get_running_loop(), url.scheme == "https"
        places = await loop.getaddrinfo(url.raw_host, url.port, type=socket.SOCK_STREAM)
        opened = await start_connection(places, happy_eyeballs_delay=NEXT_ADDRESS_AFTER_S)
        try:
            tls, name = (self._tls, url.raw_host) if secure else (None, None)
            await loop.create_connection(lambda: connection, sock=opened, ssl=tls, server_hostname=name)
        except BaseException:
            opened.close()
            raise

    async def _tunnel(self, proxy: URL, address: Address, connection: Connection) -> None:
        outer = Connection(lambda _: None)
        await self._dial(proxy, outer)
        try:
            await outer.ask(address.open_tunnel())
            if outer.status >= 300:
                raise OSError(f"the proxy answered {outer.status}")
            inner = await asyncio.get_running_loop().start_tls(
                outer.transport, connection, self._tls, server_hostname=address.url.raw_host
            )
        except BaseException:
            outer.transport.abort()
            raise
        assert inner
        connection.connection_made(inner)
