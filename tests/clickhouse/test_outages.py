"""No receipt is lost or counted twice, whatever befalls ClickHouse, the network or a data folder."""

import shutil
import time
from contextlib import AsyncExitStack, suppress
from random import Random

import pytest

from rienda.core.errors import Reason, Refusal
from rienda.store.retention import prune
from rienda.store.rollups import DAY
from rienda.telemetry.follower import Follower
from tests.clickhouse.replicas import exported, on_a_loop, one_engine, receipt, replica, run, write

pytestmark = [one_engine, pytest.mark.usefixtures("shipping_by_hand")]


async def total(services):
    await (follower := services.shared(Follower)).catch_up()
    return await follower.rollups.total(0)


@pytest.mark.parametrize("seed", range(3))
@on_a_loop
async def test_every_replica_counts_each_receipt_once_through_lost_replies_and_late_batches(
    clickhouse, tmp_path, monkeypatch, seed
):
    random, written = Random(seed), []
    monkeypatch.setattr("rienda.telemetry.shared_follower.BATCH", 7)
    async with AsyncExitStack() as stack:
        # The first two are workers on one folder.
        replicas = [await stack.enter_async_context(replica(tmp_path / name, clickhouse.url)) for name in "aabc"]
        for _ in range(16):
            fault = random.choice([None, None, "down", "reply lost", "delayed"])
            target = random.choice(["rienda_receipts", "rienda_arrivals"])
            clickhouse.fault = lambda sql, fault=fault, target=target: "insert" in sql and target in sql and fault
            new = [receipt(at=time.time() - random.random() * DAY, cost=random.randrange(10**9)) for _ in range(3)]
            again = random.sample(written, min(len(written), 1))  # as when one takes over from a dead replica
            await write(writer := random.choice(replicas), *new, *again)
            written += new
            with suppress(Refusal):
                await writer.receipts.ship()
            if random.random() < 0.4:
                clickhouse.deliver_delayed()
            with suppress(Refusal):
                await total(random.choice(replicas))
        clickhouse.fault = lambda sql: None
        for each in replicas:
            await total(each)
        clickhouse.deliver_delayed()
        cost = sum(each.cost for each in written)
        for each in replicas:
            assert ((found := await total(each)).attempts, found.cost) == (len(written), cost)
        assert await exported(replicas[-1]) == sorted(written, key=lambda each: each.at)
    assert clickhouse.sql("select count(), sum(cost_nano) from $db.rienda_receipts final") == f"{len(written)}\t{cost}"


@on_a_loop
async def test_retention_waits_for_shipping_and_a_later_process_ships_what_was_left(clickhouse, tmp_path):
    clickhouse.fault = lambda sql: "down"
    async with replica(tmp_path / "a", clickhouse.url) as first:
        written = await write(first, receipt())
        await prune(first.database, time.time() + 100 * DAY, 90)
        assert await first.receipts.of([run()]) == written
        with pytest.raises(Refusal, match="can't use ClickHouse"):
            await exported(first)
    clickhouse.fault = lambda sql: None
    async with replica(tmp_path / "a", clickhouse.url) as second:
        await second.receipts.ship()
        await prune(second.database, time.time() + 100 * DAY, 90)
        assert await second.receipts.after(0) == []
        assert await second.receipts.of([run()]) == written


@on_a_loop
async def test_an_amendment_waits_for_a_receipt_that_its_replica_has_yet_to_ship(clickhouse, tmp_path):
    def resolve(stored):
        stored.status = "ok"

    async with replica(tmp_path / "a", clickhouse.url) as a, replica(tmp_path / "b", clickhouse.url) as b:
        (doubtful,) = await write(a, receipt(kind="tool", status="unknown", error="timeout"))
        await b.receipts.amend("r", doubtful.id, resolve)
        for each in b, a, b:
            await each.receipts.ship()
        await write(b, doubtful)  # a second copy, which knows nothing of the amendment
        await b.receipts.ship()
        assert [(each.status, each.error) for each in await a.receipts.of([run()])] == [("ok", "timeout")]
    assert clickhouse.sql("select status from $db.rienda_receipts final") == "ok"


@on_a_loop
async def test_a_data_folder_may_be_copied_or_restored_from_a_backup(clickhouse, tmp_path):
    async def add_one(name):
        async with replica(tmp_path / name, clickhouse.url) as services:
            await write(services, receipt(cost=1))

    async with replica(tmp_path / "reader", clickhouse.url) as reader:
        await add_one("a")
        for name in "backup", "copy":
            shutil.copytree(tmp_path / "a", tmp_path / name)
        async with replica(tmp_path / "copy", clickhouse.url) as copy:
            await write(copy, receipt(cost=1))
            clickhouse.fault = lambda sql: "insert" in sql and "arrivals" in sql and "delayed"
        clickhouse.fault = lambda sql: None
        await add_one("a")
        assert (await total(reader)).cost == 2
        clickhouse.deliver_delayed()
        assert (await total(reader)).cost == 3
        shutil.rmtree(tmp_path / "a")
        shutil.move(tmp_path / "backup", tmp_path / "a")
        await add_one("a")
        assert (await total(reader)).cost == 4


@on_a_loop
async def test_totals_hold_when_clickhouse_is_switched_on_emptied_switched_off_and_on_again(clickhouse, tmp_path):
    async with replica(tmp_path, None) as services:
        await write(services, receipt(at=time.time() - 200 * DAY, cost=100))
        await total(services)
        await prune(services.database, time.time(), 90)
    for number, url in enumerate([None, clickhouse.url, clickhouse.url, None, clickhouse.url], 1):
        if number == 3:
            clickhouse.sql("drop database $db")
        async with replica(tmp_path, url) as services:
            await write(services, receipt(f"run {number}", cost=1, stop=Reason.COST))
            assert ((found := await total(services)).cost, found.count) == (100 + number, number)


@on_a_loop
async def test_clickhouse_deletes_receipts_after_the_days_of_retention(clickhouse, tmp_path):
    async with replica(tmp_path, clickhouse.url, retention_days=2) as services:
        _, kept = await write(services, receipt(at=time.time() - 3 * DAY), receipt(at=time.time() - DAY))
        await services.receipts.ship()
        clickhouse.sql("optimize table $db.rienda_receipts final")
        assert await exported(services) == [kept]
