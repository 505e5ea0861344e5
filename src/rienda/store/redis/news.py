"""Replicas tell each other where a conversation stands, so that its next turn needs no read, wherever it arrives.

Nothing depends on it: news that is late or lost costs one read, and a commit checks every version.
"""

from contextlib import suppress

import msgspec

from rienda.core.errors import Refusal
from rienda.store.redis.known import Known
from rienda.store.redis.link import Link

MAX_PROCESSES = 8  # among more, telling everyone costs more than the one read


class Bulletin(msgspec.Struct, array_like=True):
    """Of one commit."""

    runs: dict[str, bytes]
    checkpoints: list[tuple[int, bytes]]


_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(Bulletin).decode


def _channel_of(process: str) -> str:
    return f"rienda:news:{process}"


class News:
    def __init__(self, link: Link, process: str, known: Known) -> None:
        self._link, self._process, self._known = link.subscriber(self._hear), process, known
        self.channel, self._has_audience = _channel_of(process), False
        self._followed: set[str] = set()
        self.is_wanted = False  # until this process has had to catch up with another

    def pack(self, bulletin: Bulletin) -> bytes:
        return _pack(bulletin) if bulletin.runs and self._has_audience else b""

    async def follow(self, alive: set[str]) -> None:
        others = alive - {self._process} if len(alive) <= MAX_PROCESSES else set()
        wanted = others if self.is_wanted else set()
        if self._followed - wanted:
            self._link.close()
        self._has_audience, self._followed = bool(others), wanted
        with suppress(Refusal):  # such as from a user who may not subscribe
            # Again each time, since a connection that was lost has lost its subscriptions.
            await self._link.ask_all([("SUBSCRIBE", _channel_of(process)) for process in wanted])

    def _hear(self, message: bytes) -> None:
        with suppress(msgspec.DecodeError):  # from another release of Rienda
            bulletin = _unpack(message)
            for key, value in bulletin.runs.items():
                self._known.learn_if_newer((key, ""), value)
            for anchor, body in bulletin.checkpoints:
                self._known.learn_checkpoint(anchor, body)

    def close(self) -> None:
        self._link.close()
