"""What an operator does with the cache: reads its figures, and purges it."""

from math import sqrt

from msgspec import Struct

from rienda.core.money import dollars
from rienda.services import Services
from rienda.store.cache import CacheStore

Z_95 = 1.645  # one-sided


class Figures(Struct):
    model: str
    entries: int = 0
    bytes: int = 0
    exact_hits: int = 0
    semantic_hits: int = 0
    misses: int = 0
    hit_rate: float = 0
    saved: float = 0  # dollars
    audits: int = 0
    wrong: int = 0
    unclear: int = 0
    error_rate: float | None = None  # of semantic hits, by the audits whose outcome was clear
    error_rate_at_most: float | None = None  # with 95% confidence
    faults: int = 0


def _wilson_bound(share: float, count: int) -> float:
    pull = Z_95**2 / count
    return (share + pull / 2 + sqrt(pull * share * (1 - share) + pull**2 / 4)) / (1 + pull)


async def figures(services: Services) -> list[Figures]:
    counted = await services.store(CacheStore).figures(services.now() - services.policy.cache.ttl_seconds)
    found = []
    for model, counts in sorted(counted.items()):
        found.append(each := Figures(model, **counts))
        hits = each.exact_hits + each.semantic_hits
        each.hit_rate, each.saved = hits / (hits + each.misses or 1), dollars(counts["saved"])
        if clear := each.audits - each.unclear:
            each.error_rate = each.wrong / clear
            each.error_rate_at_most = _wilson_bound(each.error_rate, clear)
    return found


async def purge(services: Services, wanted: dict[str, str], forget: bool) -> int:
    store, purged = services.store(CacheStore), list[int]()
    while batch := await store.purge(**wanted):
        purged += batch
    if forget:
        await store.forget()
    if any(model.cache == "semantic" for model in services.policy.models.values()):
        from rienda import embedding

        vectors = embedding.collection(services, "cache")
        await (vectors.remove(purged) if wanted else vectors.clear())
    return len(purged)
