"""The ledger's interface: two atomic operations, hold and settle, and what they take and give."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from msgspec import Struct

from rienda.core.errors import Stop
from rienda.core.money import Nano
from rienda.core.receipt import Receipt
from rienda.core.run import Checkpoint, Day, Proposal, Run, RunRef


class Claim(Struct):
    """The worst case of one attempt: `fixed`, plus `per_token` for each token of output granted."""

    ref: RunRef
    receipt: Receipt  # what is booked if the process dies; its id names the hold
    fixed: Nano = 0
    per_token: float = 0
    want: int = 0
    least: int = 0  # fewer tokens than this buy nothing useful
    open_ended: bool = False  # the caller set no output limit
    waiting: int = 0  # calls in line for the same money, this one included
    counted: bool = True  # the first attempt of its call
    step: bool = False
    uses_tools: bool = False
    exiting: Stop | None = None  # this is the closing answer, which may use the reserve
    persons_turn: int = 0  # a digest of the turn, so that a resent request counts once
    waited_for_reply: bool = False


class Grant(Struct):
    amount: Nano
    tokens: int
    chain: list[str]  # the keys of the run and its ancestors
    signal: int
    last_money: Stop | None = None  # the limit was lowered to all that is left
    deadline: float | None = None  # Unix seconds
    tool_calls_left: int | None = None
    tool_call_id: str = ""  # the proposal that this tool call fulfils


class Busy(Struct):
    """The call fits once others have settled."""

    account: str


class Settlement(Struct):
    ref: RunRef
    receipt: Receipt
    held: bool = True  # false for a refusal, or a tool call that we only saw
    proposals: Sequence[Proposal] = ()
    stop: Stop | None = None
    anchors: Sequence[int] = ()
    checkpoint: Checkpoint | None = None
    results: Sequence[tuple[str, bool]] = ()  # (tool-call id, failed) of each result that the request brought
    observed: Stop | None = None  # what a guard would have stopped it for, outside observe mode
    content: Mapping[str, Any] | None = None  # shown to listeners, and never stored by the ledger


class Settled(Struct):
    run: Run
    day: Day
    receipts: list[Receipt]  # the attempt's own comes last
    allowed_calls: int = 0
    stop: Stop | None = None  # set if no proposed call may go ahead


class Ledger(Protocol):
    async def hold(self, claim: Claim) -> Grant | Busy | Stop:
        """Set the worst case aside, durably, in the run, its ancestors and the key's day."""

    async def settle(self, settlement: Settlement) -> Settled | None:
        """Release the hold, book the real cost and write the receipt. None if that hold is not open."""

    async def recover(self) -> None:
        """Book the holds of processes that have died."""

    async def open(self, ref: RunRef) -> Run:
        """Start a run's clock, and fix its own limits, ahead of its first call."""

    async def run(self, key: str) -> Run | None: ...

    async def recent(self, key: str) -> Run | None:
        """`run`, for the start of a turn. Its money and counts may lag, and it may lack another replica's stop."""

    async def checkpoint(self, anchors: Sequence[int], owner: str = "") -> tuple[int, Checkpoint] | None:
        """The first of these anchors that is known: its position, and what was saved under it."""

    async def signal(self) -> int:
        """A number that changes whenever an operator stops or resumes something."""

    async def halted(self, chain: Sequence[str]) -> Stop | None:
        """The operator's stop that covers these runs, if any."""
