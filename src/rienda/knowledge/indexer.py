"""Brings the indexes in line with the library. It can be interrupted anywhere: the next run goes on from there."""

from collections.abc import Callable
from itertools import groupby

import numpy as np
from filelock import FileLock, Timeout

from rienda import embedding
from rienda.core.call import Caller
from rienda.core.errors import Refusal, SetupError
from rienda.knowledge import home
from rienda.knowledge.keywords import Keywords
from rienda.knowledge.library import Chore, Label, Library, Stored
from rienda.knowledge.passages import MAX_WINDOWS, windows
from rienda.knowledge.setup import library_path
from rienda.services import Services
from rienda.store.vectors import open_vectors
from rienda.store.vectors.fixed import to_fixed, to_floats

EMBEDDED_AT_ONCE = 64
INDEXED_AT_ONCE = 1024


class Indexer:
    def __init__(self, services: Services, library: Library) -> None:
        self._services, self._library, self._home = services, library, home.configured(services)
        self._path, self._vectors = library_path(services.policy), services.shared(home.vectors)
        self._keywords = Keywords(self._path.with_name("keywords"))
        self._indexing = FileLock(self._path.with_name("indexing.lock"))

    def confirm_home(self) -> None:
        with self._indexing:
            if not self._library.home():
                self._library.move(self._home)
        home.confirm(self._library, self._home)

    async def start_afresh(self) -> None:
        """For another embedder or store, or one that has lost its data."""
        with self._indexing:
            old = self._library.home()
            await self._vectors.clear()  # first, so that a store that can't be reached changes nothing
            self._library.move(self._home)
            self._keywords.update(None, [])
            if old and old.store == self._home.store and old != self._home:
                left = open_vectors(self._services.policy, old.collection, home.LABELS)
                await left.clear()
                await left.close()

    async def embed(self, advance: Callable[[int], None]) -> None:
        """Embeds and indexes every passage that has no vectors yet."""
        embedder, waiting = self._services.shared(embedding.embedder), 0
        with FileLock(self._path.with_name("embedding.lock")):  # or two commands would pay for the same passages
            while batch := self._library.unembedded(EMBEDDED_AT_ONCE):
                parts = [windows(text) for _, text in batch]
                try:
                    vectors = await embedder.embed([window for each in parts for window in each], Caller(), "passage")
                except Refusal as refusal:
                    quotes = self._library.quote([id for id, _ in batch])
                    sources = ", ".join(dict.fromkeys(source for _, source, _ in quotes))
                    raise SetupError(f"{refusal.message} It stopped at {sources}. Add again to go on.") from None
                each_own = np.split(to_fixed(vectors), np.cumsum([len(each) for each in parts[:-1]], dtype=int))
                home.confirm(self._library, self._home)
                self._library.set_vectors(
                    (len(own), own.tobytes(), id) for (id, _), own in zip(batch, each_own, strict=True)
                )
                advance(len(batch))
                if (waiting := waiting + len(batch)) >= INDEXED_AT_ONCE:
                    await self.catch_up()
                    waiting = 0
        await self.catch_up()

    async def catch_up(self) -> None:
        """Does the library's chores, or waits while another process does."""
        while self._library.chores(1):
            try:
                self._indexing.acquire(timeout=0.2)
            except Timeout:
                continue
            try:
                home.confirm(self._library, self._home)
                if chores := self._library.chores(INDEXED_AT_ONCE):
                    await self._do(chores)
            finally:
                self._indexing.release()

    async def _do(self, chores: list[Chore]) -> None:
        present = self._library.stored(chore.passage for chore in chores)
        kept = {passage.id for passage in present}
        if gone := [id for chore in chores if chore.passage not in kept for id in _ids(chore.passage, chore.windows)]:
            await self._vectors.remove(gone)
        for label, group in groupby(sorted(present, key=_label), _label):
            passages = list(group)
            ids = [id for passage in passages for id in _ids(passage.id, passage.windows)]
            fixed = np.frombuffer(b"".join(passage.vectors for passage in passages), np.int16).reshape(len(ids), -1)
            await self._vectors.add(ids, to_floats(fixed), *label)
        self._keywords.update((chore.passage for chore in chores), present)
        self._library.finish(chores[-1])


def _label(passage: Stored) -> Label:
    return Label(passage.department, passage.level)


def _ids(passage: int, count: int) -> range:
    return range(passage * MAX_WINDOWS, passage * MAX_WINDOWS + count)
