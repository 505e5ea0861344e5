"""Turns calls and their results into fingerprints. A step is one answer of the model, with what came back."""

from collections.abc import Sequence
from hashlib import sha256

from msgspec import Struct

from rienda.core.hashing import canonical
from rienda.guards.loops import texts
from rienda.policy import Policy

MARK_BYTES = 4  # a fingerprint is compared only with the last few dozen of its own conversation
ACKNOWLEDGEMENT_CHARS = 200


class Action(Struct, array_like=True, gc=False):
    """A tool call, or an answer without one. It holds none of their text."""

    tool: str
    mark: bytes
    size: int
    search: bool = False
    courtesy: bool = False


class Step(Struct, gc=False):
    tool: str
    call: bytes
    result: bytes
    size: int  # of the arguments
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
        data = canonical(arguments)
        return Action(tool, self.mark(tool.encode() + b"\0" + data), len(data), texts.is_search(tool, arguments))

    def answer(self, text: str) -> Action:
        action = " ".join(texts.action_in(text).split())
        search = texts.is_search(action[:20], action) and len(action) < len(text)
        return Action("", self.mark(action.encode()), len(action), search, texts.is_courtesy(text))

    def only_courtesy(self, action: Action, reply: str) -> bool:
        return action.courtesy and texts.is_courtesy(reply)

    def step(self, action: Action, result: str, failed: bool = False, attached: bytes = b"") -> Step:
        if self.only_courtesy(action, result):  # however they word it, nothing is being said
            return Step("", action.mark, self.mark(b"\0courtesy"), action.size, False, True, False)
        failed = failed or texts.reports_failure(result)
        mark = self.mark(texts.steady(result, failed) + attached)
        telling = failed or action.search or len(result) > ACKNOWLEDGEMENT_CHARS
        return Step(action.tool, action.mark, mark, action.size, failed, telling, self._polling.get(action.tool))

    def together(self, parts: Sequence[Step]) -> Step:
        """Parallel calls are one step, in whatever order they come."""
        if len(parts) == 1:
            return parts[0]
        ordered = sorted(parts, key=lambda part: part.call + part.result)
        return Step(
            parts[-1].tool,
            self.mark(b"".join([part.call for part in ordered])),
            self.mark(b"".join([part.result for part in ordered])),
            max([part.size for part in parts]),
            all(part.failed for part in parts),
            all(part.telling for part in parts),
            any(part.polling for part in parts) or parts[-1].polling,
            parts,
        )
