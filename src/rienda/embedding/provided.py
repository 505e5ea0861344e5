"""A provider's embeddings. They go through the engine, so they are masked and budgeted, and leave receipts."""

from collections.abc import Sequence

import msgspec
import numpy as np

from rienda.core.call import Caller
from rienda.core.errors import Refusal
from rienda.core.outlet import Collector
from rienda.embedding import Role, model_name
from rienda.services import Services
from rienda.store.vectors import Floats
from rienda.wire import EMBEDDINGS

TEXTS_A_CALL = 32  # the most that some servers take
MAX_BYTES = 8000  # a token is at least a byte, and the usual limit is 8,192 tokens


class _Row(msgspec.Struct):
    embedding: list[float]
    index: int = 0


class _Rows(msgspec.Struct):
    data: list[_Row]


class _Problem(msgspec.Struct):
    message: str


class _Failure(msgspec.Struct):
    error: _Problem


class Provided:
    def __init__(self, services: Services, model: str) -> None:
        policy = services.policy
        self._services, self._model = services, model
        self.fingerprint = f"{policy.provider_of(model)}/{model_name(policy)}"

    async def load(self) -> None:
        """There is nothing to load."""

    async def embed(self, texts: Sequence[str], caller: Caller, role: Role = "query") -> Floats:
        settings = self._services.policy.embedder
        prefix = settings.query_prefix if role == "query" else settings.passage_prefix
        inputs = [(prefix + text).encode()[:MAX_BYTES].decode(errors="ignore") or " " for text in texts]
        # The caller's own credential is meant for the provider that it asked for, which this may not be.
        caller = msgspec.structs.replace(caller, headers={}, upstreams={})
        rows = []
        for start in range(0, len(inputs), TEXTS_A_CALL):
            rows += await self._ask(inputs[start : start + TEXTS_A_CALL], caller)
        vectors = np.array(rows, np.float32, ndmin=2)[: len(rows)]
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors

    def is_cut(self, text: str) -> bool:
        return len((self._services.policy.embedder.query_prefix + text).encode()) > MAX_BYTES

    async def _ask(self, inputs: list[str], caller: Caller) -> list[list[float]]:
        body = msgspec.json.encode({"model": self._model, "input": inputs, "encoding_format": "float"})
        await self._services.engine.handle(EMBEDDINGS, body, caller, response := Collector())
        try:
            if response.status != 200:
                message = msgspec.json.decode(response.body, type=_Failure).error.message
                if response.status == 402:  # the caller's own budget
                    passed = {name: value for name, value in response.headers.items() if name.startswith("x-")}
                    raise Refusal(402, f"rienda_{passed.get('x-rienda-stop', 'embedder')}", message, passed)
                raise self._failed(f"answered {response.status}: {message}")
            rows = msgspec.json.decode(response.body, type=_Rows).data
        except msgspec.DecodeError as error:
            raise self._failed(f"answered {response.status} with something other than embeddings: {error}") from None
        if len(rows) != len(inputs) or len({len(row.embedding) for row in rows}) != 1:
            raise self._failed("did not give one vector of one size for each text")
        return [row.embedding for row in sorted(rows, key=lambda row: row.index)]

    def _failed(self, how: str) -> Refusal:
        return Refusal(502, "rienda_embedder_failed", f"The embedder {self._model} {how.rstrip('.')}.")
