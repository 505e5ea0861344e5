"""Runs many rules over a text. One pass of RE2 tells which of their patterns are worth a pass of their own."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import re2

from rienda.core.patterns import finder
from rienda.privacy.view import Span

Places = Iterator[tuple[int, int]]

_ANY_TEXT = r"\A"  # so that no match at all means that RE2 gave up, and every rule is tried
_NOTHING = [0]


class Rule(NamedTuple):
    """All three patterns are RE2's."""

    pattern: str
    check: Callable[[str, Places], list[Span]]  # is given the places of the group `value`, or else of whole matches
    needs: str = ""  # unless the text has this somewhere, no match can pass the check
    clue: str = ""  # for a pattern with many words: something simpler, without which no match can pass either


Compiled = tuple[Any, Rule]


def each(check: Callable[[str, int, int], list[Span]]) -> Callable[[str, Places], list[Span]]:
    """A rule's check, from that of one match."""
    return lambda text, places: [span for start, end in places for span in check(text, start, end)]


def always(kind: str) -> Callable[[str, Places], list[Span]]:
    return lambda text, places: [Span(start, end, kind) for start, end in places]


class Scanner:
    """An automaton grows with each word that it looks for, and a large one is slow. So there are several small ones."""

    def __init__(self, *groups: Sequence[Rule]) -> None:
        self._groups = [[(re2.compile(rule.pattern), rule) for rule in group] for group in groups]
        self._finders = [finder([_ANY_TEXT, *[rule.clue or rule.pattern for rule in group]]) for group in groups]
        parts = {part for group in groups for rule in group for part in (rule.needs, rule.clue and rule.pattern)}
        self._has = {part: finder([_ANY_TEXT, part]) for part in parts if part}

    def has_any(self, data: bytes) -> bool:
        """Whether a rule of the first group may find something."""
        hits = self._finders[0](data)
        return hits != _NOTHING and any(self._worth_trying(data, self._groups[0], hits))

    def find(self, text: str, data: bytes) -> list[Span]:
        spans: list[Span] = []
        for group, find in zip(self._groups, self._finders, strict=True):
            if (hits := find(data)) != _NOTHING:
                for pattern, rule in self._worth_trying(data, group, hits):
                    spans += rule.check(text, _places(pattern, data, is_ascii=len(data) == len(text)))
        return spans

    def _worth_trying(self, data: bytes, group: list[Compiled], hits: list[int] | None) -> Iterator[Compiled]:
        absent = set()
        for pattern, rule in [group[hit - 1] for hit in sorted(hits)[1:]] if hits else group:
            for part in filter(None, (rule.needs, rule.clue and rule.pattern)):
                if part in absent or self._has[part](data) == _NOTHING:
                    absent.add(part)
                    break
            else:
                yield pattern, rule


def _places(pattern: Any, data: bytes, is_ascii: bool) -> Places:
    """In characters. RE2's own way from bytes to characters is slow."""
    group, byte, character = pattern.groupindex.get("value", 0), 0, 0
    for match in pattern.finditer(data):
        start, end = match.span(group)
        if start < end and is_ascii:
            yield start, end
        elif start < end:
            byte, character = start, character + len(data[byte:start].decode())
            yield character, character + len(data[start:end].decode())
