"""Masks a request part by part. An agent resends its history, so what became of each part is remembered."""

from itertools import islice
from typing import TYPE_CHECKING

from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest as xxh3

from rienda.core.memo import Memo
from rienda.privacy.masker import Masker
from rienda.privacy.values import Values
from rienda.wire import texts

if TYPE_CHECKING:
    from rienda.privacy.detector import Detector

REMEMBERED_BYTES = 24 * 2**20
BLOCK = 12  # so many parts are also remembered together, which makes a long history's look-ups few
_ENTRY_BYTES, _VALUE_BYTES = 200, 600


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
    """What became of one part, or of a block of them."""

    edited: dict[int, Raw]  # by their places in it
    new: Values
    known: Known


UNCHANGED = Outcome({}, {}, Known(0))


class Pass:
    """One request's way through its parts. It may stop, and go on in another thread."""

    __slots__ = ("_allowance", "_detector", "_masker", "_memo", "_next", "_parts", "edited", "key", "known", "values")

    def __init__(self, detector: "Detector", memo: Memo[int, Outcome], key: bytes, parts: list[Raw]) -> None:
        self._detector, self._memo, self.key, self._parts = detector, memo, key, parts
        self.known = Known(xxh3(key))
        self.values: Values = {}
        self.edited: dict[int, Raw] = {}
        self._masker: Masker | None = None
        self._next, self._allowance = 0, 0.0

    def inherit(self, values: Values) -> None:
        self.values, self.known = values, self.known.and_also(values)

    def advance(self, allowance: float) -> bool:
        """False if it stopped rather than read more than `allowance` new bytes."""
        self._allowance, count = allowance, len(self._parts)
        while (first := self._next) + BLOCK <= count:
            if first % BLOCK:
                finished = self._each(first - first % BLOCK + BLOCK)
            else:
                finished = self._block(first, xxh3(b",".join(self._parts[first : first + BLOCK]), self.known.digest))
            if not finished:
                return False
        return self._each(count)

    def _block(self, first: int, key: int) -> bool:
        if outcome := self._memo.get(key):
            self._take(outcome, first)
            self._next += BLOCK
            return True
        values_before = len(self.values)
        if not self._each(first + BLOCK):
            return False
        new = dict(reversed([*islice(reversed(self.values.items()), len(self.values) - values_before)]))
        self._keep(key, {at: self.edited[first + at] for at in range(BLOCK) if first + at in self.edited}, new)
        return True

    def _each(self, end: int) -> bool:
        for index in range(self._next, end):
            part = self._parts[index]
            outcome = self._memo.get(key := xxh3(part, self.known.digest))
            if outcome is None:
                self._allowance -= len(part)
                if self._allowance < 0:
                    self._next = index
                    return False
                self._mask(index, key)
            elif outcome is not UNCHANGED:
                self._take(outcome, index)
        self._next = end
        return True

    def _take(self, outcome: Outcome, first: int) -> None:
        for place, part in outcome.edited.items():
            self.edited[first + place] = part
        if outcome.new:
            self.values |= outcome.new
            self.known = outcome.known
            if self._masker:
                self._masker.learn(outcome.new.values())

    def _mask(self, index: int, key: int) -> None:
        masker = self._masker = self._masker or Masker(self._detector, self.key, self.values)
        masker.new = {}
        if masked := texts.edit(self._parts[index], masker):
            self.edited[index] = masked
        if masker.new:
            self.known = self.known.and_also(masker.new)
        self._keep(key, {0: masked} if masked else {}, masker.new)

    def _keep(self, key: int, edited: dict[int, Raw], new: Values) -> None:
        if not edited and not new:
            self._memo.put(key, UNCHANGED, _ENTRY_BYTES)
        elif (size := sum(map(len, edited.values())) + _VALUE_BYTES * (1 + len(new))) < REMEMBERED_BYTES // 4:
            self._memo.put(key, Outcome(edited, new, self.known), size)
