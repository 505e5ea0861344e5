"""How many calls the semantic cache saves on streams of real questions, and how many of its hits are wrong.

    python benchmarks/cache_quality.py streams FILE... [--reworded PAIRS...] [--shuffle SEED]
    python benchmarks/cache_quality.py cold PAIRS...

A stream is gzipped JSON Lines of {text, group, lang}; one group has one answer. PAIRS are {a, b, same, lang}.

By default a group's answers are the same 20 words, with a greeting and an ending that vary. With --reworded they are
four sentences from the pairs that mean the same, each in either of its wordings. `cold` asks each pair's `a`, then its
`b`, of a cache that has learnt nothing.
"""

import argparse
import asyncio
import gzip
import json
import random
import tempfile
from collections import Counter
from contextlib import asynccontextmanager
from pathlib import Path

from rienda.assembly import open_engine
from rienda.cache import upkeep
from rienda.core.call import Caller
from rienda.core.outlet import Collector
from rienda.policy import load_policy
from rienda.testing import Reply, SimulatedProvider
from rienda.wire import WIRES


def rows_of(path):
    return [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]


@asynccontextmanager
async def cached_engine(provider, **settings):
    settings |= provider.settings() | {"key_budget": {"daily_cost": 10_000}}
    settings["models"]["m"]["cache"] = "semantic"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rienda.yaml").write_text(json.dumps(settings))
        async with open_engine(load_policy(Path(folder, "rienda.yaml"))) as services:
            yield services


async def ask(services, text, **fields):
    """The answer, and whether it was a hit."""
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}], **fields}).encode()
    answer = await services.engine.handle(WIRES["/chat/completions"], body, Caller(), response := Collector())
    return answer.text, response.headers["x-rienda-cache"] == "hit"


async def judged():
    """Waits until the last answer has been compared, as the time that a real model takes would let it be."""
    await asyncio.gather(*(task for task in asyncio.all_tasks() if task.get_coro().__name__ == "_take_turn"))


def writer(rows, pairs):
    """From a group to one of its answers."""
    chance = random.Random(0)
    words = sorted({word for row in rows for word in row["text"].split() if word.isalpha()})
    sentences = [(pair["a"], pair["b"]) for pair in pairs if pair["same"] and pair["lang"] == rows[0]["lang"]]

    def write(group):
        if sentences:
            return " ".join(chance.choice(wordings) for wordings in random.Random(group).sample(sentences, 4))
        core = " ".join(random.Random(group).sample(words, 20))
        return chance.choice(["", "Of course! ", "Here you go: "]) + core + chance.choice([".", ". Have a nice day."])

    return write


async def stream(path, pairs, seed):
    rows = rows_of(path)
    if seed:
        random.Random(seed).shuffle(rows)
    groups, write = {row["text"]: row["group"] for row in reversed(rows)}, writer(rows, pairs)
    authors, hits, wrong = {}, 0, 0

    def script(received):
        authors[answer := write(group)] = group
        return Reply(answer)

    with SimulatedProvider(script) as provider:
        # The borrowed sentences are full of names, and an answer with personal data of its own is not stored.
        async with cached_engine(provider, pii={"enabled": not pairs}) as services:
            for row in rows:
                group = groups[row["text"]]
                answer, hit = await ask(services, row["text"])
                await judged()
                hits, wrong = hits + hit, wrong + (authors[answer] != group)
            (figures,) = await upkeep.figures(services)
    print(
        f"{path.name}: {hits / len(rows):.1%} saved; {wrong} of {hits} hits wrong ({wrong / (hits or 1):.1%}); "
        f"{figures.wrong} of {figures.audits} audits wrong"
    )


async def cold(path):
    asked, hits = Counter(), Counter()
    with SimulatedProvider() as provider:
        async with cached_engine(provider, cache={"audit_share": 0}) as services:
            for seed, pair in enumerate(row for row in rows_of(path) if row["a"] != row["b"]):
                await ask(services, pair["a"], seed=seed)  # a parameter of its own keeps each pair apart
                asked[pair["same"]] += 1
                hits[pair["same"]] += (await ask(services, pair["b"], seed=seed))[1]
    print(f"{path.name}: {hits[False]} of {asked[False]} look-alikes hit, {hits[True]} of {asked[True]} rewordings")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["streams", "cold"])
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--reworded", nargs="+", type=Path, default=[])
    parser.add_argument("--shuffle", type=int, default=0)
    options = parser.parse_args()
    pairs = [pair for path in options.reworded for pair in rows_of(path)]
    for path in options.files:
        asyncio.run(cold(path) if options.measure == "cold" else stream(path, pairs, options.shuffle))


if __name__ == "__main__":
    main()
