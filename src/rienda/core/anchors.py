"""Anchors: things that Rienda returned, by which a later request shows which conversation it continues."""

import re
from collections.abc import Iterator

from xxhash import xxh3_64_intdigest as xxh3

from rienda.core.call import Answer, ModelCall
from rienda.core.conversation import Message, Node, extend_digest

ANSWERS_SEARCHED = 6

# Some servers number their calls ("call_0", "functions.search:3"). Such an id proves nothing by itself.
_RANDOM_ID = re.compile(r"(?=[a-z]*[A-Z0-9])[A-Za-z0-9]{9,}$").search


def _anchor(scope: str, mark: object) -> int:
    return xxh3(f"{scope}\0{mark}".encode()) >> 1  # fits a signed 64-bit column


def _marks(call_ids: tuple[str, ...], digest: int) -> set[object]:
    if call_ids and _RANDOM_ID(call_ids[0]):
        return {call_ids[0], call_ids[-1]}
    return {digest}


def _tip_marks(node: Node) -> set[object]:
    return _marks(node.result_ids[-1:], node.digest)


def left_by(call: ModelCall, answer: Answer) -> list[int]:
    """The anchors under which this answer's checkpoint is saved."""
    rewriter, tip = call.outlet.rewriter, call.history.tip
    shown = Message("assistant", rewriter.text(answer.text) if rewriter else answer.text, answer.calls)
    marks = _marks(tuple([each.id for each in answer.calls]), extend_digest(tip.digest, shown))
    if call.request.wire.name == "responses":
        marks |= {answer.id, call.request.previous_id if "conversation" in call.request.fields else answer.id}
    anchors = [_anchor(call.ref.owner, mark) for mark in marks]
    if call.ref.named and tip.result_ids:
        # Within a named run the request itself is an anchor, for clients that make up their own ids.
        anchors += [_anchor(call.ref.key, mark) for mark in _tip_marks(tip)]
    return anchors


def carried_by(call: ModelCall) -> Iterator[tuple[int, int]]:
    """(anchor, the first message after its checkpoint) for each one that the request may carry, newest first."""
    owner, nodes = call.ref.owner, call.history.nodes
    if call.request.previous_id:
        yield _anchor(owner, call.request.previous_id), 0
    answers, end = 0, len(nodes)
    while end and answers < ANSWERS_SEARCHED:
        last = nodes[end - 1]
        start = end - 1
        if last.role == "assistant":  # Responses spreads one answer over several items
            while start and nodes[start - 1].role == "assistant":
                start -= 1
            call_ids = tuple([call_id for node in nodes[start:end] for call_id in node.call_ids])
            for mark in _marks(call_ids, last.digest):
                yield _anchor(owner, mark), start
            answers += 1
        elif last.result_ids and call.ref.named and answers:
            for mark in _tip_marks(last):
                yield _anchor(call.ref.key, mark), end
        end = start
    if not answers:  # a summary may keep a result without its call
        for index in reversed(range(max(len(nodes) - ANSWERS_SEARCHED, 0), len(nodes))):
            for result_id in filter(_RANDOM_ID, nodes[index].result_ids):
                yield _anchor(owner, result_id), index
