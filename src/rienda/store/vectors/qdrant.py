"""Vectors in Qdrant: a collection whose payload holds the scope and the level, both indexed and filtered on."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from qdrant_client import AsyncQdrantClient, models
from qdrant_client.common.client_exceptions import QdrantException
from qdrant_client.http.exceptions import ApiException, UnexpectedResponse

from rienda.store.vectors import Floats, Labels, Match, unavailable

TIMEOUT_S = 30
AT_ONCE = 256
EFFORT = 400  # how many nodes of the graph a search keeps in view


class QdrantVectors:
    def __init__(self, place: str | Path, name: str, labels: Labels) -> None:
        self._place, self._name, self._labels = place, f"rienda-{name}", labels
        self._client: AsyncQdrantClient | None = None
        self._is_server = isinstance(place, str)  # local mode searches exactly, and warns of indexes and search effort
        self._exists = self._is_indexed = False
        self._creating = asyncio.Lock()

    async def add(self, ids: Sequence[int], vectors: Floats, scope: str, level: int = 0) -> None:
        async with self._reaching() as client:
            await self._create(client, vectors.shape[1])
            for start in range(0, len(ids), AT_ONCE):
                part = slice(start, start + AT_ONCE)
                payloads: list[models.Payload | None] = [
                    {self._labels.scope: scope, self._labels.level: level} for _ in ids[part]
                ]
                batch = models.Batch(ids=[*ids[part]], vectors=vectors[part].tolist(), payloads=payloads)
                await client.upsert(self._name, batch, wait=True)

    async def remove(self, ids: Sequence[int]) -> None:
        async with self._reaching() as client:
            if self._exists:
                await client.delete(self._name, models.Filter(must=[models.HasIdCondition(has_id=[*ids])]), wait=True)

    async def clear(self) -> None:
        async with self._reaching() as client:
            if self._exists:  # the collection stays, since other processes know of it
                await client.delete(self._name, models.Filter(), wait=True)

    async def search(self, vector: Floats, k: int, scope: str, level: int = 0) -> list[Match]:
        allowed = models.Filter(
            must=[
                models.FieldCondition(key=self._labels.scope, match=models.MatchValue(value=scope)),
                models.FieldCondition(key=self._labels.level, range=models.Range(lte=level)),
            ]
        )
        effort = models.SearchParams(hnsw_ef=max(EFFORT, 2 * k)) if self._is_server else None
        async with self._reaching() as client:
            if not self._exists:
                return []
            found = await client.query_points(
                self._name, vector.tolist(), query_filter=allowed, search_params=effort, limit=k, with_payload=False
            )
        return [Match(int(point.id), min(point.score, 1.0)) for point in found.points]

    async def load(self) -> None:
        """The server has them ready."""

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    async def _create(self, client: AsyncQdrantClient, dimensions: int) -> None:
        async with self._creating:
            if not self._exists:
                shape = models.VectorParams(size=dimensions, distance=models.Distance.COSINE)
                try:
                    await client.create_collection(self._name, shape)
                except UnexpectedResponse:
                    if not await client.collection_exists(self._name):  # else another process was first
                        raise
                self._exists = True
            if self._is_server and not self._is_indexed:  # before any point, so that the graph is built with them
                tenant = models.KeywordIndexParams(type=models.KeywordIndexType.KEYWORD, is_tenant=True)
                await client.create_payload_index(self._name, self._labels.scope, tenant)
                await client.create_payload_index(self._name, self._labels.level, models.PayloadSchemaType.INTEGER)
                self._is_indexed = True

    @asynccontextmanager
    async def _reaching(self) -> AsyncIterator[AsyncQdrantClient]:
        try:
            client = self._client = self._client or self._connect()
            self._exists = self._exists or await client.collection_exists(self._name)
            yield client
        except (ApiException, QdrantException) as error:
            self._exists = self._is_indexed = False  # someone may have deleted the collection
            raise unavailable(" ".join(str(error).split())) from error

    def _connect(self) -> AsyncQdrantClient:
        if isinstance(self._place, str):
            url, key = self._place.replace("qdrant", "http", 1), os.environ.get("QDRANT_API_KEY")
            return AsyncQdrantClient(url=url, api_key=key, timeout=TIMEOUT_S, check_compatibility=False)
        try:
            return AsyncQdrantClient(path=str(self._place))
        except (RuntimeError, OSError) as error:  # such as another process that has the folder
            raise unavailable(error) from error
