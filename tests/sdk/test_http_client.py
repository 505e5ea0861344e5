import asyncio
import json
import sys
import threading

import anthropic
import openai
import pytest

import rienda
from rienda.testing import Reply
from tests import support
from tests.support import STATUS_ERRORS, Agent, Gateway, eventually, every_protocol, streamed_or_not, write_policy


@rienda.tool(side_effects=False)
def search(page, limit=10):
    return f"page {page} of the {'abcdefghijklmnop'[page] * 9} report"


def client_for(url, protocol="chat", **options):
    options = {"api_key": "sk-own", "max_retries": 0, "http_client": rienda.http_client()} | options
    if protocol == "messages":
        return anthropic.Anthropic(base_url=url.removesuffix("/v1"), **options)
    return openai.OpenAI(base_url=url, **options)


def agent_for(url, protocol="chat", stream=False, **options):
    history = [{"role": "user", "content": "Find the report."}]
    return Agent(client_for(url, protocol, **options), protocol, stream, ("search",), "m", history)


def keep_searching(provider):
    provider.script = lambda received: Reply("Unfinished.", [("search", {"page": len(provider.received)})])


def work(agent):
    return agent.work(lambda name, arguments: search(**arguments).text)


def ask(client, **fields):
    return client.chat.completions.create(model="m", messages=[{"role": "user", "content": "hi"}], **fields)


@every_protocol
@streamed_or_not
def test_model_calls_and_tools_are_one_run_with_no_server(configure, provider, protocol, stream):
    configure(provider)
    keep_searching(provider)
    with rienda.run(max_tool_calls=3) as run:
        last = work(agent_for(provider.url, protocol, stream))
    assert last.text.startswith("[Stopped by Rienda: tool_calls.")
    assert [each.status for each in run.receipts if each.kind == "tool"] == ["ok"] * 3
    assert run.cost == pytest.approx(provider.bill)


@pytest.mark.parametrize(("polling", "stop"), [(False, "loop"), (True, "tool_calls")])
def test_the_loop_guard_knows_a_tool_that_its_decorator_calls_polling(configure, provider, polling, stop):
    configure(provider)
    name = f"status_{polling}"
    provider.script = lambda received: Reply("Unfinished.", [(name, {})])
    status = rienda.tool(name=name, polling=polling)(lambda: "running")
    with rienda.run(max_tool_calls=10) as run:
        agent_for(provider.url).work(lambda name, arguments: status().text)
    assert run.stop_reason == stop


def test_with_no_settings_a_call_goes_where_the_client_points_with_its_own_key(configure, provider):
    client = client_for(provider.url)
    client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "hi"}])
    assert provider.received[0].headers["authorization"] == "Bearer sk-own"
    with pytest.raises(openai.NotFoundError, match="can't account for"):
        client.images.generate(prompt="a horse")


def test_the_async_client(configure, provider):
    configure(provider)

    async def main():
        client = openai.AsyncOpenAI(base_url=provider.url, api_key="k", http_client=rienda.async_http_client())
        async with rienda.run(max_steps=2) as run:
            assert (await ask(client)).choices[0].message.content == "ok"
            assert (
                "".join([each.choices[0].delta.content or "" async for each in await ask(client, stream=True)]) == "ok"
            )
            with pytest.raises(openai.APIStatusError) as refused:
                await ask(client)
        return refused.value.status_code, run.cost

    assert asyncio.run(main()) == (402, pytest.approx(provider.bill))


def test_a_stream_arrives_as_it_is_written_and_closing_it_cancels_the_call(configure, provider):
    configure(provider)
    provider.script = lambda received: Reply(" ".join(map(str, range(9999))), chunk_delay=0.05)
    with rienda.run() as run, ask(client_for(provider.url), stream=True) as stream:
        next(stream)
    assert run.cost > 0 and run.receipts[0].error == "cancelled"
    eventually(lambda: provider.received[0].hung_up)


def test_the_clients_own_timeout_holds(configure, provider):
    configure(provider)
    provider.script = lambda received: Reply(delay=600)
    with pytest.raises(openai.APITimeoutError):
        ask(client_for(provider.url, timeout=0.2))


@pytest.fixture(params=["one ledger", "two ledgers"])
def gateway(request, provider, tmp_path):
    folder = tmp_path if request.param == "one ledger" else tmp_path / "elsewhere"
    with Gateway(write_policy(folder, provider, pii={"enabled": False})) as running:
        yield running


@streamed_or_not
def test_through_a_gateway_a_call_is_counted_once(gateway, provider, stream):
    keep_searching(provider)
    with rienda.run(max_tool_calls=3) as run:
        last = work(agent_for(f"{gateway.url}/v1", stream=stream))
    assert last.text.startswith("[Stopped by Rienda: tool_calls.")
    assert [each.status for each in run.receipts if each.kind == "tool"] == ["ok"] * 3
    assert gateway.run(run.id)["tool_calls"] == 3
    assert run.cost == pytest.approx(provider.bill) == gateway.run(run.id)["cost"]


def test_through_a_gateway_money_is_shared(gateway, provider):
    provider.script = lambda received: Reply(output_tokens=1000)
    client, paid = client_for(f"{gateway.url}/v1"), rienda.tool(name="paid", cost=0.012)(lambda: 1)
    with rienda.run(max_estimated_cost=0.04) as run, rienda.run():
        assert paid().ok
        ask(client), ask(client)
        assert paid().status == "budget_exhausted"
        with pytest.raises(STATUS_ERRORS):
            for _ in range(5):
                ask(client)
    assert run.cost == pytest.approx(provider.bill + 0.012) and run.cost <= 0.04


def test_through_a_gateway_the_deadline_is_shared(gateway, provider):
    with rienda.run(deadline_ms=50), pytest.raises(openai.APIStatusError, match="deadline"):
        threading.Event().wait(0.06)
        ask(client_for(f"{gateway.url}/v1"))
    assert provider.received == []


def test_a_caller_can_only_tighten_its_own_run(serve):
    gateway = serve(task_budget={"max_estimated_cost": 1})
    for asked, cap in [(9, 1), (0.5, 0.5), (0.8, 0.5)]:
        assert gateway.post({"runs": {"mine": {"cost": int(asked * 1e9)}}}, "/v1/run", "mine").status_code == 200
        assert gateway.run("mine")["max_cost"] == cap
    assert gateway.post({"runs": {"theirs": {"cost": 0}}}, "/v1/run", "mine").status_code == 400


AGENT = """
import json, sys, openai, rienda
client = openai.OpenAI(http_client=rienda.http_client() if sys.argv[1] == "sdk" else None)
search = rienda.tool(name="search")(lambda page, limit=10: "abcdef"[page] * 20)
messages, tools = [{"role": "user", "content": "Find it."}], [{"type": "function", "function": {"name": "search"}}]
with rienda.run():
    for _ in range(3):
        message = client.chat.completions.create(model="m", messages=messages, tools=tools).choices[0].message
        (call,) = message.tool_calls
        outcome = search(**json.loads(call.function.arguments))
        assert outcome.ok, outcome.text
        messages += [message, {"role": "tool", "tool_call_id": call.id, "content": outcome.text}]
"""


@pytest.mark.parametrize("client", ["sdk", "plain"])
def test_under_rienda_run_nothing_is_counted_twice(configure, provider, client):
    configure(provider)
    keep_searching(provider)
    done = support.rienda("run", "--name", "outer", "--max-tool-calls", 3, "--", sys.executable, "-c", AGENT, client)
    assert done.returncode == 0, done.stderr
    row = json.loads(support.rienda("runs", "outer", "--json").stdout.splitlines()[0])
    assert (row["model_calls"], row["tool_calls"], row["cost"]) == (3, 3, pytest.approx(provider.bill))
