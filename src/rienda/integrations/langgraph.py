"""LangGraph: a tool node under contracts, a router that knows the run's budget, and a node for a graceful end."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode

from rienda.core.call import Caller
from rienda.core.errors import Reason, Stop
from rienda.integrations.langchain import RiendaMiddleware
from rienda.sdk import runtime
from rienda.services import Services
from rienda.tools.standing import obstacle

Route = Literal["continue_tools", "end", "fallback_graceful_node"]

_MARKERS = tuple(Stop(reason, "").marker for reason in Reason)


def tool_node(tools: Sequence[BaseTool | Callable[..., Any]], **settings: Any) -> ToolNode:
    contracts = RiendaMiddleware(**settings)
    return ToolNode(tools, wrap_tool_call=contracts.wrap_tool_call, awrap_tool_call=contracts.awrap_tool_call)


def _last(state: Any) -> BaseMessage:
    messages = state if isinstance(state, list) else state["messages"] if isinstance(state, dict) else state.messages
    last: BaseMessage = messages[-1]
    return last


def _obstacle(message: BaseMessage) -> Stop | None:
    async def find(services: Services, caller: Caller) -> Stop | None:
        names = [call["name"] for call in getattr(message, "tool_calls", ())]
        return await obstacle(services, services.run_ref(caller), names) if caller.run_id else None

    return runtime.call(find)


def router(end_marker: str | None = None) -> Callable[[Any], Route]:
    """For `add_conditional_edges` after the model's node.

    With an `end_marker`, an answer that has it ends the graph, and one with neither it nor a tool call is unfinished.
    """

    def route(state: Any) -> Route:
        message = _last(state)
        if message.text.startswith(_MARKERS):
            return "fallback_graceful_node"
        if end_marker and end_marker in message.text:
            return "end"
        if getattr(message, "tool_calls", None):
            return "fallback_graceful_node" if _obstacle(message) else "continue_tools"
        return "fallback_graceful_node" if end_marker else "end"

    return route


def fallback_graceful_node(state: Any) -> dict[str, list[BaseMessage]]:
    """Says why the task is unfinished, at no cost. It answers the calls not run, so the history stays valid."""
    message = _last(state)
    if message.text.startswith(_MARKERS):  # the closing answer has said it
        return {"messages": []}
    stop = _obstacle(message)
    why = stop.detail if stop else "the agent gave no final answer"
    unrun = [
        ToolMessage(f"Not run: {why}.", tool_call_id=call["id"], name=call["name"], status="error")
        for call in getattr(message, "tool_calls", ())
    ]
    closing = f"{stop.marker if stop else 'The task is not finished.'}\n\nThe run ended because {why}."
    return {"messages": [*unrun, AIMessage(closing)]}
