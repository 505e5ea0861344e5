"""A call as a framework has it: a model's arguments, and the tool's JSON schema."""

from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from rienda.policy.tools import Tool
from rienda.sdk.tool import guarded
from rienda.tools.arguments import KEY, as_understood
from rienda.tools.outcome import Outcome


def carry_out(
    blocking: bool,
    name: str,
    own: Tool,
    arguments: Mapping[str, Any],
    properties: Mapping[str, Any],
    run: Callable[[dict[str, str]], Any],
    **details: Any,
) -> Coroutine[Any, Any, Outcome[Any]]:
    """`run` is given the arguments that replace the model's: it would invent a new idempotency key each time."""
    takes_key = KEY in properties
    chosen = {each: value for each, value in arguments.items() if not (takes_key and each == KEY)}
    return guarded(
        blocking,
        name,
        own,
        arguments,
        lambda key: run({KEY: key} if takes_key else {}),
        takes_key=takes_key,
        understood=as_understood(chosen, properties),
        **details,
    )
