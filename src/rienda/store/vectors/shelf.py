"""The vectors of one scope and level, in memory.

A large shelf also has a Faiss index of one bit a dimension (RaBitQ). That gives a shortlist, and only the shortlist is
scored exactly. Unlike a graph index, it takes no time to add to, and is ready a moment after a restart.
"""

from functools import cache

import faiss
import numpy as np

from rienda.store.vectors import Floats, Match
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
    __slots__ = ("_ids", "_index", "_rows", "_vectors")

    def __init__(self, dimensions: int) -> None:
        self._rows: dict[int, int] = {}
        self._ids: list[int | None] = []  # by row; a removal leaves a gap until the shelf is packed
        self._vectors: Fixed = np.empty((1, dimensions), np.int16)
        self._index: faiss.Index | None = None

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, id: int, vector: Fixed) -> None:
        if len(self._ids) == len(self._vectors):
            self._pack()
        row = self._rows[id] = len(self._ids)
        self._ids.append(id)
        self._vectors[row] = vector

    def remove(self, id: int) -> None:
        self._ids[self._rows.pop(id)] = None
        if len(self._rows) < len(self._ids) // 2:
            self._pack()

    def nearest(self, vector: Floats, k: int) -> list[Match]:
        """The best `k`, in no order."""
        wanted = SHORTLIST * max(384 // len(vector), 1) + 2 * k  # fewer bits tell less
        rows = self._shortlist(vector, wanted) if len(self) >= max(INDEXED_FROM, wanted) else [*self._rows.values()]
        scores = cosines(self._vectors[rows], vector)
        best = np.argpartition(-scores, min(k, len(rows)) - 1)[:k]
        pairs = zip(best.tolist(), scores[best].tolist(), strict=True)
        return [Match(id, score) for n, score in pairs if (id := self._ids[rows[n]]) is not None]

    def _shortlist(self, vector: Floats, wanted: int) -> list[int]:
        ids, rotation = self._ids, _rotation(len(vector))
        if self._index is None:
            self._index = faiss.IndexRaBitQFastScan(len(vector), faiss.METRIC_L2)
            self._index.train(self._vectors[: len(ids) : len(ids) // ROWS_AT_ONCE + 1] @ rotation)  # finds the centre
        for start in range(self._index.ntotal, len(ids), ROWS_AT_ONCE):
            self._index.add(self._vectors[start : min(start + ROWS_AT_ONCE, len(ids))] @ rotation)
        query, asked = vector[None] * ONE @ rotation, wanted * len(ids) // len(self)
        while True:
            rows = [row for row in self._index.search(query, asked)[1][0].tolist() if row >= 0 and ids[row] is not None]
            if len(rows) >= wanted * 3 // 4 or asked >= len(ids):
                return rows
            asked *= 2  # the gaps are all near this query

    def _pack(self) -> None:
        """Closes the gaps, and leaves room to grow. The index is made again, around the vectors' present centre."""
        kept = self._vectors[[*self._rows.values()]]
        self._vectors = np.empty((len(kept) * 3 // 2 + 1, kept.shape[1]), np.int16)
        self._vectors[: len(kept)] = kept
        self._ids, self._index = [*self._rows], None
        self._rows = {id: row for row, id in enumerate(self._rows)}
