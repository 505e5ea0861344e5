"""One search, from any door: checked, booked to its run, and noted if it found nothing close."""

import asyncio
import logging
from contextlib import suppress
from importlib import import_module
from time import perf_counter
from typing import TYPE_CHECKING, Any

import msgspec

from rienda.core.call import Caller
from rienda.core.errors import Refusal, SetupError, Stopped, bad_request
from rienda.core.hashing import new_id
from rienda.core.ledger import Claim, Settlement
from rienda.core.receipt import Receipt, status_of
from rienda.knowledge.results import Result
from rienda.knowledge.setup import has_documents, require_all
from rienda.policy.knowledge import MAX_RESULTS
from rienda.services import Services
from rienda.store.weak_queries import WeakQueries

if TYPE_CHECKING:
    from rienda.knowledge.finder import Finder

MAX_QUERY_CHARS = 10_000

log = logging.getLogger("rienda")


async def search(services: Services, caller: Caller, query: str, limit: int | None = None) -> list[Result]:
    """The best passages of the caller's department whose level is at most its clearance. Raises a `Refusal`."""
    limit = services.policy.knowledge.limit if limit is None else limit
    _validate(query, limit)
    ref, began, found = services.run_ref(caller), perf_counter(), list[Result]()
    receipt = Receipt(new_id("rcpt"), services.now(), ref.id, "search", "error", new_id("call"), key=ref.owner)
    receipt.department, receipt.user = ref.department, ref.user
    receipt.input_hash = services.secret.hash(query.encode())
    content: dict[str, Any] = {"query": query, "results": [], "traceparent": caller.headers.get("traceparent")}
    settlement = Settlement(ref, receipt, content=content)
    try:
        await services.cashier.hold(Claim(ref, receipt))
    except Stopped as stopped:
        receipt.status, receipt.error = status_of(stopped.stop), stopped.code
        await services.cashier.settle(Settlement(ref, receipt, held=False, stop=stopped.stop, content=content))
        raise

    try:
        if not caller.department or type(caller.clearance) is not int:
            receipt.status, receipt.error = "denied", "no_identity"
            return []
        # A provider's embedding of the query is booked to the same run.
        payer = caller if ref.named else msgspec.structs.replace(caller, session=ref.id)
        found, best = await _find(services, payer, query, limit)
        receipt.status, receipt.details = "ok", {"best_score": best, "results": len(found)}
        content["results"] = msgspec.to_builtins(found)
    except Refusal as refusal:
        receipt.error, receipt.http_status = refusal.code, refusal.status
        raise
    finally:
        receipt.duration_ms = round((perf_counter() - began) * 1000, 1)
        await services.cashier.settle(settlement)
    if best < services.policy.knowledge.review_below:
        await _keep(services, query, caller.department, best)
    return found


def _validate(query: object, limit: object) -> None:
    if not isinstance(query, str) or not query.strip():
        raise bad_request("`query` must be a string with something in it.")
    if len(query) > MAX_QUERY_CHARS:
        raise bad_request(f"`query` is over the limit of {MAX_QUERY_CHARS:,} characters.")
    if type(limit) is not int or not 1 <= limit <= MAX_RESULTS:
        raise bad_request(f"`limit` must be a whole number from 1 to {MAX_RESULTS}.")
    try:
        query.encode()
    except UnicodeEncodeError:
        raise bad_request("`query` is not valid Unicode.") from None


async def _find(services: Services, caller: Caller, query: str, limit: int) -> tuple[list[Result], float]:
    if not await has_documents(services):
        return [], 0.0
    try:
        return await services.shared(_finder).find(caller, query, limit)
    except SetupError as error:
        raise Refusal(503, "rienda_knowledge_unavailable", str(error), {"x-should-retry": "false"}) from error


def _finder(services: Services) -> "Finder":
    require_all(services.policy)
    from rienda.knowledge.finder import Finder

    return Finder(services)


async def warm_up(services: Services) -> None:
    """For a gateway, in the background: loads what the first search would have to wait for."""
    if await has_documents(services):
        with suppress(SetupError, Refusal):  # a search tells its caller
            require_all(services.policy)
            await asyncio.to_thread(import_module, "rienda.knowledge.finder")
            await services.shared(_finder).load()


async def _keep(services: Services, query: str, department: str, best: float) -> None:
    try:
        await WeakQueries(services.database).note(await services.mask(query), department, best, services.now())
    except Exception as error:  # the review is telemetry, and fails open
        log.warning("Could not keep a low-scoring query: %s", type(error).__name__)
