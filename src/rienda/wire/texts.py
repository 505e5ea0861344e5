"""Where a request has text. Every string counts as text unless it is known not to be, so a new field can't leak."""

from typing import Any, Protocol

import msgspec
from msgspec import Raw

from rienda.core.errors import bad_request
from rienda.core.request import Request
from rienda.wire.base import Json, decode, encode


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# What a model reads before the messages, and what may change from one turn to the next.
_OPENING_FIELDS = ("system", "instructions", "prompt", "documents", "chat_template_kwargs")  # the last two are vLLM's
_CLOSING_FIELDS = ("user", "safety_identifier", "prompt_cache_key", "metadata", "prediction", "stop", "stop_sequences")

_NOT_TEXT = _words(
    "type role id call_id tool_call_id tool_use_id file_id approval_request_id container_id status phase version name "
    "namespace server_label server_name tool_name cache_control media_type format detail image_url file_url file_data "
    "input_audio audio signature thought_signature extra_content encrypted_content reasoning reasoning_content "
    "reasoning_details thinking_blocks annotations citations logprobs tools"
)
_ARGUMENTS = frozenset(("arguments", "input", "action", "actions", "operation", "parsed", "parsed_arguments"))
_USERS_OWN = frozenset(("metadata", "variables", "chat_template_kwargs"))  # whose keys mean nothing to the protocol
# Signed, or written by the provider from text that was already masked: these go both ways as they are.
SEALED = _words(
    "thinking redacted_thinking reasoning reasoning_text summary_text compaction server_tool_use mcp_tool_use "
    "mcp_tool_result web_search_tool_result web_fetch_tool_result code_execution_tool_result "
    "bash_code_execution_tool_result text_editor_code_execution_tool_result tool_search_tool_result web_search_call "
    "file_search_call code_interpreter_call image_generation_call mcp_call mcp_list_tools mcp_approval_request"
)
_ATTACHED = frozenset(("base64", "url"))

_decode_field = msgspec.json.Decoder(dict[str, list[Raw] | dict[str, Raw] | str]).decode


class Editor(Protocol):
    def text(self, text: str) -> str: ...
    def json(self, document: str) -> str:
        """For a tool's arguments. If they were JSON, they must still be."""


class Parts:
    """A request's text-bearing fields and its messages, as JSON objects in the order in which they are read."""

    __slots__ = ("_first", "_request", "all")

    def __init__(self, request: Request) -> None:
        fields = request.fields
        opening = [Raw(encode({name: fields[name]})) for name in _OPENING_FIELDS if name in fields]
        closing = [Raw(encode({name: fields[name]})) for name in _CLOSING_FIELDS if name in fields]
        if fields.get("input"):  # that of embeddings, or a plain string that is also the one message
            closing.append(Raw(encode({"content": fields["input"]})))
        self._request, self._first = request, len(opening)
        self.all = [*opening, *request.items, *closing]

    def replace(self, edited: dict[int, Raw]) -> None:
        fields, items, first = self._request.fields, self._request.items, self._first
        end = first + len(items)
        for index, part in edited.items():
            if first <= index < end:
                items[index - first] = part
            else:
                ((name, value),) = _decode_field(part).items()
                fields["input" if name == "content" else name] = value


def edit(part: Raw, editor: Editor) -> Raw | None:
    """The part with its text edited, or None if that changed nothing."""
    try:
        value = decode(part)
    except ValueError as error:  # until now, only its outline has been read
        raise bad_request(f"The request is not valid JSON: {error}.") from None
    edited = _edit(value, editor)
    return None if edited == value else Raw(encode(edited))


def _edit(value: Any, editor: Editor) -> Any:
    if type(value) is str:
        return editor.text(value)
    if type(value) is list:
        return [_edit(each, editor) for each in value]
    if type(value) is not dict:
        return value
    kind = value.get("type")
    if type(kind) is str and (kind in SEALED or kind in _ATTACHED):
        return value
    return {key: _edit_entry(value, key, editor) for key in value}


def _edit_entry(holder: Json, key: str, editor: Editor) -> Any:
    value = holder[key]
    if key == "name" and holder.get("role") == "user" and type(value) is str:
        return _edit_speaker(value, editor)
    if key in _NOT_TEXT:
        return value
    if key in _ARGUMENTS and type(value) is str:
        return editor.json(value)
    if key in _USERS_OWN and type(value) is dict:
        return {name: _edit_content(each, editor) for name, each in value.items()}
    if key in _ARGUMENTS:
        return _edit_data(value, editor)
    return _edit_content(value, editor) if key in ("content", "output", "documents") else _edit(value, editor)


def _edit_content(value: Any, editor: Editor) -> Any:
    """An object without a type is no part of the protocol: its "name" and "id" are data like the rest."""
    if type(value) is list:
        return [_edit_content(each, editor) for each in value]
    return _edit_data(value, editor) if type(value) is dict and "type" not in value else _edit(value, editor)


def _edit_data(value: Any, editor: Editor) -> Any:
    return decode(editor.json(encode(value).decode()))


def _edit_speaker(name: str, editor: Editor) -> str:
    """OpenAI allows no space here, so people are named like Maria_Lopez."""
    spaced = {"name": name if "@" in name else name.replace("_", " ")}
    edited: dict[str, str] = _edit_data(spaced, editor)
    return name if edited == spaced else edited["name"].replace(" ", "_")
