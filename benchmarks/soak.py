"""Varied traffic for a long time, to show that a gateway's memory levels off: soak.py [--minutes 30] [--rate 40]."""

import argparse
import asyncio
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp
import uvloop
from contenders import Server, rienda, started

from rienda.testing import Reply, SimulatedProvider
from rienda.wire import WIRES

AGENTS = 16
FLAT_WITHIN = 0.05
PHRASES = "the order was sent late and refund is due el pedido llegó tarde 주문이 늦게 도착했습니다 please check it"
WORDS = PHRASES.split()
NAMES = ("Ana García", "John Smith", "김민수", "Priya Nair")
TOOLS = {
    "chat": {"type": "function", "function": {"name": "look"}},
    "responses": {"type": "function", "name": "look"},
    "messages": {"name": "look"},
}

chance = random.Random(1)


def new_text(words: int) -> str:
    """Never seen before, and with personal data, so that every memo has to keep turning over."""
    body = " ".join(chance.choices(WORDS, k=words))
    return f"{chance.choice(NAMES)} (user{chance.getrandbits(40)}@example.com) says {body} {chance.randbytes(6).hex()}"


def script(received) -> Reply:
    luck = chance.random()
    if luck < 0.02:
        return Reply(status=chance.choice((429, 500, 400)))
    echo = received.last_text[:120] if received.request.items else ""
    tools = [("look", {"for": echo[:60] if "stuck" not in echo else "it"})] if luck < 0.85 else []
    return Reply(echo, tools, chunk_chars=30, cut_after=2 if luck > 0.98 else None, delay=chance.choice((0, 0.08)))


def tool_turn(protocol: str, call, result: str) -> list[dict]:
    if protocol == "chat":
        use = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        return [
            {"role": "assistant", "tool_calls": [use]},
            {"role": "tool", "tool_call_id": call.id, "content": result},
        ]
    if protocol == "responses":
        use = {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
        return [use, {"type": "function_call_output", "call_id": call.id, "output": result}]
    use = {"type": "tool_use", "id": call.id, "name": call.name, "input": json.loads(call.arguments)}
    given = {"type": "tool_result", "tool_use_id": call.id, "content": result}
    return [{"role": "assistant", "content": [use]}, {"role": "user", "content": [given]}]


class Traffic:
    def __init__(self, session: aiohttp.ClientSession, keys: list[str], rate: float) -> None:
        self._session, self._keys, self._rate, self._due = session, keys, rate, time.monotonic()
        self.seen: Counter[str] = Counter()

    async def _send(self, path: str, body: dict | None, headers: dict[str, str]) -> bytes | None:
        self._due = max(self._due + 1 / self._rate, time.monotonic())
        await asyncio.sleep(self._due - time.monotonic())
        try:
            async with (
                asyncio.timeout(0.06 if chance.random() < 0.03 else 60),
                self._session.request("POST" if body else "GET", path, json=body, headers=headers) as response,
            ):
                content = await response.read()
        except TimeoutError:
            self.seen["hung up"] += 1
            return None
        self.seen[str(response.status)] += 1
        return content if response.status == 200 else None

    async def agent(self) -> None:
        while True:
            headers = {"x-rienda-key": chance.choice(self._keys)}
            await self._conversation(headers | chance.choice(({}, {"x-rienda-run": chance.randbytes(8).hex()})))
            question = [{"role": "user", "content": f"What is rule {chance.randrange(2000)}?"}]
            path, body = chance.choice(
                (
                    ("/v1/embeddings", {"model": "m", "input": new_text(30)}),
                    ("/v1/chat/completions", {"model": "cached", "messages": question}),
                    ("/v1/chat/completions", {"model": f"unpriced-{chance.randrange(3)}", "messages": question}),
                    ("/v1/messages", {"model": "m", "messages": 7}),
                    (chance.choice(("/metrics", "/health", "/v1/models", f"/{chance.random()}")), None),
                )
            )
            await self._send(path, body, headers)

    async def _conversation(self, headers: dict[str, str]) -> None:
        wire, stuck = WIRES[chance.choice(("/chat/completions", "/responses", "/messages"))], chance.random() < 0.1
        history = [{"role": "system" if wire.name != "messages" else "user", "content": new_text(40)}]
        history.append({"role": "user", "content": new_text(20)})
        body = {"model": "m", "max_tokens": 500, "stream": chance.random() < 0.5, "tools": [TOOLS[wire.name]]}
        for _ in range(chance.choice((1, 3, 12))):
            content = await self._send(f"/v1{wire.path}", body | {wire.items_field: history}, headers)
            if not content or b'"error"' in content:
                return
            if body["stream"]:
                (reader := wire.reader(wire.parse(b'{"model": "m", "messages": [], "input": []}'), True)).feed(content)
            answer = reader.answer() if body["stream"] else wire.read(content)
            if answer.calls:
                history += tool_turn(wire.name, answer.calls[0], "stuck" if stuck else new_text(60))
            else:
                history += [{"role": "assistant", "content": answer.text}, {"role": "user", "content": new_text(20)}]


async def soak(gateway: Server, provider: SimulatedProvider, keys: list[str], minutes: int, rate: float) -> list[float]:
    memory = []
    async with aiohttp.ClientSession(gateway.url) as session, asyncio.TaskGroup() as group:
        traffic = Traffic(session, keys, rate)
        agents = [group.create_task(traffic.agent()) for _ in range(AGENTS)]
        for minute in range(1, minutes + 1):
            for _ in range(6):
                await asyncio.sleep(10)
                provider.received.clear()
                memory.append(gateway.process.memory_info().rss / 1e6)
            process, total = gateway.process, traffic.seen.total()
            files, threads = process.num_fds(), process.num_threads()
            print(
                f"{minute:>3} min {total:>8,} requests {memory[-1]:6.1f} MB {files:>4} files {threads} threads",
                flush=True,
            )
        for agent in agents:
            agent.cancel()
    print(dict(traffic.seen))
    return memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=30)
    parser.add_argument("--rate", type=float, default=40, help="requests a second")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, SimulatedProvider(script) as provider:
        folder, priced = Path(name), {"price": {"input": 0.15, "output": 0.6}}
        models = {"m": priced | {"fallback": ["cached"]}, "cached": priced | {"cache": "exact"}}
        command = rienda(folder, "soak", provider.url.removesuffix("/v1"), models=models)
        create = [*command[:3], "keys", "create", *command[4:6]]
        limits = {"free": [], "limited": ["--requests-per-minute", "300", "--tokens-per-minute", "1000000"]}
        keys = [subprocess.check_output([*create, key, *own], text=True).strip() for key, own in limits.items()]
        with started(command, folder) as gateway:
            memory = uvloop.run(soak(gateway, provider, [keys[0]] * 6 + keys, options.minutes, options.rate))
        faults = sum(log.read_text().count("Traceback") for log in folder.glob("*.log"))
    third = len(memory) // 3
    middle, last = statistics.mean(memory[third : 2 * third]), statistics.mean(memory[2 * third :])
    print(f"Mean of the middle third: {middle:.1f} MB; of the last: {last:.1f} MB. Exceptions logged: {faults}.")
    sys.exit(last > middle * (1 + FLAT_WITHIN) or faults > 0)


if __name__ == "__main__":
    main()
