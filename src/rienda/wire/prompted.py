"""How each protocol carries a prompt: the field that names one, and where its messages and settings go."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct

from rienda.core.errors import bad_request
from rienda.core.request import Request, Wire
from rienda.wire import WIRES
from rienda.wire.base import decode, encode, nested, tool_types

DEFAULT_MAX_TOKENS = 4096  # Messages has no default of its own
NO_TEMPERATURE_FROM = "2026-10-21"  # from this version of Anthropic's API, a temperature is a 400
MAX_ERROR_CHARACTERS = 500

# All that a copy takes of its caller's headers: what changes a body's meaning, and the credentials that the
# transport sends to the caller's own provider alone.
COPIED_HEADERS = (
    *("anthropic-version", "anthropic-beta", "openai-beta"),
    *("authorization", "x-api-key", "api-key", "openai-organization", "openai-project"),
)

_NO_PARAMETERS = {"type": "object", "properties": {}}
_HOSTED = "pmpt_"
_SHAPE = '`prompt` must be {"id": "name", "version": "1.2.0", "variables": {…}}, of which only `id` is needed'
_SYSTEM_FIELDS = sorted({wire.system_field for wire in WIRES.values()} - {""})
_CLIENT_TOOLS = ("function", "custom", "namespace", "bash", "text_editor", "computer", "memory", "local_shell", "apply")


class Reference(Struct, forbid_unknown_fields=True):
    id: str
    version: str | int | None = None
    variables: dict[str, Any] | None = None


class ToolOffer(Struct, frozen=True):
    name: str
    description: str = ""
    parameters: dict[str, Any] = {}


class _Item(Struct, gc=False):
    role: str | None = None


_decode_reference, _decode_item = msgspec.json.Decoder(Reference).decode, msgspec.json.Decoder(_Item).decode


def reference(request: Request) -> Reference | None:
    """The prompt file that a request names. None for OpenAI's hosted prompts, and for embeddings."""
    named = request.fields.get("prompt")
    if named is None or request.wire.name == "embeddings":
        return None
    if request.wire.name == "responses" and str(nested(request.fields, "prompt", "id")).startswith(_HOSTED):
        return None
    try:
        return _decode_reference(encode(named))
    except (msgspec.ValidationError, RecursionError) as error:
        raise bad_request(f"{_SHAPE}. {error}.") from None


def own_system_message(request: Request) -> str | None:
    """Where the request speaks as the system, if it does."""
    for name in _SYSTEM_FIELDS:
        if request.fields.get(name):
            return f"`{name}`"
    for item in request.items:
        try:
            role = _decode_item(item).role
        except msgspec.ValidationError:
            return "a message with no readable role"
        if role not in (None, "user", "assistant", "tool", "function"):
            return f"a message with the role `{role[:40]}`"
    return None


def put_first(request: Request, messages: Sequence[tuple[str, str]]) -> None:
    """Puts (role, text) messages ahead of the request's own, in place of its `prompt`."""
    wire, fields = request.wire, request.fields
    fields.pop("prompt", None)
    if wire.name == "responses":
        fields["input"] = None
    items: list[Raw] = []
    system: list[str] = []
    for role, text in messages:
        # Responses carries items over to the next turn, but not instructions, so these aren't said twice.
        if role == "system" and wire.system_field and not (wire.names_answers and items):
            system.append(text)
        else:
            items.append(wire.text_item(role, text))
    if system:
        fields[wire.system_field] = "\n\n".join(system)
    request.items = items + request.items


def fill_settings(request: Request, temperature: float | None, max_tokens: int | None, limit_field: str) -> None:
    """Sets whichever of these the request leaves open. `limit_field` is what Chat Completions calls the limit here."""
    wire, fields = request.wire, request.fields
    if temperature is not None and fields.get("temperature") is None and wire.generates:
        fields["temperature"] = temperature
    if wire.name == "messages":
        max_tokens = max_tokens or DEFAULT_MAX_TOKENS + request.thinking_budget
    if max_tokens and not request.max_output and wire.generates:
        fields[wire.limit_field or limit_field] = request.max_output = max_tokens


def takes_temperature(model: str, headers: Mapping[str, str]) -> bool:
    """`model` is the provider's name for it."""
    return "claude" not in model or headers.get("anthropic-version", "") < NO_TEMPERATURE_FROM


def new_request(wire: Wire, model: str, tools: Sequence[ToolOffer] = ()) -> Request:
    offers = [wire.tool(tool.name, tool.description, tool.parameters or _NO_PARAMETERS) for tool in tools]
    return Request(wire, {"tools": offers} if offers else {}, [], model)


def add_question(request: Request, text: str) -> None:
    request.items.append(request.wire.text_item("user", text))
    if "prompt" not in request.fields:
        fill_settings(request, None, None, "")


def name_prompt(request: Request, name: str, version: str, variables: Mapping[str, Any] | None = None) -> None:
    """Without `variables`, those that the request has stay."""
    given = {} if variables is None else {"variables": variables}
    request.fields["prompt"] = {**request.fields.get("prompt", {}), "id": name, "version": version, **given}


def has_effects(request: Request) -> bool:
    """Whether the provider itself may run a tool for this request, or add to a conversation that it keeps."""
    fields = request.fields
    if request.provider_tools or request.previous_id or fields.get("prompt") or fields.get("container"):
        return True
    return not all(kind.startswith(_CLIENT_TOOLS) for kind in tool_types(fields) if kind)


def quiet_copy(request: Request) -> Request:
    """The same question, unstreamed, and not to be stored by the provider."""
    copy = request.unstreamed()
    if copy.wire.names_answers:
        copy.fields["store"] = copy.is_stored = False
    elif copy.fields.pop("store", None):
        copy.fields.pop("metadata", None)  # Chat Completions takes it only with `store`
    return copy


def read_error(body: bytes) -> str:
    """The message of an error response."""
    try:
        message = str(decode(body)["error"]["message"])
    except (msgspec.DecodeError, UnicodeDecodeError, KeyError, TypeError):
        message = body.decode(errors="replace")
    return message[:MAX_ERROR_CHARACTERS]
