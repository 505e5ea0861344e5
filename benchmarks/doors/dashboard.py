"""Pages and reports on a large ledger, beside the same on 5,000 receipts.

Both hold 30 days of made-up runs, from 20 keys, 8 departments, 5 models and 12 tools.
"""

import time
from pathlib import Path
from random import Random

import msgspec

from doors import Bench, case
from doors.inputs import SMALL, question
from rienda.core.errors import Reason, Stop
from rienda.core.receipt import Receipt
from rienda.core.run import Limits, Run
from rienda.policy import load_policy
from rienda.services import Services
from rienda.store.receipts import insert_receipt
from rienda.telemetry.follower import Follower

FEW, RECEIPTS_A_RUN, RUNS_A_COMMIT, MONTH_S = 5000, 10, 500, 30 * 86_400
PAGES = {
    "overview, 24 hours": "/?range=24h",
    "overview, 30 days": "/?range=30d",
    "list of runs": "/dashboard/runs",
    "stopped runs": "/dashboard/runs?state=stopped",
    "search for two words": "/dashboard/runs?q=nightly+model2",
    "one run": "/dashboard/run?id=nightly-100",
    "inbox": "/dashboard/inbox",
    "monthly report": "/dashboard/reports?period=monthly",
    "break-even": "/dashboard/breakeven",
    "metrics": "/metrics",
}


def write_run(connection, random, number, at):
    key, model = random.randrange(20), f"model{random.randrange(5)}"
    named = number % 10 == 0
    run = Run(
        f"key{key}", f"nightly-{number}" if named else f"run_{number:022x}", at, at + 10, Limits(5 * 10**9), named
    )
    run.department = f"team{key % 8}"
    if number % 50 == 0:
        run.stop = Stop(Reason.LOOP, "it repeated itself", tool=f"tool{number % 12}", pattern="{query: text}")
    for step in range(RECEIPTS_A_RUN):
        receipt = Receipt(f"rcpt_{number:020x}{step:02}", at + step, run.id, "model", "ok", key=run.owner)
        receipt.department, receipt.duration_ms = run.department, random.random() * 3000
        receipt.input_hash = f"{random.getrandbits(128):032x}"
        if step % 2 == 0:
            receipt.kind, receipt.tool = "tool", f"tool{random.randrange(12)}"
        elif random.random() < 0.02:
            receipt.model, receipt.status, receipt.http_status, receipt.error = model, "error", 503, "provider_status"
        else:
            receipt.model, receipt.input_tokens, receipt.output_tokens = model, random.randrange(9000), 300
            receipt.cost, receipt.details = receipt.input_tokens * 2500 + 3_000_000, {"provider_ms": 900.0, "tier": 1}
        receipt.stop = Reason.LOOP if run.stop and step == RECEIPTS_A_RUN - 1 else None
        run.spent += receipt.cost
        insert_receipt(connection, receipt)
    row = run.id, run.owner, msgspec.json.encode(run).decode()
    connection.execute("insert into runs (id, owner, parent, body) values (?, ?, '', ?)", row)


async def fill(config: Path, receipts: int) -> None:
    random, runs, began = Random(1), receipts // RECEIPTS_A_RUN, time.time() - MONTH_S
    async with Services(load_policy(config)) as services:
        for first in range(0, runs, RUNS_A_COMMIT):

            def some(connection, first=first):
                for number in range(first, min(first + RUNS_A_COMMIT, runs)):
                    write_run(connection, random, number, began + MONTH_S * number / runs)

            await services.database.write(some)
        await services.shared(Follower).catch_up(batch_size=5000)


def ledger(bench: Bench, receipts: int) -> dict:
    """The settings of a filled ledger."""
    settings = {"data_dir": f"ledger-{receipts}"}
    bench.keep(receipts, lambda: bench.run(fill(bench.config(**settings), receipts)))
    return settings


for page, path in PAGES.items():

    @case("dashboard", page, {"large ledger": path}, aim=3)
    def sides(bench, given):
        def reading(receipts, name=""):
            return bench.over_http(bench.gateway(**ledger(bench, receipts)), lambda send, _: send(given), name, 1)

        return reading(bench.receipts), reading(FEW, f"{FEW:,} receipts")


@case("gateway", "chat, the defaults", {"large ledger": question(SMALL)})
def call(bench, given):
    large, small = (bench.gateway(**ledger(bench, receipts)) for receipts in (bench.receipts, FEW))
    return bench.over_http(large, given), bench.over_http(small, given, f"{FEW:,} receipts")
