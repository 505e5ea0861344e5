"""Anchors: things that Rienda returned, by which a later request shows which conversation it continues."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from xxhash import xxh3_64_intdigest as xxh3

from rienda.core.call import Answer, ModelCall
from rienda.core.conversation import Message, Node, ToolCall, extend_digest
from rienda.core.hashing import canonical

ANSWERS_SEARCHED = 6
TELLING_ANSWER_CHARS = 20  # a shorter one, such as "Yes", may come in any of a run's conversations

_RANDOM_BACKWARDS = re.compile(r"(?=[a-z]*[A-Z0-9])[A-Za-z0-9]{9}").match


def _is_random(call_id: str) -> bool:
    """Some servers number their calls ("call_0", "functions.search:3"). Such an id proves nothing by itself."""
    return bool(_RANDOM_BACKWARDS(call_id[:-65:-1]))


def _anchor(scope: str, mark: object) -> int:
    return xxh3(f"{scope}\0{mark}".encode()) >> 1  # fits a signed 64-bit column


def of_id(owner: str, returned_id: str) -> int:
    return _anchor(owner, returned_id)


def _is_told(call: ModelCall) -> bool:
    return call.ref.named or bool(call.caller.session)


def _scopes(call: ModelCall) -> tuple[str, str]:
    """Where to look for a conversation by its words: among its own kind first, and then among the other.

    Many conversations begin alike. Kept apart like this, one without a name isn't taken for a named run's, nor one end
    user's for another's; yet a conversation that drops its name, or gains one, is still found.
    """
    ref = call.ref
    unnamed = f"{ref.owner}\0{ref.user}"
    return (f"{ref.key}\0{ref.user}", unnamed) if _is_told(call) else (unnamed, f"{unnamed}\0named")


def _request_anchor(call: ModelCall, result: Node) -> int:
    """Within a named run the request itself is an anchor, for clients that make up their own ids."""
    last_id = result.result_ids[-1]
    return _anchor(call.ref.key, last_id if _is_random(last_id) else result.digest)


def _calls_anchor(call: ModelCall, calls: Sequence[ToolCall]) -> int:
    """What the model asked for, after the same task: all that is left when a client makes up ids and trims too."""
    task = 0 if _is_told(call) else next((node.digest for node in call.history.nodes if node.role == "user"), 0)
    asked = sorted([each.name.encode() + b"\0" + canonical(each.arguments) for each in calls])
    return _anchor(f"{_scopes(call)[0]}\0calls", xxh3(b"\0".join(asked), task))


def _keeps_anchors(call: ModelCall) -> bool:
    """Whether the client has shown that it sends back a random id, or else a whole history."""
    nodes, proposals = call.history.nodes, call.run.proposals if call.run else ()
    if not (call.checkpoint and proposals and proposals[-1].id in call.history.tip.result_ids):
        return False
    return _is_random(proposals[-1].id) or (
        len(nodes) > call.checkpoint.length and any(node.call_ids for node in islice(nodes, call.first_new))
    )


def left_by(call: ModelCall, answer: Answer) -> list[int]:
    """The anchors under which this answer's checkpoint is saved."""
    owner, request, tip, calls = call.ref.owner, call.request, call.history.tip, answer.calls
    # An id that is made of the tool's name only looks random.
    if calls and _is_random(calls[0].id) and not (len(calls[0].name) > 3 and calls[0].name in calls[0].id):
        anchors = {_anchor(owner, calls[0].id), _anchor(owner, calls[-1].id)}
    else:
        text = call.outlet.rewriter.text(answer.text) if call.outlet.rewriter else answer.text
        digest, (own, other) = extend_digest(tip.digest, Message("assistant", text, calls)), _scopes(call)
        anchors = {_anchor(own, digest)}
        if _is_told(call):
            anchors.add(_anchor(f"{other}\0named", digest))
            if call.checkpoint and len(text) >= TELLING_ANSWER_CHARS:  # what came before may be trimmed away
                anchors.add(_anchor(own, xxh3(text.encode())))
    if calls and not request.previous_id and not _keeps_anchors(call):
        if rewriter := call.outlet.rewriter:
            calls = [ToolCall(each.id, each.name, rewriter.arguments(each.arguments)) for each in calls]
        anchors.add(_calls_anchor(call, calls))
    if request.wire.names_answers:
        anchors.add(_anchor(owner, answer.id))
        if "conversation" in request.fields and request.previous_id:
            anchors.add(_anchor(owner, request.previous_id))
    if tip.result_ids and _is_told(call):
        anchors.add(_request_anchor(call, tip))
    return list(anchors)


def carried_by(call: ModelCall) -> Iterator[tuple[int, int]]:
    """(anchor, the first message after its checkpoint) for each one that the request may carry, newest first."""
    owner, nodes = call.ref.owner, call.history.nodes
    if call.request.previous_id:
        yield _anchor(owner, call.request.previous_id), 0
    answers, end, newest = 0, len(nodes), range(0)
    while end and answers < ANSWERS_SEARCHED:
        last, start = nodes[end - 1], end - 1
        if last.role == "assistant":  # Responses spreads one answer over several items
            while start and nodes[start - 1].role == "assistant":
                start -= 1
            newest = newest or range(start, end)
            for anchor in _answer_anchors(call, range(start, end), newest=not answers):
                yield anchor, start
            answers += 1
        elif last.result_ids and answers and _is_told(call):
            yield _request_anchor(call, last), end
        end = start
    if answers > 1:
        for anchor in _asked_in(call, newest):
            yield anchor, newest.start
    if not answers:  # a summary may keep a result without its call
        for index in reversed(range(max(len(nodes) - ANSWERS_SEARCHED, 0), len(nodes))):
            for result_id in filter(_is_random, nodes[index].result_ids):
                yield _anchor(owner, result_id), index


def _asked_in(call: ModelCall, answer: range) -> Iterator[int]:
    calls = [each for index in answer for each in call.history.message(index).calls]
    if calls and call.request.wire.generates:
        yield _calls_anchor(call, calls)


def _answer_anchors(call: ModelCall, answer: range, newest: bool) -> Iterator[int]:
    nodes = call.history.nodes
    items = nodes[answer.start : answer.stop]
    call_ids = [call_id for node in items for call_id in node.call_ids]
    by_id = bool(call_ids) and _is_random(call_ids[0])
    if by_id:
        yield _anchor(call.ref.owner, call_ids[0])
        if len(call_ids) > 1:
            yield _anchor(call.ref.owner, call_ids[-1])
    # A history that is trimmed to one step reads like the conversation's first, so its words must wait their turn.
    if newest and not any(node.role == "assistant" for node in islice(nodes, answer.start)):
        yield from _asked_in(call, answer)
    # Of conversations that are alike, each takes a checkpoint for its own. A token count mustn't use one up.
    if (newest or not by_id) and call.request.wire.generates:
        own, other = _scopes(call)
        yield _anchor(own, items[-1].digest)
        if newest:
            yield _anchor(other, items[-1].digest)
            if _is_told(call) and items[-1].text_digest:
                yield _anchor(own, items[-1].text_digest)
