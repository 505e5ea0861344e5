"""Ids, and hashes that reveal nothing to whoever lacks the installation's secret."""

import os
from hashlib import blake2s
from time import time_ns

import msgspec
from xxhash import xxh3_128_digest

_sorted_json = msgspec.json.Encoder(order="sorted").encode


_random_parts: list[str] = []  # drawn many at a time, since each drawing is a system call
os.register_at_fork(after_in_child=_random_parts.clear)


def new_id(kind: str) -> str:
    """Ids sort by time, which keeps inserts at the end of an index."""
    try:
        random_part = _random_parts.pop()
    except IndexError:
        random_part, *rest = os.urandom(6 * 128).hex(" ", 6).split()
        _random_parts.extend(rest)
    return f"{kind}_{time_ns() // 1_000_000:011x}{random_part[1:]}"


def canonical(arguments: str) -> bytes:
    """A tool's arguments, whatever their key order and white space."""
    try:
        return _sorted_json(msgspec.json.decode(arguments))
    except (msgspec.DecodeError, RecursionError):
        return " ".join(arguments.split()).encode()


class Secret:
    def __init__(self, value: bytes) -> None:
        self._value = value

    def derive(self, purpose: str) -> bytes:
        """32 bytes for one purpose, from which no other purpose's can be told."""
        return blake2s(purpose.encode(), key=self._value, person=b"derive").digest()

    def hash(self, data: bytes) -> str:
        # Large bodies go through the fast hash first; the keyed one then hides its result.
        return blake2s(xxh3_128_digest(data), key=self._value, digest_size=16).hexdigest()

    def hash_call(self, tool: str, arguments: str) -> str:
        return self.hash(tool.encode() + b"\0" + canonical(arguments))
