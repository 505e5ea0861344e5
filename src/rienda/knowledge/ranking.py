"""Scores each candidate both ways, whichever index found it, and blends the two."""

from collections.abc import Sequence

import numpy as np

from rienda.knowledge.keywords import Hits
from rienda.knowledge.library import TERM_BYTES, Holdings, Stored
from rienda.store.vectors import Floats
from rienda.store.vectors.fixed import cosines

KEYWORD_WEIGHT = 0.5
K1, B = 1.2, 0.75  # BM25's usual constants


def best_cosines(passages: Sequence[Stored], query: Floats) -> Floats:
    """A passage is as near as the nearest of its windows."""
    rows = np.frombuffer(b"".join([each.vectors for each in passages]), np.int16).reshape(-1, len(query))
    starts = np.cumsum([0, *[each.windows for each in passages[:-1]]])
    return np.maximum.reduceat(cosines(rows, query), starts)


def keyword_shares(passages: Sequence[Stored], query: Hits, readable: Holdings) -> Floats:
    """BM25, as a share of what a passage of the usual length would get for having each term once.

    A question in another language than the documents has few of its terms in any, so its cosine decides.
    """
    count, width = len(passages), len(query.terms)
    if not width:
        return np.zeros(count, np.float32)
    terms = np.frombuffer(b"".join([each.terms for each in passages]), np.uint32)
    lengths = np.array([len(each.terms) // TERM_BYTES for each in passages])
    # A table of the low bits rules out most terms, far faster than a search would.
    maybe = np.zeros(1 << 12, bool)
    maybe[query.terms & 0xFFF] = True
    places = np.flatnonzero(maybe[terms & 0xFFF])
    hits, columns = np.nonzero(terms[places, None] == query.terms)
    rows = np.searchsorted(np.cumsum(lengths), places[hits], side="right")
    counts = np.bincount(rows * width + columns, minlength=count * width).reshape(count, width)
    norms = K1 * (1 - B + B * lengths * readable.passages / max(readable.terms, 1))
    shares: Floats = counts * (K1 + 1) / (counts + norms[:, None]) @ query.rarities / query.rarities.sum()
    return shares


def blend(cosines: Floats, shares: Floats) -> Floats:
    return (1 - KEYWORD_WEIGHT) * cosines + KEYWORD_WEIGHT * shares
