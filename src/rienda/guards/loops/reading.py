"""Reads a history's steps, in any protocol."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from xxhash import xxh3_64_digest

from rienda.core.conversation import History, ToolCall, ToolResult
from rienda.guards.loops.steps import Action, Fingerprints, Step
from rienda.guards.loops.texts import is_courtesy, observation_in

ANSWER = ""  # where an answer without tool calls is kept among the calls that await a result


class Turn(Struct, gc=False):
    """An answer, and the messages that follow it up to the next one."""

    start: int
    end: int
    step: Step | None = None  # None if a person has spoken
    newest: int = 0  # the message that a warning goes in
    results: Sequence[ToolResult] = ()
    arguments: str | None = None  # of the step's last tool call


def actions_of(prints: Fingerprints, text: str, calls: Sequence[ToolCall]) -> dict[str, Action]:
    if not calls:
        return {ANSWER: prints.answer(text)}
    return {call.id: prints.call(call.name, call.arguments) for call in calls}


class Reader:
    def __init__(
        self, prints: Fingerprints, history: History, offers_tools: bool, persons_turn: bool | None = None
    ) -> None:
        """`persons_turn` speaks for the last reply, where the caller knows more than the history shows."""
        self._prints, self._history = prints, history
        self._offers_tools, self._persons_turn = offers_tools, persons_turn
        self._first_said: dict[int, int] = {}

    def turns(self, start: int, awaited: Mapping[str, Action] | None = None) -> Iterator[Turn]:
        """`awaited` is the answer before these messages, where the provider keeps it and the history doesn't."""
        nodes = self._history.nodes
        count = len(nodes)
        while start < count:
            middle = start
            while middle < count and nodes[middle].role == "assistant":
                middle += 1
            end, result, reply = middle, None, None
            while end < count and (role := nodes[end].role) != "assistant":
                result, reply = end if role == "tool" else result, end if role == "user" else reply
                end += 1
            if result is not None:
                yield self._tool_turn(Turn(start, end, newest=result), middle, awaited or {})
            elif reply is not None and (start < middle or ANSWER in (awaited or ())):
                yield self._text_turn(Turn(start, end, newest=reply), middle, awaited or {})
            start, awaited = end, None

    def _tool_turn(self, turn: Turn, middle: int, awaited: Mapping[str, Action]) -> Turn:
        prints, message = self._prints, self._history.message
        calls: list[ToolCall] = []
        results: list[ToolResult] = []
        attached = b""  # a screenshot may come in a message of its own, after a result that is the same every time
        for index in range(turn.start, middle):
            calls += message(index).calls
        for index in range(middle, turn.end):
            results += (heard := message(index)).results
            attached += xxh3_64_digest(heard.opaque) if heard.opaque else b""
        parts = []
        for result, call in zip(results, _answered_by(results, calls), strict=True):
            if call:
                action, turn.arguments = prints.call(call.name, call.arguments), call.arguments
            else:
                action = awaited.get(result.id) or Action("", prints.mark(result.id.encode()))
            parts.append(prints.step(action, result.text, result.error, attached))
        turn.step, turn.results = parts[0] if len(parts) == 1 else prints.together(parts), results
        return turn

    def _text_turn(self, turn: Turn, middle: int, awaited: Mapping[str, Action]) -> Turn:
        message = self._history.message
        heard = [message(index) for index in range(middle, turn.end)]
        reply = observation_in("\n".join([each.text for each in heard]))
        if turn.start < middle:
            said = [message(index) for index in range(turn.start, middle)]
            calls = [call.name + call.arguments for each in said for call in each.calls]
            action = self._prints.answer("".join([each.text for each in said] + calls))
        else:
            action = awaited[ANSWER]
        person = self._persons_turn if turn.end == len(self._history.nodes) else None
        if person is None:
            person = self._offers_tools and self._is_new(turn.newest)
        if not person or (action.courtesy and is_courtesy(reply)):
            attached = b"".join([xxh3_64_digest(each.opaque) for each in heard if each.opaque])
            turn.step = self._prints.step(action, reply, attached=attached)
        return turn

    def _is_new(self, index: int) -> bool:
        """`History.has_new_text`, in one pass however many messages are asked about."""
        nodes = self._history.nodes
        if not self._first_said:
            self._first_said = {nodes[at].text_digest: at for at in reversed(range(len(nodes)))}
        return bool(nodes[index].text_digest) and self._first_said[nodes[index].text_digest] == index


def _answered_by(results: Sequence[ToolResult], calls: Sequence[ToolCall]) -> Sequence[ToolCall | None]:
    # Some servers give parallel calls one id, and some recordings keep none. Their order is all there is.
    if len(calls) == len(results) and (len(calls) == 1 or len({call.id for call in calls}) < len(calls)):
        return calls
    by_id = {call.id: call for call in calls}
    return [by_id.get(result.id) for result in results]
