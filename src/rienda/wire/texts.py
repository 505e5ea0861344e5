"""Where a request has text. Every string counts as text unless it is known not to be, so a new field can't leak."""

import re
from typing import Any, Protocol

import msgspec
from msgspec import Raw

from rienda.core.errors import bad_request
from rienda.wire.base import Json, decode, encode


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A request's fields: those that a model reads before the messages, those that may change from one turn to the next,
# and those that hold no text of the user's.
_OPENING_FIELDS = ("system", "instructions", "prompt", "documents", "chat_template_kwargs")  # the last two are vLLM's
_CLOSING_FIELDS = _words("input user safety_identifier prompt_cache_key metadata prediction stop stop_sequences")
_SETTINGS = _words(
    "model messages stream stream_options max_tokens max_completion_tokens max_output_tokens temperature top_p n store "
    "tools tool_choice parallel_tool_calls functions function_call mcp_servers web_search_options response_format text "
    "output_config thinking reasoning reasoning_effort include service_tier audio modalities logit_bias cache_control "
    "previous_response_id conversation container context_management encoding_format"
)

# The keys within messages, and within the opening and closing fields.
_NOT_TEXT = _words(
    "type role id call_id tool_call_id tool_use_id file_id approval_request_id container_id status phase version name "
    "namespace server_label server_name tool_name cache_control media_type format detail image_url file_url file_data "
    "input_audio audio signature thought_signature extra_content encrypted_content reasoning reasoning_content "
    "reasoning_details thinking_blocks logprobs tools"
)
_ARGUMENTS = _words("arguments input action actions operation parsed parsed_arguments")
_CONTENTS = _words("content output documents")
_USERS_OWN = _words("metadata variables chat_template_kwargs")  # whose keys mean nothing to the protocol
# Signed, or written by the provider from text that was already masked: these go both ways as they are.
SEALED = _words(
    "thinking redacted_thinking reasoning reasoning_text summary_text compaction server_tool_use mcp_tool_use "
    "mcp_tool_result web_search_tool_result web_fetch_tool_result code_execution_tool_result "
    "bash_code_execution_tool_result text_editor_code_execution_tool_result tool_search_tool_result web_search_call "
    "file_search_call code_interpreter_call image_generation_call mcp_call mcp_list_tools mcp_approval_request "
    "web_search_result_location url_citation"
)
_UNREAD = SEALED | {"base64", "url"}

# In a field that we don't know, the provider needs its credentials, addresses and options (`voice: Emma`) as they are.
_IS_CREDENTIAL = re.compile(
    r"(?i)(?:key|token|secret|password|auth|authorization|authentication|credentials?|headers|connection_?string)$"
).search
_IS_ABOUT_PERSON = re.compile(r"(?i)name|nombre|apellido|user|customer|author|owner").search
_IS_OPTION = re.compile(r"[A-Za-z]+").fullmatch
_IS_URL = re.compile(r"[\w+]+://\S+").fullmatch

_decode_field = msgspec.json.Decoder(dict[str, list[Raw] | dict[str, Raw] | str]).decode


class Editor(Protocol):
    def text(self, text: str) -> str: ...
    def json(self, document: str) -> str:
        """For a tool's arguments. If they were JSON, they must still be."""


def text_fields(fields: Json) -> tuple[list[str], list[str]]:
    """The names of the fields that may hold text: those that are read before the messages, and those after."""
    if _SETTINGS.issuperset(fields):
        return [], []
    names = [name for name, value in fields.items() if name not in _SETTINGS and type(value) in (str, list, dict)]
    return [name for name in _OPENING_FIELDS if name in names], [name for name in names if name not in _OPENING_FIELDS]


def field_part(fields: Json, name: str) -> Raw:
    return Raw(encode({name: fields[name]}))


def field_value(part: Raw) -> Any:
    (value,) = _decode_field(part).values()
    return value


def edit(part: Raw, editor: Editor, field: str | None = None) -> Raw | None:
    """A message, or a `field_part`, with its text edited. None if that changed nothing."""
    try:
        value = decode(part)
    except ValueError as error:  # until now, only its outline has been read
        raise bad_request(f"The request is not valid JSON: {error}.") from None
    if field == "input":  # that of embeddings, or a plain string that is also the one message
        edited = {field: _edit_content(value[field], editor)}
    elif field is None or field in _OPENING_FIELDS or field in _CLOSING_FIELDS:
        edited = _edit(value, editor)
    else:
        edited = _edit_unknown(value, field, editor)
    return None if edited == value else Raw(encode(edited))


def _edit(value: Any, editor: Editor) -> Any:
    if type(value) is list:
        return [_edit(each, editor) for each in value]
    if type(value) is not dict:
        return editor.text(value) if type(value) is str else value
    if type(kind := value.get("type")) is str and kind in _UNREAD:
        return value
    edited = value.copy()
    for key, each in value.items():
        if not each or key in _NOT_TEXT:
            continue
        if type(each) is str:
            edited[key] = editor.json(each) if key in _ARGUMENTS else editor.text(each)
        elif key in _ARGUMENTS:
            edited[key] = _edit_data(each, editor)
        elif key in _USERS_OWN and type(each) is dict:
            edited[key] = {name: _edit_content(entry, editor) for name, entry in each.items()}
        else:
            edited[key] = _edit_content(each, editor) if key in _CONTENTS else _edit(each, editor)
    if "name" in value and value.get("role") == "user" and type(value["name"]) is str:
        edited["name"] = _edit_speaker(value["name"], editor)
    return edited


def _edit_content(value: Any, editor: Editor) -> Any:
    """An object without a type is no part of the protocol: its "name" and "id" are data like the rest."""
    if type(value) is list:
        return [_edit_content(each, editor) for each in value]
    return _edit_data(value, editor) if type(value) is dict and "type" not in value else _edit(value, editor)


def _edit_data(value: Any, editor: Editor) -> Any:
    document = encode(value).decode()
    return value if (edited := editor.json(document)) is document else decode(edited)


def _edit_speaker(name: str, editor: Editor) -> str:
    """OpenAI allows no space here, so people are named like Maria_Lopez."""
    spaced = {"name": name if "@" in name else name.replace("_", " ")}
    edited: dict[str, str] = _edit_data(spaced, editor)
    return name if edited == spaced else edited["name"].replace(" ", "_")


def _edit_unknown(value: Any, key: str, editor: Editor) -> Any:
    if _IS_CREDENTIAL(key):
        return value
    if type(value) is list:
        return [_edit_unknown(each, key, editor) for each in value]
    if type(value) is dict:
        return {name: _edit_unknown(each, name, editor) for name, each in value.items()}
    if type(value) is str and (_IS_URL(value) or (_IS_OPTION(value) and not _IS_ABOUT_PERSON(key))):
        return value
    (edited,) = _edit_data({key: value}, editor).values()  # the key is evidence of what the value is
    return edited
