"""The official clients work by base URL alone, and what Rienda doesn't change arrives intact."""

import json
import random

import pytest

from rienda.testing import Reply
from tests.support import every_protocol, http, streamed_or_not

TEXT = 'Sí, 좋아요 "ok"\n\\ 🙂'
HELLO = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}


@every_protocol
@streamed_or_not
def test_a_tool_loop_runs_to_its_answer(serve, provider, protocol, stream):
    provider.script = lambda received: Reply(TEXT, [("search", {"q": TEXT})] if len(provider.received) == 1 else [])
    gateway = serve()
    agent = gateway.agent(protocol, stream)
    assert agent.work().text == TEXT
    assert agent.steps[0].calls[0][1:] == ("search", {"q": TEXT})
    (run,) = {step.headers["x-rienda-run"] for step in agent.steps}
    assert (gateway.run(run)["model_calls"], gateway.run(run)["tool_calls"]) == (2, 1)
    assert gateway.run(run)["cost"] == pytest.approx(provider.bill)


def test_token_counts_are_free_and_models_are_listed(serve):
    gateway = serve(task_budget={"max_estimated_cost": 0, "max_steps": 0})
    assert gateway.anthropic().messages.count_tokens(**HELLO).input_tokens > 0
    assert gateway.openai().responses.input_tokens.count(model="m", input="hi").input_tokens > 0
    for client in (gateway.openai(), gateway.anthropic()):
        assert [model.id for model in client.models.list()] == [client.models.retrieve("m").id] == ["m"]


def test_with_no_models_listed_the_providers_are(serve):
    assert [model.id for model in serve(models={}).openai().models.list()] == ["m"]


def test_unknown_fields_and_headers_go_through_in_both_directions(serve, provider):
    document = b'{"content": [{"type": "new_block", "x": 1.10}], "usage": {"input_tokens": 1}, "next_month": [1e3]}'
    provider.script = lambda received: Reply(raw=document, headers={"request-id": "req_1"})
    body = {
        "model": "m",
        "max_tokens": 100,
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        "messages": [
            {"role": "user", "content": "hi", "invented": {"deep": [1, None]}},
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "hm", "signature": "c2ln"}]},
        ],
        "next_month": {"a": [2**70, {"b": 0.5}]},
        "seed": 2**63 + 1,
    }
    answer = serve().post(body, "/v1/messages?beta=true", headers={"anthropic-beta": "x-2027", "x-rienda-run": "r"})
    assert (answer.content, answer.headers["request-id"]) == (document, "req_1")
    (sent,) = provider.received
    assert (sent.path, sent.body) == ("/v1/messages?beta=true", body)
    assert sent.headers["anthropic-beta"] == "x-2027"
    assert "x-rienda-run" not in sent.headers


def test_usage_that_only_rienda_asked_for_is_kept_from_the_client(serve, provider):
    gateway = serve()
    chunks = list(gateway.openai().chat.completions.create(**HELLO, stream=True))
    assert all(chunk.choices for chunk in chunks)
    assert gateway.receipts()[0]["cost"] == pytest.approx(provider.bill)


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{", 400, "not valid JSON"),
        (b"", 400, "not valid JSON"),
        (b"[]", 400, "wrong shape"),
        (b'{"model": "m", "messages": [{"role": "user", "content": "\xff"}]}', 400, "UTF-8"),
        ({"messages": []}, 400, "`model`"),
        ({"model": "m"}, 400, "`messages`"),
        ({"model": "m", "messages": "hi"}, 400, "must be a list"),
        ({"model": "m", "messages": [3]}, 400, "must be an object"),
        ({"model": "m", "messages": [{"content": "hi"}]}, 400, "'role' is missing"),
        (HELLO | {"max_tokens": -5}, 400, "`max_tokens`"),
        (HELLO | {"n": "8"}, 400, "`n`"),
        pytest.param(b'{"model": "m", "messages": [' + b"[" * 10**5 + b"]" * 10**5 + b"]}", 400, "too deep", id="deep"),
        pytest.param(b" " * (32 * 2**20 + 1), 413, "32 MB", id="large"),
    ],
)
def test_bad_input_names_its_cause_and_the_gateway_carries_on(serve, provider, body, status, cause):
    gateway = serve()
    answer = gateway.post(body)
    assert answer.status_code == status
    assert cause in answer.json()["error"]["message"]
    assert not provider.received
    assert gateway.ask().status_code == 200


def test_half_an_emoji_that_a_client_cut_through_does_not_end_the_run(serve, provider):
    assert serve().ask("🙂 cut \ud83d, \\ud83d").status_code == 200
    assert provider.received[0].last_text == "🙂 cut \ufffd, \\ud83d"


def test_a_body_from_a_file_with_a_byte_order_mark_is_read(serve, provider):
    body = '{"model": "m", "messages": [{"role": "user", "content": "año"}]}'.encode("utf-8-sig")
    assert serve().post(body).status_code == 200
    assert provider.received[0].last_text == "año"


def test_no_wrong_shape_is_a_fault_of_ours(serve):
    gateway, chance = serve(), random.Random(1)
    odd = [
        None,
        True,
        -1,
        1.5,
        "",
        "x",
        [],
        {},
        [None],
        [[]],
        [{}],
        {"type": 1},
        [{"type": []}],
        [{"type": "text", "text": 1}],
    ]
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    extras = {
        "tools": [{"type": "function"}],
        "tool_choice": "auto",
        "stream": False,
        "stream_options": {},
        "thinking": {},
    }
    good = {
        "chat/completions": {
            "messages": [
                {"role": "assistant", "tool_calls": [call]},
                {"role": "tool", "tool_call_id": "c", "content": "r"},
            ]
        },
        "messages": {
            "system": "s",
            "messages": [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "r"}]}],
        },
        "responses": {
            "instructions": "s",
            "text": {},
            "input": [{"type": "function_call_output", "call_id": "c", "output": "r"}],
        },
        "embeddings": {"input": ["a"]},
    }

    def spoil(value):
        if not value or not isinstance(value, list | dict) or chance.random() < 0.2:
            return chance.choice(odd)
        place = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[place] = spoil(value[place])
        return value

    for _ in range(600):
        path = chance.choice(list(good))
        body = spoil(json.loads(json.dumps({"model": "m"} | good[path] | chance.choice([{}, extras]))))
        answer = gateway.post(body, f"/v1/{path}")
        assert "Rienda failed" not in answer.text, body


@pytest.mark.parametrize("path", ["/v1/completions", "/v1/batches", "/v1/messages/batches", "/v1/images/generations"])
def test_a_route_that_cannot_be_accounted_for_is_refused(serve, provider, path):
    assert serve().post(HELLO, path).status_code == 404
    assert not provider.received


def test_a_base_url_names_a_run(serve):
    gateway = serve()
    answer = gateway.post(HELLO, "/runs/일 1/v1/chat/completions")
    assert answer.status_code == 200
    assert gateway.run("일 1")["model_calls"] == 1
    assert http.get(f"{gateway.url}/health").json()["status"] == "ok"
