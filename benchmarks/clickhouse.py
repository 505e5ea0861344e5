"""What ClickHouse costs a replica: CPU time to ship and to follow a receipt, and the time that reads take.

    python benchmarks/clickhouse.py clickhouse://127.0.0.1:8123/scratch

It leaves its receipts in that database, so name an empty one.
"""

import argparse
import asyncio
import json
import tempfile
import time
from collections.abc import Awaitable
from pathlib import Path

from rienda.core.hashing import new_id
from rienda.core.receipt import Receipt
from rienda.core.run import Limits, Run
from rienda.policy import load_policy
from rienda.services import Services
from rienda.store.receipts import insert_receipt
from rienda.telemetry.follower import Follower

RECEIPTS_A_RUN = 20


def replica(folder: str, url: str) -> Services:
    (path := Path(folder, "rienda.yaml")).write_text(json.dumps({"stores": {"receipts": url}}))
    return Services(load_policy(path))


def receipt(number: int, at: float) -> Receipt:
    return Receipt(
        *(new_id("rcpt"), at, f"run {number // RECEIPTS_A_RUN}", "model", "ok", new_id("call")),
        department=f"team {number % 5}",
        model=f"model {number % 3}",
        input_hash=new_id("hash"),
        cost=number,
        input_tokens=900,
        output_tokens=80,
        details={"provider_ms": 700.5},
    )


async def measure(name: str, work: Awaitable[object], count: int = 0) -> None:
    cpu, began = time.process_time(), time.perf_counter()
    await work
    cpu, wall = time.process_time() - cpu, time.perf_counter() - began
    figures = f"{cpu / count * 1e6:.0f} µs of CPU a receipt, {count / wall:,.0f} a second" if count else ""
    print(f"{name}: {figures or f'{wall * 1000:.0f} ms'}")


async def main(url: str, count: int) -> None:
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        async with replica(first, url) as writer, replica(second, url) as reader:
            follower, start = reader.shared(Follower), time.time() - count / 100
            await follower.catch_up()
            rows = (receipt(number, start + number / 100) for number in range(count))
            await writer.database.write(lambda connection: [insert_receipt(connection, each) for each in rows])
            await measure("ship", writer.receipts.ship(), count)
            await measure("follow", follower.catch_up(), count)
            assert (await follower.rollups.total(0)).attempts == count
            await measure("find that nothing is new", follower.catch_up())
            await measure("one run", reader.receipts.of([Run("", "run 7", 0, 0, Limits())]))
            await measure("the latest 50", reader.receipts.latest(50))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--receipts", type=int, default=100_000)
    options = parser.parse_args()
    asyncio.run(main(options.url, options.receipts))
