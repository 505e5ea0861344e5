import asyncio
import socket
import sys
import threading
from pathlib import Path

import psutil
import pytest
import uvicorn
from mcp import Client, types
from mcp.shared.exceptions import MCPError

from rienda.store.contents import Contents
from rienda.testing import Reply
from tests.support import eventually, http
from tests.tools import shop_server
from tests.tools.support import decide, pending, unknowns

STDIO = {"command": [sys.executable, shop_server.__file__]}


@pytest.fixture
def shop():
    """The server on HTTP. Each status in `.failures` answers one tool call in its place."""
    inner = shop_server.server.streamable_http_app()

    async def app(scope, receive, send):
        method = dict(scope.get("headers", ())).get(b"mcp-method", b"").decode()
        running.methods.append(method)
        if (running.failures and method == "tools/call") or (running.is_older and method == "server/discover"):
            status = running.failures.pop(0) if running.failures else 400
            await send({"type": "http.response.start", "status": status, "headers": []})
            return await send({"type": "http.response.body"})
        await inner(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        running = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
        running.failures, running.methods, running.is_older = [], [], False
        running.settings = {"url": f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"}
        (thread := threading.Thread(target=running.run, args=([listener],))).start()
        running.stop = lambda: (setattr(running, "should_exit", True), thread.join())
        yield running
        running.stop()


@pytest.fixture
def front(serve):
    return lambda server, **settings: serve(mcp_servers={"shop": server}, pii={"enabled": False}, **settings)


def session(gateway, work, run="r", **options):
    async def main():
        async with Client(f"{gateway.url}{f'/runs/{run}' if run else ''}/mcp", **options) as client:
            return await work(client)

    return asyncio.run(main())


def call(gateway, tool, run="r", **arguments):
    result = session(gateway, lambda client: client.call_tool(tool, arguments), run)
    return result.meta["rienda/status"], " ".join(each.text for each in result.content)


def calls():
    return Path("calls.txt").read_text().split()


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_tools_are_listed_and_called_within_the_runs_budget(front, shop, mode):
    async def work(client):
        assert {tool.name for tool in (await client.list_tools()).tools} >= {"shop_add", "shop_pay"}
        with pytest.raises(MCPError, match="no tool named"):
            await client.call_tool("absent")
        return [await client.call_tool("shop_add", {"a": a, "b": 2}) for a in (1, "one", 3)]

    gateway = front(shop.settings | {"prefix": "shop_"}, task_budget={"max_tool_calls": 2})
    added, invalid, refused = session(gateway, work, mode=mode)
    assert added.structured_content == {"result": 3} and invalid.is_error and refused.is_error
    assert "used all 2 tool calls" in refused.content[0].text
    assert [each["status"] for each in gateway.receipts("r")] == ["ok", "error", "budget_exhausted"]


def test_a_write_that_times_out_runs_once_whatever_it_says_of_itself(front, shop):
    gateway = front(shop.settings, tools={"pay": {"timeout_ms": 300, "max_attempts": 3}})
    assert [call(gateway, "pay", run, amount=5)[0] for run in ("r", None)] == ["unknown", "unknown"]
    assert "not run" in call(gateway, "pay", None, amount="5", currency="USD")[1]
    assert len(unknowns()) == 1
    Path("release").touch()
    eventually(lambda: gateway.receipts("r")[0]["status"] == "ok")
    assert (call(gateway, "pay", amount=5), calls()) == (("ok", "paid 5"), ["pay"])


def test_a_429_is_retried_and_a_502_is_unknown(front, shop):
    gateway = front(shop.settings, tools={"add": {"max_attempts": 2}})
    shop.failures = [429]
    assert call(gateway, "add", a=1, b=1) == ("ok", "2")
    shop.failures = [502]
    assert call(gateway, "add", a=1, b=2)[0] == "unknown"
    assert [each["http_status"] for each in gateway.receipts("r")] == [429, None, 502]


def test_a_stdio_server_that_dies_is_started_again_and_gets_the_same_key(front, monkeypatch):
    monkeypatch.setenv("OUR_TOKEN", "t0ken")
    gateway = front(STDIO | {"env": {"SHOP_TOKEN": "${OUR_TOKEN}"}}, tools={"charge": {"max_attempts": 2}})
    listed = session(gateway, lambda client: client.list_tools()).tools
    assert [tool.input_schema["required"] for tool in listed if tool.name == "charge"] == [["amount"]]
    assert call(gateway, "charge", amount=5) == ("ok", "charged 5 with t0ken")
    assert len(calls()) == 2 and len(set(calls())) == 1


def test_a_stdio_server_that_died_while_idle_leaves_no_doubt(front):
    gateway = front(STDIO)
    process = psutil.Process(int(call(gateway, "pid")[1]))
    process.kill()
    eventually(lambda: not process.is_running())
    assert (call(gateway, "add", a=1, b=1), unknowns()) == (("ok", "2"), [])


def test_an_older_server_that_has_lost_its_session_is_given_a_new_one(front, shop):
    shop.is_older = True
    gateway = front(shop.settings)
    assert call(gateway, "add", a=1, b=1) == ("ok", "2")
    shop_server.server.session_manager._server_instances.clear()
    assert (call(gateway, "add", a=1, b=2), calls()) == (("ok", "3"), ["add", "add"])


def test_a_server_that_is_down_hides_no_other(serve, shop):
    gateway = serve(mcp_servers={"broken": {"command": ["./absent"]}, "shop": shop.settings}, pii={"enabled": False})
    assert call(gateway, "add", a=1, b=1) == ("ok", "2")


def test_a_client_that_gives_up_waiting_joins_its_approval_again(front, shop):
    async def work(client):
        waiting = asyncio.create_task(client.call_tool("add", {"a": 1, "b": 2}))
        await asyncio.to_thread(eventually, pending)
        waiting.cancel()
        retry = asyncio.create_task(client.call_tool("add", {"a": 1, "b": 2}))
        await asyncio.sleep(0.5)
        assert len(pending()) == 1
        await asyncio.to_thread(decide, True)
        assert (await retry).structured_content == {"result": 3}
        denied = asyncio.create_task(client.call_tool("add", {"a": 1, "b": 2}))
        await asyncio.to_thread(decide, False)
        return await denied

    result = session(front(shop.settings, tools={"add": {"approval": True}}), work, run=None)
    assert (result.meta["rienda/status"], calls()) == ("denied", ["add"])


@pytest.mark.parametrize("offered_as", ["add", "mcp__rienda__add"])
def test_a_call_that_the_gateway_saw_proposed_is_one_call(front, shop, provider, offered_as):
    gateway = front(shop.settings)
    provider.script = lambda received: Reply("3", [(offered_as, {"a": 1, "b": 2})] * (len(provider.received) == 1))
    run = None if offered_as == "add" else "r"
    last = gateway.agent(tools=(offered_as,), run=run).work(lambda _, given: call(gateway, "add", run, **given)[1])
    assert gateway.run(last.headers["x-rienda-run"])["tool_calls"] == 1
    assert [each["kind"] for each in gateway.receipts()] == ["model", "tool", "model"]


def test_a_loop_is_warned_of_and_stopped(front, shop):
    async def work(client):
        return [await client.call_tool("add", {"a": 1, "b": 2}) for _ in range(8)]

    gateway = front(shop.settings)
    results = session(gateway, work)
    assert any("[Rienda: " in result.content[-1].text for result in results)
    assert results[-1].is_error and len(calls()) <= 5 and gateway.run("r")["stop_reason"] == "loop"


def test_a_result_is_recorded_as_its_text_without_its_images(front, shop):
    gateway = front(shop.settings, record="content")
    session(gateway, lambda client: client.call_tool("photo"))
    ids, contents = [each["id"] for each in gateway.receipts()], Contents(gateway.services.database)
    (kept,) = eventually(lambda: gateway.wait_for(contents.of(ids))).values()
    assert kept.result == "Her passport:\n[image]"


def test_a_servers_question_reaches_the_client_and_is_no_loop(front, shop):
    names = iter("abcdefgh")

    async def answer(context, params):
        return types.ElicitResult(action="accept", content={"name": next(names) * 5})

    async def work(client):
        return [(await client.call_tool("book")).content[0].text for _ in range(6)]

    assert session(front(shop.settings), work, elicitation_callback=answer)[-1] == "booked for fffff"


def test_a_call_is_one_request_to_its_server(front, shop):
    async def work(client):
        await client.list_tools()
        shop.methods.clear()
        await client.call_tool("add", {"a": 1, "b": 2})

    session(front(shop.settings), work)
    assert shop.methods == ["tools/call"]


def test_a_server_that_refuses_the_connection_has_done_nothing(front, shop):
    gateway = front(shop.settings)
    assert call(gateway, "add", a=1, b=1) == ("ok", "2")
    shop.stop()
    assert (call(gateway, "add", a=1, b=2)[0], unknowns()) == ("error", [])


def test_its_requests_count_towards_the_gateways_load(front, shop, monkeypatch):
    monkeypatch.setattr("rienda.gateway.load.Load.__init__.__defaults__", (100, 1))
    refused = http.post(f"{front(shop.settings).url}/mcp", content=b" " * 2**21)
    assert (refused.status_code, refused.json()["error"]["code"]) == (503, "rienda_overloaded")


def test_it_needs_a_key_like_every_other_route(front, shop):
    assert http.post(f"{front(shop.settings, auth='keys').url}/mcp", json={}).status_code == 401
