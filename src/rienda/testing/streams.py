"""Cuts an answer's events into the small pieces in which a real model sends them."""

from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]


def _pieces(text: str, size: int) -> list[str]:
    return [text[start : start + size] for start in range(0, len(text), size)]


def _chat_deltas(whole: Json, size: int) -> Iterator[Json]:
    yield {"role": "assistant"}
    yield from ({"content": piece} for piece in _pieces(whole.get("content") or "", size))
    for use in whole.get("tool_calls", ()):
        yield {"tool_calls": [use | {"function": use["function"] | {"arguments": ""}}]}
        for piece in _pieces(use["function"]["arguments"], size):
            yield {"tool_calls": [{"index": use["index"], "function": {"arguments": piece}}]}


def in_pieces(event: Json, size: int) -> list[Json]:
    delta = event.get("delta")
    if isinstance(delta, str):
        return [event | {"delta": piece} for piece in _pieces(delta, size)]
    if delta and event["type"] == "content_block_delta":
        key = "text" if "text" in delta else "partial_json"
        return [event | {"delta": delta | {key: piece}} for piece in _pieces(delta[key], size)]
    if event.get("choices") and (choice := event["choices"][0])["delta"]:
        return [event | {"choices": [choice | {"delta": each}]} for each in _chat_deltas(choice["delta"], size)]
    return [event]
