"""Restores an answer's tool calls. One with a placeholder that stands for nothing never reaches the agent."""

import re
from collections.abc import Iterator

from msgspec import structs

from rienda.core.call import Answer, ModelCall, Proceed
from rienda.core.errors import Refusal
from rienda.core.placeholder import HASH_CHARS
from rienda.core.request import Request
from rienda.privacy.masker import Masker
from rienda.privacy.restorer import LONGEST
from rienda.wire.splice import spliced

SECOND_CHANCE = (
    "Your last answer was discarded, because a tool call in it had {strays}, which stands for nothing in this "
    "conversation. Answer again. Copy placeholders exactly as they appear above, and never make one up."
)

may_hold_placeholder = re.compile(r"_[0-9A-Za-z]{6}").search
_endings = re.compile(r"_(?=[A-Za-z]*\d|[a-f]{12})([0-9A-Za-z]{6,16})").finditer
_is_hash = re.compile(f"[0-9a-f]{{{HASH_CHARS}}}", re.IGNORECASE).fullmatch


async def restore(call: ModelCall, proceed: Proceed, masked: Request, masker: Masker, answer: Answer) -> Answer:
    # A shadow copy comes already masked, and no agent acts on its answer.
    if "shadow" not in call.details and (strays := list(_strays(masked, masker, answer))):
        begun = call.outlet.spoken
        call.request, call.ready = masked.unstreamed() if begun else masked.copy(), None
        call.request.items.append(masked.wire.text_item("user", SECOND_CHANCE.format(strays=", ".join(strays[:5]))))
        second = await proceed(call)
        if stray := next(_strays(masked, masker, second), None):
            message = f"Twice the model wrote a tool call with a placeholder that stands for nothing ({stray})."
            raise Refusal(502, "rienda_unknown_placeholder", message, {"x-should-retry": "false"})
        call.request, answer = masked, spliced(masked, answer, second) if begun else second
    if masker.values and (rewriter := call.outlet.rewriter):
        calls = [structs.replace(each, arguments=rewriter.arguments(each.arguments)) for each in answer.calls]
        if calls != list(answer.calls):
            answer.edit(calls)
    return answer


def _strays(masked: Request, masker: Masker, answer: Answer) -> Iterator[str]:
    """Placeholders that are made up, miscopied, or somebody else's."""
    for proposed in answer.calls:
        for kind, code in _look_alikes(proposed.arguments, masker.detector.reversible):
            if code[:HASH_CHARS].lower() in masker.values:
                continue
            is_exact = kind.isupper() and _is_hash(code)
            is_near = (kind.isupper() or _is_hash(code)) and not code.isdigit()
            # An identifier such as credit_card_4e1f09a2b7c3 is no placeholder if the request had it.
            if is_exact or (is_near and code.encode() not in masked.wire.encode(masked, masked.model)):
                yield f"{kind}_{code}"


def _look_alikes(arguments: str, types: frozenset[str]) -> Iterator[tuple[str, str]]:
    """The type, as it is spelled, and the code of whatever begins like a placeholder."""
    for ending in _endings(arguments):
        before = arguments[max(ending.start() - LONGEST, 0) : ending.start()].replace("\\", "")
        if length := max((len(name) for name in types if before.upper().endswith(name)), default=0):
            yield before[-length:], ending[1]
