"""LangChain: `create_agent(model, tools, middleware=[RiendaMiddleware()])`."""

from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from rienda.core.text import as_text
from rienda.integrations.proposed import carry_out
from rienda.sdk.context import hand_off_to_daemons
from rienda.sdk.hosts import complete
from rienda.sdk.tool import is_guarded, terms
from rienda.tools.failures import Declined
from rienda.tools.outcome import Outcome, own_reply

Reply = ToolMessage | Command[Any]


class _Attempt:
    """It keeps what the tool's `handle_tool_error` turns into a message, since a timeout may be behind that."""

    def __init__(self, request: ToolCallRequest, filled: dict[str, str]) -> None:
        call, tool = request.tool_call.copy(), request.tool
        call["args"] = call["args"] | filled
        self._cause: ToolException | None = None
        self._wording = tool and tool.handle_tool_error
        if tool and self._wording:
            tool = tool.model_copy(update={"handle_tool_error": self._word})
        self.request = replace(request, tool_call=call, tool=tool)

    def _word(self, error: ToolException) -> Any:
        self._cause, wording = error, self._wording
        return wording(error) if callable(wording) else wording if isinstance(wording, str) else str(error)

    def checked(self, reply: Reply) -> Reply:
        if isinstance(reply, ToolMessage) and reply.status == "error":
            raise Declined(reply.text, reply) from self._cause
        return reply


def _has_contract(request: ToolCallRequest) -> bool:
    return any(is_guarded(getattr(request.tool, name, None)) for name in ("func", "coroutine"))


def _blocks(tool: BaseTool | None) -> bool:
    return tool is not None and (type(tool)._arun is BaseTool._arun or getattr(tool, "coroutine", True) is None)


def _recorded(result: object) -> str:
    """What the model reads, without the message's artifact and images, which can't be masked."""
    return str(result.text) if isinstance(result, ToolMessage) else as_text(result)


def _reply(request: ToolCallRequest, outcome: Outcome[Reply]) -> Reply:
    own: Reply | None = own_reply(outcome)
    if own is not None:
        return own
    call = request.tool_call
    return ToolMessage(
        outcome.text, tool_call_id=call["id"], name=call["name"], status="success" if outcome.ok else "error"
    )


class RiendaMiddleware(AgentMiddleware):
    """Keywords, as of `rienda.tool`, apply to every tool that has no decorator of its own."""

    def __init__(self, **settings: Any) -> None:
        self._terms = terms(**settings)

    def _guard(
        self, blocking: bool, request: ToolCallRequest, run: Callable[[dict[str, str]], Any]
    ) -> Coroutine[Any, Any, Outcome[Any]]:
        call, properties = request.tool_call, request.tool.args if request.tool else {}
        details = {"id": call["id"] or "", "passes": (GraphBubbleUp,), "recorded": _recorded}
        return carry_out(blocking, call["name"], self._terms, call["args"], properties, run, **details)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Reply]) -> Reply:
        def run(filled: dict[str, str]) -> Reply:
            attempt = _Attempt(request, filled)
            return attempt.checked(handler(attempt.request))

        if _has_contract(request):
            return handler(request)
        return _reply(request, complete(self._guard(True, request, run)))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Reply]]
    ) -> Reply:
        async def run(filled: dict[str, str]) -> Reply:
            if _blocks(request.tool):
                hand_off_to_daemons()
            attempt = _Attempt(request, filled)
            return attempt.checked(await handler(attempt.request))

        if _has_contract(request):
            return await handler(request)
        return _reply(request, await self._guard(False, request, run))
