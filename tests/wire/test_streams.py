"""However the network cuts a stream, and whatever line ends it has, the same answer is read."""

import json

from hypothesis import given
from hypothesis import strategies as st

from rienda.core.conversation import ToolCall
from rienda.core.money import Usage
from rienda.core.request import Answer
from rienda.testing.streams import in_pieces
from rienda.wire import CHAT, MESSAGES, RESPONSES, sse

BODY = b'{"model": "m", "messages": [], "input": [], "stream": true, "stream_options": {"include_usage": true}}'


def read(wire, parts):
    reader = wire.reader(request := wire.parse(BODY), hold_all=False)
    passed = b"".join(reader.feed(part) for part in parts)
    return request, passed, reader.answer()


@given(
    st.sampled_from([CHAT, RESPONSES, MESSAGES]),
    st.text(min_size=1, max_size=30),
    st.lists(st.text(max_size=10), max_size=3),
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.integers(1, 200),
    st.integers(0, 3),
)
def test_a_stream_reads_the_same_however_it_is_cut(wire, text, values, line_end, size, kept):
    calls = [
        ToolCall(f"call_{n}", "f", json.dumps({"v": value}, ensure_ascii=False, separators=(",", ":")))
        for n, value in enumerate(values)
    ]
    whole = wire.render(wire.parse(BODY), Answer(text, calls, "calls" if calls else "stop", Usage(7, 3)))
    stream = wire.frames([piece for event in sse.events_of(whole) for piece in in_pieces(event, 2)], last=True)
    sent = stream.replace(b"\n", line_end)

    request, passed, answer = read(wire, [sent[start : start + size] for start in range(0, len(sent), size)])
    assert (answer.text, list(answer.calls), answer.usage.output) == (text, calls, 3)
    assert b"call_0" not in passed
    assert passed + wire.render(request, answer) == stream

    answer.edit(calls[:kept])
    _, _, edited = read(wire, [passed + wire.render(request, answer)])
    assert (edited.text, list(edited.calls)) == (text, calls[:kept])


@given(
    st.lists(st.sampled_from([b"", b"\n", b"\n\n", b": ping\n\n", b"id: 7\n"]), min_size=6, max_size=6),
    st.integers(1, 400),
)
def test_text_passes_and_a_call_waits_whatever_lies_between_frames(between, size):
    call = {"id": "call_0", "function": {"name": "f", "arguments": "{}"}}
    choices = [{"delta": {"role": "assistant"}}, {"delta": {"content": "Hi"}}, {"delta": {"tool_calls": [call]}}]
    events = [{"choices": [choice]} for choice in [*choices, {"finish_reason": "tool_calls"}]]
    usage = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}
    frames = [*(sse.plain_frames([event]) for event in [*events, usage]), b""]
    sent = b"".join(odd + frame for odd, frame in zip(between, frames, strict=True))

    reader = CHAT.reader(CHAT.parse(b'{"model": "m", "messages": []}'), hold_all=False)
    passed = b"".join(reader.feed(sent[start : start + size]) for start in range(0, len(sent), size))
    assert list(sse.events_of(passed)) == events[:2]
    assert list(sse.events_of(reader.answer().body)) == events[2:]
