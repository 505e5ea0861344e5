"""Changes the text of an answer on its way out, whole or streamed. Tool calls and reasoning are left alone."""

from typing import Any, Protocol

from rienda.wire import sse
from rienda.wire.base import Json, decode, encode
from rienda.wire.stream import UNREADABLE, malformed
from rienda.wire.texts import SEALED

_HOLDERS = (
    "choices",
    "message",
    "content",
    "content_block",
    "output",
    "item",
    "part",
    "response",
    "citations",
    "citation",
    "annotations",
    "annotation",
)
_TEXTS = (
    "content",
    "text",
    "refusal",
    "output_text",
    "instructions",
    "user",
    "cited_text",
    "document_title",
    "title",
    "source",
    "filename",
)
_TEXT_DELTAS = ("response.output_text.delta", "response.refusal.delta")
_ENDS_TEXT = (".done", "_stop", ".completed", ".incomplete")


class Flow(Protocol):
    """One text, given in pieces. What comes out must not depend on where it was cut."""

    def feed(self, text: str) -> str: ...
    def end(self) -> str:
        """What has been kept back so far."""


class Changes(Protocol):
    def flow(self) -> Flow: ...
    def text(self, text: str) -> str: ...
    def arguments(self, arguments: str) -> str: ...
    def concerns(self, json: bytes) -> bool:
        """False if a flow that has kept nothing back need not see this JSON's texts."""


class TextRewriter:
    def __init__(self, changes: Changes) -> None:
        self._new_flow, self._concerns = changes.flow, changes.concerns
        self.text, self.arguments = changes.text, changes.arguments
        self._open: dict[Any, tuple[Flow, Json, Json, str]] = {}  # with its last event, and where the text is in it
        self._keeping: set[Any] = set()  # those of them that have kept something back
        self._added = 0  # events

    def document(self, body: bytes) -> bytes:
        if not self._concerns(body):
            return body
        try:
            document = decode(body)
            return encode(document) if self._whole(document) else body
        except UNREADABLE as error:
            raise malformed(error) from None

    def _whole(self, value: Any) -> bool:
        """Rewrites the finished texts in a response, or in a piece of one, and says whether any changed."""
        if type(value) is list:
            return sum(map(self._whole, value)) > 0
        if type(value) is not dict or (kind := str(value.get("type"))) in SEALED or "reasoning" in kind:
            return False
        changed = self._whole([value[key] for key in _HOLDERS if key in value])
        for key in _TEXTS:
            if type(old := value.get(key)) is str and (new := self.text(old)) != old:
                value[key], changed = new, True
        return changed

    def frames(self, frames: bytes, last: bool) -> bytes:
        if not self._must_read(frames):
            return frames
        try:
            return self._frames(frames, last)
        except UNREADABLE as error:
            raise malformed(error) from None

    def _must_read(self, frames: bytes) -> bool:
        return bool(self._keeping or self._added) or self._concerns(frames)

    def _frames(self, frames: bytes, last: bool) -> bytes:
        sent: list[bytes] = []
        for frame in frames.split(b"\n\n"):
            data = sse.data_of(frame) if self._must_read(frame) else b""
            if data == sse.DONE:
                self._end_all(sent)
            elif data:
                event = decode(data)
                if self._chunk(event, sent) if "choices" in event else self._event(event, sent):
                    frame = _frame(event)
            if frame:
                sent.append(frame)
        if last:
            self._end_all(sent)
        return sse.join(sent)

    def _chunk(self, event: Json, sent: list[bytes]) -> bool:
        changed = False
        for choice in event["choices"] or ():
            delta, index = choice.get("delta") or {}, choice.get("index") or 0
            ends = choice.get("finish_reason") or delta.get("tool_calls") or delta.get("function_call")
            for key in ("content", "refusal"):
                if type(text := delta.get(key)) is str and text:
                    changed |= self._piece((index, key), event, delta, key)
                    if ends:
                        delta[key], changed = delta[key] + self._close((index, key))[0].end(), True
                elif text:
                    changed |= self._whole(text)
                elif ends and (index, key) in self._open:
                    self._end((index, key), sent)
        return changed

    def _event(self, event: Json, sent: list[bytes]) -> bool:
        kind = event.get("type") or ""
        if kind in _TEXT_DELTAS:
            changed = self._piece(kind, event, event, "delta")
        elif kind == "content_block_delta":
            delta = event["delta"]
            changed = self._piece(kind, event, delta, "text") if "text" in delta else self._whole(delta.get("citation"))
        else:
            if kind.endswith(_ENDS_TEXT):
                self._end_all(sent)
            changed = self._whole(event)
        if self._added and "sequence_number" in event:
            event["sequence_number"] += self._added
            return True
        return changed

    def _piece(self, name: Any, event: Json, holder: Json, key: str) -> bool:
        flow = self._open[name][0] if name in self._open else self._new_flow()
        self._open[name] = flow, event, holder, key
        text: str = holder[key]
        holder[key] = new = flow.feed(text)
        (self._keeping.add if flow.end() else self._keeping.discard)(name)
        return new != text

    def _close(self, name: Any) -> tuple[Flow, Json, Json, str]:
        self._keeping.discard(name)
        return self._open.pop(name)

    def _end_all(self, sent: list[bytes]) -> None:
        for name in list(self._open):
            self._end(name, sent)

    def _end(self, name: Any, sent: list[bytes]) -> None:
        """What was kept back goes in one more event like the text's last."""
        flow, event, holder, key = self._close(name)
        if not (rest := flow.end()):
            return
        holder[key] = rest
        if "choices" in event:
            event["choices"] = [{"index": name[0], "delta": {key: rest}, "finish_reason": None}]
        elif "sequence_number" in event:
            event["sequence_number"] += 1
            self._added += 1
        sent.append(_frame(event))


def _frame(event: Json) -> bytes:
    return (sse.plain_frames if "choices" in event else sse.named_frames)([event])[:-2]
