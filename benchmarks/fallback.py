"""Whether callers are answered while a model is down, and what it is sent meanwhile.

    python benchmarks/fallback.py [--requests 1000]

The official client, with its own retries on, calls `rienda serve`, which stands before two simulated providers.
"""

import argparse
import json
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import openai

from rienda.testing import Reply, SimulatedProvider
from rienda.testing.provider import PRICE

CALLERS = 8
RIENDA = [sys.executable, "-m", "rienda"]
SMALL = [{"role": "user", "content": "How long is a piece of string? " * 32}]


@contextmanager
def gateway(primary_url, backup_url):
    """Gives its URL and its folder."""
    models = {
        "m": {"provider": "main", "price": PRICE, "fallback": ["small"], "timeout_ms": 1000},
        "small": {"provider": "spare", "price": PRICE},
    }
    providers = {"main": {"base_url": primary_url}, "spare": {"base_url": backup_url}}
    with tempfile.TemporaryDirectory() as folder:
        settings = {"providers": providers, "models": models, "key_budget": {"daily_cost": 10_000}}
        Path(folder, "rienda.yaml").write_text(json.dumps(settings))
        with subprocess.Popen(
            [*RIENDA, "serve", "--port", "0"], cwd=folder, stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                yield server.stdout.readline().split()[4].rstrip(","), folder
            finally:
                server.terminate()


def outage(name, primary_url, backup_url, requests):
    with gateway(primary_url, backup_url) as (url, folder), ThreadPoolExecutor(CALLERS) as pool:
        create = openai.OpenAI(base_url=f"{url}/v1", api_key="unused").chat.completions.with_raw_response.create

        def ask(number):
            try:
                return create(model="m", messages=SMALL, max_tokens=50).headers["x-rienda-tier"]
            except openai.APIError:
                return None

        answered = sum(map(bool, pool.map(ask, range(requests))))
        listing = [*RIENDA, "receipts", "--json"]
        receipts = [json.loads(line) for line in subprocess.check_output(listing, cwd=folder).splitlines()]

    # The breaker is open by the time of the first call that skips the primary.
    calls = defaultdict(int)
    for receipt in sorted(receipts, key=lambda receipt: receipt["at"]):
        calls[receipt["call_id"]] += receipt["provider"] == "main"
    attempts = list(calls.values())
    later = attempts[attempts.index(0) :] if 0 in attempts else []
    once_open = f"{sum(later) / len(later):.1%}" if later else "never opened"
    print(f"{name:28}{answered:>9}{sum(attempts) / requests:>20.3f}{once_open:>16}", flush=True)


def main(requests):
    chance = random.Random(1).random
    scripts = {
        "answers 503": lambda received: Reply(status=503),
        "hangs (timeout 1 s)": lambda received: Reply(delay=600),
        "fails 30% at random": lambda received: Reply(status=500 if chance() < 0.3 else 200),
        "up and down each second": lambda received: Reply(status=500 if int(time.time()) % 2 else 200),
        "answers 429": lambda received: Reply(status=429),
    }
    print(f"{'The primary':28}{'answered':>9}{'attempts a request':>20}{'once open':>16}")
    with SimulatedProvider() as primary, SimulatedProvider() as backup, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        outage("refuses connections", f"http://127.0.0.1:{deaf.getsockname()[1]}/v1", backup.url, requests)
        for name, primary.script in scripts.items():
            outage(name, primary.url, backup.url, requests)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--requests", type=int, default=1000)
    main(parser.parse_args().requests)
