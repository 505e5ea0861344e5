"""How often a call waits for Redis."""

import pytest

from rienda.testing import Reply
from tests.support import eventually


def take_turns(agent, gateways, turns, run=None):
    for turn in range(turns):
        agent.client = gateways[turn % len(gateways)].openai(run)
        agent.work(limit=1)


def round_trips(relay):
    return len([request for request in relay.requests if b":run:" in request])


@pytest.mark.parametrize("run", [None, "named"])
@pytest.mark.parametrize("replicas", [1, 3])
def test_an_agents_turn_takes_two_round_trips(replica, relay, redis, provider, replicas, run):
    provider.script = lambda received: Reply(tools=[("search", {"page": len(provider.received)})])
    gateways = [replica(stores={"state": relay.url}) for _ in range(replicas)]
    take_turns(agent := gateways[0].agent(), gateways, 6, run)
    for gateway in gateways:  # as each does every two seconds
        gateway.wait_for(gateway.services.ledger.recover())
    take_turns(agent, gateways, 3, run)

    def in_two_trips():  # on a busy machine, a turn may overtake the news of the one before
        relay.requests.clear()
        take_turns(agent, gateways, 3, run)
        return round_trips(relay) == 6

    eventually(in_two_trips)


@pytest.mark.parametrize("why", ["many replicas", "no right to channels"])
def test_without_news_a_turn_takes_one_read_more(replica, relay, redis, provider, monkeypatch, why):
    if why == "many replicas":
        monkeypatch.setattr("rienda.store.redis.news.MAX_PROCESSES", 1)
    else:
        redis.client.execute_command("ACL", "SETUSER", "default", "resetchannels")
    provider.script = lambda received: Reply(tools=[("search", {"page": len(provider.received)})])
    gateways = [replica(stores={"state": relay.url}) for _ in range(2)]
    take_turns(agent := gateways[0].agent(), gateways, 4)
    for gateway in gateways:
        gateway.wait_for(gateway.services.ledger.recover())
    relay.requests.clear()
    take_turns(agent, gateways, 4)
    assert round_trips(relay) == 12
