"""The CPU time of a semantic hit among 100,000 entries of one scope, beside that of the embedding alone.

    python benchmarks/cache_speed.py STREAM [--entries 100000]

STREAM is gzipped JSON Lines with a `text` field. Some of its questions are stored for real, and then asked again with
a greeting. Embedding all the other entries would take long, so each is the start of one real question and the end of
another, and its vector is a mix of theirs. Times are of the whole process, with every default guard on.
"""

import argparse
import asyncio
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from statistics import mean
from unittest.mock import patch

import numpy as np
from cache_quality import ask, cached_engine, rows_of

from rienda.cache.evidence import reading_of
from rienda.cache.semantic import Semantic
from rienda.models.embedder import LocalEmbedder
from rienda.store.cache import CacheStore, Entry
from rienda.store.vectors.embedded import EmbeddedVectors
from rienda.testing import SimulatedProvider

QUESTIONS, ASKED, BATCH = 1000, 300, 1000


async def fill(services, model, texts, count):
    """Adds entries to the scope of the first question."""
    scopes, add = [], EmbeddedVectors.add

    async def note_scope(self, ids, vectors, scope):
        scopes.append((self, scope))

    EmbeddedVectors.add = note_scope
    await ask(services, "Which scope is this?")
    EmbeddedVectors.add = add
    ((collection, scope),) = scopes
    real, chance, store, now = model.embed(texts), np.random.default_rng(0), CacheStore(services.database), time.time()
    for start in range(0, count, BATCH):
        first, second = chance.integers(len(texts), size=(2, BATCH))
        vectors = real[first] + real[second] + chance.normal(0, 0.02, (BATCH, real.shape[1])).astype(np.float32)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        ids = range(start + 1, start + BATCH + 1)
        questions = [f"{texts[a][:30]} {texts[b][-30:]}" for a, b in zip(first, second, strict=True)]
        entries = [
            Entry(
                id,
                b"",
                "m",
                "",
                "",
                now,
                now,
                2000,
                id % 5000,
                question,
                id,
                vector.tobytes(),
                0,
                "",
                "An answer. " * 40,
            )
            for id, question, vector in zip(ids, questions, vectors, strict=True)
        ]
        await asyncio.gather(*(store.put(entry, 10**9, 10**12) for entry in entries))
        await collection.add(ids, vectors, scope)


@contextmanager
def timed(took, name):
    reading_of.cache_clear()
    started = time.process_time()
    yield
    took[name] = time.process_time() - started


async def no_shortcut(*arguments):
    return None


async def measure(texts, entries):
    model, spent, search, searches = LocalEmbedder.load(), defaultdict(list), Semantic.search, []

    async def timed_search(*arguments):
        started = time.process_time()
        found = await search(*arguments)
        searches.append(time.process_time() - started)
        return found

    Semantic.search = timed_search
    with SimulatedProvider() as provider:
        async with cached_engine(provider, cache={"audit_share": 0, "max_entries": 10**9}) as services:
            await fill(services, model, texts, entries)
            stored = [text for text in texts[:ASKED] if not (await ask(services, text))[1]]
            await asyncio.sleep(2)  # for the work that follows a miss
            for text in stored:
                reworded, took = f"Hello! {text}", {}
                with timed(took, "embedding"):
                    model.embed([reworded])
                # A learnt hit has other words than the stored question, so it takes this way.
                with patch.object(Semantic, "_same_words", no_shortcut), timed(took, "hit by search"):
                    _, hit = await ask(services, reworded)
                took["its look-up alone"] = searches[-1]
                with timed(took, "hit by the same main words"):
                    await ask(services, f"Hi! {text}")
                with timed(took, "exact hit"):
                    await ask(services, text)
                for name, seconds in took.items() if hit else ():
                    spent[name].append(seconds)
    for name, seconds in spent.items():
        print(f"{name}: {mean(seconds) * 1000:.2f} ms, {mean(seconds) / mean(spent['embedding']):.2f}× the embedding")
    print(f"{len(spent['embedding'])} of {len(stored)} rewordings hit")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stream", type=Path)
    parser.add_argument("--entries", type=int, default=100_000)
    options = parser.parse_args()
    asyncio.run(measure([row["text"] for row in rows_of(options.stream)[:QUESTIONS]], options.entries))
