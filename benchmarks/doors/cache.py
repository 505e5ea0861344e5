"""The semantic cache, on an engine in this process with every default guard on, beside the embedding alone.

Embedding 100,000 questions would take long. So all but the ones asked are the start of one real sentence and the end of
another, and their vectors are a mix of those two.
"""

import asyncio
import itertools
from contextlib import AsyncExitStack
from unittest.mock import AsyncMock, patch

import msgspec
import numpy as np

from doors import Bench, Side, case
from doors.gateway import models
from doors.inputs import SENTENCES, embedding, request, user
from rienda.assembly import open_engine
from rienda.cache.evidence import reading_of
from rienda.cache.semantic import Semantic
from rienda.core.call import Caller
from rienda.core.outlet import Collector
from rienda.models.embedder import LocalEmbedder
from rienda.policy import load_policy
from rienda.services import Services
from rienda.store.cache import CacheStore
from rienda.store.vectors.embedded import EmbeddedVectors
from rienda.wire import CHAT

ENTRIES = {"100 entries": 0, "100,000 entries": 100_000}
ASKED, MIXED, BATCH = SENTENCES[::5][:100], SENTENCES[1::2][:300], 1000


async def is_hit(services: Services, text: str) -> bool:
    body = msgspec.json.encode(request("chat", [user(text)]))
    await services.engine.handle(CHAT, body, Caller(), response := Collector())
    return response.headers["x-rienda-cache"] == "hit"


async def add_mixtures(services: Services, real: np.ndarray, count: int) -> None:
    with patch.object(EmbeddedVectors, "add", autospec=True) as add:
        await is_hit(services, "Which scope is this?")
    collection, (stored,), _, scope = add.call_args.args
    chance, store = np.random.default_rng(0), CacheStore(services.database)
    usual = await store.get(stored, 0)
    for start in range(1, count, BATCH):
        ids, (first, second) = range(start, start + BATCH), chance.integers(len(MIXED), size=(2, BATCH))
        vectors = real[first] + real[second] + chance.normal(0, 0.02, (BATCH, real.shape[1])).astype(np.float32)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        questions = [f"{MIXED[a][:30]} {MIXED[b][-30:]}" for a, b in zip(first, second, strict=True)]
        entries = [
            msgspec.structs.replace(usual, id=id, family=id % 5000, question=text, wording=id, vector=vector.tobytes())
            for id, text, vector in zip(ids, questions, vectors, strict=True)
        ]
        await asyncio.gather(*(store.put(entry, 10**9, 10**12) for entry in entries))
        await collection.add(ids, vectors, scope)


async def filled(bench: Bench, stack: AsyncExitStack, mixtures: int) -> tuple[Services, list[str]]:
    """An engine, and rewordings of what it has stored."""
    cache = {"audit_share": 0, "max_entries": 10**9}
    config = bench.config(**models(cache="semantic"), cache=cache, data_dir=f"cache-{mixtures}")
    services = await stack.enter_async_context(open_engine(load_policy(config)))
    if mixtures:
        await add_mixtures(services, bench.keep("embedder", LocalEmbedder.load).embed(MIXED), mixtures)
    for text in ASKED:
        await is_hit(services, text)
    await asyncio.sleep(1)  # for the work that follows a miss
    with patch.object(Semantic, "_same_words", AsyncMock(return_value=None)):
        return services, [f"Hello! {text}" for text in ASKED if await is_hit(services, f"Hello! {text}")]


def hits(bench: Bench, mixtures: int) -> tuple[Side, Side]:
    stack = AsyncExitStack()
    bench.stack.callback(lambda: bench.run(stack.aclose()))
    services, texts = bench.keep(("cache", mixtures), lambda: bench.run(filled(bench, stack, mixtures)))
    asked = itertools.cycle(texts)

    async def ten() -> int:
        for text in itertools.islice(asked, 10):
            reading_of.cache_clear()
            assert await is_hit(services, text)
        return 10

    return Side(lambda: bench.run(ten())), embedding(bench, lambda chance: chance.choice(texts))


@case("engine", "semantic cache, a hit with the same main words", ENTRIES, aim=1.5)
def same_words(bench, given):
    return hits(bench, given)


@case("engine", "semantic cache, a hit by search", ENTRIES, aim=1.5)
def by_search(bench, given):
    """A learnt hit has other words than the stored question, so it never takes the shortcut."""
    ours, baseline = hits(bench, given)

    async def no_shortcut(*arguments):
        return None

    return Side(patch.object(Semantic, "_same_words", no_shortcut)(ours.work)), baseline
