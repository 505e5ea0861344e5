"""What every store of receipts does. On ClickHouse, one replica reads before shipping, after it, or another reads."""

import time
from contextlib import asynccontextmanager

import pytest

from rienda.core.errors import Reason
from rienda.store.receipts import NEWEST, PAGE
from tests.clickhouse.replicas import exported, on_a_loop, one_engine, receipt, replica, run, write

pytestmark = one_engine


@pytest.fixture(params=["sqlite", "unshipped", "shipped", "another replica"])
def holding(request, tmp_path, shipping_by_hand):
    """`async with holding(*receipts) as services`."""
    url = None if request.param == "sqlite" else request.getfixturevalue("clickhouse").url

    @asynccontextmanager
    async def opened(*receipts):
        async with replica(tmp_path / "a", url) as writer, replica(tmp_path / "b", url) as other:
            await write(writer, *receipts)
            if request.param in ("shipped", "another replica"):
                await writer.receipts.ship()
            yield other if request.param == "another replica" else writer

    return opened


@on_a_loop
async def test_a_run_has_its_own_receipts_whole_and_in_the_order_in_which_they_began(holding):
    now, names = time.time(), ["r", "it's \\ a\t'run'\n]{x:String} $db", "실행 ñ 🙂"]
    details = {"masked": {"email": 2}, "note": 'a "b" \\ \x00 ñ\u2028'}
    slow = receipt(names[1], now - 5, cost=2**55 + 1, key="k", stop=Reason.COST, details=details)
    together = [receipt(names[0], now, "tool", key="k") for _ in range(8)][::-1]
    sub_agent, namesake = receipt(names[2], now + 1, key="k"), receipt(names[0], key="other")
    async with holding(sub_agent, *together, namesake, slow, receipt("unrelated", key="k")) as services:
        tree = [run(f"idle {number}", "k") for number in range(150)] + [run(name, "k") for name in names]
        assert await services.receipts.of(tree) == [slow, *together, sub_agent]
        assert await services.receipts.of([run("r", "other")]) == [namesake]
        assert await services.receipts.of([]) == []


@on_a_loop
async def test_the_latest_come_oldest_first_and_an_export_has_each_once(holding):
    now = time.time()
    written = [receipt(at=now + min(number, 9)) for number in range(PAGE + 20)]
    written += [receipt(at=now + 10 + number) for number in range(3)]
    async with holding(*written) as services:
        assert await services.receipts.latest(3) == written[-3:]
        assert sorted(each.id for each in await exported(services)) == sorted(each.id for each in written)


@on_a_loop
async def test_pages_go_back_through_a_run_and_its_sub_agents_even_where_times_are_equal(holding):
    now = time.time()
    written = [receipt("rs"[number % 2], now + number // 6) for number in range(25)]
    for number, each in enumerate(written):
        each.id = f"rcpt_{number}"
    async with holding(*written, receipt("unrelated")) as services:
        shown, cursor = [], NEWEST
        while len(page := await services.receipts.page([run("r"), run("s")], 11, cursor)) > 10:
            shown, cursor = shown + page[:10], page[10][0]
    shown = [each for _, each in shown + page]
    assert [each.at for each in shown] == [each.at for each in reversed(written)]
    assert {each.id for each in shown} == {each.id for each in written}


@on_a_loop
async def test_amendments_add_up_and_change_nothing_else(holding):
    def checked(stored):
        stored.details["status_check"] = "did_not"

    def late(stored):
        stored.status, stored.error, stored.details["late"] = "ok", None, "ok"

    doubtful = receipt(at=time.time() - 1, kind="tool", status="unknown", error="timeout", cost=7, details={"a": 1})
    async with holding(doubtful, other := receipt()) as services:
        for change in checked, late:
            await services.receipts.amend("r", doubtful.id, change)
            await services.receipts.amend("r", "rcpt_of_nobody", change)
            change(doubtful)
            assert await services.receipts.of([run()]) == [doubtful, other]
            assert await exported(services) == [doubtful, other]
            assert await services.receipts.latest(5) == [doubtful, other]
