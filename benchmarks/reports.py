"""Times every page and report with 5,000 receipts and with 5 million, side by side, and calls while pages are read.

    python benchmarks/reports.py [--receipts 5000000] [--keep FOLDER]

Both ledgers hold 30 days of made-up runs from 20 keys, 8 departments, 5 models and 12 tools. The large one takes a few
minutes and 3 GB to make; --keep uses it again.
"""

import argparse
import asyncio
import http.client
import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from random import Random
from urllib.parse import urlsplit

import msgspec
import psutil

from rienda.core.errors import Reason, Stop
from rienda.core.receipt import Receipt
from rienda.core.run import Limits, Run
from rienda.policy import load_policy
from rienda.services import Services
from rienda.store.receipts import insert_receipt
from rienda.telemetry.follower import Follower
from rienda.testing import SimulatedProvider

RIENDA = [sys.executable, "-m", "rienda"]
SMALL, RECEIPTS_A_RUN, DAYS = 5000, 10, 30
PAGES = [
    *(f"/?range={span}" for span in ("1h", "24h", "7d", "30d")),
    *(f"/dashboard/runs{query}" for query in ("", "?state=stopped", "?state=running", "?q=team3", "?q=nightly+model2")),
    "/dashboard/runs?q=nowhere",
    "/dashboard/run?id=nightly-100",
    "/dashboard/inbox",
    *(f"/dashboard/reports?period={period}" for period in ("daily", "weekly", "monthly")),
    "/dashboard/breakeven",
    "/metrics",
]
COMMANDS = ["report daily", "report weekly", "report monthly", "breakeven"]
BODY = json.dumps({"model": "m", "max_tokens": 10, "messages": [{"role": "user", "content": "Hello"}]})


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


async def fill(config, receipts):
    """Writes runs at this ledger's pace, from its last one until now."""
    async with Services(load_policy(config)) as services:
        random, gap = Random(1), DAYS * 86_400 / (receipts / RECEIPTS_A_RUN)
        first, at = next(((seq, run.started) for seq, run in await services.runs.latest(1)), (0, 0))
        number, at = first, max(at, time.time() - DAYS * 86_400)

        def some(connection):
            nonlocal number, at
            for _ in range(min(500, int((time.time() - at) / gap))):
                write_run(connection, random, number, (at := at + gap) - RECEIPTS_A_RUN)
                number += 1

        while at + gap < time.time():
            await services.database.write(some)
        began, added = time.process_time(), (number - first) * RECEIPTS_A_RUN
        await services.shared(Follower).catch_up()
        if not first:
            print(f"Adding up {added:,} receipts took {(time.process_time() - began) / added * 1e6:.1f} µs each.")


@contextmanager
def serving(folder):
    with subprocess.Popen([*RIENDA, "serve", "--port", "0"], cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(word for word in server.stdout.readline().split() if word.startswith("http"))
            yield urlsplit(url.rstrip(",")).netloc, psutil.Process(server.pid)
        finally:
            server.terminate()


def fetch(connection, path, body=None):
    began = time.perf_counter()
    connection.request("POST" if body else "GET", path, body)
    response = connection.getresponse()
    response.read()
    assert response.status == 200, (path, response.status)
    return time.perf_counter() - began


def command(folder, words):
    began = time.perf_counter()
    subprocess.run([*RIENDA, *words.split(), "--json"], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began


def compare(name, measure, subjects, rounds):
    times = [[measure(subject, name) for subject in subjects] for _ in range(rounds + 1)][1:]
    small, large = (statistics.median(column) * 1000 for column in zip(*times, strict=True))
    print(f"{name:44} {small:9.1f} {large:9.1f} {large / small:6.2f}")


def calls(address, server, watched, seconds=3):
    """Median and 99th percentile of a call's time, and the server's CPU for each, in ms."""
    done = threading.Event()

    def watch():
        connection = http.client.HTTPConnection(address)
        while watched and not done.wait(0.3):  # ten open dashboards
            fetch(connection, "/")

    (watcher := threading.Thread(target=watch)).start()
    connection, before, times, end = http.client.HTTPConnection(address), server.cpu_times(), [], time.time() + seconds
    while time.time() < end:
        times.append(fetch(connection, "/v1/chat/completions", BODY) * 1000)
    done.set()
    watcher.join()
    cpu = (sum(server.cpu_times()[:2]) - sum(before[:2])) / len(times) * 1000
    return statistics.median(times), statistics.quantiles(times, n=100)[98], cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--receipts", type=int, default=5_000_000)
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    with ExitStack() as stack:
        root = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        settings = stack.enter_context(SimulatedProvider()).settings() | {"key_budget": {"daily_cost": None}}
        folders = [root / str(size) for size in (SMALL, options.receipts)]
        for folder in folders * 2:  # the second pass covers the time that the first took
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "rienda.yaml").write_text(json.dumps(settings))
            asyncio.run(fill(folder / "rienda.yaml", int(folder.name)))
        servers = [stack.enter_context(serving(folder)) for folder in folders]

        print(f"{'median ms':44} {SMALL:9,} {options.receipts:9,}  ratio")
        connections = [http.client.HTTPConnection(address) for address, _ in servers]
        for path in PAGES:
            compare(path, fetch, connections, 25)
        for words in COMMANDS:
            compare(words, command, folders, 3)

        print(f"\n{'a call, ms':44} {'median':>9} {'p99':>9} {'CPU':>6}")
        cases = {"small ledger": (*servers[0], False), "large ledger": (*servers[1], False)}
        cases["large ledger, 10 dashboards open"] = (*servers[1], True)
        rounds = [[calls(*case) for case in cases.values()] for _ in range(3)]
        for name, results in zip(cases, zip(*rounds, strict=True), strict=True):
            median, worst, cpu = map(statistics.median, zip(*results, strict=True))
            print(f"{name:44} {median:9.2f} {worst:9.2f} {cpu:6.2f}")


if __name__ == "__main__":
    main()
