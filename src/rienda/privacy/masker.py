"""Replaces the personal data in the texts of one request, and remembers what stands for what."""

import re
from collections.abc import Iterator
from hashlib import blake2s
from typing import TYPE_CHECKING

from rienda.core.placeholder import HASH_CHARS, PLACEHOLDER
from rienda.policy.pii import Entity
from rienda.privacy.recall import Recall, fold
from rienda.privacy.values import JSON_STRING, Quoting, Value, Values, escaped, is_json, unescaped
from rienda.privacy.view import Span, View, is_within

if TYPE_CHECKING:
    from rienda.privacy.detector import Detector

DEFAULT_KEPT = 4

_scalars = re.compile(rf"{JSON_STRING}|-?\d[\d.eE+-]*").finditer
_ends_key = re.compile(r'"\s*:').match
_escapes = re.compile(r"\\u[dD][89abAB]..\\u....|\\u....|\\.").finditer


class Masker:
    __slots__ = ("_recall", "_spellings", "detector", "key", "new", "values")

    def __init__(self, detector: "Detector", key: bytes) -> None:
        self.detector, self.key = detector, key
        self.values: Values = {}
        self.new: Values = {}  # those that were found here, and not learnt
        self._spellings: dict[str, tuple[Value, ...]] = {}  # by their folded text
        self._recall: Recall | None = None

    def learn(self, values: Values) -> None:
        self.values |= values
        self._recall = self._recall or Recall()
        types, spellings = self._recall.types, self._spellings
        for value in values.values():
            types.setdefault(value.folded, value.type)
            spellings[value.folded] = (*spellings.get(value.folded, ()), value)

    def spans(self, text: str) -> list[Span]:
        """What is to be masked: in order, and apart."""
        is_clear = self.detector.is_clear(text)
        if is_clear and not self.values:
            return []
        view = View(text)
        seen = view.text
        found = [] if is_clear else self._unexempt(seen, self.detector.find(seen))
        again = [*self._recall.find(seen)] if self._recall else []
        if found:  # these are looked for apart, so that only `values` bears on later texts
            again += Recall({fold(seen[start:end]): kind for start, end, kind in found}).find(seen)
        elif not again:
            return []
        spelled = {seen[start:end] for start, end, _ in found}
        again = [span for span in again if self._is_same(seen[span.start : span.end], span, spelled)]
        return [view.original(span) for span in self._merged(found + self._unexempt(seen, again))]

    def _is_same(self, text: str, span: Span, spelled: set[str]) -> bool:
        """A name of one word may be an ordinary word in another case: Mark, and mark."""
        if span.type != "PERSON" or " " in text or not text.islower() or text in spelled:
            return True
        return any(value.bare.islower() for value in self._spellings.get(fold(text), ()))

    def _unexempt(self, text: str, spans: list[Span]) -> list[Span]:
        if not spans:
            return []
        free = [each.span() for each in PLACEHOLDER.finditer(text)] if re.search("_[0-9a-f]{12}", text) else []
        free = sorted([*free, *self.detector.allowed(text)])

        def is_key(span: Span) -> bool:
            is_word = span.type == "PERSON" and text[span.start : span.end].isalpha() and text[span.start] < "가"
            return is_word and text[span.start - 1 : span.start] == '"' and bool(_ends_key(text, span.end))

        return [span for span in spans if not is_within(span, free) and not is_key(span)]

    def _merged(self, spans: list[Span]) -> list[Span]:
        entities = self.detector.entities

        def rank(span: Span) -> tuple[bool, int, bool, bool]:
            entity = entities[span.type]
            return entity.operator == "block", span.end - span.start, bool(entity.pattern), span.type != "PERSON"

        merged: list[Span] = []
        for span in sorted(set(spans)):
            if merged and span.start < (last := merged[-1]).end:
                merged[-1] = Span(last.start, max(last.end, span.end), max(last, span, key=rank).type)
            else:
                merged.append(span)
        return merged

    def text(self, text: str) -> str:
        return self.replace(text, spans) if (spans := self.spans(text)) else text

    def replace(self, text: str, spans: list[Span]) -> str:
        pieces: list[str] = []
        done, quoting, followed = 0, Quoting(), 0
        for start, end, kind in spans:
            literal, is_quoted = text[start:end], False
            folded = fold(View(literal).text)
            known = self._spellings.get(folded, ())
            if escaped(literal) != literal or any(value.bare != value.quoted for value in known):
                is_quoted, followed = quoting.follow(text[followed:start]), start
            value = next((each for each in known if literal == (each.quoted if is_quoted else each.bare)), None)
            forms = (unescaped(literal), literal) if is_quoted else (literal, escaped(literal))
            pieces += text[done:start], (value or self._add(kind, folded, *forms)).stand_in
            done = end
        return "".join([*pieces, text[done:]])

    def json(self, document: str) -> str:
        if not (spans := self.spans(document)):
            return document
        if not is_json(document):
            return self.replace(document, spans)
        pieces: list[str] = []
        done = 0
        for (start, end, kind), in_string in _within_scalars(document, spans):
            literal = unescaped(document[start:end])
            folded = fold(View(literal).text)
            value = next(
                (each for each in self._spellings.get(folded, ()) if literal in (each.bare, each.quoted)), None
            )
            quoted = literal if "\\" in literal else escaped(literal)  # it may be in JSON within the JSON
            stand_in = escaped((value or self._add(kind, folded, literal, quoted)).stand_in)
            pieces += document[done:start], stand_in if in_string else f'"{stand_in}"'
            done = end
        return "".join([*pieces, document[done:]])

    def _add(self, kind: str, folded: str, bare: str, quoted: str) -> Value:
        code = blake2s(f"{kind}\0{bare}\0{quoted}".encode(), key=self.key, digest_size=HASH_CHARS // 2).hexdigest()
        if code not in self.values:
            stand_in = _stand_in(kind, self.detector.entities[kind], code, bare)
            self.new[code] = Value(kind, stand_in, folded, bare, quoted)
            self.learn({code: self.new[code]})
        return self.values[code]


def _stand_in(kind: str, entity: Entity, code: str, text: str) -> str:
    if entity.operator == "placeholder":
        return f"{kind}_{code}"
    if entity.operator != "mask":
        return f"[{kind}]"
    first, last = entity.keep_first, entity.keep_last
    if last is None:
        last = 0 if first else DEFAULT_KEPT
    if first + last >= len(text):  # a short value must not show whole
        first = last = 0
    return text[:first] + "*" * (len(text) - first - last) + text[len(text) - last :]


def _within_scalars(document: str, spans: list[Span]) -> Iterator[tuple[Span, bool]]:
    """The parts of the spans that lie in the strings of valid JSON, and the whole of the numbers that they touch."""
    place = 0
    for scalar in _scalars(document):
        in_string = scalar[0][0] == '"'
        low, high = scalar.start() + in_string, scalar.end() - in_string
        while place < len(spans) and spans[place].end <= low:
            place += 1
        inside = {}  # the positions within escapes, each with the end of its escape
        if place < len(spans) and spans[place].start < high:
            inside = {
                at: each.end() for each in _escapes(document, low, high) for at in range(each.start() + 1, each.end())
            }
        for index in range(place, len(spans)):
            start, end, kind = spans[index]
            if start >= high:
                break
            if not in_string:
                yield Span(low, high, kind), False
                break
            start, end = inside.get(start, max(start, low)), inside.get(end, min(end, high))
            if start < end:
                yield Span(start, end, kind), True
