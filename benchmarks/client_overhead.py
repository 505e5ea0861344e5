"""The CPU of a request through `rienda.http_client()`, names off, beside a plain httpx2 client with no guards.

python benchmarks/client_overhead.py
"""

import asyncio
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

import contenders
import httpx2
import workloads

import rienda

ROUNDS = 5
REQUESTS = {"small": 200, "agent": workloads.AGENT_STEPS, "stream": 50}


async def cpu_ms(client, url, workload, seed):
    """Of every thread, for one request."""

    async def post(body):
        sent = client.post(url, content=body)
        response = await sent if isinstance(client, httpx2.AsyncClient) else sent
        return response.raise_for_status().content

    began = time.process_time()
    await getattr(workloads, workload)(post, random.Random(seed), REQUESTS[workload])
    return (time.process_time() - began) / REQUESTS[workload] * 1000


async def main(url):
    pairs = {
        "sync": (httpx2.Client(), rienda.http_client()),
        "async": (httpx2.AsyncClient(), rienda.async_http_client()),
    }
    seeds = iter(range(10**6))  # no text is sent twice, since the guards remember what they have seen
    print(f"{'CPU ms a request':18}{'httpx2':>8}{'Rienda':>8}{'ratio':>7}")
    for kind, clients in pairs.items():
        for workload in REQUESTS:
            rounds = [[await cpu_ms(each, url, workload, next(seeds)) for each in clients] for _ in range(ROUNDS)]
            plain, ours = map(statistics.median, zip(*rounds, strict=True))
            print(f"{f'{kind}, {workload}':18}{plain:8.2f}{ours:8.2f}{ours / plain:7.2f}")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        contenders.started(contenders.instant_provider(), Path(folder), "/health") as provider,
    ):
        contenders.rienda(Path(folder), "rienda", provider.url, pii={"entities": {"PERSON": False}})
        os.environ["RIENDA_CONFIG"] = str(Path(folder, "rienda.yaml"))
        asyncio.run(main(f"{provider.url}/v1/chat/completions"))
