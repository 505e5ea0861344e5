"""The time that a gateway adds to a small request, at a steady rate.

python benchmarks/latency.py --smg ENV/bin/smg

Requests arrive at random, and none waits for an earlier one's answer. "Added" is a percentile through the gateway, less
the same percentile straight to the provider.
"""

import argparse
import asyncio
import gc
import random
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path
from time import perf_counter

import contenders
import uvloop
from contenders import started
from gateway import HEADERS, profiles
from workloads import question
from yarl import URL

from rienda.providers.http import Address, Client  # the lightest at hand: the load shares the machine

OPENING_S = 0.5  # of each round, while its connections open, is not counted


async def latencies_ms(url: str, rate: int, seconds: float, seed: int) -> list[float]:
    chance, client, address = random.Random(seed), Client(), Address(URL(f"{url}/v1/chat/completions"))
    taken: list[float] = []

    async def ask(body: bytes) -> None:
        began = perf_counter()
        response = await client.post(address, HEADERS, body)
        while await response.read():
            pass
        if began > counted_from:
            taken.append((perf_counter() - began) * 1000)
        response.release()
        assert response.status == 200

    bodies = [question(chance) for _ in range(int(rate * seconds))]
    due = perf_counter()
    counted_from = due + OPENING_S
    async with asyncio.TaskGroup() as asking:
        for body in bodies:
            due += chance.expovariate(rate)
            if (early := due - perf_counter()) > 0:
                await asyncio.sleep(max(early, 0.001))
            asking.create_task(ask(body))
    client.close()
    return taken


async def measure(urls: dict[str, str], options: argparse.Namespace) -> dict[str, tuple[float, float]]:
    """p50 and p99 over all rounds. The contenders take turns, so that a change in the machine touches them all."""
    taken: dict[str, list[float]] = {name: [] for name in urls}
    for seed in range(-1, options.rounds):
        for name, url in urls.items():
            gc.collect()
            found = await latencies_ms(url, options.rate, options.seconds, seed)
            taken[name] += found if seed >= 0 else []
    return {name: (statistics.median(each), statistics.quantiles(each, n=100)[98]) for name, each in taken.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--smg", help="the smg program")
    parser.add_argument("--profiles", nargs="+", choices=list(profiles("")), default=["no-names", "defaults"])
    parser.add_argument("--rate", type=int, default=1000, help="requests a second")
    parser.add_argument("--seconds", type=float, default=4, help="of each round")
    parser.add_argument("--rounds", type=int, default=4)
    options = parser.parse_args()
    gc.disable()  # or the load's own pauses would be counted
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder = Path(scratch)
        provider = stack.enter_context(started(contenders.instant_provider(), folder)).url
        urls = {"direct": provider}
        for name in options.profiles:
            command = contenders.rienda(folder, name, provider, **profiles(provider)[name])
            urls[f"rienda, {name}"] = stack.enter_context(started(command, folder)).url
        if options.smg:
            urls["smg"] = stack.enter_context(started(contenders.smg(options.smg, provider), folder, "/readiness")).url
        figures = uvloop.run(measure(urls, options))
    print("| ms | p50 | p99 | added p50 | added p99 |\n| --- | --- | --- | --- | --- |")
    for name, (p50, p99) in figures.items():
        print(
            f"| {name} | {p50:.2f} | {p99:.2f} | {p50 - figures['direct'][0]:.2f} | {p99 - figures['direct'][1]:.2f} |"
        )


if __name__ == "__main__":
    main()
