"""Server-sent events. A frame is one event's lines, without the blank line that ends it."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from rienda.core.errors import ProviderError

MAX_FRAME_BYTES = 64 * 2**20
DONE = b"[DONE]"


class Splitter:
    """Cuts a byte stream into frames, wherever the network cut it."""

    __slots__ = ("_after_cr", "_begun", "_rest")

    def __init__(self) -> None:
        self._rest = bytearray()
        self._after_cr = self._begun = False

    def feed(self, data: bytes) -> list[bytes]:
        if self._after_cr or b"\r" in data:
            if self._after_cr:
                data = data.removeprefix(b"\n")
            self._after_cr = data.endswith(b"\r")
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if rest := self._rest:
            searched = len(rest) - 1
            rest += data
            if rest.find(b"\n\n", searched) < 0:
                if len(rest) > MAX_FRAME_BYTES:
                    raise ProviderError(
                        502, "provider_malformed", "The provider sent an event of over 64 MB.", accepted=True
                    )
                return []
            data = bytes(rest)
            rest.clear()
        frames = data.split(b"\n\n")
        rest += frames.pop()
        if not self._begun and frames:
            self._begun, frames[0] = True, frames[0].removeprefix(BOM_UTF8)
        return frames


def data_of(frame: bytes) -> bytes:
    if frame[:6] == b"data: " and 10 not in frame:
        return frame[6:]
    return b"\n".join([line[5:].removeprefix(b" ") for line in frame.split(b"\n") if line[:5] in (b"data:", b"data")])


def join(frames: list[bytes]) -> bytes:
    return b"\n\n".join([*frames, b""]) if frames else b""


def events_of(frames: bytes) -> Iterator[Any]:
    """The JSON events in some whole frames."""
    for frame in frames.split(b"\n\n"):
        if (data := data_of(frame)) and data != DONE:
            yield msgspec.json.decode(data)


def plain_frames(events: Iterable[Any]) -> bytes:
    return b"".join([b"data: %b\n\n" % msgspec.json.encode(event) for event in events])


def named_frames(events: Iterable[Any]) -> bytes:
    return b"".join(
        [b"event: %b\ndata: %b\n\n" % (event["type"].encode(), msgspec.json.encode(event)) for event in events]
    )
