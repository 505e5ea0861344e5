"""Anthropic's Messages."""

from typing import Any

import msgspec

from rienda.core.conversation import Message, ToolCall, ToolResult
from rienda.core.errors import Refusal, bad_request
from rienda.core.money import Usage
from rienda.core.request import Answer, Finish, Request
from rienda.wire.base import (
    BaseWire,
    Json,
    count,
    decode,
    encode,
    error_text,
    nested,
    read_content,
    tool_types,
    with_text,
)
from rienda.wire.stream import BaseReader, failure
from rienda.wire.usage import anthropic_usage

_FINISHES: dict[str | None, Finish] = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "calls",
    "max_tokens": "length",
}
_REASONS = {"stop": "end_turn", "calls": "tool_use", "length": "max_tokens", "other": "end_turn"}
_PROVIDER_TOOLS = ("web_search", "web_fetch", "code_execution", "tool_search", "mcp_toolset", "advisor")
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


def _call(block: Json) -> ToolCall:
    return ToolCall(str(block["id"]), str(block["name"]), encode(block.get("input") or {}).decode())


class Messages(BaseWire):
    name, path, items_field, id_prefix = "messages", "/messages", "messages", "msg"
    frame_fields = ("tools", "system", "output_config", "output_format")
    system_field, limit_field = "system", "max_tokens"
    tool_prompt_tokens = 700

    def _describe(self, request: Request) -> None:
        fields = request.fields
        if fields.get("fallbacks"):
            raise bad_request(
                "Rienda can't price the provider's own `fallbacks`. Set `fallback` on the model in rienda.yaml."
            )
        types = tool_types(fields)
        request.max_output = count(fields, "max_tokens")
        budget = nested(fields, "thinking", "budget_tokens")
        request.thinking_budget = budget if isinstance(budget, int) else 0
        request.offers_tools = bool(types)
        request.needs_structure = bool(
            nested(fields, "tool_choice", "type") in ("any", "tool")
            or fields.get("output_format")
            or nested(fields, "output_config", "format")
        )
        request.provider_tools = sum(kind.startswith(_PROVIDER_TOOLS) for kind in types) + bool(
            fields.get("mcp_servers")
        )
        request.tier = "fast" if fields.get("speed") == "fast" else ""

    def _message(self, item: Json) -> Message:
        role, content = item["role"], item["content"]
        message = Message(role if role in ("assistant", "system") else "user")
        if isinstance(content, list):
            message.calls = [_call(block) for block in content if block.get("type") == "tool_use"]
            message.results = [
                ToolResult(
                    str(block["tool_use_id"]), read_content(message, block.get("content")), bool(block.get("is_error"))
                )
                for block in content
                if block.get("type") == "tool_result"
            ]
            content = [block for block in content if block.get("type") not in ("tool_use", "tool_result")]
        message.text = read_content(message, content)
        if message.results:
            message.role = "tool"
        return message

    def _clear_results(self, message: Json, text: str) -> None:
        for block in message["content"]:
            if block.get("type") == "tool_result":
                block["content"] = text

    def may_cache_for_an_hour(self, body: bytes) -> bool:
        return b'"1h"' in body

    def tool(self, name: str, description: str, schema: Json) -> Json:
        return {"name": name, "description": description, "input_schema": schema}

    def _finish(self, request: Request, fields: Json, limit: int | None, limit_field: str) -> None:
        if limit is not None:
            fields["max_tokens"] = limit

    def _add_note(self, message: Json, note: str) -> None:
        blocks = message["content"] if isinstance(message["content"], list) else []
        holder = next((block for block in reversed(blocks) if block.get("type") == "tool_result"), message)
        holder["content"] = with_text(holder.get("content"), note)

    def forbid_tools(self, request: Request) -> None:
        request.fields["tool_choice"] = {"type": "none"}

    def _answer(self, body: bytes) -> Answer:
        document = decode(body)
        if document.get("error"):
            raise failure(document["error"])
        blocks = document["content"]
        return Answer(
            "".join([block["text"] for block in blocks if block["type"] == "text"]),
            [_call(block) for block in blocks if block["type"] == "tool_use"],
            _FINISHES.get(document.get("stop_reason"), "other"),
            anthropic_usage(document.get("usage")),
            str(document.get("id") or ""),
            "".join([block.get("thinking") or "" for block in blocks]),
        )

    def reader(self, request: Request, hold_all: bool) -> "MessagesReader":
        return MessagesReader(hold_all)

    def _error(self, refusal: Refusal) -> Json:
        kind = _ERROR_TYPES.get(refusal.status, "api_error" if refusal.status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": error_text(refusal)}}

    def _document(self, request: Request, answer: Answer) -> Json:
        text = [{"type": "text", "text": answer.text}] if answer.text or not answer.calls else []
        uses = [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": decode(call.arguments)}
            for call in answer.calls
        ]
        usage = answer.usage or Usage()
        return {
            "id": answer.id or self.new_id(),
            "type": "message",
            "role": "assistant",
            "model": request.model,
            "content": [*text, *uses],
            "stop_reason": _REASONS[answer.finish],
            "stop_sequence": None,
            "usage": {"input_tokens": usage.input, "output_tokens": usage.output},
        }

    def _events(self, request: Request, document: Json) -> list[Json]:
        events: list[Json] = [{"type": "message_start", "message": document | {"content": [], "stop_reason": None}}]
        for index, block in enumerate(document["content"]):
            if block["type"] == "text":
                empty, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
            else:
                empty, delta = block | {"input": {}}, _arguments_delta(encode(block["input"]).decode())
            events += [
                {"type": "content_block_start", "index": index, "content_block": empty},
                {"type": "content_block_delta", "index": index, "delta": delta},
                {"type": "content_block_stop", "index": index},
            ]
        ending = {"stop_reason": document["stop_reason"], "stop_sequence": None}
        return [
            *events,
            {"type": "message_delta", "delta": ending, "usage": document["usage"]},
            {"type": "message_stop"},
        ]

    def _edit_document(self, document: Json, answer: Answer) -> None:
        calls, kept = iter(answer.calls), []
        for block in document["content"]:
            if block["type"] == "tool_use":
                if (call := next(calls, None)) is None:
                    break
                block["input"] = decode(call.arguments)
            kept.append(block)
        document["content"] = kept
        _edit_ending(document, answer)

    def _edit_events(self, events: list[Json], answer: Answer) -> list[Json]:
        calls, edited = iter(answer.calls), []
        rewritten: set[int] = set()
        first_dropped = float("inf")  # every later block goes too, so that the indexes have no gap
        for event in events:
            index = event.get("index", -1)
            if index >= first_dropped or (index in rewritten and event["type"] == "content_block_delta"):
                continue
            if event["type"] == "content_block_start" and event["content_block"]["type"] == "tool_use":
                if call := next(calls, None):
                    rewritten.add(index)
                    edited += [
                        event,
                        {"type": "content_block_delta", "index": index, "delta": _arguments_delta(call.arguments)},
                    ]
                else:
                    first_dropped = index
                continue
            if event["type"] == "message_delta":
                _edit_ending(event["delta"], answer)
            edited.append(event)
        return edited


def _arguments_delta(arguments: str) -> Json:
    return {"type": "input_json_delta", "partial_json": arguments}


def _edit_ending(ending: Json, answer: Answer) -> None:
    if answer.finish != "other":
        ending["stop_reason"] = _REASONS[answer.finish]


class _Delta(msgspec.Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    stop_reason: str | None = None


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: Json | None = None
    message: Json | None = None
    usage: Json | None = None
    error: Any = None


_decode_event = msgspec.json.Decoder(_Event).decode


class MessagesReader(BaseReader):
    def __init__(self, hold_all: bool) -> None:
        super().__init__(hold_all)
        self._id = ""
        self._stop_reason: str | None = None
        self._counts: Json = {}
        self._texts: list[str] = []
        self._thoughts: list[str] = []
        self._uses: dict[int, tuple[Json, list[str]]] = {}

    def _read(self, events: list[bytes]) -> None:
        for place, data in enumerate(events):
            if not data:
                continue
            event = _decode_event(data)
            if event.type == "content_block_delta" and (delta := event.delta):
                self.produced.append(piece := delta.text or delta.thinking or delta.partial_json or "")
                if event.index in self._uses:
                    self._uses[event.index][1].append(piece)
                elif not delta.partial_json:
                    (self._texts if delta.text else self._thoughts).append(piece)
            else:
                self._note(place, event)

    def _note(self, place: int, event: _Event) -> None:
        if event.error:
            raise failure(event.error)
        if event.content_block and event.content_block.get("type") == "tool_use":
            self._hold(place)
            self._uses[event.index] = event.content_block, []
        elif event.message:
            self._id, self._counts = str(event.message.get("id") or ""), event.message.get("usage") or {}
        elif event.type == "message_delta":
            self._hold(place)
            self._stop_reason = event.delta.stop_reason if event.delta else None
            self._counts |= {name: value for name, value in (event.usage or {}).items() if value is not None}
        elif event.type == "message_stop":
            self._hold(place)
            self.done = True

    def _answer(self) -> Answer | None:
        if not self.done:
            return None
        calls = [
            ToolCall(
                str(block.get("id")),
                str(block.get("name")),
                "".join(pieces) or encode(block.get("input") or {}).decode(),
            )
            for block, pieces in self._uses.values()
        ]
        finish = _FINISHES.get(self._stop_reason, "other")
        return Answer(
            "".join(self._texts), calls, finish, anthropic_usage(self._counts), self._id, "".join(self._thoughts)
        )
