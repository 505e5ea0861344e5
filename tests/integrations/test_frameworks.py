import asyncio
import runpy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import rienda
from rienda.testing import Reply
from tests.support import eventually
from tests.support import rienda as command

EXAMPLES = Path(__file__).parents[2] / "examples"


def chat_model(url):
    from langchain_openai import ChatOpenAI

    clients = {"http_client": rienda.http_client(), "http_async_client": rienda.async_http_client()}
    return ChatOpenAI(model="m", base_url=url, api_key="k", **clients)


def async_openai(url):
    from openai import AsyncOpenAI

    return AsyncOpenAI(base_url=url, api_key="k", http_client=rienda.async_http_client())


def with_langchain(url, tools, awaited=False):
    from langchain.agents import create_agent

    from rienda.integrations.langchain import RiendaMiddleware

    agent, task = create_agent(chat_model(url), tools, middleware=[RiendaMiddleware()]), {"messages": ["Pay."]}
    return (asyncio.run(agent.ainvoke(task)) if awaited else agent.invoke(task))["messages"][-1].text


def with_async_langchain(url, tools):
    return with_langchain(url, tools, awaited=True)


def graph_of(think, tools, end_marker=None):
    from langgraph.graph import END, START, MessagesState, StateGraph

    from rienda.integrations.langgraph import fallback_graceful_node, router, tool_node

    graph = StateGraph(MessagesState).add_node("think", think).add_node("continue_tools", tool_node(tools))
    graph.add_node(fallback_graceful_node).add_edge(START, "think").add_edge("continue_tools", "think")
    ways = {"continue_tools": "continue_tools", "fallback_graceful_node": "fallback_graceful_node", "end": END}
    return graph.add_conditional_edges("think", router(end_marker), ways).compile()


def with_langgraph(url, tools):
    model = chat_model(url).bind_tools(tools)
    graph = graph_of(lambda state: {"messages": [model.invoke(state["messages"])]}, tools)
    return graph.invoke({"messages": ["Pay."]})["messages"][-1].text


def with_openai_agents(url, tools):
    from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool

    from rienda.integrations.openai_agents import contracted

    model = OpenAIResponsesModel("m", async_openai(url))
    agent = Agent(name="payer", model=model, tools=contracted(map(function_tool, tools)))
    return asyncio.run(Runner.run(agent, "Pay.", run_config=RunConfig(tracing_disabled=True))).final_output


def with_pydantic_ai(url, tools):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from rienda.integrations.pydantic_ai import RiendaCapability

    model = OpenAIResponsesModel("m", provider=OpenAIProvider(openai_client=async_openai(url)))
    return asyncio.run(Agent(model, tools=tools, capabilities=[RiendaCapability()]).run("Pay.")).output


every_framework = pytest.mark.parametrize(
    "framework", [with_langchain, with_async_langchain, with_langgraph, with_openai_agents, with_pydantic_ai]
)


def propose(provider, *calls):
    provider.script = lambda received: Reply("Over.", calls[len(provider.received) - 1 :][:1])


@every_framework
@pytest.mark.parametrize("decorated", [False, True])
def test_a_write_that_fails_in_doubt_runs_once_and_the_model_is_told(configure, provider, framework, decorated):
    paid = []

    def pay(amount: int, note: str = "") -> str:
        """Pay."""
        paid.append(amount)
        if amount == 5:
            raise ConnectionResetError
        return f"paid {amount}"

    configure(provider, tools={"pay": {"max_attempts": 3}})
    propose(provider, ("pay", {"amount": 5}), ("pay", {"amount": "5", "note": ""}), ("pay", {"amount": 6}))
    with rienda.run(max_tool_calls=3) as run:
        assert framework(provider.url, [rienda.tool(pay) if decorated else pay]) == "Over."
    told = [received.last_text for received in provider.received[1:]]
    assert paid == [5, 6] and told[0].startswith("[unknown]") and "not run" in told[1] and told[2] == "paid 6"
    assert [each.status for each in run.receipts if each.kind == "tool"] == ["unknown", "unknown", "ok"]


def test_what_is_recorded_of_a_langchain_tool_is_what_the_model_reads(configure, provider):
    from langchain_core.tools import tool

    @tool(response_format="content_and_artifact")
    def scan() -> tuple[str, str]:
        """Scan."""
        return "One page.", "cGFzc3BvcnQ="

    configure(provider, record="content")
    propose(provider, ("scan", {}))
    with rienda.run() as run:
        with_langchain(provider.url, [scan])
    eventually(lambda: "  result: One page.\n" in command("runs", run.id).stdout)


@every_framework
def test_a_read_is_retried_bad_input_is_not_and_the_run_ends_gracefully(configure, provider, framework, clock):
    pages = []

    def read(page: int) -> str:
        """Read."""
        pages.append(page)
        if len(pages) == 1:
            raise rienda.NotReady
        return "abcdefg"[page] * 30

    configure(provider, tools={"read": {"side_effects": False}})
    propose(provider, *[("read", {"page": page}) for page in (1, "two", 3, 4, 5)])
    with rienda.run(max_tool_calls=3):
        assert framework(provider.url, [read]).startswith("[Stopped by Rienda: tool_calls.")
    assert pages == [1, 1, 3]


@every_framework
def test_a_blocking_tool_that_hangs_holds_up_neither_the_agent_nor_the_exit(configure, provider, framework):
    release, daemons, ended = threading.Event(), [], []

    def pay() -> str:
        """Pay."""
        daemons.append(threading.current_thread().daemon)
        ended.append(release.wait(30))

    configure(provider, tools={"pay": {"timeout_ms": 300}})
    propose(provider, ("pay", {}))
    assert framework(provider.url, [pay]) == "Over."
    assert (eventually(lambda: daemons), ended) == ([True], [])
    release.set()


def test_the_router_guards_a_model_that_rienda_does_not_see():
    from langchain_core.messages import AIMessage

    def look(n: int) -> str:
        """Look."""
        return "nothing"

    def think(state):
        n = len(state["messages"])
        return {"messages": [AIMessage("", tool_calls=[{"id": f"c{n}", "name": "look", "args": {"n": n}}])]}

    with rienda.run(max_tool_calls=2):
        *_, asked, unrun, closing = graph_of(think, [look]).invoke({"messages": ["Look."]})["messages"]
    assert unrun.tool_call_id == asked.tool_calls[0]["id"] and "used all 2 tool calls" in closing.text

    for said, ending in [("FINAL_ANSWER: 4", "FINAL_ANSWER: 4"), ("Hmm.", "no final answer.")]:
        graph = graph_of(lambda state, said=said: {"messages": [AIMessage(said)]}, [look], "FINAL_ANSWER")
        assert graph.invoke({"messages": ["Look."]})["messages"][-1].text.endswith(ending)


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name):
        monkeypatch.syspath_prepend(EXAMPLES)
        sys.modules.pop("refund_desk", None)
        with ThreadPoolExecutor() as apart:  # some frameworks leave an event loop set in their thread
            apart.submit(runpy.run_path, str(EXAMPLES / name)).result()
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("framework", ["langchain", "langgraph", "openai_agents", "pydantic_ai"])
def test_each_frameworks_example(example, framework):
    assert "Refunds made: 1. Outcomes: ['unknown', 'unknown']" in example(f"with_{framework}.py")


def test_the_sign_up_agent(example):
    lines = [line.split()[:4] for line in example("signup_agent.py").splitlines()]
    assert ["create_account", "attempt", "2", "ok"] in lines and ["confirm_code", "attempt", "1", "ok"] in lines
    assert lines[-1][:2] == ["1", "account,"]


def test_pydantic_ais_own_retry_passes_through(configure, provider):
    from pydantic_ai import ModelRetry

    def pay(amount: int) -> str:
        """Pay."""
        raise ModelRetry("Pay less.")

    configure(provider)
    propose(provider, ("pay", {"amount": 5}))
    with_pydantic_ai(provider.url, [pay])
    assert "Pay less." in provider.received[1].last_text and "ModelRetry" not in provider.received[1].last_text


@pytest.mark.parametrize("framework", [with_pydantic_ai, with_langchain, with_async_langchain])
def test_a_timeout_that_the_framework_words_itself_is_still_a_doubt(configure, provider, framework):
    from langchain_core.tools import StructuredTool, ToolException
    from pydantic_ai import Tool

    paid = []

    def pay(amount: int) -> str:
        """Pay."""
        if amount > 5:
            raise ToolException("too much")
        paid.append(amount)
        raise ToolException("try again") from TimeoutError()

    async def hang(amount: int) -> str:
        """Pay."""
        paid.append(amount)
        await asyncio.Future()

    configure(provider)
    propose(provider, *[("pay", {"amount": 5})] * 2)
    if framework is with_pydantic_ai:
        framework(provider.url, [Tool(hang, name="pay", timeout=0.05)])
    else:
        propose(provider, *[("pay", {"amount": amount}) for amount in (5, 5, 6)])
        framework(provider.url, [StructuredTool.from_function(pay, handle_tool_error=lambda error: f"No: {error}")])
        assert provider.received[3].last_text == "No: too much"
    assert paid == [5] and provider.received[2].last_text.startswith("[unknown]")


@every_framework
def test_a_key_that_the_model_invents_is_replaced(configure, provider, framework):
    keys = []

    def pay(amount: int, idempotency_key: str) -> str:
        """Pay."""
        keys.append(idempotency_key)
        if len(keys) == 1:
            raise TimeoutError
        return "paid"

    configure(provider)
    propose(provider, *[("pay", {"amount": 5, "idempotency_key": key}) for key in "ab"])
    framework(provider.url, [pay])
    assert keys[0] == keys[1] and provider.received[2].last_text == "paid"


def test_a_langgraph_interrupt_passes_through():
    from langchain_core.messages import AIMessage
    from langgraph.types import interrupt

    def pay() -> str:
        """Pay."""
        return interrupt("Sure?")

    asking = {"messages": [AIMessage("", tool_calls=[{"id": "c", "name": "pay", "args": {}}])]}
    assert graph_of(lambda state: asking, [pay]).invoke({"messages": ["Pay."]})["__interrupt__"][0].value == "Sure?"


@every_framework
def test_a_model_is_never_offered_the_idempotency_key(configure, provider, framework):
    @rienda.tool
    async def pay(amount: int, idempotency_key: str) -> str:
        """Pay."""
        return idempotency_key

    @rienda.tool
    def refund(idempotency_key: str, amount: int) -> str:
        """Refund."""
        return idempotency_key

    configure(provider)
    propose(provider, ("refund", {"amount": 5}))
    framework(provider.url, [pay, refund])
    assert b"idempotency_key" not in provider.received[0].raw and provider.received[1].last_text.startswith("idem_")
