"""CPU per request with the state on Redis, beside the embedded default, and the load that a request puts on Redis.

python benchmarks/replicas.py    (redis-server must be on PATH)
"""

import argparse
import asyncio
import itertools
import random
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import aiohttp
import contenders
import redis
import uvloop
from contenders import Server, started
from gateway import HEADERS
from workloads import WORKLOADS

FIGURES = {
    "gateway": "gateway CPU ms",
    "ratio": "÷ embedded",
    "redis": "Redis CPU ms",
    "both": "both ÷ embedded",
    "trips": "round trips",
    "carries": "one Redis core, requests/s",
    "bytes": "Redis bytes kept",
}


@contextmanager
def redis_server(folder: Path, fsync: str) -> Iterator[tuple[str, redis.Redis]]:
    port = contenders.free_port()
    options = f"--bind 127.0.0.1 --port {port} --appendonly yes --appendfsync {fsync}".split()
    with subprocess.Popen(["redis-server", *options, "--save", ""], cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            client = redis.Redis("127.0.0.1", port)
            for _ in range(100):
                with suppress(redis.RedisError):
                    if client.ping():
                        break
                time.sleep(0.1)
            yield f"redis://127.0.0.1:{port}", client
        finally:
            server.terminate()


def counters(replicas: list[Server], client: redis.Redis) -> dict[str, float]:
    info = client.info("everything")
    return {
        "gateway": sum(replica.cpu_s() for replica in replicas) * 1000,
        "redis": (info["used_cpu_sys"] + info["used_cpu_user"]) * 1000,
        "trips": info["total_reads_processed"],  # under load, one serves several requests
        "bytes": info["used_memory"],
    }


async def one_round(replicas: list[Server], client: redis.Redis, workload: str, clients: int, seed: int) -> dict:
    """Each client takes the replicas in turn, as behind a balancer that knows nothing of runs."""
    work, requests = WORKLOADS[workload]
    async with aiohttp.ClientSession(headers=HEADERS) as session:

        async def one_client(number: int) -> None:
            turns = itertools.cycle(replicas)

            async def post(body: bytes) -> bytes:
                async with session.post(f"{next(turns).url}/v1/chat/completions", data=body) as response:
                    answer = await response.read()
                    assert response.status == 200, answer
                    return answer

            await work(post, random.Random(f"{workload} {seed} {number}"), requests)

        before = counters(replicas, client)
        await asyncio.gather(*map(one_client, range(clients)))
        await asyncio.sleep(1.2)  # work that is put off counts too
        return {name: (now - before[name]) / (clients * requests) for name, now in counters(replicas, client).items()}


async def measure(fleets: dict[str, list[Server]], client: redis.Redis, options: argparse.Namespace) -> None:
    print(f"| a request | {' | '.join(FIGURES.values())} |\n{'| ---' * (len(FIGURES) + 1)} |")
    for workload in options.workloads:
        rounds = defaultdict(list)
        for seed in range(-1, options.rounds):  # the first warms them up
            for name, replicas in fleets.items():
                rounds[name].append(
                    await one_round(replicas, client, workload, options.clients if seed >= 0 else 1, seed)
                )
        medians = {
            name: {figure: statistics.median(each[figure] for each in found[1:]) for figure in found[0]}
            for name, found in rounds.items()
        }
        embedded = medians["embedded"]["gateway"]
        for name in ("embedded", "embedded, two in turn"):
            own = medians.pop(name)["gateway"]
            print(f"| {workload}, {name} | {own:.2f} | {own / embedded:.2f} |{' |' * (len(FIGURES) - 2)}")
        for name, row in medians.items():
            row |= {"ratio": row["gateway"] / embedded, "both": (row["gateway"] + row["redis"]) / embedded}
            row["carries"] = 1000 / row["redis"]
            cells = [f"{row[each]:,.0f}" if each in ("carries", "bytes") else f"{row[each]:.2f}" for each in FIGURES]
            print(f"| {workload}, {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=["small", "agent", "stream"])
    parser.add_argument("--fsync", choices=["always", "everysec"], default="always")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder = Path(scratch)
        url, client = stack.enter_context(redis_server(folder, options.fsync))
        provider = stack.enter_context(started(contenders.instant_provider(), folder)).url

        def start(name: str, **stores: str) -> Server:
            command = contenders.rienda(folder, name, provider, pii={"entities": {"PERSON": False}}, stores=stores)
            return stack.enter_context(started(command, folder))

        replicas = [start(f"replica{number}", state=url) for number in range(2)]
        embedded = [start("embedded") for _ in range(2)]  # on one data folder, to show what a second process costs
        fleets = {"embedded": embedded[:1], "embedded, two in turn": embedded}
        fleets |= {"one replica": replicas[:1], "two replicas in turn": replicas}
        uvloop.run(measure(fleets, client, options))


if __name__ == "__main__":
    main()
