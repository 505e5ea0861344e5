"""Puts the rules, the records' evidence and the name tagger together."""

import secrets
from bisect import bisect_left
from collections.abc import Callable, Iterable
from functools import partial

from ahocorasick_rs import AhoCorasick, MatchKind
from xxhash import xxh3_128_intdigest

from rienda.core.memo import Memo
from rienda.policy.pii import Entity
from rienda.privacy import records
from rienda.privacy.famous import without_famous
from rienda.privacy.identifiers import RULES, Rule, always
from rienda.privacy.recall import fold
from rienda.privacy.scanner import Pattern, Scanner
from rienda.privacy.view import MAY_BE_ODD, Span, View

Finder = Callable[[str], list[Span]]

REMEMBERED_SPANS = 40_000


class Detector:
    """Reads a `View`'s text. The spans that it finds may overlap."""

    def __init__(self, entities: dict[str, Entity], allow: Iterable[str] = (), more: Finder | None = None) -> None:
        self.entities, self._more = entities, more
        self.reversible = frozenset(name for name, each in entities.items() if each.operator == "placeholder")
        self.blocked = frozenset(name for name, each in entities.items() if each.operator == "block")
        self.salt = secrets.randbits(64)  # so that what it found is never taken for another detector's work
        # So much text takes a few milliseconds to read, and so much is as quickly read again as remembered.
        self.quick_bytes = 0 if more else 8000 if "PERSON" in entities else 64_000
        self.trivial_bytes = self.quick_bytes // 32
        phrases = [fold(View(each).text.strip()) for each in allow if each.strip()]
        self._allowed = AhoCorasick(phrases, MatchKind.LeftmostLongest) if phrases else None
        self._tagger = None
        self._rules = [
            *RULES,
            *[Rule(each.pattern, partial(always, name)) for name, each in entities.items() if each.pattern],
        ]
        if "PERSON" in entities:
            from rienda.privacy.names.tagger import shipped

            self._tagger = shipped()
            self._rules += Rule(records.FIELD, records.field), Rule(records.ADDRESSEE, records.addressee)
        patterns = [Pattern(rule.pattern, rule.needs, rule.clue) for rule in self._rules]
        header = Pattern(records.header(with_names=bool(self._tagger)), clue=records.NUMBER_CLUE)
        self._scanner = Scanner([*patterns, header, Pattern(MAY_BE_ODD)])
        self._known: Memo[int, list[Span]] = Memo(REMEMBERED_SPANS)

    def is_clear(self, original: str) -> bool:
        """A quick look at a text as it came. If it is clear, nothing would be found in its view."""
        return not (self._tagger or self._more or self._scanner.has_any(original.encode()))

    def find(self, text: str) -> list[Span]:
        data = text.encode()
        key = xxh3_128_intdigest(data)
        if (spans := self._known.get(key)) is None:
            spans = self._matches(text, data)
            spans += self._more(text) if self._more else ()
            if self._tagger:
                spans = _settle_names(text, spans + self._tagger.find(text))
            spans = [span for span in spans if span.type in self.entities]
            self._known.put(key, spans, 1 + len(spans))
        return spans

    def allowed(self, text: str) -> list[tuple[int, int]]:
        """Where the text has what `pii.allow` lists."""
        return [found[1:] for found in self._allowed.find_matches_as_indexes(fold(text))] if self._allowed else []

    def _matches(self, text: str, data: bytes) -> list[Span]:
        spans: list[Span] = []
        for index in self._scanner.present(data):
            if index <= len(self._rules):
                check = self._rules[index].check if index < len(self._rules) else records.Tables(self._are_people)
                for start, end in self._scanner.places(index, data if len(data) == len(text) else text):
                    spans += check(text, start, end)
        return spans

    def _are_people(self, values: list[str]) -> bool:
        return bool(self._tagger and self._tagger.are_people(values))


def _settle_names(text: str, spans: list[Span]) -> list[Span]:
    """A doubtful field in which a name was found is one name, however famous. In prose the famous are let through."""
    names = sorted(span for span in spans if span.type == "PERSON")

    def is_named(field: Span) -> bool:
        within = names[bisect_left(names, (field.start,)) : bisect_left(names, (field.end,))]
        return 2 * sum(name.end - name.start for name in within) >= field.end - field.start

    fields = [
        Span(span.start, span.end, "PERSON")
        for span in spans
        if span.type == records.PERSON_FIELD or (span.type == records.MAYBE_PERSON and is_named(span))
    ]
    return [span for span in spans if span.type != "PERSON"] + without_famous(text, names) + fields
