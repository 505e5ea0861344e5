"""Masks a request part by part. An agent resends its history, so only its new messages are read."""

from typing import TYPE_CHECKING, TypeAlias

from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest as xxh3

from rienda.core.conversation import Node
from rienda.core.memo import Memo
from rienda.core.request import Request
from rienda.privacy.masker import Masker
from rienda.privacy.values import Values
from rienda.wire import texts

if TYPE_CHECKING:
    from rienda.privacy.detector import Detector

REMEMBERED_BYTES = 24 * 2**20
NOTE = "masked"  # our name among a message's notes
_ENTRY_BYTES, _VALUE_BYTES = 200, 600

# The places of the messages that masking changed, newest first. Each is linked to the rest, so histories share them.
Trail: TypeAlias = "tuple[int, Trail] | None"


class Known(Struct, frozen=True, gc=False):
    """Sums up the values found so far. A part is masked the same way whenever these are the same."""

    digest: int
    counts: dict[str, int] = {}
    has_escapes: bool = False

    def and_also(self, values: Values) -> "Known":
        counts = self.counts.copy()
        for value in values.values():
            counts[value.type] = counts.get(value.type, 0) + 1
        has_escapes = self.has_escapes or any(value.bare != value.quoted for value in values.values())
        return Known(xxh3("".join(values).encode(), self.digest), counts, has_escapes)


class Outcome(Struct, frozen=True, gc=False):
    """What became of one part."""

    masked: Raw | None
    new: Values
    known: Known


UNCHANGED = Outcome(None, {}, Known(0))


class TooMuchToRead(Exception):
    """The request has more new text than the pass was allowed. What it has read is remembered."""


class Pass(Masker):
    """One request's way through its parts: its opening fields, its messages, and its other fields."""

    __slots__ = ("_allowance", "_memo", "known")

    def __init__(self, detector: "Detector", key: bytes, memo: Memo[int, Outcome], allowance: float) -> None:
        super().__init__(detector, key)
        self._memo, self._allowance, self.known = memo, allowance, Known(xxh3(key, detector.salt))

    def inherit(self, values: Values) -> None:
        self.learn(values)
        self.known = self.known.and_also(values)

    def mask(self, request: Request, nodes: list[Node]) -> None:
        """The request is changed only once all of it has been read."""
        fields, items, edited_fields = request.fields, request.items, {}
        opening, closing = texts.text_fields(fields)
        for name in opening:
            edited_fields[name] = self._part(texts.field_part(fields, name), name)
        edited_items = self._messages(items, nodes)
        for name in closing:
            edited_fields[name] = self._part(texts.field_part(fields, name), name)
        for name, part in edited_fields.items():
            if part:
                fields[name] = texts.field_value(part)
        for index, part in edited_items:
            items[index] = part

    def _messages(self, items: list[Raw], nodes: list[Node]) -> list[tuple[int, Raw]]:
        """Each message is noted with its trail, so that a later turn passes over all that were left as they came."""
        origin, first_new, edited = self.known.digest, len(items), []
        trail: Trail = None
        while first_new:
            if (note := nodes[first_new - 1].notes.get(NOTE)) and note[0] == origin:
                trail = note[1]
                break
            first_new -= 1
        if trail:
            edited = [(index, self._part(items[index]) or items[index]) for index in _places(trail)]
        note = origin, trail
        for index in range(first_new, len(items)):
            if masked := self._part(items[index]):
                edited.append((index, masked))
                note = origin, (index, note[1])
            if index:  # most conversations end at their first message
                nodes[index].notes[NOTE] = note
        return edited

    def _part(self, part: Raw, field: str | None = None) -> Raw | None:
        key = xxh3(part, self.known.digest + bool(field))
        if outcome := self._memo.get(key):
            if outcome.new:
                self.learn(outcome.new)
                self.known = outcome.known
            return outcome.masked
        self._allowance -= len(part)
        if self._allowance < 0:
            raise TooMuchToRead
        self.new = {}
        # A part that taught us a value counts as changed, even if it reads the same.
        if masked := texts.edit(part, self, field) or (part.copy() if self.new else None):
            self.known = self.known.and_also(self.new) if self.new else self.known
            if (size := len(masked) + _VALUE_BYTES * (1 + len(self.new))) < REMEMBERED_BYTES // 4:
                self._memo.put(key, Outcome(masked, self.new, self.known), size)
        elif len(part) > self.detector.trivial_bytes:
            self._memo.put(key, UNCHANGED, _ENTRY_BYTES)
        return masked


def _places(trail: Trail) -> list[int]:
    places = []
    while trail:
        place, trail = trail
        places.append(place)
    return places[::-1]
