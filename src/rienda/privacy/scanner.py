"""Runs many RE2 patterns over a text. One pass tells which of them are worth a pass of their own."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import re2


class Pattern(NamedTuple):
    pattern: str
    needs: str = ""  # what the text must also have somewhere, for a match to count
    clue: str = ""  # something simpler that every match holds, if the pattern itself has many words


def _set_of(patterns: Iterable[str]) -> Any:
    every = re2.Set.SearchSet()
    for pattern in (r"\A", *patterns):  # every text has the first, so no match at all means that RE2 gave up
        every.Add(pattern)
    every.Compile()
    return every.Match


class Scanner:
    def __init__(self, patterns: Sequence[Pattern]) -> None:
        self._compiled = [re2.compile(each.pattern) for each in patterns]
        self._groups = [each.groupindex.get("value", 0) for each in self._compiled]
        # Each word makes an automaton larger, and so slower when the processor's cache is cold, as it is in a server.
        self._clues = _set_of(each.clue or each.pattern for each in patterns)
        needs = [each.needs for each in patterns if each.needs]
        self._all = _set_of([*needs, *[each.pattern for each in patterns]])
        self._first = 1 + len(needs)
        self._needs = [1 + needs.index(each.needs) if each.needs else 0 for each in patterns]

    def has_any(self, data: bytes) -> bool:
        return self._clues(data) != [0] and bool(self.present(data))

    def present(self, data: bytes) -> Sequence[int]:
        """The numbers of the patterns that the text has."""
        if not (hits := self._all(data)):
            return range(len(self._compiled))
        return [
            hit - self._first for hit in sorted(hits) if hit >= self._first and self._needs[hit - self._first] in hits
        ]

    def places(self, index: int, text: str | bytes) -> Iterator[tuple[int, int]]:
        """Those of the pattern's group `value`, if it has one. ASCII is searched faster as bytes."""
        for match in self._compiled[index].finditer(text):
            start, end = match.span(self._groups[index])
            if end > start:
                yield start, end
