"""The cache's guard: serves a stored answer where it may, and stores the provider's where it may."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from random import getrandbits
from typing import TYPE_CHECKING

from msgspec import Struct

from rienda.cache.flights import Flights
from rienda.cache.query import Query, is_cacheable, is_storable, make_query
from rienda.core.call import Answer, ModelCall, Proceed
from rienda.core.errors import ProviderError, Reason, Stopped
from rienda.services import Services
from rienda.store.cache import CacheStore, Entry
from rienda.store.sealing import Sealer

if TYPE_CHECKING:
    from rienda.cache.semantic import Search, Semantic

EXPIRE_EVERY_S = 60
MAX_WAIT_S = 120  # for an identical request's answer
ENTRY_OVERHEAD_BYTES = 200

log = logging.getLogger("rienda")


class _Visit(Struct):
    """What the cache has found out about one call."""

    query: Query | None = None
    entry: Entry | None = None  # the one to serve
    stored: Answer | None = None  # its answer
    search: "Search | None" = None
    leads: bool = False  # identical requests wait for this one


class AnswerCache:
    def __init__(self, services: Services) -> None:
        policy = services.policy
        self._services, self._settings, self._now = services, policy.cache, services.now
        self._store = services.store(CacheStore)
        self._sealer = Sealer(services.secret.derive("cached answers"))
        self._flights = Flights(services, self._store)
        self._modes = {name: model.cache for name, model in policy.models.items() if model.cache != "off"}
        self._secrets = {name: services.secret.derive(f"cache {self._served_by(name)}") for name in self._modes}
        self._semantic: Semantic | None = None
        if "semantic" in self._modes.values():
            from rienda.cache import semantic

            self._semantic = semantic.Semantic(services, self._store, self._sealer)
        services.every(EXPIRE_EVERY_S, self._expire, first_after=1)

    def _served_by(self, name: str) -> list[object]:
        """What a model's name stands for. If the settings change that, the old answers are not the new model's."""
        policy = self._services.policy
        model = policy.models[name]
        if model.route:
            return [name, self._served_by(model.route.strong), self._served_by(model.route.weak)]
        provider = policy.providers.get(policy.provider_of(name) or "")
        return [name, model.name, provider and provider.base_url]

    async def __call__(self, call: ModelCall, proceed: Proceed) -> Answer:
        if call.request.model not in self._modes:
            return await proceed(call)
        call.outlet.headers["x-rienda-cache"] = "miss"
        for name in ("cache", "saved", "match", "audit"):  # a closing answer is no hit, whatever the first pass found
            call.details.pop(name, None)
        if not is_cacheable(call):
            return await proceed(call)
        visit, call.details["cache"] = _Visit(), "miss"
        try:
            with self._failing_open(call):
                await self._find(call, visit)
                if entry := visit.entry:
                    visit.stored = Answer(self._sealer.open(entry.answer).decode(), id=entry.answer_id)
            return await self._answer(call, visit, proceed)
        finally:
            if visit.leads and visit.query:
                self._flights.land(visit.query.key)

    @contextmanager
    def _failing_open(self, call: ModelCall) -> Iterator[None]:
        try:
            yield
        except Exception:
            log.exception("The cache failed, and the call goes on without it")
            call.details["cache"] = "error"
            self._count(call, faults=1)

    def _count(self, call: ModelCall, used: tuple[float, int] | None = None, **figures: int) -> None:
        self._services.spawn(self._store.count(call.request.model, figures, used))

    async def _find(self, call: ModelCall, visit: _Visit) -> None:
        model = call.request.model
        query = visit.query = make_query(call, self._secrets[model], self._settings.ttl_seconds)
        visit.entry = await self._exact(query)
        if visit.entry or not (query.may_read or query.may_store):
            return
        if self._semantic and self._modes[model] == "semantic":
            visit.search = await self._semantic.search(call, query)
            visit.entry = visit.search.entry if visit.search else None
        if not visit.entry and query.may_read and query.may_store:
            deadline_ms = (call.ref.limits and call.ref.limits.deadline_ms) or call.ref.defaults.deadline_ms
            visit.leads = await self._flights.lead(query.key, min(MAX_WAIT_S, (deadline_ms or 1e9) / 2000))
            if entry := await self._exact(query):
                visit.entry, visit.search = entry, None

    async def _exact(self, query: Query) -> Entry | None:
        entry = await self._store.get(query.id, self._now() - query.max_age) if query.may_read else None
        return entry if entry and entry.key == query.key else None

    async def _answer(self, call: ModelCall, visit: _Visit, proceed: Proceed) -> Answer:
        audit = bool(visit.search and visit.search.audit)
        if visit.stored and not audit:
            return await self._serve(call, visit, proceed)
        if audit:
            call.details["audit"] = True
        spent = call.cost
        try:
            answer = await proceed(call)
        except (ProviderError, Stopped) as refusal:
            # An audit is our own idea, so the caller mustn't lose an answer to it.
            excused = not isinstance(refusal, Stopped) or refusal.stop.reason is Reason.COST
            if not (visit.stored and excused) or call.outlet.spoken:
                raise
            del call.details["audit"]
            return await self._serve(call, visit, proceed)
        self._count(call, misses=1)
        if visit.query and visit.query.may_store and is_storable(call, answer):
            with self._failing_open(call):
                await self._keep(call, visit.query, visit.search, answer, call.cost - spent)
        return answer

    async def _serve(self, call: ModelCall, visit: _Visit, proceed: Proceed) -> Answer:
        entry = visit.entry
        assert entry
        call.ready, match = visit.stored, "semantic" if visit.search else "exact"
        call.details |= {"cache": "hit", "saved": entry.cost, "match": match}
        try:
            answer = await proceed(call)
        except BaseException:  # the run is stopped, so nothing was saved
            call.details["cache"] = "miss"
            del call.details["saved"], call.details["match"]
            raise
        call.outlet.headers["x-rienda-cache"] = "hit"
        self._count(call, (self._now(), entry.id), saved=entry.cost, **{f"{match}_hits": 1})
        return answer

    async def _keep(self, call: ModelCall, query: Query, search: "Search | None", answer: Answer, cost: int) -> None:
        question, vector = (search.question, search.packed) if search else ("", b"")
        now, settings, sealed = self._now(), self._settings, self._sealer.seal(answer.text.encode())
        entry = Entry(
            query.id,
            query.key,
            call.request.model,
            call.caller.key,
            call.caller.user,
            created=now,
            used=now,
            size=len(question.encode()) + len(sealed) + 2 * len(vector) + ENTRY_OVERHEAD_BYTES,
            family=getrandbits(63),
            question=question,
            wording=search.wording if search else 0,
            vector=vector,
            cost=cost,
            # A client may go on with `previous_response_id`, which only the provider's own id can do.
            answer_id=answer.id if call.request.wire.names_answers else "",
            answer=sealed,
        )
        evicted = await self._store.put(entry, settings.max_entries, settings.max_megabytes * 10**6)
        if self._semantic and search:
            await self._semantic.add(search, entry, call.caller)
        await self._drop_vectors(evicted)

    async def _expire(self) -> None:
        while expired := await self._store.expire(self._now() - self._settings.ttl_seconds):
            await self._drop_vectors(expired)

    async def _drop_vectors(self, ids: list[int]) -> None:
        if self._semantic and ids:
            await self._semantic.vectors.remove(ids)
