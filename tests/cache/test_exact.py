import asyncio
import json
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rienda.store.cache import CacheStore
from rienda.testing import Reply
from rienda.testing.provider import PRICE
from tests.cache.asking import figures, hit, text, user
from tests.support import GatewayProcess, eventually, every_protocol, rienda, streamed_or_not, write_policy

both_modes = pytest.mark.parametrize("mode", ["exact", "semantic"])
QUESTION = "How do I reset my password?"
TOOLS = [{"type": "function", "function": {"name": "search", "parameters": {"type": "object"}}}]


def picture(data):
    return user(
        [
            {"type": "text", "text": QUESTION},
            {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}},
        ]
    )


def schema(name):
    return {"type": "json_schema", "json_schema": {"name": "a", "schema": {"required": [name]}}}


@every_protocol
@streamed_or_not
def test_a_repeat_is_served_free_whether_or_not_the_first_was_streamed(cached, provider, protocol, stream):
    gateway = cached()
    first = gateway.agent(protocol, not stream, QUESTION, tools=()).step()
    second = gateway.agent(protocol, stream, QUESTION, tools=(), run="again").step()
    assert (first.headers["x-rienda-cache"], second.headers["x-rienda-cache"]) == ("miss", "hit")
    assert (second.text, second.finish) == ("This is answer 1.", first.finish)
    assert len(provider.received) == 1
    (receipt,) = gateway.receipts("again")
    assert (receipt["cost"], receipt["status"], receipt["details"]["cache"]) == (0, "ok", "hit")
    assert receipt["details"]["saved"] == pytest.approx(provider.bill * 1e9, abs=1)


@both_modes
def test_whatever_shapes_the_answer_is_a_miss(cached, provider, mode):
    gateway = cached(mode)
    variants = [
        {},
        {"model": "other"},
        {"temperature": 0.2},
        {"max_tokens": 500},
        {"invented_next_month": {"a": 1}},
        {"user": "ana"},
        {"user": "bo"},
        {"tools": TOOLS},
        {"response_format": schema("a")},
        {"response_format": schema("b")},
        {"messages": [{"role": "system", "content": "Be brief."}, user(QUESTION)]},
        {"messages": [{"role": "system", "content": "Be kind."}, user(QUESTION)]},
        {"messages": [user("About my bank:"), {"role": "assistant", "content": "Yes?"}, user(QUESTION)]},
        {"messages": [user("About my mail:"), {"role": "assistant", "content": "Yes?"}, user(QUESTION)]},
        {"messages": [picture("AAAA")]},
        {"messages": [picture("BBBB")]},
        {"headers": {"authorization": "Bearer sk-one"}},
        {"headers": {"authorization": "Bearer sk-two"}},
    ]
    answers = [text(gateway.ask(QUESTION, **variant)) for variant in variants]
    assert len(provider.received) == len(variants)
    assert [text(gateway.ask(QUESTION, **variant)) for variant in variants] == answers
    assert len(provider.received) == len(variants)


@both_modes
def test_keys_and_end_users_share_nothing(cached, provider, mode):
    gateway = cached(mode)
    one, two = (gateway.cli("keys", "create", name, "--delegate")[0]["key"] for name in ("one", "two"))
    callers = [{"x-rienda-key": one}, {"x-rienda-key": two}, {}]
    callers += [{"x-rienda-key": one, "x-rienda-user": name} for name in ("ana", "bo")]
    assert not any(hit(gateway.ask(QUESTION, headers=caller)) for caller in callers)
    assert all(hit(gateway.ask(QUESTION, headers=caller)) for caller in callers)

    assert gateway.cli("cache", "purge", "--user", "ana") == [{"purged": 1}]
    assert [hit(gateway.ask(QUESTION, headers=caller)) for caller in callers] == [True, True, True, False, True]


def test_what_shapes_nothing_is_no_miss(cached):
    gateway = cached()
    gateway.post({"model": "m", "temperature": 0, "messages": [user(QUESTION)], "metadata": {"trace": "1"}})
    reordered = {"messages": [{"content": QUESTION, "role": "user"}], "temperature": 0, "model": "m", "stop": None}
    assert hit(gateway.post(json.dumps(reordered, indent=2).encode()))


@pytest.mark.parametrize(
    ("reply", "fields"),
    [
        (Reply(tools=[("search", {})]), {"tools": TOOLS}),
        (Reply("Cut off", output_tokens=50), {"max_tokens": 5}),
        (Reply("No such thing", status=400), {}),
        (Reply(""), {}),
        (Reply(cut_after=2), {"stream": True}),
        (Reply(), {"n": 2}),
        (Reply(), {"logprobs": True}),
    ],
    ids=["tool call", "cut off", "error", "empty", "broken stream", "choices", "logprobs"],
)
def test_what_is_not_a_whole_text_is_never_stored(cached, provider, reply, fields):
    gateway, provider.script = cached(), lambda received: reply
    assert [gateway.ask(QUESTION, **fields).headers["x-rienda-cache"] for _ in range(2)] == ["miss", "miss"]
    assert len(provider.received) == 2


def test_an_answer_after_a_tool_result_is_never_stored(cached):
    gateway = cached()
    use = {"id": "call_1", "type": "function", "function": {"name": "search", "arguments": "{}"}}
    history = [user(QUESTION), {"role": "assistant", "tool_calls": [use]}]
    history.append({"role": "tool", "tool_call_id": "call_1", "content": "found"})
    later = [*history, {"role": "assistant", "content": "Found."}, user("And then?")]
    assert not any(hit(gateway.ask(messages=messages, tools=TOOLS)) for messages in (history, history, later, later))


def test_a_fallbacks_answer_is_never_stored(cached, provider):
    gateway = cached(model={"fallback": ["plain"]})
    provider.script = lambda received: Reply("Down", status=503) if received.body["model"] == "m" else Reply("Spare")
    assert text(gateway.ask(QUESTION)) == "Spare"
    assert not hit(gateway.ask(QUESTION))


def test_a_stopped_run_gets_no_hit(cached):
    gateway = cached(task_budget={"max_steps": 1})
    gateway.ask(QUESTION, run="r")
    refused = gateway.ask(QUESTION, run="r")
    assert (refused.status_code, refused.headers["x-rienda-cache"]) == (402, "miss")
    assert "saved" not in gateway.receipts("r")[0]["details"] | gateway.receipts("r")[1]["details"]


def test_a_response_from_the_cache_can_be_continued_by_its_id(cached, provider):
    client = cached().openai()
    first, second = (client.responses.create(model="m", input=QUESTION) for _ in range(2))
    assert second.id == first.id
    for _ in range(2):
        client.responses.create(model="m", input="Why?", previous_response_id=second.id)
    assert len(provider.received) == 3


def test_cache_control(cached):
    gateway = cached()

    def ask(control=""):
        return text(gateway.ask(QUESTION, headers={"Cache-Control": control}))[-2]

    assert [ask("no-store"), ask(), ask("No-Cache"), ask(), ask("no-cache, no-store"), ask()] == list("123343")
    assert [ask("max-age=3600"), ask("max-age=0")] == ["3", "5"]


def test_an_entry_expires(cached, provider):
    gateway = cached(cache={"ttl_seconds": 1})
    gateway.ask(QUESTION)
    time.sleep(1.05)
    assert not hit(gateway.ask(QUESTION))


def test_a_full_cache_drops_what_was_unused_for_longest(cached):
    gateway = cached(cache={"max_entries": 2})
    for question in "abac":
        gateway.ask(question)
    assert figures(gateway).entries == 2
    assert [hit(gateway.ask(question)) for question in "acb"] == [True, True, False]


def test_the_size_in_bytes_is_capped(cached, provider):
    gateway, provider.script = cached(cache={"max_megabytes": 1}), lambda received: Reply("word " * 40_000)
    for number in range(7):
        gateway.ask(f"Question {number}")
    assert (figures(gateway).entries, figures(gateway).bytes <= 10**6) == (4, True)


def test_another_model_behind_the_same_name_is_a_miss_and_a_restart_is_not(cached):
    cached().ask(QUESTION)
    assert hit(cached().ask(QUESTION))
    assert not hit(cached(model={"name": "newer"}).ask(QUESTION))


def slowly(reply):
    async def script(received):
        await asyncio.sleep(0.5)
        return reply

    return script


def test_identical_requests_in_flight_share_one_call_among_gateways(cached, provider):
    gateways, provider.script = [cached(), cached()], slowly(Reply("Shared"))
    with ThreadPoolExecutor(12) as pool:
        responses = list(pool.map(lambda n: gateways[n % 2].ask(QUESTION), range(12)))
    assert {text(response) for response in responses} == {"Shared"}
    assert (len(provider.received), sum(map(hit, responses))) == (1, 11)


def test_requests_that_waited_for_a_failure_make_their_own_calls(cached, provider):
    gateway, failing = cached(), slowly(Reply("Bad", status=400))
    provider.script = lambda received: failing(received) if len(provider.received) == 1 else Reply("Fine")
    with ThreadPoolExecutor(4) as pool:
        statuses = sorted(pool.map(lambda _: gateway.ask(QUESTION).status_code, range(4)))
    assert statuses == [200, 200, 200, 400]


def test_a_killed_gateways_request_holds_nobody_for_long(provider, tmp_path, cached):
    provider.script = lambda received: Reply(delay=60) if len(provider.received) == 1 else Reply("Fine")
    models = {"m": {"provider": "main", "price": PRICE, "cache": "exact"}}
    with GatewayProcess(write_policy(tmp_path, provider, models=models)) as doomed, ThreadPoolExecutor(1) as pool:
        pool.submit(doomed.ask, QUESTION)
        eventually(lambda: provider.received)
        doomed.process.kill()
    assert text(cached().ask(QUESTION)) == "Fine"


def test_a_fault_in_the_cache_fails_open_and_is_counted(cached, monkeypatch, caplog):
    async def broken(*arguments):
        raise sqlite3.DatabaseError("malformed")

    gateway = cached()
    monkeypatch.setattr(CacheStore, "get", broken)
    assert text(gateway.ask(QUESTION, run="r")) == "This is answer 1."
    assert gateway.receipts("r")[0]["details"]["cache"] == "error"
    assert eventually(lambda: figures(gateway).faults) == 1
    assert "The cache failed" in caplog.text


def test_the_command_shows_figures_and_purges(cached, provider):
    gateway = cached()
    for model in ("m", "m", "m", "other", "plain"):
        gateway.ask(QUESTION, model=model)
    row, other = gateway.cli("cache")
    assert (row["model"], row["entries"], row["exact_hits"], row["misses"], other["model"]) == ("m", 1, 2, 1, "other")
    assert row["saved"] == pytest.approx(2 * provider.received[0].cost)
    assert "66.7%" in rienda("cache", cwd=gateway.folder).stdout

    assert rienda("cache", "purge", cwd=gateway.folder, env={"RIENDA_RUN": "r"}).returncode == 1
    config = gateway.folder / "rienda.yaml"
    assert rienda("cache", "--config", config, "purge", "--model", "m").stdout == "Purged 1 answer.\n"
    assert [hit(gateway.ask(QUESTION, model=model)) for model in ("m", "other")] == [False, True]
