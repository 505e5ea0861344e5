"""Turns the provider's answers into lessons, and keeps each application's rule in step with them."""

import asyncio
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from rienda.cache.evidence import Case
from rienda.cache.learner import Lesson, Outcome, Rule, learn
from rienda.cache.sameness import gist, overlap, same_answer
from rienda.core.call import Caller
from rienda.core.memo import Memo
from rienda.embedding import Embedder
from rienda.services import Services
from rienda.store.cache import Asked, CacheStore, Entry
from rienda.store.vectors import Floats

LESSONS_USED = 4000
RIVALS_JUDGED = 3
MAX_BACKLOG = 200  # answers waiting to be judged; past it, some go unjudged
APPLICATIONS = 2000
LEAST_NEWS = 10  # lessons of this process between two fits
FIT_EVERY_S = 5  # for those of other processes

_decode = msgspec.msgpack.Decoder(Lesson).decode


class Homework(Struct):
    """A new answer, to be compared with its question's neighbours'."""

    audience: str
    entry: Entry
    caller: Caller
    neighbours: list[Asked]
    case: Case | None
    audited: bool


class _Progress(Struct):
    rule: Rule
    checked_at: float = 0
    last_lesson: int = 0
    lessons: int = 0
    news: int = 0


class Tutor:
    def __init__(self, services: Services, store: CacheStore, embedder: Embedder) -> None:
        self._store, self._embedder, self._now, self._settings = store, embedder, services.now, services.policy.cache
        self._spawn, self._turn, self._backlog = services.spawn, asyncio.Lock(), 0
        self._progress: Memo[str, _Progress] = Memo(APPLICATIONS)
        self._vectors: Memo[tuple[str, ...], Floats] = Memo(200)

    def rule(self, audience: str) -> Rule:
        progress = self._progress_of(audience)
        if self._now() - progress.checked_at > FIT_EVERY_S:
            progress.checked_at = self._now()
            self._spawn(self._fit(audience))
        return progress.rule

    def _progress_of(self, audience: str) -> _Progress:
        return self._progress.get(audience) or self._progress.put(audience, _Progress(Rule()))

    def assign(self, homework: Homework) -> None:
        if homework.neighbours and self._backlog < MAX_BACKLOG:
            self._backlog += 1
            self._spawn(self._take_turn(homework))

    async def _take_turn(self, homework: Homework) -> None:
        try:
            async with self._turn:
                await self._mark(homework)
        finally:
            self._backlog -= 1

    async def _mark(self, homework: Homework) -> None:
        entry, case = homework.entry, homework.case
        nearest = {each.family: each.id for each in reversed(homework.neighbours)}
        if chosen := case and homework.neighbours[case.neighbour]:
            nearest[chosen.family] = chosen.id
        stored = [found for each in nearest.values() if (found := await self._store.get(each, 0))]
        alike = await self._alike(entry.answer, stored, chosen.id if chosen else None, homework.caller)
        if alike:
            await self._store.unite([*(each.family for each in alike), entry.family])
        if not (case and chosen and any(each.id == chosen.id for each in stored)):
            return
        same = any(each.id == chosen.id for each in alike)
        if homework.audited:
            await self._store.count(entry.model, {"audits": 1, "wrong": not same})
        if not case.figures:  # a fixed threshold chose it
            return
        outcome = Outcome.SAME if same else Outcome.RIVAL if alike else Outcome.NEW
        lesson = Lesson(case.figures, case.sure, outcome, 1 / self._settings.audit_share if homework.audited else 1)
        await self._store.add_lesson(homework.audience, msgspec.msgpack.encode(lesson))
        progress = self._progress_of(homework.audience)
        progress.news += 1
        if progress.news >= max(LEAST_NEWS, progress.lessons / 40) or (homework.audited and not same):
            await self._fit(homework.audience)

    async def _alike(self, answer: str, stored: list[Entry], chosen: int | None, caller: Caller) -> list[Entry]:
        """The entries whose answer is this one. Only the chosen one and the likeliest rivals are judged in full."""

        async def embed(texts: Sequence[str]) -> Floats:
            known = self._vectors.get(key := tuple(texts))
            return self._vectors.put(key, await self._embedder.embed(texts, caller)) if known is None else known

        new, *gists = await asyncio.to_thread(lambda: [gist(text) for text in (answer, *(e.answer for e in stored))])
        ranked = sorted(zip(stored, gists, strict=True), key=lambda pair: -overlap(new.words, pair[1].words))
        return [
            entry
            for place, (entry, old) in enumerate(ranked)
            if (place < RIVALS_JUDGED or entry.id == chosen) and await same_answer(new, old, embed)
        ]

    async def _fit(self, audience: str) -> None:
        progress, last = self._progress_of(audience), await self._store.last_lesson(audience)
        if last != progress.last_lesson:
            progress.last_lesson, progress.news, progress.checked_at = last, 0, self._now()
            bodies = await self._store.lessons(audience, LESSONS_USED)
            rule = await asyncio.to_thread(lambda: learn(list(map(_decode, bodies)), self._settings.max_error_rate))
            if progress.last_lesson == last:
                progress.rule, progress.lessons = rule, len(bodies)
