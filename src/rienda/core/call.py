"""One model call on its way through the guards."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from msgspec import Struct

from rienda.core.conversation import History
from rienda.core.errors import Stop
from rienda.core.hashing import new_id
from rienda.core.money import Nano, Price
from rienda.core.outlet import Outlet
from rienda.core.rates import PerMinute
from rienda.core.receipt import Receipt, Status
from rienda.core.request import Answer, Request
from rienda.core.run import Checkpoint, Limits, Run, RunRef
from rienda.core.watch import Flight

__all__ = ["Answer", "Attempt", "Caller", "Guard", "ModelCall", "Proceed", "Target"]


class Caller(Struct):
    """Who is calling, as a door has established it. Nothing here comes from a request's body."""

    key: str = ""  # the Rienda key's name
    department: str = ""
    clearance: int | None = None
    user: str = ""
    admin: bool = False
    daily_cost: Nano | None = None
    run_id: str = ""  # given by name
    session: str = ""  # a known client's own conversation id
    parents: tuple[str, ...] = ()  # nearest first
    limits: Limits | None = None
    headers: dict[str, str] = {}  # the request's, in lower case, without any Rienda key
    query: str = ""  # of the request's URL
    upstreams: dict[str, str] = {}  # where the client pointed before Rienda: base URLs for "openai" and "anthropic"
    per_minute: PerMinute | None = None  # the key's own limits


class Target(Struct):
    """A model, and how to reach and price it."""

    model: str  # our name for it
    name: str  # the provider's
    provider: str
    base_url: str
    api_key: str | None
    price: Price
    max_output: int | None  # None if nobody knows
    limit_field: str  # what Chat Completions calls the output limit here
    timeout_s: float
    limit_is_unproven: bool = False  # `max_output` is a guess or a setting, so only sending it makes it true


class Attempt(Struct):
    """One request to a provider, with its money held."""

    body: bytes
    flight: Flight
    hold_all: bool  # keep the whole stream back, since the answer may have to be replaced
    produced: Sequence[str] = ()


class ModelCall(Struct):
    request: Request
    history: History
    caller: Caller
    ref: RunRef
    outlet: Outlet
    id: str
    input_hash: str
    target: Target | None = None  # set from `request.model` unless a guard has chosen
    home: str = ""  # the provider that the caller's own credential is meant for
    unrendered: Request | None = None  # as the client sent it, if it named a prompt file

    # Found by the identify guard.
    run: Run | None = None  # as it stood before this call; None if it is new
    checkpoint: Checkpoint | None = None
    first_new: int = 0  # the first message that the checkpoint doesn't cover
    persons_turn: bool = False
    waited_for_reply: bool = False

    # Set by guards, for those further in.
    ready: Answer | None = None  # answer with this and call no provider; it is still counted, and has a receipt
    exiting: Stop | None = None  # this pass makes the closing answer
    observed: Stop | None = None  # what observe mode would have stopped
    hold_all: bool = False  # don't stream any of the answer before the guards have seen all of it
    unsent_bytes: int = 0  # of the history's attachments, which the context guard has cut
    time_share: float = 1  # of the time to the deadline, that a silent provider may take; a fallback gets the rest
    monitor: Callable[[str], None] | None = None  # shown the end of a long stream now and then; may raise `Stopped`
    note_answer: Callable[[Answer], None] | None = None  # shown the answer just before `notes` are saved
    notes: dict[str, Any] = {}  # carried to the conversation's next turn; plain MessagePack values
    details: dict[str, Any] = {}  # figures for the receipt

    # Kept by the budget guard.
    attempts: int = 0
    attempt: Attempt | None = None
    cost: Nano = 0

    def receipt(self, at: float, status: Status) -> Receipt:
        ref = self.ref
        return Receipt(
            new_id("rcpt"),
            at,
            ref.id,
            "model",
            status,
            self.id,
            self.attempts + 1,
            ref.owner,
            ref.department,
            ref.user,
            self.target.model if self.target else self.request.model,
            input_hash=self.input_hash,
            details=self.details.copy(),
        )

    def new_results(self) -> list[tuple[str, bool]]:
        """(tool-call id, failed) of the results that the run is still waiting for."""
        if not self.run or not self.run.proposals:
            return []
        awaited, nodes = {proposal.id for proposal in self.run.proposals}, self.history.nodes
        return [
            (result.id, result.failed)
            for index in range(self.first_new, len(nodes))
            if not awaited.isdisjoint(nodes[index].result_ids)
            for result in self.history.message(index).results
        ]


Proceed = Callable[[ModelCall], Awaitable[Answer]]

# A guard lets a call pass (`await proceed(call)`), changes it or its answer, answers it (`call.ready`), or raises
# `Stopped`. It may be entered twice for one call: the second time for the closing answer, with a fresh request.
Guard = Callable[[ModelCall, Proceed], Awaitable[Answer]]
