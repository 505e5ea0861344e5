"""Reads recorded runs from a file, in the shapes in which people save them."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from msgspec import Raw

from rienda.core.conversation import History, Message
from rienda.core.errors import Refusal, SetupError
from rienda.core.memo import Memo
from rienda.wire import CHAT, MESSAGES, RESPONSES
from rienda.wire.base import MAX_MESSAGES, BaseWire

MAX_RUN_CHARS = 2**28  # of one line, or of a file that is one JSON document
ROLES = {"system", "developer", "user", "assistant", "tool", "function"}
RESPONSES_ITEMS = ("_call", "_output", "_request", "_response", "_tools", "reasoning", "reference", "compaction")

_decode = json.JSONDecoder(parse_constant=lambda name: None).raw_decode
_content = re.compile(r"\S").search
_to_next_value = re.compile(r"(?:\s++|(?:#|//|```).*+)*+(?=\S)").match  # past comments and code fences


class Recording(NamedTuple):
    id: Any
    history: History
    answers: list[int]  # the message at which each model call's answer begins
    sizes: list[int]  # of each message, in characters
    offers_tools: bool


def read_recordings(file: BinaryIO, name: str) -> Iterator[Recording]:
    """JSON Lines is read a run at a time. A run without an `id` gets its number in the file."""
    number, line, loose = 0, 1, []
    try:
        for line, value in _values(file):  # noqa: B007 (the error below names it)
            for row in value if isinstance(value, list) and not (value and _is_message(value[0])) else [value]:
                if _is_message(row):  # a log with one message on each line
                    loose.append(row)
                else:
                    yield _recording(row, number := number + 1)
        if loose:
            yield _recording(loose, number + 1)
    except json.JSONDecodeError as error:
        raise SetupError(f"{name}, line {error.lineno}: this is not JSON ({error.msg}).") from None
    except UnicodeDecodeError:
        raise SetupError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise SetupError(f"{name} is a damaged gzip file: {error}.") from None
    except RecursionError:
        raise SetupError(f"{name}: its JSON is nested too deep.") from None
    except (ValueError, Refusal) as error:
        raise SetupError(f"{name}, line {line}, run {number or 1}: {error}") from None


def _values(file: BinaryIO) -> Iterator[tuple[int, Any]]:
    """Each JSON value, with the line on which it begins."""
    buffered = io.BufferedReader(file)  # type: ignore[type-var]
    source = gzip.GzipFile(fileobj=buffered) if buffered.peek(2).startswith(b"\x1f\x8b") else buffered
    with io.TextIOWrapper(source, encoding="utf-8-sig") as lines:
        line = 1
        while text := lines.readline(MAX_RUN_CHARS + 1):
            at, whole = 0, False
            while gap := _to_next_value(text, at):
                if len(text) > MAX_RUN_CHARS:
                    raise ValueError(f"it is over {MAX_RUN_CHARS >> 20} MB. Save it as JSON Lines, one run a line.")
                try:
                    value, end = _decode(text, gap.end())
                except json.JSONDecodeError as error:
                    if whole or _content(text, error.pos):
                        error.lineno += line - 1 - text.count("\n", 0, at)
                        raise
                    text, whole = text + lines.read(MAX_RUN_CHARS), True  # it goes on over more lines
                    continue
                yield line + text.count("\n", at, gap.end()), value
                line, at = line + text.count("\n", at, end), end
            line += 1


def _is_message(row: Any) -> bool:
    return isinstance(row, dict) and "messages" not in row and ("role" in row or _is_item(row))


def _is_item(row: dict[str, Any]) -> bool:
    return "role" not in row and str(row.get("type")).endswith(RESPONSES_ITEMS)


def _recording(row: Any, number: int) -> Recording:
    fields = row if isinstance(row, dict) else {"messages": row}
    items = fields.get("messages", fields.get("input"))
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise ValueError('a run needs `messages`, a list of objects, as in {"id": "a", "messages": [{"role": …}]}.')
    if len(items) > MAX_MESSAGES:
        raise ValueError(f"it has more than {MAX_MESSAGES:,} messages.")
    wires = [_wire_of(item) for item in items]
    raws = [Raw(json.dumps(item, ensure_ascii=False).encode(errors="replace")) for item in items]
    messages = {id(raw): wire.message(raw) for raw, wire in zip(raws, wires, strict=True)}
    history = History(raws, lambda raw: messages[id(raw)], 0, Memo(2))
    roles = [node.role for node in history.nodes]
    answers = [
        index
        for index, role in enumerate(roles)
        # Responses spreads one answer over several items.
        if role == "assistant" and not (index and wires[index] is RESPONSES and roles[index - 1] == role)
    ]
    offers_tools = bool(fields.get("tools")) or any(node.call_ids for node in history.nodes)
    run_id = fields.get("id", fields.get("run_id", str(number)))
    return Recording(run_id, history, answers, [_size(messages[id(raw)]) for raw in raws], offers_tools)


def _wire_of(item: dict[str, Any]) -> BaseWire:
    role, content = item.get("role"), item.get("content")
    if _is_item(item):
        return RESPONSES
    if not isinstance(role, str) or role.strip().lower() not in ROLES:
        raise ValueError(f"a message has the role {role!r}, which is none of {', '.join(sorted(ROLES))}.")
    item["role"] = role.strip().lower()
    blocks = [block.get("type") for block in content if isinstance(block, dict)] if isinstance(content, list) else []
    if "tool_use" in blocks or "tool_result" in blocks:
        return MESSAGES
    if item["role"] in ("tool", "function") and not isinstance(content, str | None) and not any(blocks):
        item["content"] = json.dumps(content, sort_keys=True)  # saved as the tool returned it
    return RESPONSES if "output_text" in blocks else CHAT


def _size(message: Message) -> int:
    texts = [message.text, *(call.arguments for call in message.calls), *(result.text for result in message.results)]
    return sum(map(len, texts))
