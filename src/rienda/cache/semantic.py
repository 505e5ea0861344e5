"""Finds a stored question that means the same as a new one."""

import asyncio

import msgspec
import numpy as np
from msgspec import Struct, field
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from rienda import embedding
from rienda.cache.evidence import NEIGHBOURS, Case, make_case, reading_of
from rienda.cache.query import Query
from rienda.cache.tutor import Homework, Tutor
from rienda.cache.verifier import conflict, surely_same
from rienda.core.call import Caller, ModelCall
from rienda.services import Services
from rienda.store.cache import Asked, CacheStore, Entry
from rienda.store.sealing import Sealer
from rienda.store.vectors import Floats

MAX_QUESTION_CHARS = 1000
TIMEOUT_S = 10  # a provider's embedder or a vector server may hang
LESSON_FORMAT = 1  # raise it when a case's figures change


class Search(Struct):
    question: str
    scope: str
    audience: str
    wording: int
    vector: Floats = field(default_factory=lambda: np.empty(0, np.float32))
    neighbours: list[Asked] = []
    case: Case | None = None
    entry: Entry | None = None  # the one that may be served
    audit: bool = False  # but ask the provider all the same

    @property
    def packed(self) -> bytes:
        return self.vector.astype(np.float32).tobytes()


class Semantic:
    def __init__(self, services: Services, store: CacheStore, sealer: Sealer) -> None:
        embedding.prepare(services.policy)
        self._store, self._now, self._settings = store, services.now, services.policy.cache
        self._embedder = services.shared(embedding.embedder)
        self._loading = services.spawn(self._embedder.load())
        self.vectors = embedding.collection(services, "cache")
        if services.warm_up:
            services.spawn(self.vectors.load())
        self._space = f"{LESSON_FORMAT} {embedding.collection_name(services, 'cache')}".encode()
        self._tutor = Tutor(services, store, self._embedder, sealer)
        self._audits_due = 0.0

    async def search(self, call: ModelCall, query: Query) -> Search | None:
        """None if the request can only be matched exactly."""
        if not self._loading.done():
            await self._embedder.load()
        async with asyncio.timeout(TIMEOUT_S):
            return await self._search(call, query)

    async def _search(self, call: ModelCall, query: Query) -> Search | None:
        item = call.request.items[-1]
        message = call.request.wire.message(item)
        if message.role != "user" or not (split := self._split(message.text.strip())):
            return None
        question, rest = split
        extras = {name: value for name, value in msgspec.json.decode(item).items() if name != "content"}
        scope = xxh3_128_hexdigest(query.scope + msgspec.json.encode([rest, message.opaque, extras], order="sorted"))
        audience, reading = xxh3_128_hexdigest(query.audience + self._space), reading_of(question)
        wording = xxh3_64_intdigest(f"{audience} {scope} {sorted(reading.asks)} {reading.wording}".encode()) >> 1
        search, since = Search(question, scope, audience, wording), self._now() - query.max_age
        if query.may_read and (entry := await self._same_words(search, since)):
            search.entry = entry
            return search

        vector = search.vector = (await self._embedder.embed([question], call.caller))[0]
        ids = [match.id for match in await self.vectors.search(vector, NEIGHBOURS, scope) if match.id != query.id]
        found = await self._store.asked(ids, since)
        # An entry may have been stored again since, under another embedder.
        search.neighbours = [found[each] for each in ids if each in found and len(found[each].vector) == vector.nbytes]
        if search.neighbours and (chosen := self._choose(search)) and query.may_read:
            search.entry = await self._store.get(chosen.id, since)
            search.audit = bool(search.entry) and query.may_store and self._is_audited()
        return search

    async def _same_words(self, search: Search, since: float) -> Entry | None:
        """A near-certain match with the very same main words needs no embedding, unless it is to be audited."""
        settings = self._settings
        if settings.threshold is not None or self._audits_due + settings.audit_share >= 1:
            return None
        entry = await self._store.worded(search.wording, since)
        if not entry or not self._tutor.rule(search.audience).trusts_sure:
            return None
        readings = reading_of(search.question), reading_of(entry.question)
        if conflict(*readings) or not surely_same(*readings):
            return None
        self._audits_due += settings.audit_share
        return entry

    def _split(self, text: str) -> tuple[str, str] | None:
        """The question, and the rest, which must match exactly. The embedder would miss a change past its window."""
        first_line, _, rest = text.partition("\n")
        for question, tail in (text, ""), (first_line, rest):
            if 0 < len(question) <= MAX_QUESTION_CHARS and not self._embedder.is_cut(question):
                return question, tail
        return None

    def _choose(self, search: Search) -> Asked | None:
        """The neighbour whose answer may be served."""
        near = search.neighbours
        packed = b"".join([search.packed, *(each.vector for each in near)])
        vectors = np.frombuffer(packed, np.float32).reshape(len(near) + 1, -1)
        texts = [search.question, *(each.question for each in near)]
        if (threshold := self._settings.threshold) is not None:
            for place, cosine in enumerate((vectors[1:] @ vectors[0]).tolist()):
                if cosine >= threshold and not conflict(reading_of(texts[0]), reading_of(texts[1 + place])):
                    search.case = Case(place, cosine, False, [])
                    return near[place]
            return None
        case = search.case = make_case(texts, vectors, [each.family for each in near])
        serves = case and self._tutor.rule(search.audience).serves(case.figures, case.sure)
        return near[case.neighbour] if case and serves else None

    def _is_audited(self) -> bool:
        self._audits_due += self._settings.audit_share
        audited = self._audits_due >= 1
        self._audits_due -= audited
        return audited

    async def add(self, search: Search, entry: Entry, caller: Caller) -> None:
        await self.vectors.add([entry.id], search.vector[None], search.scope)
        if search.audit or self._settings.threshold is None:
            self._tutor.assign(Homework(search.audience, entry, caller, search.neighbours, search.case, search.audit))
