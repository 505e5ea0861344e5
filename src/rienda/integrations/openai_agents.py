"""OpenAI Agents: `Agent(name="…", tools=contracted([search, refund]))`."""

import copy
import inspect
from collections.abc import Iterable
from typing import Any

import msgspec
from agents import AgentsException, FunctionTool, ModelBehaviorError, Tool
from agents.tool import set_function_tool_failure_error_function
from agents.tool_context import ToolContext

from rienda.integrations.proposed import carry_out
from rienda.policy.tools import Tool as Terms
from rienda.sdk.context import hand_off_to_daemons
from rienda.sdk.tool import is_guarded, terms
from rienda.tools.outcome import value_or_text


def contracted(tools: Iterable[Tool], **settings: Any) -> list[Tool]:
    """Keywords, as of `rienda.tool`, apply to every function tool that has no decorator of its own."""
    own = terms(**settings)
    return [_contracted(tool, own) if isinstance(tool, FunctionTool) else tool for tool in tools]


def _contracted(tool: FunctionTool, own: Terms) -> FunctionTool:
    if is_guarded(function := getattr(tool, "__wrapped__", None)):
        return tool
    raising = set_function_tool_failure_error_function(copy.copy(tool), None)  # by default it hides what went wrong

    async def invoke(context: ToolContext[Any], text: str) -> Any:
        async def run(filled: dict[str, str]) -> Any:
            if function and not inspect.iscoroutinefunction(function):
                hand_off_to_daemons()
            try:
                given = msgspec.json.encode(arguments | filled).decode() if filled else text
                return await raising.on_invoke_tool(context, given)
            except ModelBehaviorError as error:
                raise ValueError(error.message) from None

        try:
            arguments = msgspec.json.decode(text or "{}", type=dict[str, Any])
        except msgspec.DecodeError:
            arguments = {"*": text}
        properties = tool.params_json_schema.get("properties", {})
        outcome = await carry_out(
            False, tool.name, own, arguments, properties, run, id=context.tool_call_id, passes=(AgentsException,)
        )
        return value_or_text(outcome)

    wrapped = copy.copy(tool)
    wrapped.on_invoke_tool = invoke
    return wrapped
