"""Picks the stored question whose answer a new one most likely shares, and puts the case for it into figures."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from math import exp, log

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from rienda.cache.reading import Reading, read
from rienda.cache.verifier import conflict, replaced_word, surely_same

NEIGHBOURS = 20
VERIFIED = 4  # questions of the likeliest answer that are tried
LEAST_COSINE = 0.5
SURE_COSINE = 0.75
DISGUISE_WORDS, DISGUISE_COSINE = 3, 0.9  # with less of both, the embedding shows that a word has changed
SPELLING_WEIGHT = 0.5
RIDGE = 0.2
SOFTNESS = 0.05
USUAL = 0.7

_NOT_WORDS = re.compile(r"[^\w\n]+")
_ACCENTS = re.compile("[\u0300-\u036f]")

Floats = NDArray[np.float32]

reading_of = lru_cache(5000)(read)


class Case(Struct):
    neighbour: int  # its place among the neighbours
    cosine: float
    sure: bool  # it differs from the question in nothing but wording
    figures: list[float]


def _runs_of_letters(texts: Sequence[str]) -> Floats:
    """Which runs of four letters each text has: a row for a text, a column for a run."""
    codes = np.frombuffer(("\n".join(texts) + "\n\n\n").encode("utf-32-le"), np.uint32)
    breaks = np.cumsum(ends := codes == ord("\n"))
    runs = ((codes[:-3] * 131 + codes[1:-2]) * 131 + codes[2:-1]) * 131 + codes[3:]
    inside = (breaks[:-3] == breaks[3:]) & ~ends[:-3]
    found, columns = np.unique(runs[inside], return_inverse=True)
    matrix = np.zeros((len(texts), len(found)), np.float32)
    matrix[breaks[:-3][inside], columns] = 1
    return matrix


def _letters(texts: Sequence[str]) -> list[str]:
    """In lower case, without accents or punctuation, and with Hangul's syllables taken apart."""
    joined = unicodedata.normalize("NFKD", "\n".join([f" {text} ".replace("\n", " ") for text in texts]).casefold())
    return _NOT_WORDS.sub(" ", _ACCENTS.sub("", joined)).split("\n")


def _cosines(rows: Floats) -> Floats:
    products = rows @ rows.T
    lengths = np.sqrt(products.diagonal() + 1e-9)
    cosines: Floats = products / lengths / lengths[:, None]
    return cosines


def _mix(likeness: Floats) -> Floats:
    """Ridge regression writes the question as a mix of its neighbours. An answer's share of that mix is its vote."""
    mix: Floats = np.linalg.solve(likeness[1:, 1:] + RIDGE * np.eye(len(likeness) - 1), likeness[0, 1:])
    return mix


def _soft_max(cosines: list[float]) -> float:
    return log(sum([exp(cosine / SOFTNESS) for cosine in cosines])) * SOFTNESS


def _unsaid(reading: Reading, other: Reading, letters: str) -> int:
    """How many of a question's words are neither the other's nor begin a word of `letters`."""
    starts = [
        unicodedata.normalize("NFKD", stem[: 2 if stem >= "가" else 4])
        for stem in set(reading.content) - set(other.content)
    ]
    return sum([start not in letters for start in starts])


def make_case(texts: Sequence[str], vectors: Floats, families: Sequence[int]) -> Case | None:
    """The question is the first text and vector; the rest are its neighbours, nearest first, with their `families`.

    None if no neighbour passes the verifier."""
    letters = _letters(texts)
    meaning, runs = _cosines(vectors), _runs_of_letters(letters)
    # What all of these questions have in common says little about which of them is meant.
    rarity = np.log((len(texts) + 1) / runs.sum(axis=0))
    spelling = _cosines(runs * rarity)
    likeness, cosines = meaning + SPELLING_WEIGHT * spelling, meaning[0, 1:].tolist()
    order = np.argsort(-likeness[0, 1:]).tolist()
    kin = [place for place in order if families[place] == families[order[0]]]
    if not (chosen := _choose(texts, cosines, kin)):
        return None
    neighbour, sure = chosen

    mix, votes = _mix(likeness), dict.fromkeys(families, 0.0)
    for family, share in zip(families, mix.tolist(), strict=True):
        votes[family] += share
    rivals = [place for place in order if place not in kin]
    asked, among_kin, among_rivals = runs[0], runs[1:][kin].sum(axis=0), runs[1:][rivals].sum(axis=0)
    usual, length = (among_kin > USUAL * len(kin)) * rarity, asked.sum() + 1
    question, stored = reading_of(texts[0]), reading_of(texts[1 + neighbour])
    added = _unsaid(question, stored, "".join([letters[1 + place] for place in kin]))
    dropped = _unsaid(stored, question, letters[0])
    rival_cosines = [cosines[place] for place in rivals] or [cosines[-1] - SOFTNESS]
    figures = [
        cosines[neighbour],
        spelling[0, 1 + neighbour],
        min(_soft_max([cosines[place] for place in kin]) - _soft_max(rival_cosines), 0.5),
        votes.pop(families[neighbour]),
        max([0, *votes.values()]),
        _mix(meaning)[kin].sum(),
        likeness[0, 0] - mix @ likeness[0, 1:],  # what the mix leaves unexplained
        log(len(kin)),
        len(kin) == 1,
        log(len(votes) + 1),
        (asked * rarity) @ (among_kin > 0) / (asked @ rarity + 1),  # how much of it this answer's questions have said
        asked @ ((among_kin > 0) & (among_rivals == 0)) / length,  # and no others
        (asked @ usual + 1) / (usual.sum() + 1),  # how much it has of what they usually say
        log(added + 1),
        added / (len(question.content) + 1),
        dropped / (len(stored.content) + 1),
    ]
    return Case(neighbour, cosines[neighbour], sure, [float(figure) for figure in figures])


def _choose(texts: Sequence[str], cosines: list[float], kin: list[int]) -> tuple[int, bool] | None:
    """The first of one answer's questions that passes the verifier, and whether it is a near-certain match."""
    question = reading_of(texts[0])
    for place in kin[:VERIFIED]:
        if cosines[place] < LEAST_COSINE or conflict(question, stored := reading_of(texts[1 + place])):
            continue
        if cosines[place] >= SURE_COSINE and surely_same(question, stored):
            return place, True
        # One word put for another may be a synonym or another name. Only this answer's other questions can tell.
        disguised = len(question.content) >= DISGUISE_WORDS or cosines[place] >= DISGUISE_COSINE
        word = replaced_word(question, stored) if disguised else None
        known = not word or any(word in reading_of(texts[1 + other]).content for other in kin)
        return (place, False) if known else None
    return None
