"""Where the library's vectors are kept. They mean nothing to another embedder, and another store doesn't have them."""

from rienda import embedding
from rienda.core.errors import SetupError
from rienda.knowledge.library import Home, Library
from rienda.services import Services
from rienda.store.vectors import Labels, Vectors

PURPOSE = "knowledge"
LABELS = Labels("department", "security_level")


def vectors(services: Services) -> Vectors:
    """Use it as `services.shared(vectors)`."""
    return embedding.collection(services, PURPOSE, LABELS)


def configured(services: Services) -> Home:
    scheme = (services.policy.stores.vectors or "embedded").partition(":")[0]
    return Home(
        embedding.collection_name(services, PURPOSE), {"rediss": "redis", "qdrants": "qdrant"}.get(scheme, scheme)
    )


def confirm(library: Library, home: Home) -> None:
    if (actual := library.home()) and actual != home:
        changed = "`embedder` or secret" if actual.collection != home.collection else "`stores.vectors`"
        raise SetupError(
            f"The documents were indexed with another {changed}. Put it back, or run `rienda knowledge reindex`."
        )
