"""Turns calls and their results into fingerprints. A step is one answer of the model, with what came back."""

from collections.abc import Sequence
from hashlib import sha256

from msgspec import Struct

from rienda.core.hashing import canonical
from rienda.guards.loops import texts
from rienda.policy import Policy

MARK_BYTES = 4  # a fingerprint is compared only with the last few dozen of its own conversation
ACKNOWLEDGEMENT_CHARS = 200
LONG_CALL_BYTES = 400
OPENING_BYTES = 256


class Action(Struct, array_like=True, gc=False):
    """A tool call, or an answer without one. It holds none of their text."""

    tool: str
    mark: bytes
    opening: bytes = b""  # of a long call: two that begin alike are drafts of one thing
    worded: bool = False
    search: bool = False
    talk: bool = False  # an answer with no action in it
    courtesy: bool = False


class Step(Struct, gc=False):
    action: Action
    result: bytes
    pair: bytes  # the action's mark, and then the result's
    size: int  # of the result
    failed: bool
    telling: bool  # more than an acknowledgement: to get it again is to have learned nothing
    polling: bool | None  # what the settings say of the tool
    parts: Sequence["Step"] = ()  # of parallel calls


class Fingerprints:
    def __init__(self, policy: Policy, key: bytes = b"") -> None:
        """With a secret `key`, stored fingerprints can't confirm a guess at what was said."""
        self._keyed = sha256(key).copy
        self._polling = {name: tool.polling for name, tool in policy.tools.items()}

    def mark(self, data: bytes) -> bytes:
        digest = self._keyed()
        digest.update(data)
        return digest.digest()[:MARK_BYTES]

    def call(self, tool: str, arguments: str) -> Action:
        data = tool.encode() + b"\0" + canonical(arguments)
        opening = self.mark(data[:OPENING_BYTES]) if len(data) >= LONG_CALL_BYTES else b""
        worded = texts.has_words(arguments)
        return Action(tool, self.mark(data), opening, worded, worded and texts.is_search(tool, arguments))

    def answer(self, text: str) -> Action:
        action = texts.action_in(text)
        mark = self.mark(" ".join((action or text).split()).encode())
        if action:
            return Action("", mark, worded=True, search=texts.is_search("", action))
        return Action("", mark, worded=True, talk=True, courtesy=texts.is_courtesy(text))

    def step(self, action: Action, result: str, failed: bool = False, attached: bytes = b"") -> Step:
        if action.courtesy and texts.is_courtesy(result):  # however they word it, nothing is being said
            mark = self.mark(b"\0courtesy")
            return Step(action, mark, action.mark + mark, len(result), False, True, False)
        failed = failed or texts.reports_failure(result)
        mark = self.mark(texts.steady(result, failed) + attached)
        # What follows mere talk may be a standing prompt, such as "Write the next chapter".
        telling = failed or (len(result) > ACKNOWLEDGEMENT_CHARS and not action.talk)
        telling = telling or (action.search and not texts.acknowledges(result))
        return Step(action, mark, action.mark + mark, len(result), failed, telling, self._polling.get(action.tool))

    def together(self, parts: Sequence[Step]) -> Step:
        """Parallel calls are one step, in whatever order they come."""
        ordered = sorted(parts, key=lambda part: part.pair)
        mark = self.mark(b"".join([part.action.mark for part in ordered]))
        result = self.mark(b"".join([part.result for part in ordered]))
        return Step(
            Action(parts[-1].action.tool, mark, worded=all(part.action.worded for part in parts)),
            result,
            mark + result,
            sum([part.size for part in parts]),
            all(part.failed for part in parts),
            all(part.telling for part in parts),
            any(part.polling for part in parts) or parts[-1].polling,
            parts,
        )
