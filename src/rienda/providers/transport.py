"""Sends one attempt to its provider, and passes a stream's text on as it comes."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

from yarl import URL

from rienda.core.call import Answer, Attempt, ModelCall, Target
from rienda.core.errors import ProviderError
from rienda.providers.http import Address, Broken, Client, Connection, Unreachable

KEEP_ALIVE_EVERY_S = 10
MONITOR_EVERY_PIECES = 128
MONITORED_PIECES = 2048
MAX_ANSWER_BYTES = 256 * 2**20

_CREDENTIALS = frozenset({"authorization", "x-api-key", "api-key", "openai-organization", "openai-project"})
_OURS = _CREDENTIALS | {
    *("host", "connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect", "forwarded"),
    *("content-length", "content-type", "content-encoding", "accept-encoding", "cookie", "origin", "referer"),
    *("proxy-authorization", "x-real-ip", "baggage"),
}
_OUR_PREFIXES = ("x-rienda-", "x-forwarded-")
_PASSED_BACK = (
    b"retry-after",
    b"x-should-retry",
    b"x-request-id",
    b"request-id",
    b"x-ratelimit-",
    b"openai-",
    b"anthropic-",
)


@lru_cache(1024)
def _address(base_url: str, path: str, query: str) -> Address:
    base = URL(base_url)
    return Address(base.with_path(base.path.rstrip("/") + path).with_query(query).update_query(base.query))


def _headers(call: ModelCall, target: Target) -> dict[str, str]:
    sent = call.caller.headers
    headers = {name: value for name, value in sent.items() if name not in _OURS and not name.startswith(_OUR_PREFIXES)}
    headers["content-type"] = "application/json"
    anthropic = call.request.wire.name == "messages"
    if anthropic:
        headers.setdefault("anthropic-version", "2023-06-01")
    if target.api_key and anthropic:
        headers["x-api-key"] = target.api_key
    elif target.api_key:
        headers["authorization"] = f"Bearer {target.api_key}"
    elif target.provider == call.home:  # a fallback's provider never sees the credential meant for another
        headers |= {name: sent[name] for name in _CREDENTIALS if name in sent}
    return headers


def _passed_back(response: Connection) -> dict[str, str]:
    return {
        name.decode("latin-1"): value.decode("latin-1")
        for name, value in response.headers.items()
        if name.startswith(_PASSED_BACK)
    }


class Transport:
    def __init__(self, now: Callable[[], float]) -> None:
        self._now, self._client = now, Client()

    def close(self) -> None:
        self._client.close()

    async def send(self, call: ModelCall) -> Answer:
        target, attempt, wire = call.target, call.attempt, call.request.wire
        assert target and attempt
        address = _address(target.base_url, wire.path, call.caller.query if target.provider == call.home else "")
        response = None
        try:
            response = await self._client.post(address, _headers(call, target), attempt.body)
            attempt.flight.heard_at = self._now()
            if response.status != 200:
                raise await self._failure(target, attempt, response)
            call.outlet.headers |= _passed_back(response)
            if call.request.stream and b"json" not in response.headers.get(b"content-type", b""):
                # In a task of its own, so that a chunk doesn't wake every guard that is waiting for the answer.
                return await asyncio.create_task(self._stream(call, attempt, response))
            answer = wire.read(await self._whole(attempt, response))
            if call.request.stream:
                answer.body = None  # this server doesn't stream, so the wire makes the events
            return answer
        except Unreachable as error:
            message = f"Can't connect to provider {target.provider} at {address.origin}: {error}."
            raise ProviderError(502, "provider_unreachable", message) from None
        except Broken as error:
            message = f"The connection to provider {target.provider} broke: {error}."
            raise ProviderError(502, "provider_cut_off", message, accepted=True) from None
        finally:
            if response:
                response.release()

    async def _failure(self, target: Target, attempt: Attempt, response: Connection) -> ProviderError:
        status, headers = response.status, _passed_back(response)
        message = f"Provider {target.provider} answered {status}."
        if status < 400:  # a client that followed a redirect would go round the guards
            return ProviderError(502, "provider_redirect", f"{message} Check its `base_url`.", accepted=status < 300)
        headers["content-type"] = response.headers.get(b"content-type", b"application/json").decode("latin-1")
        return ProviderError(status, "provider_status", message, headers, body=await self._whole(attempt, response))

    async def _whole(self, attempt: Attempt, response: Connection) -> bytes:
        parts, size = [], 0
        while not response.at_end:
            parts.append(part := await response.read())
            attempt.flight.heard_at, size = self._now(), size + len(part)
            if size > MAX_ANSWER_BYTES:
                raise _too_large()
        return b"".join(parts)

    async def _stream(self, call: ModelCall, attempt: Attempt, response: Connection) -> Answer:
        reader, outlet, flight = call.request.wire.reader(call.request, attempt.hold_all), call.outlet, attempt.flight
        attempt.produced = produced = reader.produced
        size, monitored, written_at = 0, 0, flight.heard_at
        while not reader.done and (data := await response.read()):
            flight.heard_at = now = self._now()
            if (size := size + len(data)) > MAX_ANSWER_BYTES:
                raise _too_large()
            if frames := reader.feed(data):
                await outlet.frames(frames)
                written_at = now
            elif now - written_at > KEEP_ALIVE_EVERY_S:  # a long tool call is being held back
                await outlet.keep_alive()
                written_at = now
            if call.monitor and len(produced) - monitored >= MONITOR_EVERY_PIECES and not reader.done:
                monitored = len(produced)
                call.monitor("".join(produced[-MONITORED_PIECES:]))
            del data, frames  # or thousands of waiting streams would each keep their last burst twice
        if not response.at_end:
            await _drain(response)
        return reader.answer()


async def _drain(response: Connection) -> None:
    """The stream's end follows its last event closely. Waiting for it keeps the connection for the next call."""
    with suppress(TimeoutError, Broken):
        async with asyncio.timeout(0.05):
            await response.read()


def _too_large() -> ProviderError:
    return ProviderError(
        502, "provider_malformed", f"The provider's answer is over {MAX_ANSWER_BYTES // 2**20} MB.", accepted=True
    )
