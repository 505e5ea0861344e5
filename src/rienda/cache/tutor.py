"""Turns the provider's answers into lessons, and keeps each application's rule in step with them."""

import asyncio
from collections.abc import Sequence
from time import monotonic

import msgspec
from msgspec import Struct

from rienda.cache.evidence import Case
from rienda.cache.learner import Lesson, Outcome, Rule, learn
from rienda.cache.sameness import Gist, gist, overlap, same_answer, words_in
from rienda.core.call import Caller
from rienda.core.memo import Memo
from rienda.embedding import Embedder
from rienda.services import Services
from rienda.store.cache import Asked, CacheStore, Entry
from rienda.store.sealing import Sealer
from rienda.store.vectors import Floats

LESSONS_USED = 4000
WORDINGS_JUDGED = RIVALS_JUDGED = 3
EMBEDDED_FAMILIES = 2
BRIEF_S, REST = 0.05, 3  # after embedding for longer than the first, it rests for this multiple of the excess
MAX_BACKLOG = 200  # answers waiting to be judged; past it, some go unjudged
APPLICATIONS = 2000
LEAST_NEWS = 10  # lessons of this process between two fits
NEWS_SHARE = 0.025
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
    def __init__(self, services: Services, store: CacheStore, embedder: Embedder, sealer: Sealer) -> None:
        self._store, self._embedder, self._now, self._settings = store, embedder, services.now, services.policy.cache
        self._spawn, self._turn, self._backlog = services.spawn, asyncio.Lock(), 0
        self._sealer, self._embedding_s = sealer, 0.0
        self._progress: Memo[str, _Progress] = Memo(APPLICATIONS)
        self._vectors: Memo[tuple[str, ...], Floats] = Memo(1000)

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
                self._embedding_s = 0.0
                await self._mark(homework)
                await asyncio.sleep(REST * max(self._embedding_s - BRIEF_S, 0))
        finally:
            self._backlog -= 1

    async def _mark(self, homework: Homework) -> None:
        entry, case = homework.entry, homework.case
        # While this waited, its neighbours may have joined other families, or gone.
        present = await self._store.asked([each.id for each in homework.neighbours], 0)
        chosen = present.get(homework.neighbours[case.neighbour].id) if case else None
        homework.neighbours = [present[each.id] for each in homework.neighbours if each.id in present]
        verdicts = await self._judge(homework, chosen)
        if families := [family for family, same in verdicts.items() if same]:
            await self._store.unite([*families, entry.family])
        if not (case and chosen and chosen.family in verdicts):
            return
        same = verdicts[chosen.family]
        if homework.audited:
            await self._store.count(entry.model, {"audits": 1, "wrong": same is False, "unclear": same is None})
        if case.figures:  # a fixed threshold has none
            wrong = Outcome.RIVAL if families else Outcome.NEW
            outcome = Outcome.UNCLEAR if same is None else Outcome.SAME if same else wrong
            weight = 1 / self._settings.audit_share if homework.audited else 1
            urgent = homework.audited and same is False
            await self._teach(homework.audience, Lesson(case.figures, case.sure, outcome, weight), urgent)

    async def _judge(self, homework: Homework, chosen: Asked | None) -> dict[int, bool | None]:
        """By family, whether the new answer is theirs: for the chosen one's, and for the likeliest others."""

        async def embed(texts: Sequence[str]) -> Floats:
            if (known := self._vectors.get(key := tuple(texts))) is not None:
                return known
            began = monotonic()
            vectors = await self._embedder.embed(texts, homework.caller)
            self._embedding_s += monotonic() - began
            return self._vectors.put(key, vectors)

        nearest = {each.family: each for each in reversed(homework.neighbours)}
        wordings = []
        if chosen:  # an answer that is unlike one of its wordings may be like another
            nearest.pop(chosen.family)
            wordings = [
                chosen,
                *(each for each in homework.neighbours if each.family == chosen.family and each != chosen),
            ]
        kin, rivals = await self._answers(wordings[:WORDINGS_JUDGED]), await self._answers(list(nearest.values()))
        new, olds = await asyncio.to_thread(_gists, self._text(homework.entry), kin, rivals)
        verdicts: dict[int, bool | None] = {}
        for family, old in olds:
            if not verdicts.get(family):
                # Embedding a long answer costs as much as twenty questions, so two comparisons at most may do it.
                worth_it = family not in verdicts and len(verdicts) < EMBEDDED_FAMILIES and not any(verdicts.values())
                same = await same_answer(new, old, embed if worth_it else None)
                verdicts[family] = verdicts.get(family, False) if same is False else same
        return verdicts

    async def _answers(self, neighbours: list[Asked]) -> list[tuple[int, str]]:
        """The family and answer of those that are still stored."""
        return [(each.family, self._text(entry)) for each in neighbours if (entry := await self._store.get(each.id, 0))]

    def _text(self, entry: Entry) -> str:
        return self._sealer.open(entry.answer).decode()

    async def _teach(self, audience: str, lesson: Lesson, urgent: bool) -> None:
        await self._store.add_lesson(audience, msgspec.msgpack.encode(lesson))
        progress = self._progress_of(audience)
        progress.news += 1
        if urgent or progress.news >= max(LEAST_NEWS, progress.lessons * NEWS_SHARE):
            await self._fit(audience)

    async def _fit(self, audience: str) -> None:
        progress, last = self._progress_of(audience), await self._store.last_lesson(audience)
        if last != progress.last_lesson:
            progress.last_lesson, progress.news, progress.checked_at = last, 0, self._now()
            bodies = await self._store.lessons(audience, LESSONS_USED)
            rule = await asyncio.to_thread(lambda: learn(list(map(_decode, bodies)), self._settings.max_error_rate))
            if progress.last_lesson == last:
                progress.rule, progress.lessons = rule, len(bodies)


def _gists(new: str, kin: list[tuple[int, str]], rivals: list[tuple[int, str]]) -> tuple[Gist, list[tuple[int, Gist]]]:
    """Reading an answer closely is slow, so only the rivals that share the most words with the new one are read."""
    words = words_in(new)
    likeliest = sorted(rivals, key=lambda rival: -overlap(words, words_in(rival[1])))[:RIVALS_JUDGED]
    return gist(new), [(family, gist(answer)) for family, answer in kin + likeliest]
