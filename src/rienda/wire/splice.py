"""Ends a stream that has begun with a second answer, in place of the first one's tool calls."""

from itertools import takewhile

from msgspec.structs import replace

from rienda.core.request import Answer, Request
from rienda.wire import sse
from rienda.wire.base import Json, field


def spliced(request: Request, first: Answer, second: Answer) -> Answer:
    """The client has had some of the first answer's text, and none of its calls."""
    ending = Answer("" if second.calls else second.text, second.calls, second.finish, second.usage, second.id)
    if request.wire.name == "responses":
        # A stream may not change its id, and the provider expects the results of the calls that it has under that id.
        ending.id = first.id
        if [call.name for call in first.calls] == [call.name for call in second.calls]:
            ending.calls = [replace(new, id=old.id) for old, new in zip(first.calls, second.calls, strict=True)]
    held, new = (list(sse.events_of(request.wire.render(request, each))) for each in (first, ending))
    kept = list(takewhile(lambda event: not _begins_call(event, first.calls[0].id), held))
    if request.wire.name == "chat":
        del new[0]["choices"][0]["delta"]["role"]
        ending.body = sse.plain_frames(kept + new) + b"data: %b\n\n" % sse.DONE
    else:
        ending.body = sse.named_frames(kept + _moved(new[1:], held[len(kept)], held[-1]))
    ending.text = first.text + ending.text
    return ending


def _begins_call(event: Json, call_id: str) -> bool:
    deltas = [choice.get("delta") or {} for choice in event.get("choices") or ()]
    opened = event.get("content_block") or event.get("item") or {}
    in_chunk = any(delta.get("tool_calls") or delta.get("function_call") for delta in deltas)
    return in_chunk or call_id == opened.get("call_id", opened.get("id"))


def _moved(events: list[Json], place: Json, old_ending: Json) -> list[Json]:
    """The events, numbered as if they began at the event `place`."""
    for number, event in enumerate(events):
        for key in ("index", "output_index"):
            if key in event:
                event[key] += place.get(key, 0)
        if "sequence_number" in event:
            event["sequence_number"] = place.get("sequence_number", 0) + number
        if "response" in event:
            earlier = field(old_ending["response"], "output", list) or []
            event["response"]["output"][:0] = earlier[: place.get("output_index", 0)]
    return events
