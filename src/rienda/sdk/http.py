"""HTTP clients for the providers' SDKs, whose requests are answered by the engine in this process."""

import asyncio
import queue
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from typing import TYPE_CHECKING, Any

import httpx2

from rienda.core.call import Caller
from rienda.sdk import context, runtime
from rienda.sdk.dispatch import dispatch
from rienda.tools.tasks import keep

if TYPE_CHECKING:
    from rienda.sdk.runs import Run

TIMEOUT = httpx2.Timeout(600, connect=10)  # as in the providers' own clients
SETTLE_S = 10

Part = tuple[bytes, bool]  # a piece of the body, and whether it is the last
Item = Part | BaseException


class _Call:
    """A request on the engine's loop, and the sink of its response. Each part, or the failure, goes to `put`."""

    def __init__(
        self, request: httpx2.Request, engine: runtime.Runtime, caller: Caller, put: Callable[[Item], object]
    ) -> None:
        self._request, self._engine, self._put = request, engine, put
        self.patience: float | None = request.extensions.get("timeout", {}).get("read")
        self.is_booked = False  # so `run.cost` is right. The last part is sent only then
        self._has_hung_up = False
        self._ended: Future[None] = Future()
        engine.loop.call_soon_threadsafe(self._begin, caller, context.current_run(), context=Context())

    def _begin(self, caller: Caller, run: "Run | None") -> None:
        self._task = keep(dispatch(self._engine.services, caller, run, self._request, self))
        self._task.add_done_callback(self._end)

    def _end(self, task: "asyncio.Task[None]") -> None:
        failure = None if task.cancelled() else task.exception()
        if not self.is_booked:
            self._pass(failure or httpx2.ReadError("The response was closed before its end."))
        self._ended.set_result(None)

    def _pass(self, item: Item) -> None:
        with suppress(RuntimeError):  # the caller's loop has closed
            self._put(item)

    async def start(self, status: int, headers: dict[str, str]) -> None:
        self._status, self._headers = status, [(name.encode(), value.encode()) for name, value in headers.items()]

    async def write(self, data: bytes, last: bool) -> None:
        self.is_booked = last
        self._pass((data, last))

    def offer(self, data: bytes) -> bool:
        self._pass((data, False))
        return True

    def response(self, body: httpx2.SyncByteStream | httpx2.AsyncByteStream) -> httpx2.Response:
        """Once the first part has come."""
        return httpx2.Response(self._status, headers=self._headers, stream=body)

    def hang_up(self) -> Future[None]:
        """Done once what the call has used so far is booked."""
        if not self._has_hung_up:  # a second cancellation would interrupt the booking
            self._has_hung_up = True
            self._engine.loop.call_soon_threadsafe(lambda: self._task.cancel())
        return self._ended

    def timed_out(self) -> httpx2.ReadTimeout:
        return httpx2.ReadTimeout(f"No answer within {self.patience} s.", request=self._request)


def _checked(item: Item) -> Part:
    if isinstance(item, BaseException):
        raise item
    return item


class _Body(httpx2.SyncByteStream):
    def __init__(self, request: httpx2.Request) -> None:
        self._items: queue.SimpleQueue[Item] = queue.SimpleQueue()
        self._call = _Call(request, *runtime.current(), self._items.put)

    def response(self) -> httpx2.Response:
        self._first = self._next()
        return self._call.response(self)

    def _next(self) -> Part:
        try:
            return _checked(self._items.get(timeout=self._call.patience))
        except BaseException as error:
            self.close()
            if isinstance(error, queue.Empty):
                raise self._call.timed_out() from None
            raise

    def __iter__(self) -> Iterator[bytes]:
        data, last = self._first
        while not last:
            yield data
            data, last = self._next()
        yield data

    def close(self) -> None:
        if not self._call.is_booked:
            with suppress(TimeoutError):
                self._call.hang_up().result(SETTLE_S)


class _AsyncBody(httpx2.AsyncByteStream):
    def __init__(self, request: httpx2.Request, engine: runtime.Runtime, caller: Caller) -> None:
        self._items: asyncio.Queue[Item] = asyncio.Queue()
        tell = asyncio.get_running_loop().call_soon_threadsafe
        self._call = _Call(request, engine, caller, lambda item: tell(self._items.put_nowait, item))

    async def response(self) -> httpx2.Response:
        self._first = await self._next()
        return self._call.response(self)

    async def _next(self) -> Part:
        try:
            async with asyncio.timeout(self._call.patience):
                return _checked(await self._items.get())
        except BaseException as error:
            self._call.hang_up()
            if isinstance(error, TimeoutError):
                raise self._call.timed_out() from None
            raise

    async def __aiter__(self) -> AsyncIterator[bytes]:
        data, last = self._first
        while not last:
            yield data
            data, last = await self._next()
        yield data

    async def aclose(self) -> None:
        if not self._call.is_booked:
            await asyncio.wait([asyncio.wrap_future(self._call.hang_up())], timeout=SETTLE_S)


class _Transport(httpx2.BaseTransport):
    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        request.read()
        return _Body(request).response()


class _AsyncTransport(httpx2.AsyncBaseTransport):
    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        await request.aread()
        return await _AsyncBody(request, *await runtime.async_current()).response()


def _options(options: dict[str, Any]) -> dict[str, Any]:
    if bypass := options.keys() & {"proxy", "mounts", "transport"}:
        raise TypeError(f"`{min(bypass)}` would take requests round Rienda. For a proxy, set $HTTPS_PROXY.")
    if options.get("verify", True) is not True or options.get("cert"):
        raise TypeError(
            "Rienda makes the connections, without `verify` or `cert`. For your own CA, set $SSL_CERT_FILE."
        )
    return {"timeout": TIMEOUT} | options | {"trust_env": False}


def http_client(**options: Any) -> httpx2.Client:
    """For `OpenAI(http_client=…)` and `Anthropic(http_client=…)`. Each request belongs to the run it is made in."""
    return httpx2.Client(transport=_Transport(), **_options(options))


def async_http_client(**options: Any) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(transport=_AsyncTransport(), **_options(options))
