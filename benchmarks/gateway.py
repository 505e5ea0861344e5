"""CPU per request of Rienda, smg and LiteLLM, side by side, against a provider that answers at once.

python benchmarks/gateway.py --smg ENV/bin/smg --litellm ENV/bin/litellm
"""

import argparse
import asyncio
import random
import statistics
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import contenders
import uvloop
from contenders import Server, started
from workloads import WORKLOADS

HEADERS = {"content-type": "application/json", "authorization": f"Bearer {contenders.KEY}"}
SLOW_CLIENTS = {"litellm": 2}  # it would take many minutes over as many requests as the others


def profiles(provider: str) -> dict[str, dict]:
    return {
        "no-masking": {"pii": {"enabled": False}},
        "no-names": {"pii": {"entities": {"PERSON": False}}},
        "defaults": {},
        "tracing": {"telemetry": {"otlp_endpoint": f"{provider}/v1/traces"}},
        "content": {"record": "content", "telemetry": {"otlp_endpoint": f"{provider}/v1/traces"}},
    }


async def cpu_ms(server: Server, workload: str, clients: int, seed: int, requests: int) -> float:
    async with aiohttp.ClientSession(headers=HEADERS) as session:

        async def post(body: bytes) -> bytes:
            async with session.post(f"{server.url}/v1/chat/completions", data=body) as response:
                answer = await response.read()
                assert response.status == 200, answer
                return answer

        before = server.cpu_s()
        client = WORKLOADS[workload][0]
        await asyncio.gather(*(client(post, random.Random(f"{workload} {seed} {n}"), requests) for n in range(clients)))
        await asyncio.sleep(1.2)  # work that is put off, such as exporting, counts too
        return (server.cpu_s() - before) * 1000 / (clients * requests)


async def measure(servers: dict[str, Server], options: argparse.Namespace) -> dict[str, dict[str, float]]:
    """The contenders take turns within each round, so that a change in the machine's speed touches them all."""
    rounds: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for workload in options.workloads:
        requests = WORKLOADS[workload][1]
        for server in servers.values():
            await cpu_ms(server, workload, 2, -1, min(requests, 20))
        for seed in range(options.rounds):
            for name, server in servers.items():
                clients = (
                    min(SLOW_CLIENTS.get(name, options.clients), options.clients)
                    if workload != "paced"
                    else options.clients
                )
                rounds[name][workload].append(await cpu_ms(server, workload, clients, seed, requests))
    return {
        name: {workload: statistics.median(each) for workload, each in found.items()} for name, found in rounds.items()
    }


def report(servers: dict[str, Server], figures: dict[str, dict[str, float]], workloads: list[str]) -> None:
    print("| CPU ms a request | " + " | ".join(workloads) + " | resident MB | start s |")
    print("| ---" * (len(workloads) + 3) + " |")
    for name, server in servers.items():
        cells = [f"{figures[name][workload]:.3g}" for workload in workloads]
        print(f"| {name} | {' | '.join(cells)} | {server.resident_mb():.0f} | {server.start_s:.2f} |")
    for peer in {"smg", "litellm"} & servers.keys():
        for name in [name for name in servers if name.startswith("rienda")]:
            ratios = ", ".join(f"{each} {figures[peer][each] / figures[name][each]:.2f}" for each in workloads)
            print(f"{peer} ÷ {name}: {ratios}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--smg", help="the smg program")
    parser.add_argument("--litellm", help="the litellm program")
    parser.add_argument("--profiles", nargs="+", choices=list(profiles("")), default=list(profiles("")))
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder, servers = Path(scratch), {}
        provider = stack.enter_context(started(contenders.instant_provider(), folder)).url
        for name in options.profiles:
            command = contenders.rienda(folder, name, provider, **profiles(provider)[name])
            servers[f"rienda, {name}"] = stack.enter_context(started(command, folder))
        if options.smg:
            servers["smg"] = stack.enter_context(started(contenders.smg(options.smg, provider), folder, "/readiness"))
        if options.litellm:
            command = contenders.litellm(options.litellm, folder, provider)
            servers["litellm"] = stack.enter_context(started(command, folder, "/health/liveliness"))
        report(servers, uvloop.run(measure(servers, options)), options.workloads)


if __name__ == "__main__":
    main()
