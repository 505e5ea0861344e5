"""What is particular to Redis: outages, lost replies and lost writes, deaths, a failover and a cluster."""

import asyncio
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from rienda.policy import load_policy
from rienda.services import Services
from rienda.store.keys import Key
from rienda.testing import Reply
from tests.scale.redis_server import DURABLE, RedisServer, free_port
from tests.support import Gateway, GatewayProcess, eventually, http, write_policy

HOLD, SETTLEMENT = b"hold:rcpt", b"HDEL"  # what only such a commit has, of the two that a call makes, in order


def books(gateway, run_id="r"):
    (run,) = gateway.wait_for(gateway.services.runs.named(run_id))
    return pytest.approx(run.spent / 1e9), run.held, run.in_flight


@pytest.mark.parametrize("fault", ["killed", "frozen", "full"])
def test_calls_are_refused_while_redis_is_out_and_go_on_by_themselves(
    replica, redis, provider, monkeypatch, caplog, fault
):
    monkeypatch.setattr("rienda.store.redis.link.SILENT_TICKS", 3)
    gateway = replica()
    assert gateway.ask(run="r").status_code == 200
    begin, end = {
        "killed": (redis.kill, redis.start),
        "frozen": [lambda sign=sign: redis.process.send_signal(sign) for sign in (signal.SIGSTOP, signal.SIGCONT)],
        "full": [lambda size=size: redis.client.config_set("maxmemory", size) for size in (1, 0)],
    }[fault]
    begin()
    for run in ("r", None):
        refused = gateway.ask(run=run)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    eventually(lambda: fault == "full" or http.get(f"{gateway.url}/health").status_code == 503)
    eventually(lambda: "Calls are refused until" in caplog.text)
    assert len(provider.received) == 1
    end()
    eventually(lambda: gateway.ask(run="r").status_code == 200)
    eventually(lambda: books(gateway) == (provider.bill, 0, 0))


def test_a_call_in_flight_outlasts_a_restart_of_redis(replica, redis, provider):
    provider.script = lambda received: Reply(delay=0.3)
    gateway = replica()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(gateway.ask, run="r")
        eventually(lambda: provider.received)
        redis.kill()
        time.sleep(0.5)
        redis.start()
        assert call.result().status_code == 200
    assert books(gateway) == (provider.bill, 0, 0)


@pytest.mark.parametrize("loses", ["request", "reply"])
@pytest.mark.parametrize("commit", [HOLD, SETTLEMENT], ids=["hold", "settlement"])
@pytest.mark.parametrize("stays_down", [False, True], ids=["blip", "outage"])
def test_a_commit_in_doubt_is_made_once(replica, relay, provider, monkeypatch, loses, commit, stays_down):
    monkeypatch.setattr("rienda.store.redis.lane.PATIENCE_S", 0.2 if stays_down else 60)
    gateway = replica(stores={"state": relay.url})
    gateway.ask(run="r")
    relay.loses, relay.stays_down, relay.trigger = loses, stays_down, commit
    assert gateway.ask(run="r").status_code == (503 if stays_down else 200)
    assert relay.trigger is None
    relay.is_down = False
    eventually(lambda: gateway.ask(run="r").status_code == 200)
    assert books(gateway) == (provider.bill, 0, 0)
    receipts = gateway.receipts()
    assert [each["status"] for each in receipts].count("ok") == len(provider.received)
    assert sum(each["cost"] for each in receipts) == pytest.approx(provider.bill)


def test_settlements_that_redis_has_lost_are_booked_again(replica, redis, provider, tmp_path, monkeypatch):
    monkeypatch.setattr("rienda.store.redis.lane.REMEMBERED_S", 600)
    gateway = replica()
    gateway.ask(run="r")
    shutil.copytree(redis.folder, tmp_path / "earlier")
    gateway.ask(run="r"), gateway.ask(run="r")
    redis.kill()
    redis.folder = tmp_path / "earlier"
    redis.start()
    eventually(lambda: gateway.ask(run="r").status_code == 200)
    assert books(gateway) == (provider.bill, 0, 0)
    assert [each["status"] for each in gateway.receipts()].count("ok") == 4


def test_a_replica_that_was_taken_for_dead_books_nothing_twice(replica, relay, provider, monkeypatch):
    for name, value in ("LEASE_S", 1), ("STEADY_S", 0):
        monkeypatch.setattr(f"rienda.store.redis.presence.{name}", value)
    answer = asyncio.Event()

    async def script(received):
        while not answer.is_set():
            await asyncio.sleep(0.01)
        return Reply()

    provider.script = script
    cut_off, other = replica(stores={"state": relay.url}), replica()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(cut_off.ask, run="r", max_tokens=100)
        eventually(lambda: provider.received)
        relay.stays_down, relay.trigger = True, b"*"
        (receipt,) = eventually(other.receipts)
        relay.is_down = False
        answer.set()
        assert call.result().status_code == 200
    assert (receipt["error"], cut_off.receipts()) == ("process_died", [])
    assert books(cut_off) == (receipt["cost"], 0, 0)


def test_a_death_is_not_forgotten_when_whoever_saw_it_dies_too(configure, provider):
    provider.script = lambda received: Reply(delay=60)
    config = configure()

    async def only_look():
        services = Services(load_policy(config))
        assert (await services.state.presence.survey())[1]
        await services.closing.aclose()

    with GatewayProcess(config) as gateway, ThreadPoolExecutor() as pool:
        pool.submit(gateway.ask, run="r")
        eventually(lambda: provider.received)
        gateway.process.kill()
    for _ in range(2):
        asyncio.run(only_look())
    assert [receipt["error"] for receipt in gateway.cli("receipts")] == ["process_died"]
    gateway.cli("runs")
    assert not list((config.parent / ".rienda" / "leases").iterdir())


def test_idle_runs_are_dropped_and_a_named_one_only_after_a_year(replica, redis):
    gateway = replica(task_budget={"max_steps": 2})
    gateway.ask(run="named"), gateway.ask(), gateway.ask(headers={"x-rienda-parent-run": "named"})

    async def prune(days):
        redis.client.delete("rienda:pruner")
        async with Services(gateway.services.policy, lambda: time.time() + days * 86_400) as services:
            await services.runs.prune()
            return [run.id for _, run in await services.runs.latest(10)]

    assert len(asyncio.run(prune(6))) == 3
    assert asyncio.run(prune(8)) == ["named"]
    assert gateway.ask(run="named").status_code == 402
    lasting = {key.split(b":")[-2] for key in redis.client.keys("rienda:{@}:*") if redis.client.ttl(key) < 0}
    assert lasting <= {b"run", b"desk", b"{@}"}
    assert {0 < redis.client.ttl(key) <= 7 * 86_400 for key in redis.client.keys("rienda:{@}:anchor:*")} == {True}
    assert [asyncio.run(prune(days)) for days in (364, 366)] == [["named"], []]
    assert not redis.client.keys("rienda:{@}:children:*")


def test_a_failover_to_a_replica_is_followed(replica, redis, relay, provider, tmp_path):
    redis.client.config_set("repl-diskless-sync-delay", 0)
    with RedisServer(tmp_path / "second", *DURABLE, "--replicaof", "127.0.0.1", redis.port) as second:
        eventually(lambda: second.client.info()["master_link_status"] == "up")
        gateway = replica(stores={"state": relay.url})
        gateway.ask(run="r")
        eventually(lambda: redis.client.info()["slave0"]["state"] == "online")
        redis.client.execute_command("FAILOVER")
        eventually(lambda: second.client.info()["role"] == "master")
        relay.port = second.port  # as a name in the DNS would. The open connection still leads to the old primary
        eventually(lambda: gateway.ask(run="r").status_code == 200)
        assert books(gateway) == (provider.bill, 0, 0)


def test_a_replica_that_cannot_write_piles_up_no_receipts(replica, provider):
    gateway = replica()

    async def set_disk_full(full):
        gateway.services.database.read(f"pragma query_only = {full}")

    gateway.wait_for(set_disk_full(True))
    assert {gateway.ask(model="x" * 300).status_code for _ in range(5)} == {503}
    gateway.wait_for(set_disk_full(False))
    assert len(eventually(gateway.receipts)) == 1


def test_on_a_cluster(tmp_path, provider):
    with ExitStack() as stack:
        buses = [free_port() for _ in range(3)]
        options = (*DURABLE, "--cluster-enabled", "yes", "--cluster-port")
        nodes = [stack.enter_context(RedisServer(tmp_path / f"node{bus}", *options, bus)) for bus in buses]
        for node, slots in zip(nodes, [(0, 5000), (5001, 11_000), (11_001, 16_383)], strict=True):
            node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
            node.client.execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[0].port, buses[0])
        eventually(lambda: all("state:ok" in str(node.client.execute_command("CLUSTER", "INFO")) for node in nodes))
        settings = {"pii": {"enabled": False}, "task_budget": {"max_steps": 4}}
        gateways = [
            stack.enter_context(
                Gateway(write_policy(tmp_path / name, provider, stores={"state": node.url}, **settings))
            )
            for name, node in zip("ab", nodes, strict=False)
        ]
        provider.script = lambda received: Reply("Done.", [("search", {"page": len(provider.received)})])
        for name in "abcdef":
            agent = gateways[0].agent(key=(key := gateways[0].wait_for(gateways[0].services.keys.create(Key(name, 0)))))
            agent.work(limit=2)
            agent.client = gateways[1].openai(key=key)
            assert agent.work().headers["x-rienda-stop"] == "steps"
        assert sum(run["cost"] for run in gateways[1].cli("runs")) == pytest.approx(provider.bill)
        assert all(node.client.keys("rienda:{@*:run:*") for node in nodes)

        # The shard of callers without a key moves to another node, and the run's count with it.
        assert [gateways[0].ask(run="r").status_code for _ in range(2)] == [200, 200]
        slot = nodes[0].client.execute_command("CLUSTER", "KEYSLOT", "{@}")
        source, target = sorted(nodes, key=lambda node: not node.client.keys("rienda:{@}:*"))[:2]
        ids = {node: node.client.execute_command("CLUSTER", "MYID") for node in nodes}
        target.client.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", ids[source])
        source.client.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", ids[target])
        source.client.migrate("127.0.0.1", target.port, source.client.keys("rienda:{@}:*"), 0, 10_000)
        assert gateways[1].run("r")["model_calls"] == 2
        for node in (target, *nodes):
            node.client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", ids[target])
        assert [gateway.ask(run="r").status_code for gateway in gateways * 2] == [200, 200, 402, 402]
