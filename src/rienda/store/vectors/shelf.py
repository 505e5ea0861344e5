"""The vectors of one scope and level, in memory.

A large shelf keeps a short binary code of each vector. Faiss scans the codes for a shortlist, and only that is scored
exactly. Unlike a graph index, this has nothing to rebuild after a removal, and is ready a moment after a restart.
"""

from functools import cache

import faiss
import numpy as np
from numpy.typing import NDArray

from rienda.store.vectors import Floats, Match

Fixed = NDArray[np.int16]

ONE = 32767  # a unit vector's parts fit 16-bit fixed point with an error of 0.00002
CODED_FROM = 1024  # a smaller shelf is scored whole
SHORTLIST = 400
ROWS_AT_ONCE = 4096

_NO_CODES: NDArray[np.uint8] = np.empty((0, 0), np.uint8)


def to_fixed(vectors: Floats) -> Fixed:
    return np.rint(np.clip(vectors, -1, 1) * ONE).astype(np.int16)


@cache
def _planes(dimensions: int) -> Floats:
    """A code says on which side of each plane a vector lies. Planes at right angles repeat each other least."""
    bits = 512 * min(-(-dimensions // 384), 4)
    random = np.random.default_rng(0).standard_normal((max(dimensions, bits), min(dimensions, bits)))
    planes = np.linalg.qr(random).Q.astype(np.float32)
    return np.ascontiguousarray(planes if dimensions >= bits else planes.T)


class Shelf:
    __slots__ = ("_centre", "_coded", "_codes", "_ids", "_rows", "_vectors")

    def __init__(self, dimensions: int) -> None:
        self._ids: list[int] = []
        self._rows: dict[int, int] = {}
        self._vectors: Fixed = np.empty((1, dimensions), np.int16)
        self._codes = _NO_CODES
        self._coded = 0  # the rows before this one have their code
        self._centre: Floats | None = None

    def __len__(self) -> int:
        return len(self._ids)

    def add(self, id: int, vector: Fixed) -> None:
        row = self._rows[id] = len(self._ids)
        if row == len(self._vectors):
            self._resize(row * 3 // 2 + 1)
        self._ids.append(id)
        self._vectors[row] = vector

    def remove(self, id: int) -> None:
        """The last row fills the gap."""
        row, moved = self._rows.pop(id), self._ids.pop()
        last = len(self._ids)
        if row < last:
            self._ids[row], self._rows[moved], self._vectors[row] = moved, row, self._vectors[last]
            if row < self._coded:
                self._codes[row] = self._codes[last] if last < self._coded else self._encode(self._vectors[row])
        self._coded = min(self._coded, last)
        if last < len(self._vectors) // 4:
            self._resize(last * 2 + 1)

    def nearest(self, vector: Floats, k: int) -> list[Match]:
        """The best `k`, in no order."""
        size = len(self._ids)
        wanted = SHORTLIST + 4 * k + size // 200
        rows = self._shortlist(vector, wanted) if size >= max(CODED_FROM, wanted) else np.arange(size)
        # einsum stays on this thread; BLAS would wake a pool that then spins.
        cosines = np.einsum("ij,j->i", self._vectors[rows].astype(np.float32), vector / ONE)
        best = np.argpartition(-cosines, min(k, len(rows)) - 1)[:k]
        pairs = zip(rows[best].tolist(), cosines[best].tolist(), strict=True)
        return [Match(self._ids[row], min(cosine, 1.0)) for row, cosine in pairs]

    def _shortlist(self, vector: Floats, wanted: int) -> NDArray[np.int64]:
        size = len(self._ids)
        if not self._coded:  # texts on one subject crowd together, and planes through their middle part them best
            self._centre = self._vectors[:size].mean(axis=0, dtype=np.float32)
            self._codes = np.empty((len(self._vectors), _planes(len(vector)).shape[1] // 8), np.uint8)
        for start in range(self._coded, size, ROWS_AT_ONCE):
            end = min(start + ROWS_AT_ONCE, size)
            self._codes[start:end] = self._encode(self._vectors[start:end])
        self._coded = size
        _, rows = faiss.knn_hamming(self._encode(vector[None] * ONE), self._codes[:size], wanted, "mc")
        return np.asarray(rows[0])

    def _encode(self, vectors: NDArray[np.int16 | np.float32]) -> NDArray[np.uint8]:
        assert self._centre is not None
        return np.packbits((vectors - self._centre) @ _planes(vectors.shape[-1]) > 0, axis=-1)

    def _resize(self, capacity: int) -> None:
        size, old = len(self._ids), self._vectors
        self._vectors = np.empty((capacity, old.shape[1]), np.int16)
        self._vectors[:size] = old[:size]
        self._codes, self._coded = _NO_CODES, 0  # the centre has moved too
