"""Runs many RE2 patterns over a text. One pass tells which of them are worth a pass of their own."""

from collections.abc import Iterator, Sequence

import re2


class Scanner:
    def __init__(self, patterns: Sequence[tuple[str, str]]) -> None:
        """Each pattern comes with another, or with none, that the text must also have for it to count."""
        self._compiled = [re2.compile(pattern) for pattern, _ in patterns]
        self._groups = [pattern.groupindex.get("value", 0) for pattern in self._compiled]
        self._all = re2.Set.SearchSet()
        for pattern, _ in patterns:
            self._all.Add(pattern)
        self._needs = [self._all.Add(needs) if needs else index for index, (_, needs) in enumerate(patterns)]
        self._all.Add(r"\A")  # every text has it, so no match at all means that RE2 gave up
        self._all.Compile()

    def present(self, data: bytes) -> Sequence[int]:
        """The numbers of the patterns that the text has."""
        count, hits = len(self._compiled), self._all.Match(data)
        if not hits:
            return range(count)
        if min(hits) >= count:
            return ()
        return [index for index in sorted(hits) if index < count and self._needs[index] in hits]

    def places(self, index: int, text: str | bytes) -> Iterator[tuple[int, int]]:
        """Those of the pattern's group `value`, if it has one. ASCII is searched faster as bytes."""
        for match in self._compiled[index].finditer(text):
            start, end = match.span(self._groups[index])
            if end > start:
                yield start, end
