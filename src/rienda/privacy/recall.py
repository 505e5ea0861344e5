"""Finds the values that a conversation has already shown to be personal, wherever they come again."""

from collections.abc import Iterator
from itertools import islice

from ahocorasick_rs import AhoCorasick, Implementation

from rienda.privacy.view import Span

SEARCH_PER_BUILD = 8000  # characters that can be searched for one value in the time that indexing it takes
SHORTEST = 2


def fold(text: str) -> str:
    """Lower case, of the same length."""
    return text.replace("İ", "i").lower().replace("ς", "σ")


def _joins(left: str, right: str) -> bool:
    """Whether two characters are of one word or number. Korean particles follow a name with no space."""
    pair = left + right
    return len(pair) == 2 and (pair.isdigit() or (pair.isalpha() and max(pair) < "\u1100"))


class Recall:
    """A few values are searched for one by one; many, or in much text, with an automaton."""

    def __init__(self, types: dict[str, str] | None = None) -> None:
        self.types = types or {}  # by folded value; it only grows
        self._automaton: AhoCorasick | None = None
        self._indexed = self._searched = 0

    def find(self, text: str) -> Iterator[Span]:
        lowered = fold(text)
        for start, end in self._places(lowered):
            before = text[max(start - 1, 0) : start]
            within_korean_word = end - start < 3 and before >= "가" and text[start] >= "가"
            within_word = _joins(before, text[start]) or _joins(text[end - 1], text[end : end + 1])
            unmistakable = end - start > 11 and " " in text[start:end]
            if end - start >= SHORTEST and (unmistakable or not (within_word or within_korean_word)):
                yield Span(start, end, self.types[lowered[start:end]])

    def _places(self, text: str) -> Iterator[tuple[int, int]]:
        self._searched += (len(self.types) - self._indexed) * (len(text) + 200)
        if self._searched > SEARCH_PER_BUILD * len(self.types):
            self._automaton = AhoCorasick(list(self.types), implementation=Implementation.ContiguousNFA)
            self._indexed, self._searched = len(self.types), 0
        if self._automaton:
            yield from [found[1:] for found in self._automaton.find_matches_as_indexes(text, overlapping=True)]
        for value in [
            value for value in islice(reversed(self.types), len(self.types) - self._indexed) if value in text
        ]:
            start = -1
            while (start := text.find(value, start + 1)) >= 0:
                yield start, start + len(value)
