"""Asks both indexes for candidates, and has the library confirm and score them."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np

from rienda import embedding
from rienda.core.call import Caller
from rienda.core.memo import Memo
from rienda.knowledge import home, ranking
from rienda.knowledge.keywords import Hits, Keywords
from rienda.knowledge.library import Holdings, Label, Library, Stored, faults
from rienda.knowledge.passages import MAX_WINDOWS
from rienda.knowledge.results import Result
from rienda.knowledge.setup import library_path
from rienda.knowledge.terms import terms
from rienda.services import Services
from rienda.store.vectors import Floats

CANDIDATES = 30  # from each index, and two more for each result that is wanted
# Among many passages, the best blend may lie further down the keywords' list.
PASSAGES_A_CANDIDATE, MOST_EXTRA = 2000, 100

log = logging.getLogger("rienda")


class Finder:
    def __init__(self, services: Services) -> None:
        self._path, self._home = library_path(services.policy), home.configured(services)
        self._embedder, self._vectors = services.shared(embedding.embedder), services.shared(home.vectors)
        self._thread = ThreadPoolExecutor(1, "rienda-knowledge")
        self._version: int | None = None
        self._holdings: Memo[Label, Holdings] = Memo(10_000)
        services.closing.callback(self._close)

    async def load(self) -> None:
        await asyncio.gather(self._embedder.load(), self._vectors.load())

    async def find(self, caller: Caller, query: str, limit: int) -> tuple[list[Result], float]:
        """The results, and the best cosine of any passage that the caller may read."""
        assert caller.clearance is not None
        reader, wanted = Label.of(caller.department, caller.clearance), CANDIDATES + 2 * limit
        (vector,) = await self._embedder.embed([query], caller)
        near = {match.id // MAX_WINDOWS for match in await self._vectors.search(vector, wanted, *reader)}

        def work() -> tuple[list[Result], float]:
            with self._library.transaction("deferred"):
                readable = self._readable(reader)
                extra = min(readable.passages // PASSAGES_A_CANDIDATE, MOST_EXTRA)
                hits = self._keywords.search(terms(query), readable, wanted + extra)
                # The indexes filter too, but only the library knows of a label that changed a moment ago.
                passages = self._library.stored(sorted(near.union(hits.passages)), reader)
                if passages and not near:
                    log.warning("The vector store has lost the documents' vectors. Run `rienda knowledge reindex`.")
                return self._rank(passages, vector, hits, readable, limit) if passages else ([], 0.0)

        with faults(self._path):
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    @cached_property
    def _library(self) -> Library:
        return Library(self._path, mapped=True)

    @cached_property
    def _keywords(self) -> Keywords:
        return Keywords(self._path.with_name("keywords"))

    def _readable(self, reader: Label) -> Holdings:
        if (version := self._library.version()) != self._version:
            home.confirm(self._library, self._home)
            self._keywords.reload()
            self._version, self._holdings = version, Memo(10_000)
        return self._holdings.get(reader) or self._holdings.put(reader, self._library.holdings(reader))

    def _rank(
        self, passages: list[Stored], vector: Floats, hits: Hits, readable: Holdings, limit: int
    ) -> tuple[list[Result], float]:
        cosines = ranking.best_cosines(passages, vector)
        scores = ranking.blend(cosines, ranking.keyword_shares(passages, hits, readable))
        best = np.argsort(-scores, kind="stable")[:limit].tolist()
        quotes = self._library.quote([passages[n].id for n in best])
        results = [
            Result(text, source, _shown(scores[n]), _shown(cosines[n]), location, str(passages[n].id))
            for n, (text, source, location) in zip(best, quotes, strict=True)
        ]
        return results, _shown(cosines.max())

    def _close(self) -> None:
        self._thread.shutdown()
        if "_library" in vars(self):
            self._library.close()


def _shown(score: float) -> float:
    return round(min(max(float(score), 0.0), 1.0), 4)
