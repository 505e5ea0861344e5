"""What Qdrant's real client sends for us to a server. A stand-in records it; the searches run in the shared suite."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from rienda.core.errors import Refusal
from tests.vectors.backends import needs


@pytest.mark.filterwarnings("ignore:Api key is used with an insecure connection")
def test_both_labels_are_indexed_before_any_point_and_filtered_on(monkeypatch):
    needs("qdrant_client")
    import numpy as np

    from rienda.knowledge.home import LABELS
    from rienda.store.vectors.qdrant import QdrantVectors

    monkeypatch.setenv("QDRANT_API_KEY", "secret")
    sent, vector = [], np.array([1, 0], np.float32)
    done = {"operation_id": 1, "status": "completed"}
    results = {
        "exists": {"exists": False},
        "rienda-c": True,
        "query": {"points": [{"id": 7, "version": 1, "score": 0.5}]},
    }

    async def record(request):
        assert request.headers["api-key"] == "secret"
        sent.append((last := request.path.rpartition("/")[2], await request.json() if request.can_read_body else None))
        return web.json_response({"result": results.get(last, done), "status": "ok", "time": 0})

    async def use():
        async with RawTestServer(record) as server:
            vectors = QdrantVectors(f"qdrant://127.0.0.1:{server.port}", "c", LABELS)
            await vectors.add([7], vector[None], "hr", 2)
            assert await vectors.search(vector, 5, "hr", 3) == [(7, 0.5)]
        with pytest.raises(Refusal, match="vector store"):
            await vectors.search(vector, 5, "hr", 3)
        await vectors.close()

    asyncio.run(use())
    steps, bodies = zip(*sent, strict=True)
    assert steps == ("exists", "rienda-c", "index", "index", "points", "query")
    assert bodies[1]["vectors"] == {"size": 2, "distance": "Cosine"}
    assert bodies[2] == {"field_name": "department", "field_schema": {"type": "keyword", "is_tenant": True}}
    assert bodies[3] == {"field_name": "security_level", "field_schema": "integer"}
    assert bodies[4]["batch"]["payloads"] == [{"department": "hr", "security_level": 2}]
    assert bodies[5]["filter"]["must"] == [
        {"key": "department", "match": {"value": "hr"}},
        {"key": "security_level", "range": {"lte": 3}},
    ]
