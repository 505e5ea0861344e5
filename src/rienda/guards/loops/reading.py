"""Reads a history's steps, in any protocol."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from xxhash import xxh3_64_digest

from rienda.core.conversation import History, Message, ToolCall
from rienda.guards.loops.steps import Action, Fingerprints, Step
from rienda.guards.loops.texts import observation_in

ANSWER = ""  # where an answer without tool calls is kept among the calls that await a result


class Turn(Struct, gc=False):
    """An answer, and the messages that follow it up to the next one."""

    start: int
    end: int
    step: Step | None = None  # None if a person has spoken
    newest: int = 0  # the message that a warning goes in
    ids: Sequence[str] = ()  # of the step's tool calls
    arguments: str | None = None  # of the last one


def actions_of(prints: Fingerprints, text: str, calls: Sequence[ToolCall]) -> dict[str, Action]:
    if not calls:
        return {ANSWER: prints.answer(text)}
    return {call.id: prints.call(call.name, call.arguments) for call in calls}


class Reader:
    def __init__(self, prints: Fingerprints, history: History, offers_tools: bool) -> None:
        self._prints, self._history, self._offers_tools = prints, history, offers_tools
        self._first_said: dict[int, int] = {}

    def turns(self, start: int, awaited: Mapping[str, Action] | None = None) -> Iterator[Turn]:
        """`awaited` is the answer before these messages, where the provider keeps it and the history doesn't."""
        nodes = self._history.nodes
        count = len(nodes)
        while start < count:
            middle = start
            while middle < count and nodes[middle].role == "assistant":
                middle += 1
            end = middle
            while end < count and nodes[end].role != "assistant":
                end += 1
            if turn := self._turn(start, middle, end, awaited or {}):
                yield turn
            start, awaited = end, None

    def _turn(self, start: int, middle: int, end: int, awaited: Mapping[str, Action]) -> Turn | None:
        nodes, message, prints = self._history.nodes, self._history.message, self._prints
        results = [index for index in range(middle, end) if nodes[index].result_ids]
        replies = [index for index in range(middle, end) if nodes[index].role == "user"]
        if results:
            calls = [call for index in range(start, middle) for call in message(index).calls]
            # A screenshot may come in a message of its own, after a result that is the same every time.
            attached = _attached([message(index) for index in results + replies])
            returned = [result for index in results for result in message(index).results]
            by_id = {call.id: call for call in calls}
            if len(by_id) < len(calls) == len(returned):  # some servers give parallel calls one id, or none
                actions = [prints.call(call.name, call.arguments) for call in calls]
            else:
                actions = [
                    prints.call(call.name, call.arguments)
                    if (call := by_id.get(result.id))
                    else awaited.get(result.id) or Action("", prints.mark(result.id.encode()), 0)
                    for result in returned
                ]
            parts = [
                prints.step(action, result.text, result.error, attached)
                for action, result in zip(actions, returned, strict=True)
            ]
            ids = [result.id for result in returned]
            last = by_id.get(ids[-1])
            return Turn(start, end, prints.together(parts), results[-1], ids, last.arguments if last else None)

        if not replies or (start == middle and ANSWER not in awaited):
            return None
        said, heard = [message(index) for index in range(start, middle)], [message(index) for index in replies]
        text = "".join([each.text + "".join([call.name + call.arguments for call in each.calls]) for each in said])
        action = prints.answer(text) if said else awaited[ANSWER]
        reply = observation_in("\n".join([each.text for each in heard]))
        if said and self._offers_tools and self._is_new(replies[-1]) and not prints.only_courtesy(action, reply):
            return Turn(start, end)
        return Turn(start, end, prints.step(action, reply, attached=_attached(heard)), replies[-1])

    def _is_new(self, index: int) -> bool:
        """`History.has_new_text`, in one pass however many messages are asked about."""
        nodes = self._history.nodes
        if not self._first_said:
            self._first_said = {nodes[at].text_digest: at for at in reversed(range(len(nodes)))}
        return bool(nodes[index].text_digest) and self._first_said[nodes[index].text_digest] == index


def _attached(messages: Sequence[Message]) -> bytes:
    return b"".join([xxh3_64_digest(message.opaque) for message in messages if message.opaque])
