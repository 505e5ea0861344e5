"""Vectors that are searched within a scope: one interface, and three back ends that are imported only when used."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

from rienda.core.errors import Refusal
from rienda.core.extras import require
from rienda.policy import Policy

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Floats: TypeAlias = "NDArray[np.float32]"

LOCAL_QDRANT = "qdrant+local:"


class Match(NamedTuple):
    id: int
    cosine: float


class Labels(NamedTuple):
    """What an entry's scope and level are called, where a back end shows them."""

    scope: str = "scope"
    level: str = "level"


class Vectors(Protocol):
    """One collection of unit vectors. A change is seen by every process at its next search."""

    async def add(self, ids: Sequence[int], vectors: Floats, scope: str, level: int = 0) -> None:
        """Ids are from 0 to 2**63 - 1. An entry with the same id is replaced, whatever its scope."""

    async def search(self, vector: Floats, k: int, scope: str, level: int = 0) -> list[Match]:
        """The nearest `k`, best first, among the entries of this scope whose level is at most `level`."""

    async def load(self) -> None:
        """Does now what the first `search` would have to."""

    async def remove(self, ids: Sequence[int]) -> None:
        """An unknown id is passed over."""

    async def clear(self) -> None: ...

    async def close(self) -> None: ...


def check(policy: Policy) -> None:
    url = policy.stores.vectors or ""
    if url.startswith("redis"):
        require("redis", "redis")
    elif url.startswith("qdrant"):
        require("qdrant", "qdrant_client")


def open_vectors(policy: Policy, name: str, labels: Labels) -> Vectors:
    """The collection of this name, in the back end that `stores.vectors` names."""
    url = policy.stores.vectors
    if url is None:
        from rienda.store.vectors.embedded import EmbeddedVectors

        return EmbeddedVectors(policy.data_path / "vectors" / f"{name}.db")
    if url.startswith("redis"):
        from rienda.store.vectors.redis import RedisVectors

        return RedisVectors(url, name)
    from rienda.store.vectors.qdrant import QdrantVectors

    # Local mode locks its folder, so each collection has its own.
    place: str | Path = policy.path(url.removeprefix(LOCAL_QDRANT)) / name if url.startswith(LOCAL_QDRANT) else url
    return QdrantVectors(place, name, labels)


def unavailable(error: object) -> Refusal:
    message = f"Rienda can't use its vector store: {str(error).rstrip('.') or type(error).__name__}."
    return Refusal(503, "rienda_store_unavailable", message, {"retry-after": "1"})
