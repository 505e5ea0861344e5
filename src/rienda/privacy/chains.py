"""With `previous_response_id` the provider keeps the history, so its masked values must be kept too.

They ride in the conversation's checkpoint, encrypted with a key of the caller's own, and are deleted with it.
"""

from contextlib import suppress
from hashlib import blake2s
from typing import TYPE_CHECKING

import msgspec

from rienda.core.call import ModelCall
from rienda.core.errors import Refusal
from rienda.privacy.memory import Pass
from rienda.privacy.values import Values

if TYPE_CHECKING:
    from rienda.store.sealing import Sealer

NOTE = "masked_values"


def _sealer(work: Pass) -> "Sealer":
    from rienda.store.sealing import Sealer  # its library is large, and only Responses needs it

    return Sealer(blake2s(b"chain", key=work.key).digest())


def keep(call: ModelCall, work: Pass) -> None:
    """Any stored response may be the first of a chain."""
    request = call.request
    if request.previous_id or request.is_stored:
        call.notes[NOTE] = _sealer(work).seal(msgspec.msgpack.encode(work.values))


def inherit(call: ModelCall, work: Pass) -> None:
    if call.checkpoint and (sealed := call.checkpoint.notes.get(NOTE)):
        with suppress(Refusal):  # another end user's chain: nothing of it is restored
            values = msgspec.msgpack.decode(_sealer(work).open(sealed), type=Values)
            work.inherit({code: value for code, value in values.items() if value.type in work.detector.entities})
