"""Server-sent events. A frame is one event's lines, without the blank line that ends it."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from rienda.core.errors import ProviderError

MAX_FRAME_BYTES = 64 * 2**20
DONE = b"[DONE]"
END = b"\n\n"

_CR, _LF = b"\r\n"
# A match for each frame: its data if that is one line, as it nearly always is, and else nothing.
_SIMPLE_DATA = re.compile(rb"(?:event:.*\n|)data: (.*)\n\n|(?s:.*?)\n\n").findall


class Splitter:
    """Cuts a byte stream where frames end, wherever the network cut it."""

    __slots__ = ("_after_cr", "_begun", "_rest")

    def __init__(self) -> None:
        self._rest = bytearray()
        self._after_cr = self._begun = False

    def feed(self, data: bytes) -> bytes:
        """The frames that are now whole, with plain line ends."""
        if self._after_cr or _CR in data:
            if self._after_cr:
                data = data.removeprefix(b"\n")
            self._after_cr = data.endswith(b"\r")
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if self._rest or data[-2:] != END:
            data = self._up_to_last_end(data)
        if not self._begun and data:
            self._begun, data = True, data.removeprefix(BOM_UTF8)
        return data

    def _up_to_last_end(self, data: bytes) -> bytes:
        rest, searched = self._rest, max(len(self._rest) - 1, 0)
        rest += data
        if (last := rest.rfind(END, searched)) < 0:
            if len(rest) > MAX_FRAME_BYTES:
                message = f"The provider sent an event of over {MAX_FRAME_BYTES // 2**20} MB."
                raise ProviderError(502, "provider_malformed", message, accepted=True)
            return b""
        whole = bytes(rest[: last + len(END)])
        del rest[: len(whole)]
        return whole


def data_of(frame: bytes) -> bytes:
    if frame[:6] == b"data: " and _LF not in frame:
        return frame[6:]
    return b"\n".join([line[5:].removeprefix(b" ") for line in frame.split(b"\n") if line[:5] in (b"data:", b"data")])


def data_in(frames: bytes) -> list[bytes]:
    """Of each of some whole frames; empty for one that has none, such as a comment."""
    found = _SIMPLE_DATA(frames)
    return found if all(found) else [data_of(frame) for frame in frames.split(END)[:-1]]


def join(frames: list[bytes]) -> bytes:
    return END.join([*frames, b""]) if frames else b""


def events_of(frames: bytes) -> Iterator[Any]:
    """The JSON events in some whole frames."""
    return (msgspec.json.decode(data) for data in data_in(frames) if data and data != DONE)


def plain_frames(events: Iterable[Any]) -> bytes:
    return b"".join([b"data: %b\n\n" % msgspec.json.encode(event) for event in events])


def named_frames(events: Iterable[Any]) -> bytes:
    return b"".join(
        [b"event: %b\ndata: %b\n\n" % (event["type"].encode(), msgspec.json.encode(event)) for event in events]
    )
