"""What the knowledge base needs in order to run. Until a document is added, that is nothing."""

from pathlib import Path

from rienda import embedding
from rienda.core.extras import require
from rienda.policy import Policy
from rienda.policy.knowledge import Embedder, Knowledge
from rienda.services import Services
from rienda.store.retention import DAY_S
from rienda.store.weak_queries import WeakQueries


def library_path(policy: Policy) -> Path:
    return policy.data_path / "knowledge" / "library.db"


async def has_documents(services: Services) -> bool:
    """Whether any has ever been added."""
    return library_path(services.policy).exists()


def require_all(policy: Policy) -> None:
    require("knowledge", "tantivy", "pypdfium2", "docx", "selectolax")
    embedding.check(policy)


def check(policy: Policy) -> list[str]:
    if policy.knowledge != Knowledge():
        require_all(policy)
    elif policy.embedder != Embedder() or policy.stores.vectors:
        embedding.check(policy)
    return []


def start(services: Services) -> None:
    check(services.policy)
    kept, seconds = WeakQueries(services.database), services.policy.retention_days * DAY_S
    services.every(3600, lambda: kept.forget(services.now() - seconds), first_after=1)
