"""One tool call's dealings with the stores: its holds, its receipts, and its claim on a side effect."""

import logging
from contextlib import suppress
from functools import partial

from msgspec import structs

from rienda.core import limits
from rienda.core.cashier import Booked
from rienda.core.errors import Reason, Refusal, Stop, Stopped
from rienda.core.hashing import new_id
from rienda.core.ledger import Claim, Grant, Settlement
from rienda.core.receipt import Receipt, Status
from rienda.tools.call import Running, ToolCall
from rienda.tools.desk import Desk
from rienda.tools.effect import SideEffect
from rienda.tools.late import book_late_result
from rienda.tools.outcome import Outcome
from rienda.tools.standing import standing

log = logging.getLogger("rienda")


class CallBooks:
    """The async methods run on the engine's loop, and the others in the caller's thread."""

    def __init__(self, desk: Desk, call: ToolCall) -> None:
        self._desk, self._call, self._services = desk, call, desk.services
        self._input_hash = desk.input_hash(call.name, call.arguments)
        self._own_id = new_id("call")  # unique, which a model's id need not be
        self.id = call.id or self._own_id
        self.attempts = 0
        self.receipt = self._new_receipt()
        self._held = False
        self._tab_grant: Grant | None = None
        self._is_closed = False
        self._late: list[tuple[Receipt, Running]] = []
        self.effect = SideEffect(desk, call, self.receipt) if call.contract.side_effects else None

    @property
    def was_proposed(self) -> bool:
        return self.id != self._own_id

    @property
    def idempotency_key(self) -> str:
        return self.effect.record.idempotency_key if self.effect else self.id

    def _new_receipt(self) -> Receipt:
        call, ref = self._call, self._call.ref
        return Receipt(
            f"rcpt{self._own_id[4:]}" if not self.attempts else new_id("rcpt"),
            self._services.now(),
            ref.id,
            "tool",
            "unknown",
            self._own_id,
            self.attempts + 1,
            ref.owner,
            ref.department,
            ref.user,
            tool=call.name,
            tool_call_id=self.id,
            input_hash=self._input_hash,
        )

    def _content(self, result: object) -> dict[str, object] | None:
        if not self._services.cashier.listeners:
            return None
        call, text = self._call, self._call.recorded(result)
        return {"arguments": call.arguments.decode(), "result": text, "traceparent": call.traceparent}

    def _claim(self) -> Claim:
        call = self._call
        return Claim(call.ref, self.receipt, call.contract.cost, counted=not self.attempts, uses_tools=True)

    def hold_on_tab(self) -> Grant | None:
        """Counts the call, takes its effect and grants its first attempt, all at once, if nothing stands in the way."""
        tab, unknowns, record = self._desk.tab, self._desk.unknowns, self.effect and self.effect.record
        if not tab or (record and not unknowns.reserve(record)):
            return None
        self._held = True
        grant = tab.hold(self._claim(), record.effect, unknowns.seal(record)) if record else tab.hold(self._claim())
        self._held, self._tab_grant = bool(grant), grant
        self.id = self.receipt.tool_call_id = (grant and grant.tool_call_id) or self.id
        return grant

    def succeed_on_tab(self, value: object) -> bool:
        """Whether it could, with no wait in which the caller might be cancelled. Then the books are closed."""
        desk, record, grant = self._desk, self.effect and self.effect.record, self._tab_grant
        if not (grant and desk.tab):
            return False
        settlement = self._settlement("ok", value)
        if not (settled := desk.tab.succeed(settlement, record.effect if record else "")):
            return False
        self.attempts, self._held, self._is_closed = 1, False, True
        if record:
            desk.unknowns.release(record)
        if settlement.content:
            settled.run, settled.day = structs.replace(settled.run), structs.replace(settled.day)  # as they stand now
            booked = Booked(settlement.ref, settled, None, None, settlement.content)
            desk.loop.call_soon_threadsafe(self._services.cashier.tell, booked)
        return True

    def _settlement(self, status: Status, result: object) -> Settlement:
        self._stamp(status)
        self.receipt.cost = self._call.contract.cost
        return Settlement(self._call.ref, self.receipt, content=self._content(result))

    def _stamp(self, status: Status) -> None:
        receipt = self.receipt
        receipt.status, receipt.duration_ms = status, round((self._services.now() - receipt.at) * 1000, 1)

    async def hold(self) -> Grant:
        self.receipt.at, self._held = self._services.now(), True
        try:
            grant = await self._services.cashier.hold(self._claim())
        except Refusal:
            self._held = False
            raise
        self.id = grant.tool_call_id or self.id
        return grant

    async def deadline(self) -> float | None:
        """For a status check, which is no attempt, and so holds nothing."""
        chain, stop = await standing(self._services, self._call.ref)
        if stop:
            raise Stopped(stop)
        return None if self._call.ref.observe else limits.deadline(chain, False)

    async def settle(self, status: Status, result: object) -> None:
        settlement = self._settlement(status, result)
        self.attempts += 1
        self._tab_grant, self._held, self.receipt = None, False, self._new_receipt()
        try:
            await self._services.cashier.settle(settlement)
        except Refusal as refusal:  # the tool has run, and its caller must hear of it; the stores will try again
            log.error("A tool's receipt is not written yet: %s", refusal)

    async def not_run(self, outcome: Outcome[object], code: str, stop: Stop | None = None) -> None:
        """The receipt of a call that was answered without an attempt."""
        ref, receipt = self._call.ref, self.receipt
        self._stamp(outcome.status)
        receipt.error, receipt.details["ran"] = code, False
        if stop and stop.reason is Reason.DENIED:  # the agent is told, and may go on without that call
            stop = None
        if (deadline := limits.deadline((await standing(self._services, ref)).chain, False)) is not None:
            receipt.deadline_remaining_ms = max(round((deadline - self._services.now()) * 1000), 0)
        settlement = Settlement(ref, receipt, held=False, stop=stop, content=self._content(outcome.text))
        await self._services.cashier.settle(settlement)
        outcome.tool_call_id = self.id = receipt.tool_call_id or self.id

    async def confirm(self, happened: bool) -> None:
        """What the status check has said, on the receipt of the last attempt in doubt."""
        if self.effect and (doubts := self.effect.all_doubts):
            await self._services.receipts.amend(*doubts[-1], partial(_checked, happened))

    def close_as_heard(self) -> None:
        """After a success. Were the caller to wait for this, it could be cancelled with its effect already free."""
        if not self._is_closed:
            self._desk.afterwards(self._end(succeeded=True))

    async def close(self, unheard: tuple[object] | None = None) -> None:
        """Also after an interruption, at any point. An `unheard` result is kept to answer the repeat."""
        if self._held and unheard:
            await self.settle("ok", *unheard)
        elif self._held:  # no attempt was begun
            self.receipt.error = "cancelled"
            await self.settle("error", "")
        if self.effect and unheard:
            self.effect.keep_for_repeat(unheard)
        await self._end(succeeded=False)

    async def _end(self, succeeded: bool) -> None:
        if self.effect:
            await self.effect.end(succeeded)
        self._is_closed = True
        while self._late:
            await book_late_result(self._desk, self.effect, *self._late.pop())

    def tell_late(self, receipt: Receipt, running: Running) -> None:
        """From any thread, and perhaps after the engine has closed."""

        def on_loop() -> None:
            if self._is_closed:
                self._services.spawn(book_late_result(self._desk, self.effect, receipt, running))
            else:  # its doubt is not written yet
                self._late.append((receipt, running))

        with suppress(RuntimeError):
            self._desk.loop.call_soon_threadsafe(on_loop)


def _checked(happened: bool, receipt: Receipt) -> None:
    receipt.details["status_check"] = "happened" if happened else "did_not"
    receipt.status = "ok" if happened else receipt.status
