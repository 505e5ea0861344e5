"""Sends one attempt to its provider."""

from collections.abc import Callable
from functools import lru_cache

from yarl import URL

from rienda.core.call import Answer, ModelCall, Target
from rienda.core.errors import ProviderError
from rienda.providers.http import Address, Broken, Client, Connection, Unreachable
from rienda.providers.relay import Relay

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
    base, asked = URL(base_url), URL.build(query_string=query, encoded=True).query
    return Address(base.with_path(base.path.rstrip("/") + path).with_query(asked).update_query(base.query))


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
        response = None
        try:
            address = _address(target.base_url, wire.path, call.caller.query if target.provider == call.home else "")
            response = await self._client.post(address, _headers(call, target), attempt.body)
            relay = Relay(call, attempt, response, self._now)
            if response.status != 200:
                raise await _failure(target, response, relay)
            call.outlet.headers |= _passed_back(response)
            if call.request.stream and b"json" not in response.headers.get(b"content-type", b""):
                return await relay.stream()
            answer = wire.read(await relay.whole())
            if call.request.stream:
                answer.body = None  # this server doesn't stream, so the wire makes the events
            return answer
        except Unreachable as error:
            message = f"Can't connect to provider {target.provider} at {URL(target.base_url).origin()}: {error}."
            raise ProviderError(502, "provider_unreachable", message) from None
        except Broken as error:
            message = f"The connection to provider {target.provider} broke: {error}."
            raise ProviderError(502, "provider_cut_off", message, accepted=True) from None
        finally:
            if response:
                response.release()


async def _failure(target: Target, response: Connection, relay: Relay) -> ProviderError:
    status, headers = response.status, _passed_back(response)
    message = f"Provider {target.provider} answered {status}."
    if status < 400:  # a client that followed a redirect would go round the guards
        return ProviderError(502, "provider_redirect", f"{message} Check its `base_url`.", accepted=status < 300)
    headers["content-type"] = response.headers.get(b"content-type", b"application/json").decode("latin-1")
    return ProviderError(status, "provider_status", message, headers, body=await relay.whole())
