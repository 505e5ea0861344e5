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
LEAST_OVERLAP = 0.2
DIFFERENT_COSINE, SAME_COSINE = 0.7, 0.83
SHORT_FOR_WORDS, SHORT_FOR_FIGURES = 7, 25  # in words that say something
PLAIN_OVERLAP, PLAIN_WORDS = 0.75, 15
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


def words_in(text: str) -> frozenset[str]:
    return frozenset(text[:MAX_CHARS].casefold().split())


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


def _clash(*facts: tuple[set[str], set[str]]) -> bool:
    """A rewording may add a fact or leave one out. Only each having a fact that the other lacks is a clash."""
    return any(mine - theirs and theirs - mine for mine, theirs in facts)


def _figures_clash(a: Reading, b: Reading) -> bool:
    return _clash((set(a.numbers), set(b.numbers)), (a.dates, b.dates), (set(a.placeholders), set(b.placeholders)))


def _words_clash(a: Reading, b: Reading) -> bool:
    denied = any(not other.negated and set(this.negated) & set(other.content) for this, other in ((a, b), (b, a)))
    names = a.names - set(b.stems), b.names - set(a.stems)
    return denied or _clash(names, (a.units, b.units)) or opposed(a, b) or replaced_word(a, b) is not None


def _pieces(text: str) -> list[str]:
    """The embedder reads only so much, so a long text is sampled along its whole length."""
    starts = np.linspace(0, max(len(text) - PIECE_CHARS, 0), min(-(-len(text) // PIECE_CHARS), PIECES))
    return [text[start : start + PIECE_CHARS] for start in starts.astype(int)]


async def same_answer(a: Gist, b: Gist, embed: Embed | None) -> bool | None:
    """None if it can't tell. Without `embed`, only answers that are plainly the same count as such."""
    if a.text == b.text:
        return True
    if overlap(a.words, b.words) < LEAST_OVERLAP or {a.verdict, b.verdict} == {True, False}:
        return False
    own_a, own_b = _own_part(a, b), _own_part(b, a)
    if _is_aside(own_a, a) and _is_aside(own_b, b):
        return True
    if not own_a or not own_b:  # one says all that the other does, and more
        return None
    text_a, text_b = (" ".join([each.text for each in own]) for own in (own_a, own_b))
    words_a, words_b = (frozenset([word for each in own for word in each.words]) for own in (own_a, own_b))
    if (shared := overlap(words_a, words_b)) < LEAST_OVERLAP:
        return False
    # The longer two texts are, the likelier it is that they clash over something beside the point.
    readings, length = (read(text_a), read(text_b)), max(len(words_a), len(words_b))
    figures_clash, words_clash = _figures_clash(*readings), _words_clash(*readings)
    if (figures_clash and length <= SHORT_FOR_FIGURES) or (words_clash and length <= SHORT_FOR_WORDS):
        return False
    # Long texts of much the same words have much the same embedding, so it needn't be worked out.
    if shared >= PLAIN_OVERLAP and length >= PLAIN_WORDS:
        cosine = 1.0
    else:
        cosine = await _cosine(text_a, text_b, embed) if embed else 0
    if cosine < DIFFERENT_COSINE:
        return False
    return True if cosine >= SAME_COSINE and not figures_clash and not words_clash else None


async def _cosine(a: str, b: str, embed: Embed) -> float:
    """On a scale where an unrelated text has 0, since some embedders find any two texts rather alike."""
    vectors = [(await embed(_pieces(text))).mean(axis=0) for text in (a, b, UNRELATED)]
    this, other, unrelated = (vector / np.linalg.norm(vector) for vector in vectors)
    floor = float(np.clip(this @ unrelated, 0, 0.99))
    return (float(this @ other) - floor) / (1 - floor)
