"""What rendering a prompt file costs, and how soon an edit is live.

python benchmarks/prompts.py
"""

import asyncio
import json
import os
import random
import tempfile
import time
from pathlib import Path
from statistics import median

import aiohttp
from contenders import instant_provider, rienda, started
from workloads import PROSE, excerpt

from rienda import prompt

SYSTEM = PROSE[:1500]
SIZES = {"1 KB": 1000, "60 KB": 60_000}
ROUNDS, REQUESTS, EDITS, OTHER_FILES = 5, 400, 12, 1000


def save(folder: Path, name: str = "support", version: int = 1) -> None:
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": "Q: {{ user_input }}"}]
    text = json.dumps({"name": name, "version": version, "model": "m", "messages": messages})
    (folder / "prompts" / f"{name}.yaml").write_text(text)


def by_name(text: str) -> dict:
    return {"prompt": {"id": "support", "variables": {"user_input": text}}}


def in_full(text: str) -> dict:
    return {
        "model": "m",
        "messages": [{"role": "system", "content": SYSTEM}, {"role": "user", "content": f"Q: {text}"}],
    }


async def main(folder: Path) -> None:
    (folder / "prompts").mkdir()
    save(folder)
    chance = random.Random(1)
    with (
        started(instant_provider(), folder) as provider,
        started(rienda(folder, "rienda-data", provider.url, pii={"enabled": False}), folder) as gateway,
    ):
        async with aiohttp.ClientSession(gateway.url, raise_for_status=True) as session:

            async def post(body: dict) -> str | None:
                async with session.post("/v1/chat/completions", json=body) as response:
                    await response.read()
                    return response.headers.get("x-rienda-prompt")

            await post(by_name("to warm up"))
            for label, size in SIZES.items():
                spent = dict.fromkeys((in_full, by_name), 0.0)
                for make in [*spent] * ROUNDS:
                    before = gateway.cpu_s()
                    for _ in range(REQUESTS):
                        await post(make(excerpt(chance, PROSE, size)))
                    spent[make] += (gateway.cpu_s() - before) / (ROUNDS * REQUESTS) * 1000
                full, named = spent.values()
                print(f"Gateway CPU, {label}: {named:.3f} ms by name, {full:.3f} ms in full ({named / full:.2f}×)")

            version = 1
            for others in (0, OTHER_FILES):
                for number in range(others):
                    save(folder, f"other-{number}")
                await asyncio.sleep(15 if others else 0)
                waits = []
                for _ in range(EDITS):
                    await asyncio.sleep(chance.random())
                    save(folder, version=(version := version + 1))
                    saved = time.monotonic()
                    while await post(by_name("x")) != f"support@{version}":
                        await asyncio.sleep(0.01)
                    waits.append(time.monotonic() - saved)
                print(
                    f"Edit to live, among {others + 1:,} files: median {median(waits):.2f} s, most {max(waits):.2f} s"
                )

    for path in folder.glob("prompts/other-*"):
        path.unlink()
    os.environ["RIENDA_CONFIG"] = str(folder / "rienda-data.yaml")
    prompt("support", user_input="to warm up")
    for label, size in SIZES.items():
        before = time.process_time()
        for _ in range(2000):
            prompt("support", user_input=PROSE[:size])
        print(f"rienda.prompt, {label} variable: {(time.process_time() - before) / 2000 * 1e6:.0f} µs")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
