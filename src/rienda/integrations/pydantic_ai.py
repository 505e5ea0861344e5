"""pydantic-ai: `Agent(model, tools=[…], capabilities=[RiendaCapability()])`."""

from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_ai import Agent, RunContext, exceptions
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.tools import ToolDefinition

from rienda.integrations.proposed import carry_out
from rienda.sdk.context import Daemons
from rienda.sdk.tool import is_guarded, terms
from rienda.tools.outcome import Outcome, value_or_text

_CONTROL_FLOW = (
    exceptions.ModelRetry,
    exceptions.ToolRetryError,
    exceptions.ToolFailed,
    exceptions.ToolFailedError,
    exceptions.CallDeferred,
    exceptions.ApprovalRequired,
    exceptions.SkipToolExecution,
    exceptions.RunCancelled,
    exceptions.UsageLimitExceeded,
    exceptions.ToolRetriesExceeded,
)


class RiendaCapability(AbstractCapability[Any]):
    """Keywords, as of `rienda.tool`, apply to every tool that has no decorator of its own."""

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._terms = terms(**settings)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: Callable[[dict[str, Any]], Awaitable[Any]],
    ) -> Any:
        async def run(filled: dict[str, str]) -> Any:
            with Agent.using_thread_executor(Daemons()):
                return await handler(args | filled)

        if is_guarded(_function(ctx, call.tool_name)):
            outcome = await handler(args)
        else:
            outcome = await carry_out(
                False,
                call.tool_name,
                self._terms,
                call.args_as_dict(),
                tool_def.parameters_json_schema.get("properties", {}),
                run,
                id=call.tool_call_id,
                passes=_CONTROL_FLOW,
            )
        if not isinstance(outcome, Outcome):  # another capability has replaced it
            return outcome
        return value_or_text(outcome)


def _function(ctx: RunContext[Any], name: str) -> object:
    """The Python function behind a tool, if it has one."""
    tool: Any = ((ctx.tool_manager and ctx.tool_manager.tools) or {}).get(name)
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    return getattr(schema, "function", None)
