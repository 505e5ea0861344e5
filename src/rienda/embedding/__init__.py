"""The embedder that the settings name, and collections of its vectors. Several capabilities share it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Protocol

from xxhash import xxh3_64_hexdigest

from rienda.core.call import Caller
from rienda.core.extras import require
from rienda.models import source
from rienda.policy import Policy
from rienda.policy.schema import UNLISTED
from rienda.services import Services
from rienda.store import vectors
from rienda.store.vectors import Floats, Labels, Vectors

Role = Literal["query", "passage"]


class Embedder(Protocol):
    fingerprint: str  # differs whenever the vectors would

    async def load(self) -> None:
        """Does now what the first `embed` would have to."""

    async def embed(self, texts: Sequence[str], caller: Caller, role: Role = "query") -> Floats:
        """One row of unit length for each text. If a provider makes them, `caller` pays."""

    def is_cut(self, text: str) -> bool:
        """Whether the model reads only the start of this text."""


def check(policy: Policy) -> None:
    """Fails if an extra is missing or a setting can't work. It imports and downloads nothing."""
    require("semantic", "numpy", "faiss", "onnx", "onnxruntime", "tokenizers", "safetensors", "huggingface_hub")
    vectors.check(policy)
    if model := policy.embedder.model:
        if not policy.provider_of(model):
            policy.fail(("embedder", "model"), f"names `{model}`, which no provider serves. Add it under `models`.")
        if "embeddings" not in policy.protocols_of(model):
            policy.fail(("embedder", "model"), f"names `{model}`, whose provider does not offer embeddings.")
    elif isinstance(folder := local_source(policy), Path) and not any(
        (folder / file).is_file() for file in (source.WEIGHTS, source.MANIFEST)
    ):
        policy.fail(("embedder", "folder"), f"names {folder}, which has no {source.WEIGHTS}.")


def prepare(policy: Policy) -> None:
    """For start-up: `check`, then download and convert a local model if that hasn't been done."""
    check(policy)
    if not policy.embedder.model:
        source.converted(local_source(policy))


def local_source(policy: Policy) -> str | Path:
    settings = policy.embedder
    return policy.path(settings.folder) if settings.folder else settings.local or source.DEFAULT_MODEL


def model_name(policy: Policy) -> str:
    """As its maker calls it."""
    if model := policy.embedder.model:
        return policy.models.get(model, UNLISTED).name or model
    return source.identify(local_source(policy))[0]


def embedder(services: Services) -> Embedder:
    """Use it as `services.shared(embedder)`."""
    check(services.policy)
    if model := services.policy.embedder.model:
        from rienda.embedding.provided import Provided

        return Provided(services, model)
    from rienda.embedding.local import Local

    return Local(services, local_source(services.policy))


def collection_name(services: Services, purpose: str) -> str:
    """Vectors of two models are never compared, and two installations that share a server keep theirs apart."""
    settings = services.policy.embedder
    parts = services.shared(embedder).fingerprint, settings.query_prefix, settings.passage_prefix
    return f"{purpose}-{xxh3_64_hexdigest(services.secret.derive('vectors') + repr(parts).encode())}"


def collection(services: Services, purpose: str, labels: Labels | None = None) -> Vectors:
    """It is closed with the services."""
    found = vectors.open_vectors(services.policy, collection_name(services, purpose), labels or Labels())
    services.closing.push_async_callback(found.close)
    return found
