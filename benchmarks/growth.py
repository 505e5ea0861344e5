"""What ten times the history, the runs and the keys cost, in a gateway's CPU time and memory: growth.py."""

import asyncio
import random
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx2
from contenders import Server, instant_provider, rienda, started

from rienda.core.call import Caller
from rienda.core.ledger import Settlement
from rienda.core.receipt import Receipt
from rienda.core.run import Checkpoint
from rienda.policy import load_policy
from rienda.services import Services
from rienda.store.keys import Key

USUAL = {"messages": 100, "runs": 5000, "keys": 100}
CALLS = 200
UNSEEN_MESSAGES = 10_000  # in all, at either size, so that the clock's ticks weigh the same

chance = random.Random(1)
http = httpx2.Client(trust_env=False, timeout=120)


async def fill(config: str, runs: int, keys: int) -> list[str]:
    async with Services(load_policy(config)) as services:
        tokens = await asyncio.gather(*[services.keys.create(Key(f"key{number}", 0)) for number in range(keys)])

        def past_run(number: int) -> Settlement:
            ref = services.run_ref(Caller(f"key{number % keys}"))
            receipt = Receipt(f"rcpt{number}", services.now(), ref.id, "model", "ok", key=ref.owner, model="m", cost=9)
            return Settlement(ref, receipt, False, anchors=[chance.getrandbits(63)], checkpoint=Checkpoint(ref.id))

        for start in range(0, runs, 500):
            await asyncio.gather(*[services.ledger.settle(past_run(start + each)) for each in range(500)])
        return tokens


def message(number: int) -> dict:
    text = f"Step {chance.randbytes(6).hex()}: " + "the parcel left the depot and is on its way. " * 20
    return {"role": ("user", "assistant")[number % 2], "content": text}


def cpu_ms(gateway: Server, calls: list[tuple[str, list[dict]]]) -> float:
    before = gateway.cpu_s()
    for token, messages in calls:
        body = {"model": "m", "messages": messages, "max_tokens": 50}
        http.post(f"{gateway.url}/v1/chat/completions", json=body, headers={"x-rienda-key": token}).raise_for_status()
    return (gateway.cpu_s() - before) * 1000 / len(calls)


@contextmanager
def gateway_with(folder: Path, provider: str, runs: int, keys: int) -> Iterator[tuple[Server, list[str]]]:
    command = rienda(folder, f"of{runs}", provider)
    tokens = asyncio.run(fill(command[5], runs, keys))
    with started(command, folder) as gateway:
        cpu_ms(gateway, [(tokens[0], [message(0)]) for _ in range(20)])
        while True:  # until it has rolled up the old receipts
            before = gateway.cpu_s()
            http.get(f"{gateway.url}/metrics").raise_for_status()
            if gateway.cpu_s() - before < 0.02:
                break
        yield gateway, tokens


def measure(folder: Path, provider: str, times: int) -> dict[str, float]:
    messages, runs, keys = (times * usual for usual in USUAL.values())
    with gateway_with(folder, provider, runs, keys) as (gateway, tokens):
        figures = {"a short call, ms": cpu_ms(gateway, [(chance.choice(tokens), [message(0)]) for _ in range(CALLS)])}
        figures["memory after those, MB"] = gateway.resident_mb()
        histories = [[message(number) for number in range(messages)] for _ in range(UNSEEN_MESSAGES // messages)]
        figures["a history never seen, ms"] = cpu_ms(gateway, [(tokens[0], [*each, message(0)]) for each in histories])
        turns = [(tokens[0], [*histories[0], message(0)]) for _ in range(CALLS // 2)]
        figures["a new turn after it, ms"] = cpu_ms(gateway, turns)
        figures["memory after all, MB"] = gateway.resident_mb()
    return figures


def main() -> None:
    with tempfile.TemporaryDirectory() as name, started(instant_provider(), Path(name)) as provider:
        usual, tenfold = (measure(Path(name), provider.url, times) for times in (1, 10))
    print(f"Usual is {USUAL}.\n{'':<26}{'usual':>9}{'tenfold':>9}{'ratio':>7}")
    for label in usual:
        print(f"{label:<26}{usual[label]:9.1f}{tenfold[label]:9.1f}{tenfold[label] / usual[label]:7.1f}")


if __name__ == "__main__":
    main()
