"""Books receipts from the past, through the ledger."""

import asyncio
import time

from rienda.core.hashing import new_id
from rienda.core.ledger import Settlement
from rienda.core.money import nano
from rienda.core.receipt import Receipt
from rienda.core.run import Limits, RunRef
from rienda.telemetry.follower import Follower


def settlement(now, ago=0, cost=0, run_id=None, status="ok", kind="model", **fields):
    fields = {"model": "m" if kind == "model" else None} | fields
    receipt = Receipt(new_id("rcpt"), now - ago, run_id or new_id("run"), kind, status, cost=nano(cost), **fields)
    ref = RunRef(receipt.key, receipt.run_id, Limits(), None, bool(run_id), department=receipt.department)
    return Settlement(ref, receipt, held=False)


def book(gateway, rows, now=None):
    """Each row has a receipt's fields, with `ago` in seconds and `cost` in dollars."""

    async def work():
        services, at = gateway.services, now or time.time()
        await asyncio.gather(*[services.ledger.settle(settlement(at, **row)) for row in rows])
        await services.shared(Follower).catch_up()

    gateway.wait_for(work())
