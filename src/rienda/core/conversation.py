"""A protocol-neutral view of a conversation. An agent resends its history, so each message is read once."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Literal

from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest as xxh3

from rienda.core.memo import Memo

Role = Literal["system", "user", "assistant", "tool"]

REMEMBERED_MESSAGES = 60_000
BLOCK = 16  # messages that are recalled with one hash

_OPENS_WITH_ERROR = re.compile(
    r"\s{0,8}(?:\w{0,40}(?:error|exception|오류)(?: \d{3})?:|traceback \(|an error occurred"
    r'|\{\s{0,8}"error": ?(?:"[^"]|\{\s{0,8}"))',
    re.IGNORECASE,
).match


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str


class ToolResult(Struct, frozen=True):
    id: str
    text: str
    error: bool = False

    @property
    def failed(self) -> bool:
        """Only Anthropic's protocol has a flag. In the others, a result says so in its first words."""
        return self.error or bool(_OPENS_WITH_ERROR(self.text))


class Message(Struct):
    """One item of a history. Whatever carries tool results has the role "tool", in every protocol."""

    role: Role
    text: str = ""
    calls: Sequence[ToolCall] = ()
    results: Sequence[ToolResult] = ()
    opaque: bytes = b""  # billed, but not read: reasoning, attachments, parts that we don't know
    images: int = 0
    files: int = 0
    attached_bytes: int = 0
    signed: bool = False  # reasoning that only its own provider accepts


class Node(Struct, gc=False):
    """What is remembered of a message in its place in one history. It holds none of the message's text."""

    role: Role
    call_ids: tuple[str, ...]
    result_ids: tuple[str, ...]
    text_digest: int  # of this message's text; 0 if it has none
    notes: dict[str, Any]  # for guards to remember their work on the history up to here, each under its own name
    # The rest covers the history up to and including this message.
    digest: int  # of what was said, however the client spells it, and without system messages
    billed_digest: int  # of everything that a provider counts
    images: int
    files: int
    attached_bytes: int
    signed: bool


START = Node("system", (), (), 0, {}, 0, 0, 0, 0, 0, False)


def extend_digest(digest: int, message: Message) -> int:
    """Leaves out what clients rewrite when they send an answer back: arguments, reasoning and outer white space."""
    if text := message.text.strip():
        digest = xxh3(f"{message.role}\0{text}".encode(), digest)
    for call in message.calls:
        digest = xxh3(f"{call.id}\0{call.name}".encode(), digest)
    for result in message.results:
        digest = xxh3(result.text.encode(), digest)
    return digest


def _follow(last: Node, message: Message) -> Node:
    digest = last.digest if message.role == "system" else extend_digest(last.digest, message)
    text_digest = xxh3(message.text.encode()) if message.text else 0
    arguments = "".join([call.arguments for call in message.calls]).encode()
    return Node(
        message.role,
        tuple([call.id for call in message.calls]),
        tuple([result.id for result in message.results]),
        text_digest,
        {},
        digest,
        xxh3(message.opaque + arguments, last.billed_digest ^ digest ^ (text_digest >> 1)),
        last.images + message.images,
        last.files + message.files,
        last.attached_bytes + message.attached_bytes,
        last.signed or message.signed,
    )


class History:
    """The messages as the client sent them. `nodes` is free to read; `message(i)` parses on demand."""

    __slots__ = ("_items", "_parse", "_parsed", "nodes")

    def __init__(
        self, items: Sequence[Raw], parse: Callable[[Raw], Message], seed: int, known: Memo[int, list[Node]]
    ) -> None:
        self._items, self._parse = items, parse
        self._parsed: dict[int, Message] = {}
        self.nodes: list[Node] = []
        key = seed
        for start in range(0, len(items), BLOCK):
            block = items[start : start + BLOCK]
            if len(block) < BLOCK:
                self._extend(block, key, known)
            elif recalled := known.get(after := xxh3(b"".join(block), key)):
                self.nodes += recalled
                key = after
            else:
                self._extend(block, key, known)
                known.put(key := after, self.nodes[start:], BLOCK)

    def _extend(self, items: Sequence[Raw], key: int, known: Memo[int, list[Node]]) -> None:
        nodes = self.nodes
        for item in items:
            key = xxh3(item, key)
            nodes += known.get(key) or known.put(key, [_follow(self.tip, self.message(len(nodes)))])

    @property
    def tip(self) -> Node:
        return self.nodes[-1] if self.nodes else START

    def message(self, index: int) -> Message:
        if (message := self._parsed.get(index)) is None:
            message = self._parsed[index] = self._parse(self._items[index])
        return message

    def last_user_text(self) -> str:
        for index in reversed(range(len(self.nodes))):
            if self.nodes[index].role == "user":
                return self.message(index).text
        return ""

    def is_reply(self, index: int) -> bool:
        """Whether this is a user message that follows an answer without tool calls."""
        if self.nodes[index].role != "user":
            return False
        while index >= 0 and self.nodes[index].role in ("user", "system"):
            index -= 1
        return index >= 0 and self.nodes[index].role == "assistant" and not self.nodes[index].call_ids

    def has_new_text(self, index: int) -> bool:
        """A framework that says "continue" again and again is not a person."""
        digest = self.nodes[index].text_digest
        return bool(digest) and not any(node.text_digest == digest for node in self.nodes[:index])
