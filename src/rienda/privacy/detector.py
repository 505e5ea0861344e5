"""Puts the rules, the records' evidence and the name tagger together."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from functools import partial

import re2
from ahocorasick_rs import AhoCorasick, MatchKind
from xxhash import xxh3_128_intdigest

from rienda.core.memo import Memo
from rienda.policy.pii import Entity
from rienda.privacy import records
from rienda.privacy.famous import without_famous
from rienda.privacy.identifiers import RULES, Rule, always
from rienda.privacy.recall import fold
from rienda.privacy.view import Span, View

Finder = Callable[[str], list[Span]]

REMEMBERED_SPANS = 40_000


class Detector:
    """Reads a `View`'s text. The spans that it finds may overlap."""

    def __init__(self, entities: dict[str, Entity], allow: Iterable[str] = (), more: Finder | None = None) -> None:
        self.entities, self._more = entities, more
        self.reversible = frozenset(name for name, each in entities.items() if each.operator == "placeholder")
        self.quick_bytes = 0 if more else 8000 if "PERSON" in entities else 64_000  # a few milliseconds' work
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
        patterns = [*[rule.pattern for rule in self._rules], records.HEADER]
        self._compiled = [re2.compile(pattern) for pattern in patterns]
        self._groups = [pattern.groupindex.get("value", 0) for pattern in self._compiled]
        self._any = re2.Set.SearchSet()  # one pass tells which patterns are worth a pass of their own
        for pattern in patterns:
            self._any.Add(pattern)
        self._needs = {index: self._any.Add(rule.needs) for index, rule in enumerate(self._rules) if rule.needs}
        self._any.Add("")
        self._any.Compile()
        self._known: Memo[int, list[Span]] = Memo(REMEMBERED_SPANS)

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
        # The empty pattern always matches, unless RE2 ran out of memory and gave up.
        hits = self._any.Match(data) or range(len(self._compiled) + len(self._needs))
        spans: list[Span] = []
        for index in sorted(hits):
            if index < len(self._compiled) and self._needs.get(index, index) in hits:
                check = self._rules[index].check if index < len(self._rules) else records.Tables(self._are_people)
                for match in self._compiled[index].finditer(data if len(data) == len(text) else text):
                    start, end = match.span(self._groups[index])
                    if end > start:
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
