"""Unit vectors in 16-bit fixed point: half the size of floats, with an error of 0.00002."""

import numpy as np
from numpy.typing import NDArray

from rienda.store.vectors import Floats

Fixed = NDArray[np.int16]

ONE = 32767


def to_fixed(vectors: Floats) -> Fixed:
    return np.rint(np.clip(vectors, -1, 1) * ONE).astype(np.int16)


def to_floats(vectors: Fixed) -> Floats:
    return np.divide(vectors, ONE, dtype=np.float32)


def cosines(rows: Fixed, vector: Floats) -> Floats:
    # einsum stays on this thread; BLAS would wake a pool that then spins.
    found: Floats = np.minimum(np.einsum("ij,j->i", rows.astype(np.float32), vector / ONE), 1)
    return found
