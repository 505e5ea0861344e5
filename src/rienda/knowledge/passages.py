"""Cuts a document into passages for a model to read, and a passage into the few sentences that one vector can hold.

Sizes are in UTF-8 bytes, which follow tokens much better across scripts than characters do.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

PASSAGE_BYTES = 1600
HEADING_CHARS = 80
WINDOW_BYTES = 250
SENTENCE_BYTES = 450  # a longer one is cut, to stay within a small embedder's 128 tokens
MAX_WINDOWS = 32  # any two neighbours are over WINDOW_BYTES together, so a passage has fewer

# Where text may be cut, best first: after a sentence, a line, a word.
_BREAKS = [re.compile(each) for each in (r"""(?<=[.!?]\s)|(?<=[.!?]["”')]\s)|(?<=[。！？])""", r"(?<=\n)", r"(?<=\s)")]
# Control characters and marks that a person can't see, such as the tags in which instructions are hidden.
_UNSEEN = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\xad\u200b\ufeff\ufffe\ud800-\udfff\U000e0000-\U000e007f]")


class Block(NamedTuple):
    """A paragraph may share a passage with its neighbours. A heading begins one, and a record has its own."""

    text: str
    kind: Literal["paragraph", "heading", "record"] = "paragraph"
    location: str = ""


class Passage(NamedTuple):
    text: str
    location: str


def passages(blocks: Iterable[Block]) -> Iterator[Passage]:
    """Each begins with the heading that it stands under."""
    heading, body, location, size, heading_is_used = "", list[str](), "", 0, True
    for text, kind, where in _pieces(blocks):
        apart = kind != "paragraph" or (where != location and where.startswith("page"))
        if body and (apart or size + _size(text) > PASSAGE_BYTES):
            yield Passage("\n\n".join(filter(None, [heading, *body])), location)
            body, size, heading_is_used = [], 0, True
        if kind == "heading":
            if not heading_is_used and len(heading) > HEADING_CHARS:
                yield Passage(heading, location)
                heading_is_used = True
            heading, location, heading_is_used = text if heading_is_used else f"{heading}\n{text}", where, False
            continue
        location = location if body else where
        body.append(text)
        size += PASSAGE_BYTES if kind == "record" else _size(text) + 2
    if body or not heading_is_used:
        yield Passage("\n\n".join(filter(None, [heading, *body])), location)


def windows(passage: str) -> list[str]:
    return [each.strip() for each in _pack(_cut(" ".join(passage.split()), SENTENCE_BYTES), WINDOW_BYTES)]


def _pieces(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        text = unicodedata.normalize("NFC", _UNSEEN.sub("", block.text)).strip()
        kind = "paragraph" if block.kind == "heading" and len(text) > HEADING_CHARS else block.kind
        for piece in [text] if _size(text) <= PASSAGE_BYTES else _pack(_cut(text, PASSAGE_BYTES), PASSAGE_BYTES):
            if piece := piece.strip():
                yield Block(piece, kind, block.location)


def _cut(text: str, limit: int, depth: int = 0) -> Iterator[str]:
    """Sentences, and the parts of those over the limit. Together they are the whole text."""
    if depth == len(_BREAKS):
        yield from (text[start : start + limit // 4] for start in range(0, len(text), limit // 4))
        return
    for part in filter(None, _BREAKS[depth].split(text)):
        yield from [part] if _size(part) <= limit else _pack(_cut(part, limit, depth + 1), limit)


def _pack(parts: Iterable[str], limit: int) -> Iterator[str]:
    packed, size = "", 0
    for part in parts:
        if packed and size + _size(part) > limit:
            yield packed
            packed, size = "", 0
        packed, size = packed + part, size + _size(part)
    if packed:
        yield packed


def _size(text: str) -> int:
    return len(text.encode())
