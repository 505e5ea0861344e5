"""OpenAI's Responses."""

from time import time
from typing import Any

import msgspec
from msgspec import Raw

from rienda.core.conversation import Message, ToolCall, ToolResult
from rienda.core.errors import Refusal, bad_request
from rienda.core.hashing import new_id
from rienda.core.money import Usage
from rienda.core.request import Answer, Finish, Request
from rienda.wire.base import BaseWire, Json, count, decode, encode, field, nested, read_content, tool_types, with_text
from rienda.wire.chat import ROLES
from rienda.wire.stream import BaseReader, failure
from rienda.wire.usage import openai_usage

_PROVIDER_TOOLS = ("web_search", "file_search", "code_interpreter", "image_generation", "mcp")
_ENDINGS = ("response.completed", "response.incomplete")
_ARGUMENT_EVENTS = ("response.function_call_arguments.", "response.custom_tool_call_input.")


def _is_call(item: Json) -> bool:
    """Whether the agent is to carry this item out. The provider's own tools have no `call_id`."""
    return "call_id" in item and str(item.get("type")).endswith("_call")


def _arguments_key(item: Json) -> str:
    return next((key for key in ("arguments", "input", "action", "actions", "operation") if key in item), "arguments")


def _call(item: Json) -> ToolCall:
    arguments = item.get(_arguments_key(item)) or ""
    text = arguments if isinstance(arguments, str) else encode(arguments).decode()
    return ToolCall(str(item["call_id"]), str(item.get("name") or item["type"].removesuffix("_call")), text)


def _set_arguments(item: Json, call: ToolCall) -> None:
    key = _arguments_key(item)
    item[key] = call.arguments if isinstance(item.get(key) or "", str) else decode(call.arguments)


def _read_response(response: Json) -> Answer:
    if response.get("error"):
        raise failure(response["error"])
    output = response["output"]
    calls = [_call(item) for item in output if _is_call(item)]
    finish: Finish = "calls" if calls else "stop"
    if response.get("status") == "incomplete":
        finish = (
            "length" if (response.get("incomplete_details") or {}).get("reason") == "max_output_tokens" else "other"
        )
    usage = openai_usage(response.get("usage"), response.get("service_tier"), "input_tokens", "output_tokens")
    if usage:
        usage.searches = sum(item.get("type") == "web_search_call" for item in output)

    def text_of(kind: str, *keys: str) -> str:
        parts = [part for item in output if item.get("type") == kind for key in keys for part in item.get(key) or ()]
        return "".join([part.get("text") or "" for part in parts])

    return Answer(
        text_of("message", "content"),
        calls,
        finish,
        usage,
        str(response.get("id") or ""),
        text_of("reasoning", "summary", "content"),
    )


class Responses(BaseWire):
    name, path, items_field, id_prefix = "responses", "/responses", "input", "resp"
    frame_fields: tuple[str, ...] = ("tools", "instructions", "text", "prompt")
    system_field, limit_field = "instructions", "max_output_tokens"
    names_answers = True

    def _items(self, fields: Json) -> list[Raw]:
        if isinstance(text := fields.get("input"), str):
            return [self.text_item("user", text)]
        if fields.get("input") is None and (fields.get("previous_response_id") or fields.get("conversation")):
            fields["input"] = []
        return super()._items(fields)

    def _describe(self, request: Request) -> None:
        fields = request.fields
        if fields.get("background"):
            raise bad_request(
                "Rienda can't account for a `background` response, whose cost comes later. Stream it instead."
            )
        types = tool_types(fields)
        request.max_output = count(fields, "max_output_tokens")
        request.offers_tools = bool(types)
        forced = (
            fields.get("tool_choice") not in (None, "auto", "none") and nested(fields, "tool_choice", "mode") != "auto"
        )
        shape = nested(fields, "text", "format")
        request.needs_structure = forced or (isinstance(shape, dict) and shape.get("type") != "text")
        request.provider_tools = sum(kind.startswith(_PROVIDER_TOOLS) for kind in types)
        conversation = nested(fields, "conversation", "id") or fields.get("conversation")
        request.previous_id = field(fields, "previous_response_id", str) or str(conversation or "")
        request.is_stored = fields.get("store") is not False
        request.tier = field(fields, "service_tier", str) or ""

    def _message(self, item: Json) -> Message:
        kind = item.get("type") or ("message" if "role" in item or "id" not in item else "item_reference")
        if kind == "message":
            role = ROLES.get(item["role"], "user")
            message = Message("user" if role == "tool" else role)  # here a result is an item of its own
            message.text = read_content(message, item.get("content"))
        elif _is_call(item):
            message = Message("assistant", calls=[_call(item)])
        elif kind.endswith("_call_output"):
            message, output = Message("tool"), item.get("output")
            text = read_content(message, [output] if isinstance(output, dict) else output)
            result_id = str(item.get("call_id") or item.get("id"))
            message.results = [ToolResult(result_id, text or message.opaque.decode(), item.get("status") == "failed")]
        else:
            message = Message(
                "assistant", opaque=encode(item), signed=kind in ("reasoning", "compaction", "item_reference")
            )
            message.files = kind == "item_reference"  # its content is with the provider, like a file's
        return message

    def _clear_results(self, message: Json, text: str) -> None:
        """The outputs of other tools, such as a screenshot, have a shape that the provider insists on."""
        is_free_form = message.get("type") in ("function_call_output", "custom_tool_call_output")
        if is_free_form or isinstance(message.get("output"), str):
            message["output"] = text

    def tool(self, name: str, description: str, schema: Json) -> Json:
        return {"type": "function", "name": name, "description": description, "parameters": schema}

    def _finish(self, request: Request, fields: Json, limit: int | None, limit_field: str) -> None:
        if limit is not None:
            fields["max_output_tokens"] = limit
        text = request.fields.get("input")
        if isinstance(text, str) and request.items == [self.text_item("user", text)]:
            fields["input"] = text

    def _add_note(self, message: Json, note: str) -> None:
        key = "output" if "output" in message else "content"
        if isinstance(message.get(key), str) or message.get("type") in (None, "message", "function_call_output"):
            message[key] = with_text(message.get(key), note, "input_text")

    def _answer(self, body: bytes) -> Answer:
        return _read_response(decode(body))

    def reader(self, request: Request, hold_all: bool) -> "ResponsesReader":
        return ResponsesReader(hold_all)

    def error_frame(self, refusal: Refusal) -> bytes:
        # The event has its fields at the top; the official client raises only if it also finds `error`.
        body = self._error(refusal)
        return self.frames([{**body["error"], "type": "error", "sequence_number": 0, **body}])

    def _document(self, request: Request, answer: Answer) -> Json:
        output: list[Json] = []
        if answer.text or not answer.calls:
            part = {"type": "output_text", "text": answer.text, "annotations": []}
            output.append(
                {"id": new_id("msg"), "type": "message", "role": "assistant", "status": "completed", "content": [part]}
            )
        for call in answer.calls:
            use = {"call_id": call.id, "name": call.name, "arguments": call.arguments}
            output.append({"id": new_id("fc"), "type": "function_call", "status": "completed", **use})
        usage = answer.usage or Usage()
        document = {
            "id": answer.id or self.new_id(),
            "object": "response",
            "created_at": int(time()),
            "model": request.model,
            "status": "completed",
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": usage.input,
                "input_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
                "output_tokens": usage.output,
                "output_tokens_details": {"reasoning_tokens": usage.reasoning},
                "total_tokens": usage.input + usage.output,
            },
        }
        self._edit_document(document, answer)
        return document

    def _events(self, request: Request, document: Json) -> list[Json]:
        opening: Json = document | {"status": "in_progress", "output": [], "usage": None}
        events: list[Json] = [{"type": "response.created", "response": opening}]
        for index, item in enumerate(document["output"]):
            at = {"item_id": item["id"], "output_index": index}
            empty: Json
            if item["type"] == "message":
                part, empty, at = item["content"][0], {"content": []}, at | {"content_index": 0}
                middle = [
                    {"type": "response.content_part.added", **at, "part": part | {"text": ""}},
                    {"type": "response.output_text.delta", **at, "delta": part["text"], "logprobs": []},
                    {"type": "response.output_text.done", **at, "text": part["text"], "logprobs": []},
                    {"type": "response.content_part.done", **at, "part": part},
                ]
            else:
                empty = {"arguments": ""}
                middle = [
                    {"type": "response.function_call_arguments.delta", **at, "delta": item["arguments"]},
                    {
                        "type": "response.function_call_arguments.done",
                        **at,
                        "name": item["name"],
                        "arguments": item["arguments"],
                    },
                ]
            events += [
                {
                    "type": "response.output_item.added",
                    "output_index": index,
                    "item": item | empty | {"status": "in_progress"},
                },
                *middle,
                {"type": "response.output_item.done", "output_index": index, "item": item},
            ]
        events.append({"type": f"response.{document['status']}", "response": document})
        return [event | {"sequence_number": number} for number, event in enumerate(events)]

    def _edit_document(self, document: Json, answer: Answer) -> None:
        calls, kept = iter(answer.calls), []
        for item in document["output"]:
            if _is_call(item):
                if (call := next(calls, None)) is None:
                    break
                _set_arguments(item, call)
            kept.append(item)
        document["output"] = kept
        if answer.finish == "length":
            document |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}

    def _edit_events(self, events: list[Json], answer: Answer) -> list[Json]:
        calls = {call.id: call for call in answer.calls}
        unsent = {call.id: call.arguments for call in answer.calls}
        by_item: dict[str | None, ToolCall] = {}
        edited, dropping = [], False
        for event in events:
            kind, item = event["type"], event.get("item") or {}
            if kind in _ENDINGS:
                self._edit_document(event["response"], answer)
                event["type"] = f"response.{event['response'].get('status', 'completed')}"
            elif _is_call(item):
                if (call := calls.get(item["call_id"])) is None:
                    dropping = True  # every later item goes too, so that the indexes have no gap
                    continue
                by_item[item.get("id")] = by_item[call.id] = call
                if kind == "response.output_item.done":
                    _set_arguments(item, call)
            elif kind.startswith(_ARGUMENT_EVENTS):
                if (call := by_item.get(event.get("item_id"))) is None:
                    continue
                if "delta" not in event:
                    _set_arguments(event, call)
                elif call.id in unsent:
                    event["delta"] = unsent.pop(call.id)
                else:
                    continue
            elif dropping:
                continue
            edited.append(event)
        return edited


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    delta: Any = None
    item: Json | None = None
    response: Json | None = None
    error: Any = None
    message: Any = None


_decode_event = msgspec.json.Decoder(_Event).decode


class ResponsesReader(BaseReader):
    def __init__(self, hold_all: bool) -> None:
        super().__init__(hold_all)
        self._response: Json | None = None
        self._items: list[Json] = []

    def _read(self, events: list[bytes]) -> None:
        for place, data in enumerate(events):
            if not data:
                continue
            event = _decode_event(data)
            if type(event.delta) is str:
                self.produced.append(event.delta)
            else:
                self._note(place, event)

    def _note(self, place: int, event: _Event) -> None:
        if event.type in _ENDINGS:
            self._hold(place)
            self._response, self.done = event.response, True
        elif event.type in ("error", "response.failed") or event.error:
            raise failure(event.error or event.message or (event.response or {}).get("error"))
        elif event.item:
            if event.type == "response.output_item.done":
                self._items.append(event.item)
            if _is_call(event.item):
                self._hold(place)

    def _answer(self) -> Answer | None:
        if self._response is None:
            return None
        # Some servers leave the items out of the last event.
        return _read_response(self._response | {"output": self._response.get("output") or self._items})
