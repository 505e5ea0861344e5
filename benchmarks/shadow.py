"""Callers' latency with a shadow candidate that hangs, against the same gateway without one.

    python benchmarks/shadow.py [--requests 4000] [--share 1] [--timeout-ms 120000]

Each client asks the gateways in turn, in a random order, so that all meet the same noise. A second gateway without a
shadow shows how large that noise is. A short timeout keeps the queue moving, which is more work for the gateway.
"""

import argparse
import asyncio
import random
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import quantiles

import aiohttp
from aiohttp import web
from contenders import free_port, instant_provider, rienda, started
from workloads import PROSE, excerpt

CLIENTS = 4
PRICE = {"input": 0.15, "output": 0.6}


async def main(folder: Path, requests: int, share: float, timeout_ms: int) -> None:
    copies = 0

    async def hang(request: web.Request) -> None:
        nonlocal copies
        copies += 1
        await asyncio.Event().wait()

    candidate = web.ServerRunner(web.Server(hang, handler_cancellation=True), shutdown_timeout=0.1)
    await candidate.setup()
    await web.TCPSite(candidate, "127.0.0.1", port := free_port()).start()

    with ExitStack() as stack:
        provider = stack.enter_context(started(instant_provider(), folder))
        providers = {"main": {"base_url": f"{provider.url}/v1"}, "stuck": {"base_url": f"http://127.0.0.1:{port}/v1"}}
        shadow = {"model": "next", "share": share, "timeout_ms": timeout_ms, "daily_cost": 10_000}
        gateways = {}
        for name, more in {"without": {}, "without-again": {}, "hanging": {"shadow": shadow}}.items():
            models = {"m": {"provider": "main", "price": PRICE} | more, "next": {"provider": "stuck", "price": PRICE}}
            command = rienda(folder, name, provider.url, providers=providers, models=models)
            gateways[name] = stack.enter_context(started(command, folder))
        times: dict[str, list[float]] = {name: [] for name in gateways}

        async def client(session: aiohttp.ClientSession, chance: random.Random, count: int) -> None:
            for _ in range(count):
                body = {"model": "m", "messages": [{"role": "user", "content": excerpt(chance, PROSE, 950)}]}
                for name in chance.sample(list(gateways), len(gateways)):
                    began = time.perf_counter()
                    async with session.post(f"{gateways[name].url}/v1/chat/completions", json=body) as response:
                        await response.read()
                    times[name].append((time.perf_counter() - began) * 1000)

        async with aiohttp.ClientSession(raise_for_status=True) as session:
            await client(session, random.Random(-1), 200)
            times = {name: [] for name in gateways}
            before = {name: gateway.cpu_s() for name, gateway in gateways.items()}
            await asyncio.gather(
                *[client(session, random.Random(seed), requests // CLIENTS) for seed in range(CLIENTS)]
            )

        base = quantiles(times["without"], n=100)[98]
        for name, gateway in gateways.items():
            cuts, cpu = quantiles(times[name], n=100), (gateway.cpu_s() - before[name]) / requests * 1000
            print(f"{name:14} p50 {cuts[49]:.2f} ms  p99 {cuts[98]:.2f} ms ({cuts[98] / base:.3f}×)  CPU {cpu:.3f} ms")
        print(f"The candidate was sent {copies} copies.")
    await candidate.cleanup()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=4000)
    parser.add_argument("--share", type=float, default=1)
    parser.add_argument("--timeout-ms", type=int, default=120_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch), options.requests, options.share, options.timeout_ms))
