"""Turns a fuzzer's bytes into nearly right requests and answers, which reach further than noise does."""

import copy
import json

HOLE = "@placeholder@"
ADDRESS = "ana@example.com"
TEXT = {"type": "text", "text": f"Write to {ADDRESS}."}
CALL = {"id": "c1", "type": "function", "function": {"name": "send", "arguments": f'{{"to": "{HOLE}"}}'}}
USE = {"type": "tool_use", "id": "c1", "name": "send", "input": {"to": HOLE}}
ITEM = {"type": "function_call", "id": "f1", "call_id": "c1", **CALL["function"]}
SAID = {"type": "message", "id": "m1", "role": "assistant", "content": [{"type": "output_text", "text": HOLE}]}
THOUGHT = {"type": "thinking", "thinking": "hm", "signature": "s"}
REASONING = {"type": "reasoning", "id": "r1", "summary": [{"type": "summary_text", "text": "hm"}]}

REQUESTS = {
    "chat": {
        "messages": [
            {"role": "user", "content": [TEXT, {"type": "image_url", "image_url": {"url": "data:,"}}]},
            {"role": "assistant", "content": None, "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "c1", "content": "sent"},
        ],
        "tools": [{"type": "function", "function": {"name": "send"}}],
        "stream_options": {"include_usage": True},
        "response_format": {"type": "text"},
        "n": 1,
    },
    "responses": {
        "input": [
            {"role": "user", "content": [TEXT | {"type": "input_text"}]},
            REASONING,
            ITEM,
            {"type": "function_call_output", "call_id": "c1", "output": "sent"},
        ],
        "instructions": "Be brief.",
        "tools": [{"type": "function", "name": "send"}],
        "text": {"format": {"type": "text"}},
    },
    "messages": {
        "messages": [
            {"role": "user", "content": [TEXT, {"type": "document", "source": {"type": "text", "data": "d"}}]},
            {"role": "assistant", "content": [THOUGHT, USE]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": [TEXT]}]},
        ],
        "system": [TEXT],
        "max_tokens": 500,
        "thinking": {"type": "enabled", "budget_tokens": 100},
        "tools": [{"name": "send"}],
        "tool_choice": {"type": "auto"},
    },
}

_CHAT_USAGE = {"prompt_tokens": 9, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 1}}
_USAGE = {"input_tokens": 9, "output_tokens": 5}
_MESSAGE = {"role": "assistant", "content": HOLE, "tool_calls": [CALL, CALL | {"id": "c2"}]}
ANSWERS = {
    "chat": {"id": "a", "choices": [{"message": _MESSAGE, "finish_reason": "tool_calls"}], "usage": _CHAT_USAGE},
    "responses": {
        "id": "a",
        "status": "completed",
        "service_tier": "default",
        "output": [REASONING, SAID, ITEM, ITEM | {"id": "f2", "call_id": "c2"}],
        "usage": _USAGE,
    },
    "messages": {
        "id": "a",
        "content": [THOUGHT, {"type": "text", "text": HOLE}, USE, USE | {"id": "c2"}],
        "stop_reason": "tool_use",
        "usage": _USAGE,
    },
}

STREAMS = {
    "chat": [
        {"choices": [{"index": 0, "delta": {"role": "assistant", "content": HOLE}}]},
        {"choices": [{"index": 0, "delta": {"content": " and EMAIL_"}}]},
        {"choices": [{"index": 0, "delta": {"tool_calls": [CALL | {"index": 0}]}}]},
        {"choices": [{"index": 0, "delta": {"tool_calls": [{"index": 0, "function": {"arguments": " "}}]}}]},
        {"id": "a", "choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]},
        {"choices": [], "usage": _CHAT_USAGE},
    ],
    "responses": [
        {"type": "response.created", "response": {"id": "a"}},
        {"type": "response.output_text.delta", "item_id": "m1", "delta": f"{HOLE} EMAIL_", "sequence_number": 1},
        {"type": "response.output_item.done", "item": SAID, "sequence_number": 2},
        {"type": "response.output_item.added", "item": ITEM},
        {"type": "response.function_call_arguments.delta", "item_id": "f1", "delta": ITEM["arguments"]},
        {"type": "response.function_call_arguments.done", "item_id": "f1", "arguments": ITEM["arguments"]},
        {"type": "response.output_item.done", "item": ITEM},
        {"type": "response.completed", "response": ANSWERS["responses"]},
    ],
    "messages": [
        {"type": "message_start", "message": {"id": "a", "content": [], "usage": _USAGE}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": f"{HOLE} EMAIL_"}},
        {"type": "content_block_stop", "index": 0},
        {"type": "content_block_start", "index": 1, "content_block": USE | {"input": {}}},
        {"type": "content_block_delta", "index": 1, "delta": {"partial_json": ITEM["arguments"]}},
        {"type": "content_block_stop", "index": 1},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 5}},
        {"type": "message_stop"},
    ],
}

# Those that begin with ! are spliced in as they stand.
ODD = [None, True, 0, -1, 1.5, 2**31, 2**63, 10**40, 1e308, "", "x", "{", "\ud800", "\0", "a\n\nb", HOLE, ADDRESS]
ODD += [[], [None], [[]], ["x"], [{}], {}, {"type": 1}, {"type": []}, {"type": "text"}, TEXT, "!1e999", "!NaN"]
ODD += ["!" + "[" * depth + "]" * depth for depth in (300, 900, 2000)] + ["length", "max_tokens", "incomplete"]
KEYS = ["type", "id", "index", "role", "content", "text", "error", "usage", "choices", "delta", "message", "name"]
KEYS += ["custom", "function_call", "refusal", "reasoning", "prompt", "conversation", "previous_response_id", "input"]
KEYS += ["service_tier", "tool_choice", "max_tokens", "status", "incomplete_details", "item", "response", "action"]


class Choices:
    """Once the bytes run out, every choice is the first."""

    def __init__(self, data):
        self._data = iter(data)

    def below(self, limit):
        return (next(self._data, 0) + (next(self._data, 0) << 8 if limit > 256 else 0)) % limit

    def pick(self, options):
        return options[self.below(len(options))]

    def rest(self):
        return bytes(self._data)

    def cut(self, whole):
        cuts = sorted(self.below(len(whole) + 1) for _ in range(self.below(6)))
        return [whole[start:end] for start, end in zip([0, *cuts], [*cuts, len(whole)], strict=True) if start < end]

    def altered(self, value):
        value = json.loads(json.dumps(value))
        for _ in range(self.below(4)):
            if not (places := list(_places(value))):
                break
            holder, key = self.pick(places)
            other, other_key = self.pick(places)
            new, change = copy.deepcopy(self.pick(ODD) if self.below(4) else other[other_key]), self.below(5)
            if change == 0:
                del holder[key]
            elif change > 1:
                holder[key] = new
            elif isinstance(holder, list):
                holder.insert(key, new)
            else:
                holder[self.pick(KEYS)] = new
        return value

    def damaged(self, data):
        if self.below(8) != 1:
            return data
        at = self.below(len(data) + 1)
        return data[:at] + bytes(self.below(256) for _ in range(self.below(4))) + data[at + self.below(4) :]


def _places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def spelled(value):
    text = json.dumps(value)
    for odd in ODD if '"!' in text else ():
        if isinstance(odd, str) and odd.startswith("!"):
            text = text.replace(f'"{odd}"', odd[1:])
    return text.encode()
