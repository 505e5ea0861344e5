"""LangChain: `create_agent(model, tools, middleware=[RiendaMiddleware()])`."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import ToolMessage
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from rienda.sdk.hosts import complete
from rienda.sdk.tool import guarded, is_guarded, terms
from rienda.tools.outcome import Outcome

Reply = ToolMessage | Command[Any]


class _Declined(ValueError):
    """LangChain has already worded this failure for the model."""

    def __init__(self, message: ToolMessage) -> None:
        super().__init__(message.text)
        self.message = message


def _checked(reply: Reply) -> Reply:
    if isinstance(reply, ToolMessage) and reply.status == "error":
        raise _Declined(reply)
    return reply


def _has_contract(request: ToolCallRequest) -> bool:
    return any(is_guarded(getattr(request.tool, name, None)) for name in ("func", "coroutine"))


def _reply(request: ToolCallRequest, outcome: Outcome[Reply]) -> Reply:
    if outcome.value is not None:
        return outcome.value
    if isinstance(outcome.error, _Declined) and outcome.status == "error":
        return outcome.error.message
    call = request.tool_call
    return ToolMessage(
        outcome.text, tool_call_id=call["id"], name=call["name"], status="success" if outcome.ok else "error"
    )


class RiendaMiddleware(AgentMiddleware):
    """Keywords, as of `rienda.tool`, apply to every tool that has no decorator of its own."""

    def __init__(self, **settings: Any) -> None:
        self._terms = terms(**settings)

    def _guard(
        self, blocking: bool, request: ToolCallRequest, run: Callable[[str], Any]
    ) -> Coroutine[Any, Any, Outcome[Any]]:
        call = request.tool_call
        return guarded(
            blocking, call["name"], self._terms, call["args"], run, id=call["id"] or "", passes=(GraphBubbleUp,)
        )

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Reply]) -> Reply:
        if _has_contract(request):
            return handler(request)
        return _reply(request, complete(self._guard(True, request, lambda key: _checked(handler(request)))))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Reply]]
    ) -> Reply:
        async def run(key: str) -> Reply:
            return _checked(await handler(request))

        if _has_contract(request):
            return await handler(request)
        return _reply(request, await self._guard(False, request, run))
