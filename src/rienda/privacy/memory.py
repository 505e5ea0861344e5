"""Masks a request part by part. An agent resends its history, so what became of each part is remembered."""

from hashlib import blake2s

from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest as xxh3

from rienda.core.memo import Memo
from rienda.privacy.detector import Detector
from rienda.privacy.masker import Masker
from rienda.privacy.values import Values
from rienda.wire import texts

REMEMBERED_BYTES = 24 * 2**20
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
    masked: Raw | None
    new: Values
    known: Known


UNCHANGED = Outcome(None, {}, Known(0))


class Pass:
    """One request's way through its parts. It may stop, and go on in another thread."""

    __slots__ = ("_masker", "_memo", "_next", "_parts", "edited", "key", "known", "values")

    def __init__(self, memo: Memo[int, Outcome], secret: bytes, scope: str, parts: list[Raw]) -> None:
        self._memo, self._parts, self._next = memo, parts, 0
        self.key = blake2s(scope.encode(), key=secret).digest()
        self.known = Known(xxh3(self.key))
        self.values: Values = {}
        self.edited: dict[int, Raw] = {}
        self._masker: Masker | None = None

    def inherit(self, values: Values) -> None:
        self.values, self.known = values, self.known.and_also(values)

    def advance(self, detector: Detector, allowance: float) -> bool:
        """False if it stopped rather than read more than `allowance` new bytes."""
        parts, recall, digest = self._parts, self._memo.get, self.known.digest
        for index in range(self._next, len(parts)):
            outcome = recall(key := xxh3(parts[index], digest))
            if outcome is None:
                if (allowance := allowance - len(parts[index])) < 0:
                    self._next = index
                    return False
                outcome = self._mask(detector, parts[index], key)
            elif outcome.new:
                self.values |= outcome.new
                if self._masker:
                    self._masker.learn(outcome.new.values())
            if outcome.masked is not None:
                self.edited[index], self.known = outcome.masked, outcome.known
                digest = outcome.known.digest
        return True

    def _mask(self, detector: Detector, part: Raw, key: int) -> Outcome:
        masker = self._masker = self._masker or Masker(detector, self.key, self.values)
        new: Values = {}
        masker.new = new
        if (masked := texts.edit(part, masker)) is None and not new:
            return self._memo.put(key, UNCHANGED, _ENTRY_BYTES)
        outcome = Outcome(masked or part.copy(), new, self.known.and_also(new) if new else self.known)
        weight = 3 * _ENTRY_BYTES + len(masked or part) + _VALUE_BYTES * len(new)
        return self._memo.put(key, outcome, weight) if weight < REMEMBERED_BYTES // 4 else outcome
