"""Caps on money: for a run, a tree of runs, and a key's day."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from itertools import count, pairwise

import openai
import pytest

from rienda.core import cashier
from rienda.testing import Reply
from tests.support import STATUS_ERRORS, eventually, every_protocol, streamed_or_not

CENT = {"max_tokens": 1000}  # at $10 a million tokens


def at_once(calls, work):
    with ThreadPoolExecutor(calls) as pool:
        return list(pool.map(work, range(calls)))


def test_fifty_calls_at_once_stay_within_the_cap_and_use_most_of_it(serve, provider):
    provider.script = lambda received: Reply(output_tokens=1000, delay=0.1)
    gateway = serve(task_budget={"max_estimated_cost": 0.1})
    statuses = at_once(50, lambda _: gateway.ask(run="r", **CENT).status_code)
    assert set(statuses) == {200, 402}
    assert 0.085 <= provider.bill <= 0.1
    assert gateway.run("r")["cost"] == pytest.approx(provider.bill)
    assert len(gateway.receipts("r")) == 50


def test_two_hundred_small_calls_with_no_limit_all_succeed_under_the_defaults(serve, provider):
    provider.script = lambda received: Reply(delay=0.2)
    gateway = serve()
    assert set(at_once(200, lambda _: gateway.ask(run="r").status_code)) == {200}
    assert min(received.request.max_output for received in provider.received) >= 4096


def test_a_call_that_waits_too_long_gets_a_retryable_429(serve, provider, monkeypatch):
    monkeypatch.setattr(cashier, "MAX_WAIT_S", 0.2)
    released = []

    async def slow(received):
        while not released:
            await asyncio.sleep(0.01)
        return Reply()

    provider.script = slow
    gateway = serve(task_budget={"max_estimated_cost": 0.015})
    with ThreadPoolExecutor() as pool:
        first = pool.submit(gateway.ask, run="r", **CENT)
        eventually(lambda: provider.received)
        second = gateway.ask(run="r", **CENT)
        released.append(True)
    assert (first.result().status_code, second.status_code) == (200, 429)
    assert second.headers["retry-after"] and "x-should-retry" not in second.headers
    assert gateway.ask(run="r", **CENT).status_code == 200


@pytest.mark.parametrize(
    ("path", "fields", "limit_field"),
    [
        ("/v1/chat/completions", {}, "max_tokens"),
        ("/v1/chat/completions", {"n": 8, "max_tokens": 900}, "max_tokens"),
        ("/v1/chat/completions", {"max_completion_tokens": 50_000}, "max_completion_tokens"),
        ("/v1/chat/completions", {"model": "gpt-5"}, "max_completion_tokens"),
        ("/v1/responses", {"input": "hi"}, "max_output_tokens"),
        ("/v1/messages", {"max_tokens": 50_000}, "max_tokens"),
    ],
)
def test_a_call_too_large_for_the_cap_has_its_limit_lowered(serve, provider, path, fields, limit_field):
    provider.script = lambda received: Reply(output_tokens=100_000)
    models = provider.settings()["models"] | provider.settings("gpt-5")["models"]
    gateway = serve(task_budget={"max_estimated_cost": 0.02}, models=models)
    answer = gateway.post({"model": "m", "messages": [{"role": "user", "content": "hi"}]} | fields, path)
    assert (answer.status_code, answer.headers["x-rienda-stop"]) == (200, "cost")
    (sent,) = provider.received
    assert [name for name in sent.body if name.startswith("max_")] == [limit_field]
    assert 0.017 <= provider.bill <= 0.02


def test_a_limit_is_never_raised_above_what_was_asked_or_the_model_allows(serve, provider):
    models = {"m": provider.settings()["models"]["m"] | {"max_output_tokens": 2000}}
    gateway = serve(models=models)
    gateway.ask(max_tokens=7)
    gateway.ask()
    assert [received.request.max_output for received in provider.received] == [7, 2000]


def test_a_model_s_limit_that_is_set_too_low_lets_no_cap_be_passed(serve, provider):
    provider.script = lambda received: Reply(output_tokens=100_000)
    models = {"m": provider.settings()["models"]["m"] | {"max_output_tokens": 100}}
    answer = serve(models=models, task_budget={"max_estimated_cost": 0.02}).ask()
    assert (answer.status_code, answer.headers.get("x-rienda-stop")) == (200, None)
    assert provider.bill <= 0.02


def test_a_model_that_refuses_our_guess_at_its_limit_is_asked_again_with_a_modest_one(serve, provider):
    provider.script = lambda received: (
        Reply("max_tokens is too large", status=400) if received.request.max_output > 8192 else Reply()
    )
    gateway = serve()
    assert [gateway.ask().status_code, gateway.ask().status_code] == [200, 200]
    assert [received.request.max_output for received in provider.received] == [16_384, 4096, 4096]


def test_a_thinking_budget_above_the_money_left_stops_the_run(serve, provider):
    gateway = serve(task_budget={"max_estimated_cost": 0.02})
    thinking = {"type": "enabled", "budget_tokens": 8000}
    body = {"model": "m", "max_tokens": 16_000, "thinking": thinking, "messages": [{"role": "user", "content": "hi"}]}
    answer = gateway.post(body, "/v1/messages")
    assert (answer.status_code, answer.json()["error"]["type"]) == (402, "billing_error")
    assert not provider.received


@every_protocol
@streamed_or_not
def test_half_a_tool_call_never_reaches_the_agent(serve, provider, protocol, stream):
    provider.script = lambda received: Reply(tools=[("search", {"query": "long"})], output_tokens=1000)
    step = serve(task_budget={"max_estimated_cost": 0.008}).agent(protocol, stream).step()
    assert step.calls == []
    assert step.finish in ("length", "incomplete", "max_tokens")


def test_a_refusal_names_the_limit_and_is_not_retried(serve, provider):
    gateway = serve(task_budget={"max_estimated_cost": 0.0001})
    for protocol in ("chat", "messages"):
        with pytest.raises(STATUS_ERRORS) as refusal:
            gateway.agent(protocol, run=protocol, retries=3).step()
        assert refusal.value.status_code == 402
        assert all(part in refusal.value.message for part in ("$0.000100", "task_budget.max_estimated_cost"))
        assert "resume" not in refusal.value.message
        assert [receipt["status"] for receipt in gateway.receipts(protocol)] == ["budget_exhausted"]


def test_a_tree_of_sub_agents_has_one_budget_even_if_the_parent_makes_no_call(serve, provider):
    provider.script = lambda received: Reply(output_tokens=1000)
    gateway = serve(task_budget={"max_estimated_cost": 0.05})
    at_once(12, lambda n: gateway.ask(run=f"child{n}", headers={"x-rienda-parent-run": "root"}, **CENT))
    assert 0.04 < provider.bill <= 0.05
    assert gateway.run("root")["cost"] == pytest.approx(provider.bill)


def test_sub_agents_have_a_depth_limit_and_no_cycles(serve):
    gateway = serve(task_budget={"max_depth": 3})
    answers = [gateway.ask(run=f"a{n + 1}", headers={"x-rienda-parent-run": f"a{n}"}) for n in range(4)]
    assert [answer.status_code for answer in answers] == [200, 200, 200, 402]
    assert "task_budget.max_depth" in answers[-1].text
    assert gateway.ask(run="a0", headers={"x-rienda-parent-run": "a2"}).status_code == 400


def test_the_daily_budget_bounds_runs_that_are_each_within_their_own(serve, provider):
    provider.script = lambda received: Reply(output_tokens=1000)
    gateway = serve(key_budget={"daily_cost": 0.05})
    (own,) = gateway.cli("keys", "create", "own", "--daily-cost", 1)
    answers = at_once(12, lambda _: gateway.ask(**CENT))
    assert 0.04 < provider.bill <= 0.05
    assert all("key_budget.daily_cost" in answer.text for answer in answers if answer.status_code != 200)
    assert gateway.ask(headers={"x-rienda-key": own["key"]}, **CENT).status_code == 200


def test_a_model_with_no_known_price_is_refused_and_a_known_one_is_priced(serve, provider):
    gateway = serve()
    refused = gateway.ask(model="nobody-knows-1")
    assert refused.status_code == 402 and "models.nobody-knows-1.price" in refused.text
    assert not provider.received
    priced = gateway.ask(model="gpt-4o")  # the simulated provider charges GPT-4o's prices
    assert float(priced.headers["x-rienda-cost"]) == pytest.approx(provider.bill)


def test_a_self_hosted_model_is_free_and_its_request_is_left_alone(serve, provider):
    gateway = serve(providers={"main": {"base_url": provider.url, "self_hosted": True}}, models={})
    assert float(gateway.ask(model="anything").headers["x-rienda-cost"]) == 0
    assert provider.received[0].body == {"model": "anything", "messages": [{"role": "user", "content": "hi"}]}


PRICE = {"input": 2, "output": 10, "cache_read": 0.2, "cache_write": 2.5}
CHAT_USAGE = {
    "prompt_tokens": 1000,
    "completion_tokens": 100,
    "prompt_tokens_details": {"cached_tokens": 800},
    "completion_tokens_details": {"reasoning_tokens": 60},
}
MESSAGES_USAGE = {
    "input_tokens": 200,
    "output_tokens": 100,
    "cache_read_input_tokens": 800,
    "cache_creation_input_tokens": 400,
}


@pytest.mark.parametrize(
    ("path", "document", "micro_dollars"),
    [
        ("/v1/chat/completions", {"choices": [{"message": {"content": "ok"}}], "usage": CHAT_USAGE}, 400 + 160 + 1000),
        ("/v1/messages", {"content": [], "usage": MESSAGES_USAGE}, 400 + 160 + 1000 + 1000),
    ],
)
def test_cached_and_reasoning_tokens_are_each_counted_once(serve, provider, path, document, micro_dollars):
    provider.script = lambda received: Reply(raw=json.dumps(document).encode())
    gateway = serve(models={"m": {"price": PRICE}})
    gateway.post({"model": "m", "max_tokens": 500, "messages": [{"role": "user", "content": "hi"}]}, path)
    assert gateway.receipts()[0]["cost"] == pytest.approx(micro_dollars / 1e6)


def test_a_long_cached_run_is_not_stopped_and_each_request_extends_the_last(serve, provider):
    steps = count()

    def cached(received):
        step, tokens = next(steps), len(received.raw) // 4
        use = {"type": "tool_use", "id": f"toolu_{step:024}", "name": "search", "input": {"file": step}}
        usage = {
            "input_tokens": 0,
            "cache_read_input_tokens": max(tokens - 2600, 0),
            "cache_creation_input_tokens": 2600,
        }
        blocks = [use] if step < 80 else [{"type": "text", "text": "Done."}]
        return Reply(raw=json.dumps({"content": blocks, "usage": usage | {"output_tokens": 300}}).encode())

    provider.script = cached
    gateway = serve(models={"m": {"price": {"input": 3, "output": 15, "cache_read": 0.25}}}, pii={"enabled": False})
    agent = gateway.agent("messages", run="r")
    last = agent.work(lambda name, arguments: f"{chr(0x4E00 + arguments['file'])} line " * 1100, max_tokens=16_000)
    assert last.text == "Done."
    assert 2.5 < gateway.run("r")["cost"] < 4
    sent = [received.body["messages"] for received in provider.received]
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(sent))


def test_cost_above_an_allowance_is_booked_and_reported(serve, provider):
    usage = {"prompt_tokens": 100_000, "completion_tokens": 1}
    provider.script = lambda received: Reply(raw=json.dumps({"choices": [{"message": {}}], "usage": usage}).encode())
    gateway = serve()
    gateway.ask([{"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}], max_tokens=10)
    (receipt,) = gateway.receipts()
    assert receipt["cost"] == pytest.approx(0.25001)
    assert 0.2 < receipt["excess"] < 0.24


def test_observe_mode_records_a_stop_and_applies_none(serve, provider):
    gateway = serve(mode="observe", task_budget={"max_estimated_cost": 0.00001, "max_steps": 1})
    assert [gateway.ask(run="r").status_code for _ in range(3)] == [200] * 3
    assert (gateway.run("r")["stop_reason"], gateway.run("r")["observed_stop"]) == (None, "cost")
    assert provider.received[0].request.max_output is None


def test_embeddings_are_held_and_booked(serve, provider):
    gateway = serve(task_budget={"max_estimated_cost": 0.001})
    client = gateway.openai(run="r")
    assert len(client.embeddings.create(model="m", input=["a", "b"]).data) == 2
    with pytest.raises(openai.APIStatusError, match="max_estimated_cost"):
        client.embeddings.create(model="m", input="word " * 1000)
    assert gateway.run("r")["cost"] == pytest.approx(provider.bill)
