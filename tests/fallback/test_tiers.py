import socket
import time
from itertools import count

import anthropic
import openai
import pytest

from rienda.store.tickets import Tickets
from rienda.testing import Reply
from rienda.testing.provider import PRICE
from tests.support import STATUS_ERRORS, every_protocol, streamed_or_not

SORRY = {"message": "We can't answer right now."}
THINKING = [
    {"role": "user", "content": "Hello"},
    {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}]},
    {"role": "user", "content": "Go on."},
]


def in_turn(*replies):
    """The last one repeats."""
    numbers = count()
    return lambda received: replies[min(next(numbers), len(replies) - 1)]


def trail(gateway):
    receipts = sorted(gateway.receipts(), key=lambda receipt: receipt["attempt"])
    return [(each["model"], each["status"], each["details"].get("tier")) for each in receipts]


def counts(gateway):
    return [ticket.count for ticket in gateway.wait_for(Tickets(gateway.services.database).latest())]


def respond(gateway, **fields):
    return gateway.post({"model": "m", "input": "Hello"} | fields, "/v1/responses")


@pytest.mark.parametrize("status", [429, 500, 529])
def test_with_no_next_tier_the_providers_error_arrives_unchanged(serve, provider, status):
    body = b'{"error": {"message": "not now", "invented": 1}}'
    provider.script = lambda received: Reply(status=status, raw=body, headers={"retry-after": "7"})
    gateway = serve()
    for _ in range(8):
        response = gateway.ask()
        assert (response.status_code, response.content, response.headers["retry-after"]) == (status, body, "7")
        assert not {"x-should-retry", "x-rienda-tier"} & set(response.headers)
    assert len(provider.received) == 8


@every_protocol
@pytest.mark.parametrize("with_fallback", [False, True])
def test_one_provider_500_client_retries_and_ours_dont_multiply(
    serve, serve_both, provider, backup, protocol, with_fallback
):
    provider.script = backup.script = lambda received: Reply(status=500, headers={"retry-after-ms": "1"})
    gateway = serve_both() if with_fallback else serve()
    with pytest.raises(STATUS_ERRORS) as failure:
        gateway.agent(protocol, retries=2).step()
    assert failure.value.status_code == 500
    assert (len(provider.received), len(backup.received)) == (3, int(with_fallback))


@pytest.mark.parametrize("status", [408, 429, 500, 503])
def test_a_passing_fault_is_retried_on_the_same_model(serve_both, provider, backup, status):
    provider.script = in_turn(Reply(status=status), Reply("fine"))
    gateway = serve_both()
    assert gateway.ask().headers["x-rienda-tier"] == "1"
    assert trail(gateway) == [("m", "error", 1), ("m", "ok", 1)]
    assert not backup.received


def test_a_short_retry_after_is_waited_for(serve_both, provider):
    times, replies = [], in_turn(Reply(status=429, headers={"retry-after": "0.4"}), Reply())
    provider.script = lambda received: times.append(time.monotonic()) or replies(received)
    assert serve_both().ask().headers["x-rienda-tier"] == "1"
    assert times[1] - times[0] >= 0.39


@pytest.mark.parametrize(
    "headers",
    [{"retry-after": "120"}, {"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}, {"x-should-retry": "false"}],
)
def test_a_provider_that_wants_no_early_retry_gets_none(serve_both, provider, headers):
    provider.script = lambda received: Reply(status=503, headers=headers)
    assert serve_both().ask().headers["x-rienda-tier"] == "2"
    assert len(provider.received) == 1


def test_no_retry_takes_the_time_that_the_fallback_needs(serve_both, provider):
    provider.script = lambda received: Reply(status=429, headers={"retry-after": "4.5"})
    assert serve_both(task_budget={"deadline_ms": 8000}).ask().headers["x-rienda-tier"] == "2"
    assert len(provider.received) == 1


@pytest.mark.parametrize("everyones", [False, True], ids=["one run's", "everyone's"])
def test_a_silent_model_leaves_part_of_the_deadline_to_its_fallback(serve_both, provider, everyones):
    provider.script = lambda received: Reply(delay=60)
    gateway = serve_both(task_budget={"deadline_ms": 4500} if everyones else {}, outage={"breaker": {"failures": 1}})
    if not everyones:
        gateway.post({"runs": {"r": {"ms": 4500}}}, "/v1/run", run="r")
    assert gateway.ask(run="r").headers["x-rienda-tier"] == "2"
    provider.script = lambda received: Reply()
    assert gateway.ask().headers["x-rienda-tier"] == ("2" if everyones else "1")  # one run's haste opens no breaker


def test_the_deadline_ends_the_descent(serve_both, provider, backup):
    provider.script = backup.script = lambda received: Reply(delay=60)
    response = serve_both(m={"timeout_ms": 50}, task_budget={"deadline_ms": 700}).ask()
    assert (response.status_code, response.headers["x-rienda-stop"]) == (402, "deadline")


@pytest.mark.parametrize("model", ["m", "small"], ids=["after a fallback", "with none"])
def test_silent_models_leave_part_of_the_deadline_to_the_message(serve_both, provider, backup, model):
    provider.script = backup.script = lambda received: Reply(delay=60)
    gateway = serve_both(m={"timeout_ms": 50}, task_budget={"deadline_ms": 5000}, outage=SORRY)
    assert gateway.ask(model=model).headers["x-rienda-tier"] == "4"
    assert counts(gateway) == [1]


def test_a_deadline_that_ends_a_working_run_is_no_outage(serve, provider):
    provider.script = in_turn(Reply(tools=[("search", {})]), Reply(delay=60))
    gateway = serve(task_budget={"deadline_ms": 3000}, outage=SORRY)
    assert gateway.agent().work().headers["x-rienda-stop"] == "deadline"
    assert counts(gateway) == []


@pytest.mark.parametrize("status", [400, 401, 404, 422])
def test_the_callers_own_fault_comes_back_at_once(serve_both, provider, backup, status):
    provider.script = lambda received: Reply("your fault", status=status)
    gateway = serve_both(outage=SORRY)
    for _ in range(7):
        response = gateway.ask()
        assert (response.status_code, response.json()["error"]["message"]) == (status, "your fault")
    assert (len(provider.received), len(backup.received)) == (7, 0)


@every_protocol
@streamed_or_not
def test_a_fallback_answers_in_the_callers_protocol(serve_both, down, backup, protocol, stream):
    gateway = serve_both()
    step = gateway.agent(protocol, stream).step()
    assert (step.text, step.headers["x-rienda-tier"]) == ("from the backup", "2")
    assert trail(gateway) == [("m", "error", 1)] * 3 + [("small", "ok", 2)]
    (received,) = backup.received
    assert received.body["model"] == "small-1"
    assert not {"authorization", "x-api-key"} & set(received.headers)
    run = gateway.run(step.headers["x-rienda-run"])
    assert (run["cost"], run["model_calls"]) == (pytest.approx(backup.bill), 1)


@every_protocol
@streamed_or_not
def test_the_message_answers_when_no_model_does(serve_both, provider, backup, down, protocol, stream):
    backup.script = provider.script
    gateway = serve_both(outage=SORRY)
    step = gateway.agent(protocol, stream).step()
    assert (step.text, step.headers["x-rienda-tier"]) == (SORRY["message"], "4")
    assert trail(gateway)[-1] == ("m", "ok", 4)
    assert gateway.run(step.headers["x-rienda-run"])["cost"] == 0


@pytest.mark.parametrize(
    "reply", [Reply(delay=60), Reply(cut_after=1), Reply(raw=b"data: <html>")], ids=["silent", "cut off", "garbled"]
)
def test_an_answer_that_fails_before_its_first_word_is_replaced(serve_both, provider, reply):
    reply.headers = {"x-request-id": "of the failure"}
    provider.script = lambda received: reply
    step = serve_both(m={"timeout_ms": 100}).agent(stream=True).step()
    assert step.text == "from the backup"
    assert "x-request-id" not in step.headers


def test_a_closed_port_falls_back(serve, provider):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        gone = {"base_url": f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"}
        gateway = serve(
            providers={"gone": gone, "local": {"base_url": provider.url, "self_hosted": True}},
            models={"m": {"provider": "gone", "price": PRICE, "fallback": ["small"]}, "small": {"provider": "local"}},
        )
        headers = gateway.ask().headers
    assert (headers["x-rienda-tier"], float(headers["x-rienda-cost"])) == ("2", 0)


@every_protocol
def test_a_stream_that_has_begun_ends_with_an_error(serve_both, provider, backup, protocol):
    provider.script = lambda received: Reply("A long answer, in many pieces.", cut_after=6, chunk_delay=0.02)
    with pytest.raises((openai.APIError, anthropic.APIError)):
        serve_both(outage=SORRY).agent(protocol, stream=True).step()
    assert (len(provider.received), len(backup.received)) == (1, 0)


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("chat/completions", {"response_format": {"type": "json_schema", "json_schema": {"name": "a"}}}),
        ("chat/completions", {"tools": [{"type": "function", "function": {"name": "f"}}], "tool_choice": "required"}),
        ("messages", {"tools": [{"name": "f"}], "tool_choice": {"type": "tool", "name": "f"}, "max_tokens": 99}),
        ("embeddings", {"input": "Hello"}),
    ],
)
def test_where_text_cant_answer_the_caller_gets_the_error_and_a_ticket_opens(serve, provider, down, path, fields):
    gateway = serve(outage=SORRY)
    response = gateway.post({"model": "m", "messages": THINKING[:1]} | fields, f"/v1/{path}")
    assert (response.status_code, response.json()["error"]["message"]) == (500, "The model is on fire.")
    assert len(provider.received) == 1
    assert counts(gateway) == [1]


def test_a_fallbacks_refusal_is_not_taken_for_the_callers_fault(serve_both, down, backup):
    backup.script = lambda received: Reply("too long for me", status=400)
    response = serve_both().ask()
    assert (response.status_code, response.headers["x-should-retry"]) == (500, "false")


def test_a_rate_limit_everywhere_is_left_to_the_clients_back_off(serve_both, provider, backup):
    provider.script = backup.script = lambda received: Reply(status=429, headers={"retry-after": "30"})
    response = serve_both().ask()
    assert (response.status_code, response.headers["retry-after"]) == (429, "30")
    assert "x-should-retry" not in response.headers


def test_a_fallback_that_doesnt_speak_the_protocol_is_passed_over(serve_both, down, backup):
    gateway = serve_both(backup_settings={"protocols": ["chat"]}, outage=SORRY)
    assert [gateway.agent(each).step().headers["x-rienda-tier"] for each in ("messages", "chat")] == ["4", "2"]


def test_a_fallback_is_held_to_the_budget_and_a_cheaper_one_may_still_answer(serve, provider):
    provider.script = lambda received: Reply(status=500 if received.request.model.startswith("m") else 200)
    models = {
        "m": {"price": PRICE, "fallback": ["dear", "cheap"]},
        "m2": {"price": PRICE, "fallback": ["dear"]},
        "dear": {"price": {"input": 50_000, "output": 50_000}},
        "cheap": {"price": PRICE},
    }
    gateway = serve(models=models, task_budget={"max_estimated_cost": 0.5}, outage=SORRY)
    assert gateway.ask().json()["model"] == "cheap"
    assert gateway.ask(model="m2").headers["x-rienda-tier"] == "4"
    assert gateway.ask(model="m2", response_format={"type": "json_object"}).headers["x-rienda-stop"] == "cost"
    assert counts(gateway) == [2]
    assert "dear" not in {received.request.model for received in provider.received}


def test_a_fallback_is_sent_an_output_limit_that_it_accepts(serve_both, provider, down, backup):
    serve_both(small={"name": "gpt-5-mini", "max_output_tokens": 500}).ask(max_tokens=8000)
    assert provider.received[0].body["max_tokens"] == 8000
    assert {name: value for name, value in backup.received[0].body.items() if "tokens" in name} == {
        "max_completion_tokens": 500
    }


def test_a_fallback_is_sent_masked_text_and_its_answer_is_restored(serve_both, down, backup):
    backup.script = lambda received: Reply(received.last_text)
    assert serve_both().agent(task="Write to ana.ruiz@gmail.com").step().text == "Write to ana.ruiz@gmail.com"
    assert b"ana.ruiz" not in backup.received[0].raw


def test_a_request_bound_to_a_provider_never_changes_provider(serve_both, down, backup):
    gateway = serve_both()
    assert respond(gateway, previous_response_id="resp_1").status_code == 500
    assert gateway.post({"model": "m", "max_tokens": 99, "messages": THINKING}, "/v1/messages").status_code == 500
    assert not backup.received


def test_it_may_change_model_within_its_provider(serve_both, provider):
    provider.script = lambda received: Reply(status=500 if received.request.model == "m" else 200)
    assert respond(serve_both(small={"provider": "main"}), previous_response_id="r").headers["x-rienda-tier"] == "2"


def test_a_conversation_that_a_fallback_began_stays_with_it(serve_both, provider, down):
    gateway = serve_both()
    response = respond(gateway)
    provider.script = lambda received: Reply()
    for _ in range(2):
        response = respond(gateway, previous_response_id=response.json()["id"])
        assert response.headers["x-rienda-tier"] == "2"
    assert respond(gateway).headers["x-rienda-tier"] == "1"


def test_a_chain_of_responses_survives_the_outage_message(serve, provider):
    gateway = serve(outage=SORRY | {"max_attempts": 1})
    provider.script = in_turn(Reply(status=500), Reply(), Reply(status=500), Reply(status=500), Reply())
    ids = [respond(gateway).json()["id"]]
    for _ in range(4):
        ids.append(respond(gateway, previous_response_id=ids[-1]).json()["id"])
    assert [each.body.get("previous_response_id") for each in provider.received] == [None, None, *[ids[1]] * 3]


@pytest.mark.parametrize("cause", ["outage", "stop"])
def test_a_chain_of_tool_calls_survives_an_answer_of_our_own(serve, provider, cause):
    budget = {"max_estimated_cost": 0.1, "max_steps": 1 if cause == "stop" else None}
    gateway = serve(outage=SORRY | {"max_attempts": 1}, task_budget=budget)
    provider.script = in_turn(Reply(tools=[("search", {})]), Reply(status=500), Reply("Where were we?"))
    tools = [{"type": "function", "name": "search"}]
    first = respond(gateway, tools=tools).json()
    result = {"type": "function_call_output", "call_id": first["output"][-1]["call_id"], "output": "a-secret-row"}
    ours = respond(gateway, tools=tools, previous_response_id=first["id"], input=[result]).json()
    assert "Where were we?" in respond(gateway, tools=tools, previous_response_id=ours["id"], input="Go on.").text
    sent = provider.received[-1].body
    assert (sent["previous_response_id"], sent["input"][0]["call_id"]) == (first["id"], result["call_id"])
    assert "Go on." in str(sent["input"][1])
    assert b"a-secret-row" not in gateway.stored_bytes()


def test_a_closing_answer_may_come_from_a_fallback_but_is_never_the_outage_message(serve_both, provider, backup):
    gateway = serve_both(task_budget={"max_steps": 1}, outage=SORRY)
    for backup_status, account in [(200, "I searched."), (500, "")]:
        provider.script = in_turn(Reply(tools=[("search", {})]), Reply(status=500))
        backup.script = in_turn(Reply("I searched.", status=backup_status))
        assert gateway.agent().work().text.partition("]")[2].strip() == account


def test_a_fallbacks_answer_is_never_cached(serve_both, provider, down):
    gateway = serve_both(m={"cache": "exact"})
    assert gateway.ask().headers["x-rienda-tier"] == "2"
    provider.script = lambda received: Reply("fine")
    answers = [gateway.ask() for _ in range(2)]
    assert [each.headers["x-rienda-cache"] for each in answers] == ["miss", "hit"]
    assert {each.json()["choices"][0]["message"]["content"] for each in answers} == {"fine"}
