"""Limits a minute, and shedding."""

import asyncio
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

from rienda.testing import Reply
from tests.scale.redis_server import DURABLE, RedisServer
from tests.support import Gateway, GatewayProcess, eventually, http, write_policy


def key_of(gateway, name, *options):
    (made,) = gateway.cli("keys", "create", name, *options)
    return {"x-rienda-key": made["key"]}


def test_requests_past_the_limit_get_a_429_that_says_when_to_come_back(serve, provider):
    gateway = serve(key_budget={"requests_per_minute": 2})
    assert [gateway.ask().status_code for _ in range(2)] == [200, 200]
    with pytest.raises(openai.RateLimitError, match=r"2 requests a minute.*key_budget.requests_per_minute") as refused:
        gateway.agent().step()
    assert 1 <= int(refused.value.response.headers["retry-after"]) <= 30
    with pytest.raises(anthropic.RateLimitError):
        gateway.agent("messages", stream=True).step()
    assert len(provider.received) == 2


def test_the_allowance_comes_back_evenly_and_refusals_use_none(serve):
    gateway, now = serve(key_budget={"requests_per_minute": 2}), time.time()
    gateway.services.now = lambda: now
    assert [gateway.ask().status_code for _ in range(5)] == [200, 200, 429, 429, 429]
    now += int(gateway.ask().headers["retry-after"])
    assert [gateway.ask().status_code for _ in range(2)] == [200, 429]
    now -= 3600  # a clock that is set back locks nobody out for an hour
    now += int(gateway.ask().headers["retry-after"])
    assert gateway.ask().status_code == 200


@pytest.mark.parametrize("stream", [False, True])
def test_tokens_are_counted_as_the_provider_reports_them(serve, provider, stream):
    provider.script = lambda received: Reply(output_tokens=600)
    gateway, now = serve(key_budget={"tokens_per_minute": 1000}), time.time()
    gateway.services.now = lambda: now
    answers = [gateway.ask(stream=stream) for _ in range(3)]
    assert [answer.status_code for answer in answers] == [200, 200, 429]
    assert "1,000 tokens a minute" in answers[2].text


def test_a_request_larger_than_the_limit_goes_alone_and_leaves_a_debt(serve):
    gateway, now = serve(key_budget={"tokens_per_minute": 1000}), time.time()
    gateway.services.now = lambda: now
    assert gateway.ask("word " * 2400).status_code == 200
    assert 120 < int(gateway.ask().headers["retry-after"]) < 130


def test_a_call_that_reaches_no_provider_uses_no_tokens(serve):
    gateway = serve(key_budget={"tokens_per_minute": 1000})
    assert gateway.ask("word " * 2400, model="unpriced").status_code == 402
    assert gateway.ask().status_code == 200


def test_a_key_s_own_limit_replaces_the_default_and_holds_across_workers(provider, tmp_path):
    config = write_policy(tmp_path, provider, key_budget={"requests_per_minute": 1})
    with GatewayProcess(config, "--workers", 2) as gateway, ThreadPoolExecutor(20) as pool:
        own = key_of(gateway, "own", "--requests-per-minute", 3) | {"connection": "close"}
        began = time.monotonic()
        codes = list(pool.map(lambda _: gateway.ask(headers=own).status_code, range(40)))
        assert set(codes) == {200, 429}
        assert 3 <= codes.count(200) <= 3 + (time.monotonic() - began) / 20
        assert [gateway.ask().status_code for _ in range(2)] == [200, 429]
        assert gateway.cli("keys", "list")[0]["requests_per_minute"] == 3


@pytest.fixture
def held(provider):
    """The provider answers nothing until this is set."""
    released = threading.Event()

    async def script(received):
        while not released.is_set():
            await asyncio.sleep(0.01)
        return Reply()

    provider.script = script
    yield released
    released.set()


@pytest.mark.parametrize(
    ("option", "padding"), [(("--max-calls", 2), 0), (("--max-request-mb", 32), 12 * 2**20)], ids=["calls", "bytes"]
)
def test_a_full_gateway_sheds_at_once_and_recovers(provider, tmp_path, held, option, padding):
    body = b'{"model": "m", "messages": [{"role": "user", "content": "hi"}]}' + b" " * padding
    with GatewayProcess(write_policy(tmp_path, provider), *option) as gateway, ThreadPoolExecutor(2) as pool:
        waiting = [pool.submit(gateway.post, body) for _ in range(2)]
        eventually(lambda: len(provider.received) == 2)
        shed = gateway.post(body)
        assert (shed.status_code, shed.json()["error"]["code"]) == (503, "rienda_overloaded")
        assert shed.headers["retry-after"] == "1"
        assert http.get(f"{gateway.url}/health").status_code == 200
        held.set()
        assert [each.result().status_code for each in waiting] == [200, 200]
        assert [gateway.post(body).status_code for _ in range(3)] == [200] * 3


@pytest.mark.parametrize("limit", [{"requests_per_minute": 2}, {"tokens_per_minute": 1000}], ids=["requests", "tokens"])
def test_a_limit_holds_across_replicas(provider, tmp_path, limit):
    provider.script = lambda received: Reply(output_tokens=950)
    with RedisServer(tmp_path / "redis", *DURABLE) as redis:
        settings = {"stores": {"state": redis.url}, "key_budget": limit}
        with (
            Gateway(write_policy(tmp_path / "one", provider, **settings)) as one,
            Gateway(write_policy(tmp_path / "two", provider, **settings)) as two,
        ):
            answers = [replica.ask() for replica in (one, two, one, two)]
            assert [answer.status_code for answer in answers] == [200, 200, 429, 429]
            assert 1 <= int(answers[-1].headers["retry-after"]) <= 60
            assert all(0 < redis.client.ttl(key) <= 120 for key in redis.client.keys("*:rates"))


@pytest.mark.parametrize(("path", "status"), [("/v1/chat/completions", 413), ("/v1/nowhere", 404)])
def test_a_refusal_reaches_a_client_that_is_still_sending(serve, path, status):
    request = urllib.request.Request(serve().url + path, b" " * 33 * 2**20)  # urllib says `connection: close`
    with pytest.raises(urllib.error.HTTPError) as refused:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    assert refused.value.code == status
