"""Through the gateway, the command line and the dashboard."""

import base64
import subprocess
import sys
import time
from random import Random

import pytest

from rienda.core.errors import Reason, SetupError
from rienda.policy import load_policy
from rienda.store import receipts
from rienda.store.rollups import DAY
from rienda.telemetry import reports
from rienda.telemetry.follower import Follower
from tests.clickhouse.replicas import exported, on_a_loop, one_engine, receipt, replica, write
from tests.scale.redis_server import DURABLE, RedisServer
from tests.support import Gateway, eventually, http, rienda, write_policy

pytestmark = one_engine


@on_a_loop
async def test_reports_are_the_same_from_one_folder_as_from_replicas_on_clickhouse(clickhouse, tmp_path):
    random, now = Random(1), time.time()
    written = [
        receipt(
            f"run {random.randrange(60)}",
            now - (random.choice([0, 0, 2, 20]) + random.random() * 0.9) * DAY,
            model=random.choice("mn"),
            department=random.choice(["ventas", "지원", ""]),
            cost=random.randrange(10**9),
            input_tokens=random.randrange(1000),
            **random.choice(
                [
                    {},
                    {"status": "error", "error": "provider_status", "http_status": 503},
                    {"details": {"cache": "hit", "saved": 5000}},
                    {"kind": "tool", "tool": "search", "status": "timeout"},
                ]
            ),
        )
        for _ in range(600)
    ] + [receipt(f"stopped {number % 4}", now - 60, status="denied", stop=Reason.OPERATOR) for number in range(12)]

    async def figures(services):
        await services.shared(Follower).catch_up()
        tables = [table for period in ("daily", "monthly") for table in await reports.report(services, period, True)]
        return [record for table in tables for record in table.records()]

    url = clickhouse.url
    async with replica(tmp_path, None) as alone, replica(tmp_path / "a", url) as a, replica(tmp_path / "b", url) as b:
        for services, share in (alone, written), (a, written[::2]), (b, written[1::2]):
            await write(services, *share)
        await b.receipts.ship()
        expected = await figures(alone)
        assert {"summary", "departments", "stops", "failures"} < {record["section"] for record in expected}
        assert await figures(a) == await figures(b) == expected


def test_any_replica_shows_everyones_receipts_and_calls_go_on_while_clickhouse_hangs(clickhouse, provider, tmp_path):
    def attempts_in_metrics(gateway):
        lines = http.get(f"{gateway.url}/metrics").text.splitlines()
        return sum(int(line.split()[-1]) for line in lines if line.startswith("rienda_model_attempts_total"))

    clickhouse.fault = lambda sql: "hung"
    with RedisServer(tmp_path / "redis", *DURABLE) as redis:
        stores = {"state": redis.url, "receipts": clickhouse.url}
        first, second = [write_policy(tmp_path / name, provider, stores=stores) for name in "ab"]
        with Gateway(first) as a, Gateway(second) as b:
            for number, gateway in enumerate([a, b, a]):
                assert gateway.ask(f"question {number}", run="shared").status_code == 200
            assert "ClickHouse is out of reach" in http.get(b.url).text
            assert attempts_in_metrics(a) == 2

            clickhouse.fault = lambda sql: "down"
            clickhouse.mended.set()
            refused = rienda("report", "daily", cwd=b.folder)
            assert refused.returncode == 1 and "can't use ClickHouse at http://127.0.0.1" in refused.stderr

            clickhouse.fault = lambda sql: None
            eventually(lambda: len(b.wait_for(exported(b.services))) == 3)
            assert b.cli("receipts", "--run", "shared") == a.receipts()
            assert b.cli("report", "daily", "--section", "summary")[0]["calls"] == 3
            timeline = http.get(f"{b.url}/dashboard/run?id=shared").text
            assert all(each["id"] in timeline for each in a.receipts())
            assert (attempts_in_metrics(a), attempts_in_metrics(b)) == (2, 1)


def test_a_short_script_ships_its_receipts_as_it_exits(clickhouse, tmp_path):
    write_policy(tmp_path, stores={"receipts": clickhouse.url.replace("127.0.0.1", "localhost")})
    script = """
import rienda, rienda.store.clickhouse.receipts as store

store.SHIP_EVERY_S = store.LAST_SHIPMENT_S = 3600

@rienda.tool(side_effects=False)
def look(): ...

with rienda.run():
    look()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert clickhouse.sql("select tool, status from $db.rienda_receipts final") == "look\tok"


def test_a_check_signs_in_and_never_shows_the_password(clickhouse, tmp_path, monkeypatch):
    def check(**stores):
        return receipts.check(load_policy(write_policy(tmp_path, stores=stores)))

    url = clickhouse.url.replace("//", "//ana:s%40cr%C3%A9t@")
    assert clickhouse.database in check(receipts=url)[0]
    with pytest.raises(SetupError, match=r"\$PASSWORD, which is not set"):
        check(receipts=url, receipts_password_env="PASSWORD")
    monkeypatch.setenv("PASSWORD", "other")
    check(receipts=url, receipts_password_env="PASSWORD")
    sent = {base64.b64decode(each.split()[1]).decode() for each in clickhouse.credentials}
    assert sent == {"ana:s@crét", "ana:other"}
    clickhouse.fault = lambda sql: "down"
    with pytest.raises(SetupError, match="can't use ClickHouse") as failure:
        check(receipts=url)
    assert "ana:" not in str(failure.value)


@pytest.mark.parametrize("url", ["http://localhost:8123", "clickhouse://localhost:99999", "clickhouse://localhost/a`b"])
def test_a_bad_address_is_refused_by_its_setting(tmp_path, url):
    with pytest.raises(SetupError, match=r"stores\.receipts"):
        load_policy(write_policy(tmp_path, stores={"receipts": url}))
