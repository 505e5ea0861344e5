"""A bounded map for results that are cheap to work out again."""

from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Memo(Generic[K, V]):
    """Keeps two generations: an entry that nobody reads for a whole one is dropped. Cheaper than a strict LRU."""

    __slots__ = ("_capacity", "_old", "_weight", "_young")

    def __init__(self, capacity: int) -> None:
        self._capacity, self._weight = capacity // 2, 0
        self._young: dict[K, tuple[V, int]] = {}
        self._old: dict[K, tuple[V, int]] = {}

    def get(self, key: K) -> V | None:
        if entry := self._young.get(key):
            return entry[0]
        if entry := self._old.pop(key, None):
            return self.put(key, *entry)
        return None

    def put(self, key: K, value: V, weight: int = 1) -> V:
        if self._weight >= self._capacity:
            self._old, self._young, self._weight = self._young, {}, 0
        self._young[key] = value, weight
        self._weight += weight
        return value
