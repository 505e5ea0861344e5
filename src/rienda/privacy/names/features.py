"""Turns text into tokens and what is known of each, in whole-array steps. Training and tagging both read text so."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray[Any, Any]

# A token is a run of letters, of digits or of signs, or one Hangul syllable, since Korean glues particles to names.
SPACE, LETTER, DIGIT, SIGN, BREAK, HANGUL = range(6)
MAX_CHARS = 8192
LONGEST_KOREAN_WORD = 6
KOREAN_FACTS = 8
SHAPES = 2048  # a shape is a length, what touches each end, a letter case and a kind
STEPS = 8  # the lexicon holds whole numbers: so many to one unit

_PAD = " " * LONGEST_KOREAN_WORD
_BASE, _MIX = 0x9E3779B97F4A7C15, np.uint64(0xD6E8FEB86659FD93)
_POWERS, _INVERSES = (
    np.full(MAX_CHARS + 2 * len(_PAD), base, np.uint64).cumprod() for base in (_BASE, pow(_BASE, -1, 2**64))
)
_SHIFT = 13
_SALTS = np.arange(5, dtype=np.uint64)[:, None]
_LENGTHS = np.arange(2, LONGEST_KOREAN_WORD + 1)[:, None]


class Tokens(NamedTuple):
    starts: Array
    ends: Array
    kinds: Array
    keys: Array  # [6, tokens]: hashes of the token, of four of its parts, and of its shape
    korean: Array | None  # [lengths, tokens]: hashes of the words that may begin at each token


class Alphabet:
    """By code point: its kind, whether it is a capital, and its plain form (lower case, no accent, 0 for a digit)."""

    def __init__(self, tables: Mapping[str, Array]) -> None:
        self.kinds, self._capitals, self._plain = tables["kinds"], tables["capitals"], tables["plain"]

    def read(self, text: str) -> Tokens:
        points = np.frombuffer(f"{_PAD}{text}{_PAD}".encode("utf-32-le"), np.uint32).astype(np.intp)
        kind = self.kinds.take(points, mode="clip")
        edges = np.flatnonzero((kind[1:] != kind[:-1]) | (kind[1:] == HANGUL)) + 1
        real = kind[edges[:-1]] != SPACE
        starts, ends = edges[:-1][real], edges[1:][real]
        kinds, lengths = kind[starts], ends - starts

        # With running sums, the hash of any stretch of the text is a subtraction and a product.
        sums = np.zeros(len(points) + 1, np.uint64)
        np.cumsum(self._plain.take(points, mode="clip") * _POWERS[: len(points)], out=sums[1:])

        def hashes(first: Array, last: Array, salts: Array | np.uint64) -> Array:
            mixed: Array = ((sums[last] - sums[first]) * _INVERSES[first] + salts) * _MIX
            return (mixed >> np.uint64(32)).astype(np.uint32)

        first = np.array([starts, starts, starts, np.maximum(ends - 2, starts), np.maximum(ends - 3, starts)])
        last = np.array([ends, starts + 1, np.minimum(starts + 3, ends), ends, ends])
        korean = None
        if (hangul := kinds == HANGUL).any():  # a syllable's parts are the pairs and the triple round it
            first[[2, 4]] -= hangul
            last[3:] += hangul
            korean = hashes(starts, starts + _LENGTHS, np.uint64(0))

        capitals = self._capitals.take(points, mode="clip")
        counted = capitals.cumsum()
        later = counted[ends - 1] - counted[starts]
        case = capitals[starts] * 4 + (later > 0) * 2 + (later == lengths - 1)
        glued = (kind[starts - 1] != SPACE) * 2 + (kind[ends] != SPACE)
        shape = ((np.minimum(lengths, 7) * 4 + glued) * 8 + case) * 8 + kinds
        keys = np.vstack([hashes(first, last, _SALTS), shape.astype(np.uint32)])
        return Tokens(starts - len(_PAD), ends - len(_PAD), kinds, keys, korean)


def is_capitalised(shapes: Array) -> Array:
    """Whether a token of each shape begins with a capital, and is more than an initial."""
    capitalised: Array = (shapes // 32 % 2 == 1) & (shapes // 256 > 1)
    return capitalised


class Table:
    """Rows by sorted keys. Keys are hashes, so their first bits nearly always lead straight to the place."""

    def __init__(self, keys: Array, rows: Array) -> None:
        self._keys, self._rows = keys, rows
        self._places = keys.searchsorted(np.arange(2 ** (32 - _SHIFT), dtype=np.uint32) << _SHIFT).astype(np.int32)

    def look_up(self, keys: Array) -> Array:
        """The first row stands for any key that is not known."""
        wanted = keys.ravel()
        places = self._places.take(wanted >> _SHIFT)
        further = (self._keys.take(places, mode="clip") < wanted).nonzero()
        places[further] = self._keys.searchsorted(wanted[further])
        rows = (places + 1) * (self._keys.take(places, mode="clip") == wanted)
        found: Array = self._rows.take(rows.reshape(keys.shape), axis=0)
        return found


def korean_facts(facts: Array) -> Array:
    """From [lengths, tokens, facts] about the words that begin at a token, to those that begin or end at it."""
    count = facts.shape[1]
    both = np.zeros((count, 2, 4, KOREAN_FACTS), facts.dtype)
    for index, of_length in enumerate(facts):
        slot, reach = min(index, 3), index + 1  # the longest words share a slot
        begun, ended = both[:, 0, slot], both[reach:, 1, slot]
        np.maximum(begun, of_length, out=begun)
        np.maximum(ended, of_length[:-reach], out=ended)
    return both.reshape(count, -1)
