"""The HTTP client that the MCP library is given. aiohttp sends its requests, at a fraction of httpx2's own CPU."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import aiohttp
import httpx2
from yarl import URL

from rienda.providers.proxy import proxy_for

CONNECT_S = 10
IDLE_S = 4  # under the 5 s after which uvicorn and Node close a connection, which would leave a write in doubt

# The MCP library words every HTTP failure alike, while a contract must tell a 429 from a 502.
_failures: ContextVar[list[Exception] | None] = ContextVar("http_failures", default=None)


def watch_failures() -> list[Exception]:
    """A list that gets the HTTP failures of this task's calls, from now on."""
    failures: list[Exception] = []
    _failures.set(failures)
    return failures


def _noted(request: httpx2.Request, failure: Exception) -> Exception:
    if request.method == "POST" and (failures := _failures.get()) is not None:
        failures.append(failure)
    return failure


@contextmanager
def _as_httpx2_errors(request: httpx2.Request) -> Iterator[None]:
    try:
        yield
    except aiohttp.ConnectionTimeoutError as error:
        raise _noted(request, httpx2.ConnectTimeout(str(error))) from None
    except (aiohttp.ClientConnectorError, aiohttp.ClientHttpProxyError) as error:
        raise _noted(request, httpx2.ConnectError(str(error))) from None
    except aiohttp.ClientError as error:
        raise _noted(request, httpx2.ReadError(str(error))) from None


class _Body(httpx2.AsyncByteStream):
    def __init__(self, request: httpx2.Request, response: aiohttp.ClientResponse) -> None:
        self._request, self._response = request, response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_httpx2_errors(self._request):
            async for data in self._response.content.iter_any():
                yield data

    async def aclose(self) -> None:
        self._response.release()


class _Transport(httpx2.AsyncBaseTransport):
    def __init__(self, url: str) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_S),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_S),
            auto_decompress=False,
            proxy=proxy_for(url),
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url, body = URL(str(request.url), encoded=True), await request.aread() or None
        with _as_httpx2_errors(request):
            sent = await self._session.request(
                request.method, url, data=body, headers=request.headers.multi_items(), allow_redirects=False
            )
        response = httpx2.Response(sent.status, headers=sent.raw_headers, stream=_Body(request, sent))
        if response.is_error:
            _noted(request, httpx2.HTTPStatusError(f"HTTP {sent.status}", request=request, response=response))
        return response

    async def aclose(self) -> None:
        await self._session.close()


def http_client(url: str, headers: dict[str, str]) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(transport=_Transport(url), headers=headers, trust_env=False)
