"""The one way to the ledger: waits in line for money, settles, and tells the listeners."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from msgspec import Struct

from rienda.core.call import Answer, ModelCall
from rienda.core.errors import Refusal, Stop, Stopped
from rienda.core.ledger import Busy, Claim, Grant, Ledger, Settled, Settlement
from rienda.core.run import RunRef

MAX_WAIT_S = 30
POLL_S = 0.05  # other processes settle without telling us

log = logging.getLogger("rienda")


class Booked(Struct):
    """What listeners are told after each attempt or refusal. `call` and `answer` are a model call's."""

    ref: RunRef
    settled: Settled
    call: ModelCall | None
    answer: Answer | None
    content: Mapping[str, Any] | None  # of a tool call or a search, unmasked


class _Line:
    def __init__(self) -> None:
        self.turn = asyncio.Lock()  # first come, first served
        self.moved = asyncio.Event()
        self.length = 0


class Cashier:
    def __init__(self, ledger: Ledger) -> None:
        self.listeners: list[Callable[[Booked], None]] = []
        self._ledger = ledger
        self._lines: dict[str, _Line] = {}

    async def hold(self, claim: Claim) -> Grant:
        """Raises `Stopped` if the claim can never be met. The caller must settle what it is granted."""
        try:
            verdict = self._line_ahead(claim) or await self._ledger.hold(claim)
            if isinstance(verdict, Busy):
                verdict = await self._wait(claim, verdict.account)
        except (asyncio.CancelledError, TimeoutError) as interruption:
            # The hold may have been written just as we were interrupted.
            claim.receipt.status, claim.receipt.error = "error", "cancelled"
            await self.settle(Settlement(claim.ref, claim.receipt))
            if isinstance(interruption, asyncio.CancelledError):
                raise
            message = f"Other calls have held this budget's money for {MAX_WAIT_S} s. Try again."
            raise Refusal(429, "rienda_budget_busy", message, {"retry-after": "1"}) from None
        if isinstance(verdict, Stop):
            raise Stopped(verdict)
        return verdict

    def _line_ahead(self, claim: Claim) -> Busy | None:
        if self._lines and (claim.fixed or claim.per_token):
            for account in (claim.ref.key, claim.ref.owner):
                if account in self._lines:
                    return Busy(account)
        return None

    async def _wait(self, claim: Claim, account: str) -> Grant | Stop:
        line = self._lines.setdefault(account, _Line())
        line.length += 1
        try:
            async with asyncio.timeout(MAX_WAIT_S), line.turn:
                while True:
                    line.moved.clear()
                    claim.waiting = line.length
                    verdict = await self._ledger.hold(claim)
                    if not isinstance(verdict, Busy):
                        return verdict
                    with suppress(TimeoutError):
                        async with asyncio.timeout(POLL_S):
                            await line.moved.wait()
        finally:
            line.length -= 1
            if not line.length:
                del self._lines[account]

    async def settle(
        self, settlement: Settlement, call: ModelCall | None = None, answer: Answer | None = None
    ) -> Settled | None:
        settled = await self._ledger.settle(settlement)
        for line in self._lines.values():
            line.moved.set()
        if settled and self.listeners:
            self.tell(Booked(settlement.ref, settled, call, answer, settlement.content))
        return settled

    def tell(self, booked: Booked) -> None:
        for listener in self.listeners:
            try:
                listener(booked)
            except Exception:  # telemetry fails open
                log.exception("A receipt listener failed")
