import asyncio
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rienda.guards.fallback.health import Health
from rienda.policy.outage import Breaker
from rienda.testing import Reply
from tests.support import eventually

FOR_GOOD = {"breaker": {"cool_off_ms": 3_600_000}}
BRIEFLY = {"breaker": {"cool_off_ms": 1}}


def tier(gateway, **fields):
    return gateway.ask(max_tokens=20, **fields).headers["x-rienda-tier"]


@pytest.mark.parametrize("state", ["dead", "hanging", "flapping", "rate-limited"])
def test_every_request_is_answered_and_the_primary_is_not_flooded(serve_both, provider, state):
    numbers = count()
    provider.script = lambda received: {
        "dead": Reply(status=503),
        "hanging": Reply(delay=60),
        "flapping": Reply(status=500 if next(numbers) % 3 else 200),
        "rate-limited": Reply(status=429),
    }[state]
    gateway = serve_both(m={"timeout_ms": 200} if state == "hanging" else {}, outage=FOR_GOOD)
    with ThreadPoolExecutor(4) as pool:
        tiers = Counter(pool.map(lambda _: tier(gateway), range(120)))
    assert tiers["1"] + tiers["2"] == 120
    assert len(provider.received) <= (10 if state in ("dead", "hanging") else 1.2 * 120)


def test_a_rate_limit_never_opens_the_breaker(serve_both, provider):
    provider.script = lambda received: Reply(status=429)
    gateway = serve_both(outage=FOR_GOOD)
    assert {tier(gateway) for _ in range(12)} == {"2"}
    provider.script = lambda received: Reply()
    assert tier(gateway) == "1"


def test_a_breaker_is_for_one_model(serve_both, provider):
    provider.script = lambda received: Reply(status=500 if received.request.model == "m" else 200)
    gateway = serve_both(small={"provider": "main"}, outage=FOR_GOOD | {"message": "Sorry."})
    assert {tier(gateway) for _ in range(5)} == {"2"}
    assert tier(gateway, model="small") == "1"


def test_one_probe_goes_at_a_time_and_its_success_closes_the_breaker(serve_both, provider, down):
    gateway, release = serve_both(outage=BRIEFLY), threading.Event()
    assert {tier(gateway) for _ in range(2)} == {"2"}

    async def slowly(received):
        await asyncio.to_thread(release.wait, 60)
        return Reply()

    provider.script, before = slowly, len(provider.received)
    with ThreadPoolExecutor(1) as pool:
        probe = pool.submit(eventually, lambda: tier(gateway) == "1")
        eventually(lambda: len(provider.received) > before)
        assert {tier(gateway) for _ in range(5)} == {"2"}
        assert len(provider.received) == before + 1
        release.set()
        probe.result()
    assert {tier(gateway) for _ in range(3)} == {"1"}


def test_a_probe_that_proves_nothing_makes_way_for_another(serve_both, provider, down):
    gateway = serve_both(outage=BRIEFLY)
    assert {tier(gateway) for _ in range(2)} == {"2"}
    provider.script = lambda received: Reply(status=400)
    eventually(lambda: gateway.ask().status_code == 400)
    provider.script = lambda received: Reply()
    assert tier(gateway) == "1"


def test_a_request_with_nowhere_else_to_go_passes_an_open_breaker(serve, provider, down):
    gateway = serve(outage=FOR_GOOD | {"message": "Sorry."})
    assert {tier(gateway) for _ in range(3)} == {"4"}
    provider.script = lambda received: Reply("{}")
    assert tier(gateway) == "4"
    assert tier(gateway, response_format={"type": "json_object"}) == "1"
    assert tier(gateway) == "1"


def test_failed_probes_come_further_apart_and_stragglers_change_nothing():
    health, waits = Health(Breaker(failures=1)), []
    assert health.failed(began=99, now=100, probe=False)
    assert not health.succeeded(began=50)
    now = 100
    for _ in range(5):
        assert not health.begin_probe(health.probe_at - 0.1)
        waits.append(health.probe_at - now)
        now = health.probe_at
        assert health.begin_probe(now)
        health.failed(now, now, probe=True)
        health.end_probe()
    assert waits == [5, 10, 20, 30, 30]
    assert health.succeeded(began=now)
    assert not health.failed(began=50, now=now, probe=False)


@given(st.lists(st.integers(0, 9), max_size=300))
def test_retries_never_exceed_a_tenth_of_the_requests_and_the_savings(wanted):
    health, spent = Health(Breaker()), 0
    for requests, retries in enumerate(wanted, 1):
        health.earn()
        spent += sum(health.spend_retry() for _ in range(retries))
        assert spent <= 10 + requests / 10
    assert spent >= min(sum(wanted), 10)
