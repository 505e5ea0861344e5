"""The fuzzer's targets on seeded noise, and the right result for each kind of fault that fuzzing has found."""

import json
import random

import pytest

from rienda.testing import Reply
from rienda.wire import sse
from tests.fuzz.shapes import ANSWERS, HOLE, REQUESTS, STREAMS, spelled
from tests.fuzz.targets import opened

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}


@pytest.mark.parametrize("name", ["sse", "restoring", *PATHS])
def test_no_input_is_our_fault(name):
    chance = random.Random(name)
    with opened() as targets:
        results = [targets[name](chance.randbytes(64)) for _ in range(1000)]
    if name in PATHS:
        assert {200, 400, 502} <= {sink.status for sink in results}


def test_a_byte_order_mark_costs_no_event():
    splitter = sse.Splitter()
    frames = splitter.feed(b"\xef") + splitter.feed(b"\xbb\xbfdata: 1\n\ndata: 2\ndata\n\n")
    assert sse.data_in(frames) == [b"1", b"2\n"]


@pytest.mark.parametrize(
    ("protocol", "stream", "answer"),
    [
        ("chat", False, ANSWERS["chat"] | {"usage": {"prompt_tokens": 2**63}}),
        ("chat", False, ANSWERS["chat"] | {"usage": {"prompt_tokens": 1e308}}),
        ("chat", True, [{"choices": [{"delta": {"tool_calls": [{"function": [1]}]}}]}]),
        ("responses", True, [{"type": "response.completed", "response": {"output": [1]}}]),
        ("messages", True, [{"type": "message_start", "message": {"usage": 1}}, *STREAMS["messages"][-2:]]),
    ],
)
def test_an_unreadable_answer_is_the_provider_s_fault_and_is_booked(serve, provider, protocol, stream, answer):
    gateway = serve(outage={"max_attempts": 1})
    provider.script = lambda received: Reply(raw=sse.plain_frames(answer) if stream else spelled(answer))
    response = gateway.post(REQUESTS[protocol] | {"model": "m", "stream": stream}, PATHS[protocol])
    assert response.status_code == 502
    (receipt,) = gateway.receipts()
    assert (receipt["error"], receipt["estimated"]) == ("provider_malformed", True)
    assert 0 < receipt["cost"] < 1


def test_an_answer_that_breaks_unmasking_is_the_provider_s_fault(serve, provider):
    provider.script = lambda received: Reply(
        raw=spelled(ANSWERS["chat"] | {"new": "!1e999"}).replace(HOLE.encode(), received.last_text.encode())
    )
    response = serve().ask("ana@example.com")
    assert (response.status_code, response.json()["error"]["code"]) == (502, "provider_malformed")


@pytest.mark.parametrize("odd", [b"1e999", b'"\xf1"'])
def test_bad_json_deep_in_a_field_is_the_caller_s_fault(serve, odd):
    body = json.dumps(REQUESTS["messages"] | {"model": "m", "system": [{"text": 7777}]}).encode()
    response = serve().post(body.replace(b"7777", odd), PATHS["messages"])
    assert response.status_code == 400
    assert "not valid JSON" in response.text


def test_a_responses_message_with_a_tool_s_role_goes_on(serve):
    said = [{"role": "assistant", "content": "a"}, {"role": "tool", "content": "b"}]
    assert serve().post({"model": "m", "input": said}, PATHS["responses"]).status_code == 200
