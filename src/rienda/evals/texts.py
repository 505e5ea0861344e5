"""When two answers say the same, and how one is shown to a judge or a person."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec

from rienda.core.conversation import ToolCall
from rienda.policy.spelling import plain

NOT_JSON = object()

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE).fullmatch


def as_json(text: str) -> Any:
    """The value, also from inside a code fence; else NOT_JSON."""
    fenced = _FENCED(text := text.strip())
    try:
        return msgspec.json.decode(fenced[1] if fenced else text)
    except (msgspec.DecodeError, RecursionError):
        return NOT_JSON


def same_value(one: Any, other: Any) -> bool:
    """As JSON: Python takes true for 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same_value(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same_value, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def same(one: str, other: str) -> bool:
    if isinstance(value := as_json(one), dict | list):
        return same_value(value, as_json(other))
    return plain(one).removesuffix(".") == plain(other).removesuffix(".")


def overlap(one: str, other: str) -> float:
    """The share of words that both have (Dice's coefficient)."""
    first, second = (Counter(re.findall(r"\w+", plain(text))) for text in (one, other))
    total = first.total() + second.total()
    return 2 * (first & second).total() / total if total else 1


def spoken(text: str, calls: Sequence[ToolCall]) -> str:
    return "\n".join(filter(None, [text, *[f"[calls the tool {call.name} with {call.arguments}]" for call in calls]]))


def short(text: str, length: int = 200) -> str:
    line = " ".join(text[: length * 4].split())
    return line if len(line) <= length and len(text) <= length * 4 else f"{line[: length - 1]}…"
