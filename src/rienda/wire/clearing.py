"""Takes the content out of a message's tool results. Their ids stay, so no call loses its result."""

from msgspec import Raw

from rienda.core.request import Wire
from rienda.wire.base import decode, encode

# The outputs of Responses' other tools, such as a screenshot, have a shape that the provider insists on.
_FREE_FORM_OUTPUTS = ("function_call_output", "custom_tool_call_output")


def with_results_cleared(wire: Wire, item: Raw, text: str) -> Raw:
    """The item, which carries tool results, with `text` as the content of each."""
    message = decode(item)
    if wire.name == "messages":
        for block in message["content"]:
            if block.get("type") == "tool_result":
                block["content"] = text
    elif wire.name == "chat":
        message["content"] = text
    elif message.get("type") in _FREE_FORM_OUTPUTS or isinstance(message.get("output"), str):
        message["output"] = text
    return Raw(encode(message))
