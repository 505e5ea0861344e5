import asyncio
import functools
import time

import pytest

from rienda.core.hashing import new_id
from rienda.core.receipt import Receipt
from rienda.core.run import Limits, Run
from rienda.policy import load_policy
from rienda.services import Services
from rienda.store.receipts import insert_receipt
from tests.support import write_policy

one_engine = pytest.mark.xdist_group("clickhouse")


def on_a_loop(test):
    @functools.wraps(test)
    def run(*args, **fixtures):
        asyncio.run(test(*args, **fixtures))

    return run


def replica(folder, url, **settings):
    return Services(load_policy(write_policy(folder, stores={"receipts": url}, **settings)))


def receipt(run_id="r", at=None, kind="model", status="ok", **fields):
    return Receipt(new_id("rcpt"), at or time.time(), run_id, kind, status, **fields)


def run(run_id="r", key=""):
    return Run(key, run_id, 0, 0, Limits())


async def write(services, *receipts):
    await services.database.write(lambda connection: [insert_receipt(connection, each) for each in receipts])
    return list(receipts)


async def exported(services):
    return [each async for each in services.receipts.every()]
