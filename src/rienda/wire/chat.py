"""OpenAI's Chat Completions."""

from time import time
from typing import Any

import msgspec
from msgspec import Struct

from rienda.core.conversation import Message, Role, ToolCall, ToolResult
from rienda.core.money import Usage
from rienda.core.request import Answer, Finish, Request
from rienda.wire import sse
from rienda.wire.base import BaseWire, Json, count, encode, field, nested, read_content
from rienda.wire.stream import BaseReader, failure
from rienda.wire.usage import openai_usage

ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
MAX_CHOICES = 1024
LIMIT_FIELDS = ("max_completion_tokens", "max_tokens")
_FINISHES: dict[str | None, Finish] = {
    "stop": "stop",
    "tool_calls": "calls",
    "function_call": "calls",
    "length": "length",
}
_REASONS = {"stop": "stop", "calls": "tool_calls", "length": "length", "other": "stop"}


class _Said(Struct, gc=False):
    """A whole message, or a stream's delta of one."""

    content: str | list[Any] | None = None
    reasoning_content: str | None = None
    reasoning: Any = None
    refusal: str | None = None
    audio: Any = None
    tool_calls: list[Json] | None = None
    function_call: Json | None = None


class _Choice(Struct, gc=False):
    index: int | None = 0
    message: _Said | None = None
    delta: _Said | None = None
    finish_reason: str | None = None


class _Completion(Struct, gc=False):
    id: str | None = ""
    choices: list[_Choice] | None = None
    usage: Json | None = None
    service_tier: str | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Completion).decode


def _uses(tool_calls: list[Json] | None, function_call: Json | None) -> list[Json]:
    """Tool calls, with the older `function_call` as one of them."""
    return tool_calls or ([{"function": function_call}] if function_call else [])


def _body(use: Json) -> tuple[Json, str]:
    """The part of a tool call that has its name, and the key of its arguments there."""
    return (use["custom"], "input") if use.get("custom") else (use.get("function") or {}, "arguments")


def _call(use: Json) -> ToolCall:
    body, key = _body(use)
    arguments = body.get(key) or ""
    text = arguments if isinstance(arguments, str) else encode(arguments).decode()
    return ToolCall(str(use.get("id") or ""), str(body.get("name") or ""), text)


def _text(content: str | list[Any]) -> str:
    return read_content(Message("assistant"), content)


def _thought(said: _Said) -> str:
    return said.reasoning_content or (said.reasoning if isinstance(said.reasoning, str) else "")


def _usage(completion: _Completion) -> Usage | None:
    return openai_usage(completion.usage, completion.service_tier, "prompt_tokens", "completion_tokens")


def _finish(reasons: list[str | None]) -> Finish:
    return "length" if "length" in reasons else _FINISHES.get(reasons[0], "other")


class Chat(BaseWire):
    name, path, items_field, id_prefix = "chat", "/chat/completions", "messages", "chatcmpl"
    frame_fields = ("tools", "functions", "response_format", "prediction")

    def _describe(self, request: Request) -> None:
        fields = request.fields
        request.max_output = max([count(fields, name) or 0 for name in LIMIT_FIELDS]) or None
        request.choices = count(fields, "n", MAX_CHOICES) or 1
        request.offers_tools = bool(field(fields, "tools", list) or fields.get("functions"))
        choice = fields.get("tool_choice") or fields.get("function_call")
        forced = choice not in (None, "auto", "none") and nested(fields, "tool_choice", "type") != "allowed_tools"
        request.needs_structure = forced or nested(fields, "response_format", "type") not in (None, "text")
        request.provider_tools = int("web_search_options" in fields)
        request.tier = field(fields, "service_tier", str) or ""
        request.audio = "audio" in fields

    def _message(self, item: Json) -> Message:
        message = Message(ROLES.get(item["role"], "user"))
        text = read_content(message, item.get("content"))
        if message.role == "tool":
            message.results = [ToolResult(str(item.get("tool_call_id") or ""), text)]
            return message
        message.text = text
        if message.role == "assistant":
            message.calls = [_call(use) for use in _uses(item.get("tool_calls"), item.get("function_call"))]
            if reasoning := item.get("reasoning_content") or item.get("reasoning"):
                message.opaque += encode(reasoning)
        return message

    def _clear_results(self, message: Json, text: str) -> None:
        message["content"] = text

    def tool(self, name: str, description: str, schema: Json) -> Json:
        return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}

    def _finish(self, request: Request, fields: Json, limit: int | None, limit_field: str) -> None:
        if limit is not None:
            for name in [name for name in LIMIT_FIELDS if fields.get(name)] or [limit_field]:
                fields[name] = min(limit, fields.get(name) or limit)
        if request.stream:  # or the stream would never say what it cost
            fields["stream_options"] = {**(field(fields, "stream_options", dict) or {}), "include_usage": True}

    def forbid_tools(self, request: Request) -> None:
        request.fields["function_call" if request.fields.get("functions") else "tool_choice"] = "none"

    def _answer(self, body: bytes) -> Answer:
        completion = _decode(body)
        if not completion.choices:
            raise failure(completion.error or "its answer has no choices")
        said = [choice.message or _Said() for choice in completion.choices]
        return Answer(
            _text(said[0].content or ""),
            [_call(use) for each in said for use in _uses(each.tool_calls, each.function_call)],
            _finish([choice.finish_reason for choice in completion.choices]),
            _usage(completion),
            completion.id or "",
            _thought(said[0]),
        )

    def reader(self, request: Request, hold_all: bool) -> "ChatReader":
        return ChatReader(hold_all, bool(nested(request.fields, "stream_options", "include_usage")))

    def frames(self, events: list[Json], last: bool = False) -> bytes:
        return sse.plain_frames(events) + b"data: [DONE]\n\n" * last

    def _document(self, request: Request, answer: Answer) -> Json:
        message: Json = {"role": "assistant", "content": answer.text}
        if answer.calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for call in answer.calls
            ]
        usage = answer.usage or Usage()
        return {
            "id": answer.id or self.new_id(),
            "object": "chat.completion",
            "created": int(time()),
            "model": request.model,
            "choices": [{"index": 0, "message": message, "finish_reason": _REASONS[answer.finish]}],
            "usage": {
                "prompt_tokens": usage.input,
                "completion_tokens": usage.output,
                "total_tokens": usage.input + usage.output,
            },
        }

    def _events(self, request: Request, document: Json) -> list[Json]:
        usage, (choice,) = document.pop("usage"), document.pop("choices")
        for index, use in enumerate(choice["message"].get("tool_calls", ())):
            use["index"] = index
        head = document | {"object": "chat.completion.chunk"}
        events = [
            head | {"choices": [{"index": 0, "delta": choice["message"], "finish_reason": None}]},
            head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]},
        ]
        if nested(request.fields, "stream_options", "include_usage"):
            events.append(head | {"choices": [], "usage": usage})
        return events

    def _edit_document(self, document: Json, answer: Answer) -> None:
        calls = iter(answer.calls)
        for choice in document["choices"]:
            _edit_choice(choice, "message", answer, [next(calls, None) for _ in _uses_in(choice.get("message"))])

    def _edit_events(self, events: list[Json], answer: Answer) -> list[Json]:
        calls, slots = iter(answer.calls), _Slots()
        for event in events:
            for choice in event.get("choices") or ():
                # A call's first fragment takes all of its arguments, and the later ones are dropped.
                uses = _uses_in(choice.get("delta"))
                kept = [next(calls, None) if slots.place(choice.get("index"), use)[1] else None for use in uses]
                _edit_choice(choice, "delta", answer, kept)
        return events


def _uses_in(said: Json | None) -> list[Json]:
    return _uses(said.get("tool_calls"), said.get("function_call")) if said else []


def _edit_choice(choice: Json, part: str, answer: Answer, calls: list[ToolCall | None]) -> None:
    said, kept = choice.get(part) or {}, []
    for use, call in zip(_uses_in(said), calls, strict=True):
        if call:
            body, key = _body(use)
            body["name"], body[key] = call.name, call.arguments
            kept.append(use)
    if not kept:
        said.pop("tool_calls", None)
        said.pop("function_call", None)
    elif said.get("tool_calls"):
        said["tool_calls"] = kept
    if choice.get("finish_reason") and answer.finish != "calls":
        choice["finish_reason"] = _REASONS[answer.finish]


class _Slots:
    """Tells which call a stream's fragment belongs to. Some servers give every call the index 0, or none."""

    def __init__(self) -> None:
        self._open: dict[tuple[Any, Any], tuple[int, Any]] = {}
        self._count = 0

    def place(self, choice: int | None, use: Json) -> tuple[int, bool]:
        """The call's position, and whether this fragment begins it."""
        key, call_id = (choice, use.get("index")), use.get("id")
        known = self._open.get(key)
        if known and (not call_id or call_id == known[1]):
            return known[0], False
        self._open[key] = self._count, call_id
        self._count += 1
        return self._count - 1, True


class ChatReader(BaseReader):
    def __init__(self, hold_all: bool, wants_usage: bool) -> None:
        super().__init__(hold_all)
        self._wants_usage = wants_usage
        self._result = Answer()
        self._texts: list[str] = []
        self._thoughts: list[str] = []
        self._slots = _Slots()
        self._fragments: list[list[ToolCall]] = []
        self._reasons: list[str | None] = []

    def _read(self, events: list[bytes]) -> None:
        for place, data in enumerate(events):
            if not data:
                continue
            if data == sse.DONE:
                self._hold(place)
                self.done = True
                continue
            chunk = _decode(data)
            if chunk.error:
                raise failure(chunk.error)
            if chunk.usage:
                self._count(place, data, chunk)
            for choice in chunk.choices or ():
                if choice.finish_reason:
                    self._hold(place)
                    self._reasons.append(choice.finish_reason)
                    self._result.id = chunk.id or ""
                if not (delta := choice.delta):
                    continue
                if delta.tool_calls or delta.function_call:
                    self._hold(place)
                    self._gather(choice.index, _uses(delta.tool_calls, delta.function_call))
                if content := delta.content:
                    self.produced.append(text := content if type(content) is str else _text(content))
                    if not choice.index:
                        self._texts.append(text)
                elif (thought := _thought(delta)) or delta.refusal or delta.audio:
                    self.produced.append(thought)
                    self._thoughts.append(thought)

    def _count(self, place: int, data: bytes, chunk: _Completion) -> None:
        self._result.usage = _usage(chunk)
        if not chunk.choices:
            self._hold(place)
            if not self._wants_usage:
                self._unwanted.add(data)

    def _gather(self, choice: int | None, uses: list[Json]) -> None:
        for use in uses:
            position, begins = self._slots.place(choice, use)
            if begins:
                self._fragments.append([])
            self._fragments[position].append(fragment := _call(use))
            self.produced.append(fragment.arguments)

    def _answer(self) -> Answer | None:
        if not self._reasons:
            return None
        answer = self._result
        answer.text, answer.reasoning, answer.finish = (
            "".join(self._texts),
            "".join(self._thoughts),
            _finish(self._reasons),
        )
        answer.calls = [
            ToolCall(parts[0].id, "".join(part.name for part in parts), "".join(part.arguments for part in parts))
            for parts in self._fragments
        ]
        return answer
