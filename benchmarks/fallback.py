"""Whether callers are answered while a model is down, what it is sent meanwhile, and what an open breaker costs.

    python benchmarks/fallback.py [--requests 1000]

The official client, with its own retries on, calls `rienda serve`, which stands before two simulated providers.
"""

import argparse
import http.client
import json
import random
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

import openai
import psutil

from rienda.testing import Reply, SimulatedProvider
from rienda.testing.provider import PRICE

CALLERS = 8
RIENDA = [sys.executable, "-m", "rienda"]
SMALL = [{"role": "user", "content": "How long is a piece of string? " * 32}]
WORDS = re.findall(r"[a-z]+", __doc__)
LARGE = [
    {"role": ("user", "assistant")[n % 2], "content": " ".join(random.Random(n).choices(WORDS, k=180))}
    for n in range(59)
]


@contextmanager
def gateway(primary_url, backup_url, **settings):
    """Gives its URL, its process and its folder."""
    models = {
        "m": {"provider": "main", "price": PRICE, "fallback": ["small"], "timeout_ms": 1000},
        "healthy": {"provider": "spare", "price": PRICE, "fallback": ["small"]},
        "alone": {"provider": "main", "price": PRICE},
        "small": {"provider": "spare", "price": PRICE},
    }
    providers = {"main": {"base_url": primary_url}, "spare": {"base_url": backup_url}}
    with tempfile.TemporaryDirectory() as folder:
        settings |= {"providers": providers, "models": models, "key_budget": {"daily_cost": 10_000}}
        Path(folder, "rienda.yaml").write_text(json.dumps(settings))
        with subprocess.Popen(
            [*RIENDA, "serve", "--port", "0"], cwd=folder, stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                yield server.stdout.readline().split()[4].rstrip(","), psutil.Process(server.pid), folder
            finally:
                server.terminate()


def outage(name, primary_url, backup_url, requests):
    with gateway(primary_url, backup_url) as (url, _, folder), ThreadPoolExecutor(CALLERS) as pool:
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


def overhead(primary_url, backup_url, rounds):
    """The cases take turns, in short bursts, so that the machine's load falls on all alike."""
    with gateway(primary_url, backup_url, outage={"message": "Sorry."}) as (url, server, _):
        direct, through = (http.client.HTTPConnection(urlsplit(each).netloc) for each in (backup_url, url))
        cases = {
            "direct": (direct, "small"),
            "healthy": (through, "healthy"),
            "breaker open, tier 2": (through, "m"),
            "breaker open, tier 4": (through, "alone"),
        }
        for messages in (SMALL, LARGE):
            size = f"{len(json.dumps(messages)) / 1000:.0f} KB"
            latencies, cpu = defaultdict(list), Counter()
            for _ in range(rounds):
                for case, (link, model) in cases.items():
                    body = json.dumps({"model": model, "messages": messages, "max_tokens": 50}).encode()
                    before = sum(server.cpu_times()[:2])
                    for _ in range(100):
                        began = time.perf_counter()
                        link.request("POST", "/v1/chat/completions", body)
                        response = link.getresponse()
                        answer = response.read()
                        latencies[case].append(time.perf_counter() - began)
                        assert response.status == 200, answer
                    cpu[case] += sum(server.cpu_times()[:2]) - before
            base = median(latencies.pop("direct"))
            healthy = median(latencies["healthy"]) - base
            for case, times in latencies.items():
                added = median(times) - base * (not case.endswith("4"))  # tier 4 calls no provider
                print(
                    f"{size:6} {case:22} adds {added * 1000:.2f} ms ({added / healthy:.2f}×), "
                    f"{cpu[case] / len(times) * 1000:.2f} ms of CPU ({cpu[case] / cpu['healthy']:.2f}×)"
                )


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
        primary.script = scripts["answers 503"]
        overhead(primary.url, backup.url, max(requests // 100, 1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--requests", type=int, default=1000)
    main(parser.parse_args().requests)
