"""Runs many rules over a text. One pass of RE2 tells which of their patterns are worth a pass of their own."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import re2

from rienda.core.patterns import finder
from rienda.privacy.view import MAY_BE_ODD, Span

Places = Iterator[tuple[int, int]]

_ANY_TEXT = r"\A"  # so that no match at all means that RE2 gave up, and every rule is tried


class Rule(NamedTuple):
    """All three patterns are RE2's."""

    pattern: str
    check: Callable[[str, Places], list[Span]]  # is given the places of the group `value`, or else of whole matches
    needs: str = ""  # unless the text has this somewhere, no match can pass the check
    clue: str = ""  # for a pattern with many words: something simpler, without which no match can pass either


def each(check: Callable[[str, int, int], list[Span]]) -> Callable[[str, Places], list[Span]]:
    """A rule's check, from that of one match."""
    return lambda text, places: [span for start, end in places for span in check(text, start, end)]


def always(kind: str) -> Callable[[str, Places], list[Span]]:
    return lambda text, places: [Span(start, end, kind) for start, end in places]


class Scanner:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = [(re2.compile(rule.pattern), rule.check) for rule in rules]
        parts = [part for rule in rules for part in (rule.pattern, rule.needs) if part]
        numbers = {pattern: number for number, pattern in enumerate(dict.fromkeys([_ANY_TEXT, MAY_BE_ODD, *parts]))}
        self._wanted = [{numbers[rule.pattern], numbers[rule.needs or _ANY_TEXT]} for rule in rules]
        self._all, self._odd = finder(numbers), numbers[MAY_BE_ODD]
        # Each word makes an automaton larger, and so slower when the processor's cache is cold, as it is in a server.
        self._clues = finder([_ANY_TEXT, MAY_BE_ODD, *{rule.clue or rule.pattern for rule in rules}])

    def is_clear(self, original: str) -> bool:
        """Whether a text is its own view, and no rule's pattern is in it."""
        if self._clues(data := original.encode()) == [0]:
            return True
        hits = set(self._all(data) or [self._odd])
        return self._odd not in hits and not any(map(hits.issuperset, self._wanted))

    def find(self, text: str, data: bytes) -> list[Span]:
        hits, spans = set(self._all(data) or ()), []
        for (pattern, check), wanted in zip(self._rules, self._wanted, strict=True):
            if wanted <= hits or not hits:
                spans += check(text, _places(pattern, data, is_ascii=len(data) == len(text)))
        return spans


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
