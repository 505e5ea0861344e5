"""HTTP clients for the providers' SDKs, whose requests are answered by the engine in this process."""

import asyncio
import queue
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import httpx2

from rienda.core.call import Caller
from rienda.gateway.exchange import Event
from rienda.sdk import context, runtime
from rienda.sdk.dispatch import Dispatch

TIMEOUT = httpx2.Timeout(600, connect=10)  # as in the providers' own clients
SETTLE_S = 10

Item = Event | BaseException | None  # None follows the last event


class _Answer:
    """A request on the engine's loop, seen from the caller's side. Its events go to `put`."""

    def __init__(
        self, request: httpx2.Request, engine: runtime.Runtime, caller: Caller, put: Callable[[Item], object]
    ) -> None:
        self.request, self._engine, self._put = request, engine, put
        self.patience: float | None = request.extensions.get("timeout", {}).get("read")
        self._dispatch = Dispatch(engine.services, caller, context.current_run(), request, self._send)
        self._ended: Future[None] = engine.submit(self._run())

    async def _send(self, item: Item) -> None:
        with suppress(RuntimeError):  # the caller's loop has closed
            self._put(item)

    async def _run(self) -> None:
        try:
            await self._dispatch.run()
        except BaseException as error:
            await self._send(error if isinstance(error, Exception) else httpx2.ReadError("Rienda has closed."))
            raise
        await self._send(None)

    def hang_up(self) -> Future[None]:
        """Done once the call is booked, so that `run.cost` is right as soon as the client has its answer."""
        if not self._ended.done():
            self._engine.loop.call_soon_threadsafe(self._dispatch.hung_up.set)
        return self._ended

    def timed_out(self) -> httpx2.ReadTimeout:
        return httpx2.ReadTimeout(f"No answer within {self.patience} s.", request=self.request)


def _checked(item: Item) -> Event | None:
    if isinstance(item, BaseException):
        raise item
    return item


def _response(start: Event | None, body: httpx2.SyncByteStream | httpx2.AsyncByteStream) -> httpx2.Response:
    assert start
    return httpx2.Response(start["status"], headers=start["headers"], stream=body)


class _Body(httpx2.SyncByteStream):
    def __init__(self, request: httpx2.Request) -> None:
        self._items: queue.SimpleQueue[Item] = queue.SimpleQueue()
        self._answer = _Answer(request, *runtime.current(), self._items.put)

    def next(self) -> Event | None:
        try:
            return _checked(self._items.get(timeout=self._answer.patience))
        except BaseException as error:
            self.close()
            if isinstance(error, queue.Empty):
                raise self._answer.timed_out() from None
            raise

    def __iter__(self) -> Iterator[bytes]:
        while event := self.next():
            yield event["body"]

    def close(self) -> None:
        with suppress(Exception):
            self._answer.hang_up().result(SETTLE_S)


class _AsyncBody(httpx2.AsyncByteStream):
    def __init__(self, request: httpx2.Request, engine: runtime.Runtime, caller: Caller) -> None:
        self._items: asyncio.Queue[Item] = asyncio.Queue()
        tell = asyncio.get_running_loop().call_soon_threadsafe
        self._answer = _Answer(request, engine, caller, lambda item: tell(self._items.put_nowait, item))

    async def next(self) -> Event | None:
        try:
            async with asyncio.timeout(self._answer.patience):
                return _checked(await self._items.get())
        except BaseException as error:
            self._answer.hang_up()
            if isinstance(error, TimeoutError):
                raise self._answer.timed_out() from None
            raise

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while event := await self.next():
            yield event["body"]

    async def aclose(self) -> None:
        if not (ended := self._answer.hang_up()).done():
            with suppress(Exception):
                await asyncio.wait_for(asyncio.shield(asyncio.wrap_future(ended)), SETTLE_S)


class _Transport(httpx2.BaseTransport):
    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        request.read()
        body = _Body(request)
        return _response(body.next(), body)


class _AsyncTransport(httpx2.AsyncBaseTransport):
    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        await request.aread()
        body = _AsyncBody(request, *await runtime.async_current())
        return _response(await body.next(), body)


def _options(options: dict[str, Any]) -> dict[str, Any]:
    if bypass := options.keys() & {"proxy", "mounts", "transport"}:
        raise TypeError(f"`{min(bypass)}` would take requests round Rienda. For a proxy, set $HTTPS_PROXY.")
    return {"timeout": TIMEOUT} | options | {"trust_env": False}


def http_client(**options: Any) -> httpx2.Client:
    """For `OpenAI(http_client=…)` and `Anthropic(http_client=…)`. Each request belongs to the run it is made in."""
    return httpx2.Client(transport=_Transport(), **_options(options))


def async_http_client(**options: Any) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(transport=_AsyncTransport(), **_options(options))
