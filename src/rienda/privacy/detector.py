"""Puts the rules, the records' evidence and the name tagger together."""

import secrets
from bisect import bisect_left
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from ahocorasick_rs import AhoCorasick, MatchKind
from xxhash import xxh3_128_intdigest

from rienda.core.memo import Memo
from rienda.policy.pii import Entity
from rienda.privacy import records, tables
from rienda.privacy.famous import without_famous
from rienda.privacy.identifiers import RULES
from rienda.privacy.names import context
from rienda.privacy.recall import fold
from rienda.privacy.scanner import Rule, Scanner, always, each
from rienda.privacy.view import MAY_BE_ODD, Span, View

if TYPE_CHECKING:
    from rienda.privacy.names.tagger import Tagger

Finder = Callable[[str], list[Span]]

REMEMBERED_SPANS = 40_000
LIKELY_CLEAR_CHARS = 8000  # a longer text nearly always has something that needs a closer look


class Detector:
    """Reads a `View`'s text. The spans that it finds may overlap."""

    def __init__(self, entities: dict[str, Entity], allow: Iterable[str] = (), more: Finder | None = None) -> None:
        self.entities, self._more = entities, more
        self.reversible = frozenset(name for name, entity in entities.items() if entity.operator == "placeholder")
        self.blocked = frozenset(name for name, entity in entities.items() if entity.operator == "block")
        self.salt = secrets.randbits(64)  # so that what it found is never taken for another detector's work
        # So much text takes a few milliseconds to read, and so much is as quickly read again as remembered.
        self.quick_bytes = 0 if more else 8000 if "PERSON" in entities else 64_000
        self.trivial_bytes = self.quick_bytes // 32
        phrases = [fold(View(phrase).text.strip()) for phrase in allow if phrase.strip()]
        self._allowed = AhoCorasick(phrases, MatchKind.LeftmostLongest) if phrases else None
        self._tagger = _tagger() if "PERSON" in entities else None
        own = [Rule(entity.pattern, always(name)) for name, entity in entities.items() if entity.pattern]
        self._scanner = _scanner([*RULES, *own], self._tagger)
        self._likely_clear = 0 if self._tagger or more else LIKELY_CLEAR_CHARS
        self._known: Memo[int, list[Span]] = Memo(REMEMBERED_SPANS)

    def is_clear(self, original: str) -> bool:
        """A quick look at a text as it came. If it is clear, nothing would be found in its view."""
        return len(original) < self._likely_clear and not self._scanner.has_any(original.encode())

    def find(self, text: str) -> list[Span]:
        data = text.encode()
        key = xxh3_128_intdigest(data)
        if (spans := self._known.get(key)) is None:
            spans = self._scanner.find(text, data)
            spans += self._more(text) if self._more else ()
            if self._tagger:
                spans = _settle_names(text, spans + self._tagger.find(text))
            spans = [span for span in spans if span.type in self.entities]
            self._known.put(key, spans, 1 + len(spans))
        return spans

    def allowed(self, text: str) -> list[tuple[int, int]]:
        """Where the text has what `pii.allow` lists."""
        return [found[1:] for found in self._allowed.find_matches_as_indexes(fold(text))] if self._allowed else []


def _tagger() -> "Tagger":
    from rienda.privacy.names.tagger import shipped  # with NumPy and the model, which only names need

    return shipped()


def _scanner(identifiers: list[Rule], tagger: "Tagger | None") -> Scanner:
    with_names = tagger is not None
    are_people = tagger.are_people if tagger else lambda values: False
    in_tables = [
        Rule(tables.delimited_header(with_names), partial(tables.delimited, are_people)),
        Rule(tables.aligned_header(with_names), tables.aligned),
        Rule(tables.LISTED, tables.listed),
    ]
    if not tagger:  # then one quick look must cover everything, even what only a view would show
        with_numbers = [rule._replace(needs=tables.NUMBER_HEADING, clue=tables.NUMBER_CLUE) for rule in in_tables]
        return Scanner([*identifiers, *with_numbers, Rule(MAY_BE_ODD, lambda text, places: [])])
    announced = [
        Rule(records.FIELD, each(records.field)),
        Rule(records.ADDRESSEE, each(records.addressee)),
        Rule(context.INTRODUCTION, each(partial(context.introduced, tagger.look_up))),
    ]
    return Scanner(identifiers, in_tables, announced)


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
