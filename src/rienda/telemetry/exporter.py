"""Sends spans by OTLP. A collector that is slow or gone costs a bounded queue, and nothing else."""

import asyncio
import gzip
import logging
import ssl
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import ScopeSpans, Span, Status

from rienda import __version__
from rienda.providers.proxy import proxy_for
from rienda.store.traces import Place
from rienda.telemetry.destinations import Destination, resource
from rienda.wire.retry_after import retry_after

EVERY_S = 0.25
MAX_QUEUED_BYTES = 16 * 2**20
MAX_REQUEST_BYTES = 2**20
MAX_PAUSE_S = 30
LAST_CHANCE_S = 2
LOG_EVERY_S = 60

log = logging.getLogger("rienda")


def _fill(target: Any, attributes: Mapping[str, Any]) -> None:
    for key, value in attributes.items():
        if value is None:
            continue
        held = target.add(key=key).value
        if isinstance(value, str):
            held.string_value = value
        elif isinstance(value, bool):
            held.bool_value = value
        elif isinstance(value, int):
            held.int_value = min(value, 2**63 - 1)
        elif isinstance(value, float):
            held.double_value = value
        else:
            for each in value:
                held.array_value.values.add(string_value=str(each))


class Spans:
    """Spans on their way to bytes. Protobuf reads several such encodings, one after another, as one."""

    def __init__(self) -> None:
        self._scope = ScopeSpans()

    def __len__(self) -> int:
        return len(self._scope.spans)

    def add(
        self,
        place: Place,
        span_id: bytes,
        name: str,
        start: float,
        end: float,
        attributes: Mapping[str, Any],
        error: str = "",
        link: Place | None = None,
        remote: bool = False,
    ) -> None:
        span = self._scope.spans.add(
            trace_id=place.trace,
            parent_span_id=place.parent,
            span_id=span_id,
            name=name,
            kind=Span.SPAN_KIND_CLIENT if remote else Span.SPAN_KIND_INTERNAL,
            start_time_unix_nano=int(start * 1e9),
            end_time_unix_nano=int(max(start, end) * 1e9),
        )
        _fill(span.attributes, attributes)
        if error:
            span.status.code, span.status.message = Status.STATUS_CODE_ERROR, error
        if link:
            span.links.add(trace_id=link.trace, span_id=link.parent)

    def encode(self) -> bytes:
        return self._scope.SerializeToString()


class _Failure(Exception):
    def __init__(self, cause: str, passing: bool, wait_s: float = 0) -> None:
        super().__init__(cause)
        self.passing, self.wait_s = passing, wait_s


Post = Callable[[bytes], Awaitable[None]]


@asynccontextmanager
async def _over_http(to: Destination) -> AsyncIterator[Post]:
    headers = (
        to.headers | {"content-type": "application/x-protobuf"} | ({"content-encoding": "gzip"} if to.gzip else {})
    )
    trust = ssl.create_default_context(cafile=to.certificate) if to.certificate else True
    proxy = proxy_for(to.url)

    async def post(body: bytes) -> None:
        body = gzip.compress(body, 1) if to.gzip else body
        try:
            async with session.post(to.url, data=body, headers=headers, ssl=trust, allow_redirects=False) as response:
                if response.status >= 300:
                    wait_s = retry_after(response.headers, time.time()) or 0
                    raise _Failure(f"it answered {response.status}", response.status in (429, 502, 503, 504), wait_s)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _Failure(type(error).__name__, True) from None

    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(to.timeout_s), proxy=proxy) as session:
        yield post


@asynccontextmanager
async def _over_grpc(to: Destination) -> AsyncIterator[Post]:
    import grpc

    passing = ("CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS")
    address, compression = urlsplit(to.url), grpc.Compression.Gzip if to.gzip else None
    if address.scheme == "http":
        channel = grpc.aio.insecure_channel(address.netloc, compression=compression)
    else:
        trust = grpc.ssl_channel_credentials(Path(to.certificate).read_bytes() if to.certificate else None)
        channel = grpc.aio.secure_channel(address.netloc, trust, compression=compression)
    export: Any = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")

    async def post(body: bytes) -> None:
        try:
            await export(body, timeout=to.timeout_s, metadata=tuple(to.headers.items()))
        except grpc.aio.AioRpcError as error:
            raise _Failure(error.code().name, error.code().name in passing) from None

    async with channel:
        yield post


class Exporter:
    def __init__(self, destination: Destination, dropped: Counter[str]) -> None:
        self._destination, self._dropped, self._resource = destination, dropped, resource()
        self._queue, self._bytes = deque[tuple[bytes, int]](), 0
        self._closing, self._logged_at = asyncio.Event(), -float(LOG_EVERY_S)
        self._sender = asyncio.create_task(self._send_all())

    def put(self, spans: bytes, count: int) -> None:
        self._queue.append((spans, count))
        self._bytes += len(spans)
        while self._bytes > MAX_QUEUED_BYTES:
            self._dropped["span"] += self._take_oldest()[1]

    def _take_oldest(self) -> tuple[bytes, int]:
        self._bytes -= len(self._queue[0][0])
        return self._queue.popleft()

    def _next_request(self) -> tuple[bytes, int]:
        request, size, count = ExportTraceServiceRequest(), 0, 0
        _fill((held := request.resource_spans.add()).resource.attributes, self._resource)
        scope = held.scope_spans.add(scope={"name": "rienda", "version": __version__})
        while self._queue and size < MAX_REQUEST_BYTES:
            spans, more = self._take_oldest()
            size, count = size + scope.MergeFromString(spans), count + more
        return request.SerializeToString(), count

    async def _rest(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._closing.wait()

    async def _send_all(self) -> None:
        try:
            async with (_over_grpc if self._destination.grpc else _over_http)(self._destination) as post:
                while not self._closing.is_set():
                    await self._rest(EVERY_S)
                    while self._queue:
                        await self._deliver(post, *self._next_request())
        except Exception as error:
            log.error("No traces are sent to %s: %r", self._destination.shown, error)

    async def _deliver(self, post: Post, request: bytes, count: int) -> None:
        pause = 0.5
        try:
            while True:
                try:
                    await post(request)
                    count = 0
                    return
                except _Failure as failure:
                    if time.monotonic() - self._logged_at >= LOG_EVERY_S:
                        self._logged_at = time.monotonic()
                        log.warning("Traces did not reach %s: %s.", self._destination.shown, failure)
                    if not failure.passing or self._closing.is_set():
                        return
                    await self._rest(min(max(pause, failure.wait_s), MAX_PAUSE_S))
                    pause = min(pause * 2, MAX_PAUSE_S)
        finally:
            if count:
                self._dropped["span"] += count

    async def close(self) -> None:
        self._closing.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._sender, LAST_CHANCE_S)
        while self._queue:
            self._dropped["span"] += self._take_oldest()[1]
