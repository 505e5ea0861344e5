"""Judges whether two answers say the same. A model seldom words one answer twice alike."""

import re
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache

import numpy as np
from msgspec import Struct

from rienda.cache.lexicon import PLEASANTRIES
from rienda.cache.reading import Reading, read
from rienda.cache.verifier import opposed, replaced_word
from rienda.store.vectors import Floats

MAX_CHARS = 6000  # longer answers are the same only if they are equal
LEAST_OVERLAP = 0.3
LEAST_COSINE = 0.8
ASIDE_WORDS = 3
ASIDE_SHARE = 0.25
PIECE_CHARS = 400
PIECES = 4
UNRELATED = "The glacier's meltwater turned the old mill wheel all through the night."

_SENTENCE_BREAK = re.compile(r"(?<=[.!?:。])\s+|\n")
_LIST_MARK = re.compile(r"(?m)^\s*(?:\d{1,2}[.)]|[-*•]|#+)\s+|\*\*")
_VERDICTS = {"yes": True, "si": True, "네": True, "예": True, "no": False, "아니": False, "아니요": False}

Embed = Callable[[Sequence[str]], Awaitable[Floats]]


class Sentence(Struct):
    text: str
    reading: Reading
    words: tuple[str, ...]  # the stems that say something


class Gist(Struct):
    text: str
    sentences: list[Sentence]
    words: frozenset[str]
    verdict: bool | None  # whether it opens with yes or no


@lru_cache(200)
def gist(text: str) -> Gist:
    sentences, verdict = [], None
    for index, part in enumerate(
        _SENTENCE_BREAK.split(_LIST_MARK.sub("", text.strip())) if len(text) <= MAX_CHARS else []
    ):
        reading = read(part)
        if not index and reading.words[1:2] in ([], [","], ["."], ["!"]):
            verdict = _VERDICTS.get("".join(reading.words[:1]))
        idle = {stem for word, stem in zip(reading.words, reading.stems, strict=True) if word in PLEASANTRIES}
        if words := tuple([stem for stem in reading.content if stem not in idle]):
            sentences.append(Sentence(part, reading, words))
    return Gist(text, sentences, frozenset([word for each in sentences for word in each.words]), verdict)


def overlap(a: frozenset[str], b: frozenset[str]) -> float:
    """The share of their words that two texts have in common."""
    return 2 * len(a & b) / (len(a) + len(b) or 1)


def _own_part(this: Gist, other: Gist) -> list[Sentence]:
    """What one answer says that the other doesn't say in the same words, so that boilerplate counts for nothing."""
    said = {(each.words, bool(each.reading.negated)) for each in other.sentences}
    return [each for each in this.sentences if (each.words, bool(each.reading.negated)) not in said]


def _is_aside(own: list[Sentence], whole: Gist) -> bool:
    """Whether this is no more than a short opening or closing remark, without a fact."""
    edges = whole.sentences[0], whole.sentences[-1]
    brief = sum([len(each.words) for each in own]) <= ASIDE_SHARE * len(whole.words)
    return brief and all(
        len(each.words) <= ASIDE_WORDS
        and any(each is edge for edge in edges)
        and not (each.reading.numbers or each.reading.names or each.reading.dates or each.reading.negated)
        for each in own
    )


def _contradict(a: Reading, b: Reading) -> bool:
    """A rewording may add a fact or leave one out. Each having a fact that the other lacks is a contradiction."""

    def facts(this: Reading, other: Reading) -> list[set[str]]:
        return [set(this.numbers), this.dates, this.units, set(this.placeholders), this.names - set(other.stems)]

    if any(mine - theirs and theirs - mine for mine, theirs in zip(facts(a, b), facts(b, a), strict=True)):
        return True
    denied = (
        set(a.negated) & set(b.content) if not b.negated else set(b.negated) & set(a.content) if not a.negated else None
    )
    return bool(denied) or opposed(a, b) or replaced_word(a, b) is not None


def _pieces(text: str) -> list[str]:
    """The embedder reads only so much, so a long text is sampled along its whole length."""
    starts = np.linspace(0, max(len(text) - PIECE_CHARS, 0), min(-(-len(text) // PIECE_CHARS), PIECES))
    return [text[start : start + PIECE_CHARS] for start in starts.astype(int)]


async def same_answer(a: Gist, b: Gist, embed: Embed) -> bool:
    """In doubt it says no, which costs savings and never a wrong hit."""
    if a.text == b.text:
        return True
    if overlap(a.words, b.words) < LEAST_OVERLAP or {a.verdict, b.verdict} == {True, False}:
        return False
    own_a, own_b = _own_part(a, b), _own_part(b, a)
    if _is_aside(own_a, a) and _is_aside(own_b, b):
        return True
    text_a, text_b = (" ".join([each.text for each in own]) for own in (own_a, own_b))
    words_a, words_b = (frozenset([word for each in own for word in each.words]) for own in (own_a, own_b))
    if overlap(words_a, words_b) < LEAST_OVERLAP or _contradict(read(text_a), read(text_b)):
        return False
    vectors = [(await embed(_pieces(text))).mean(axis=0) for text in (text_a, text_b, UNRELATED)]
    this, other, unrelated = (vector / np.linalg.norm(vector) for vector in vectors)
    floor = max(float(this @ unrelated), 0)  # some embedders find any two texts rather alike
    return float(this @ other) - floor >= LEAST_COSINE * (1 - floor)
