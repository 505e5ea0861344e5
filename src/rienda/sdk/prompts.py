"""`rienda.prompt`: a prompt file, rendered in this process."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

import msgspec

from rienda.core.errors import Refusal
from rienda.policy import Policy
from rienda.policy.prompts import split_label
from rienda.prompts.library import Library
from rienda.prompts.serving import WATCH_EVERY_S
from rienda.sdk import runtime
from rienda.wire import CHAT, MESSAGES, RESPONSES, prompted

Protocol = Literal["chat", "responses", "messages"]

_WIRES = {wire.name: wire for wire in (CHAT, RESPONSES, MESSAGES)}


class PromptError(ValueError):
    """The prompt doesn't exist, or can't be rendered with these variables."""


@dataclass(frozen=True)
class Rendered:
    name: str
    version: str
    hash: str
    model: str | None
    temperature: float | None
    max_tokens: int | None
    messages: list[dict[str, str]]
    variables: dict[str, Any] = field(repr=False)

    def request(self, protocol: Protocol = "chat", model: str | None = None) -> dict[str, Any]:
        """Arguments for the `create` of an official client that goes through Rienda.

        They name this version instead of holding its text, so that the call's receipt names it too.
        """
        request = prompted.new_request(_WIRES[protocol], model or self.model or "")
        prompted.name_prompt(request, self.name, self.version, self.variables)
        extra = {"prompt": request.fields.pop("prompt")}
        if protocol == "messages":  # its client insists on a limit
            prompted.fill_settings(request, None, self.max_tokens, "")
        arguments: dict[str, Any] = msgspec.json.decode(request.wire.encode(request, request.model))
        return arguments | {"extra_body": extra}


@lru_cache(runtime.KEPT_ENGINES)
def _library(folder: str, data: str) -> Library:
    return Library.of(Policy(prompts_dir=folder, data_dir=data))


def prompt(
    name: str, /, variables: dict[str, Any] | None = None, *, version: str | int | None = None, **more: Any
) -> Rendered:
    """Renders the prompt `name`, or `name@version`. Variables come as a dict, as keywords, or both."""
    policy = runtime.current_policy()
    library = _library(str(policy.path(policy.prompts_dir)), str(policy.data_path))
    name, wanted = split_label(name)
    wanted = wanted if version is None else str(version)
    library.refresh(WATCH_EVERY_S if library.find(name, wanted) else 0)
    library.report_faults()
    try:
        # As JSON, so that a template sees here just what it would see in the gateway.
        values = msgspec.json.decode(msgspec.json.encode((variables or {}) | more))
        found = library.get(name, wanted)
        messages = [{"role": role, "content": text} for role, text in found.render(values)]
    except (Refusal, TypeError) as error:
        raise PromptError(str(error)) from None
    file = found.file
    return Rendered(
        file.name, file.version, found.hash, file.model, file.temperature, file.max_tokens, messages, values
    )
