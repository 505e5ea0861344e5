"""The vectors of one scope and level, in memory.

A large shelf also has a Faiss index of one bit a dimension (RaBitQ). That gives a shortlist, and only the shortlist is
scored exactly. Unlike a graph index, it takes no time to add to, and is ready a moment after a restart.
"""

from collections.abc import Sequence
from functools import cache

import faiss
import numpy as np

from rienda.store.vectors import Floats
from rienda.store.vectors.fixed import ONE, Fixed, cosines

INDEXED_FROM = 1024  # a smaller shelf is scored whole
SHORTLIST = 100
ROWS_AT_ONCE = 4096


@cache
def _rotation(dimensions: int) -> Floats:
    """RaBitQ needs vectors turned at random, so that every bit tells as much. This also undoes the fixed point."""
    random = np.random.default_rng(0).standard_normal((dimensions, dimensions))
    return np.asarray(np.linalg.qr(random).Q / ONE, np.float32)


class Shelf:
    __slots__ = ("_ids", "_index", "_rows", "_searched", "_vectors")

    def __init__(self, dimensions: int) -> None:
        self._rows: dict[int, int] = {}
        self._ids: list[int | None] = []  # by row; a removal leaves a gap until the shelf is packed
        self._vectors: Fixed = np.empty((0, dimensions), np.int16)
        self._index: faiss.Index | None = None
        self._searched = False

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, ids: Sequence[int], vectors: Fixed) -> None:
        if len(self._ids) + len(ids) > len(self._vectors):
            self._pack(len(ids))
        first = len(self._ids)
        self._ids += ids
        self._rows.update(zip(ids, range(first, len(self._ids)), strict=True))
        self._vectors[first : len(self._ids)] = vectors

    def remove(self, id: int) -> None:
        self._ids[self._rows.pop(id)] = None
        if len(self._rows) < len(self._ids) // 2:
            self._pack()

    def nearest(self, vector: Floats, k: int) -> list[tuple[float, int]]:
        """(cosine, id) of the best `k`, in no order."""
        wanted = SHORTLIST * max(384 // len(vector), 1) + 2 * k  # fewer bits tell less
        # A command searches only once, and scoring every vector is quicker than indexing them.
        worth_it = len(self) >= wanted and (self._searched or self._index is not None)
        self._searched = True
        index = self.index() if worth_it else None
        rows = self._shortlist(index, vector, wanted) if index else [*self._rows.values()]
        parts = (rows[start : start + ROWS_AT_ONCE] for start in range(0, len(rows), ROWS_AT_ONCE))
        scores = np.concatenate([cosines(self._vectors.take(part, axis=0), vector) for part in parts])
        best = np.argpartition(-scores, min(k, len(rows)) - 1)[:k]
        pairs = zip(best.tolist(), scores[best].tolist(), strict=True)
        return [(score, id) for n, score in pairs if (id := self._ids[rows[n]]) is not None]

    def index(self) -> faiss.Index | None:
        """Brings the index up to date. A small shelf has none."""
        if len(self) < INDEXED_FROM:
            return None
        used = self._vectors[: len(self._ids)]
        rotation = _rotation(used.shape[1])
        if self._index is None:
            self._index = faiss.IndexRaBitQFastScan(used.shape[1], faiss.METRIC_L2)
            self._index.train(used[:: len(used) // ROWS_AT_ONCE + 1] @ rotation)  # finds the centre
        for start in range(self._index.ntotal, len(used), ROWS_AT_ONCE):
            self._index.add(used[start : start + ROWS_AT_ONCE] @ rotation)
        return self._index

    def _shortlist(self, index: faiss.Index, vector: Floats, wanted: int) -> list[int]:
        ids = self._ids
        query, asked = vector[None] * ONE @ _rotation(len(vector)), wanted * len(ids) // len(self)
        while True:
            rows = [row for row in index.search(query, asked)[1][0].tolist() if row >= 0]
            if len(self) < len(ids):  # with no gaps, this would only fetch each id from far away in memory
                rows = [row for row in rows if ids[row] is not None]
            if len(rows) >= wanted * 3 // 4 or asked >= len(ids):
                return rows
            asked *= 2  # the gaps are all near this query

    def _pack(self, coming: int = 0) -> None:
        """Closes the gaps, and leaves room to grow. The index is made again, around the vectors' present centre."""
        old, count = self._vectors, len(self)
        self._vectors, self._index = np.empty(((count + coming) * 3 // 2, old.shape[1]), np.int16), None
        if count == len(self._ids):
            self._vectors[:count] = old[:count]
        else:
            self._vectors[:count] = old[[*self._rows.values()]]
            self._ids, self._rows = [*self._rows], {id: row for row, id in enumerate(self._rows)}
