"""One tool call's dealings with the stores: its holds, its receipts, and its claim on a side effect."""

import asyncio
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
from rienda.store.unknowns import StillRunning, Unknown
from rienda.tools.call import Running, ToolCall
from rienda.tools.desk import Desk
from rienda.tools.failures import classify
from rienda.tools.outcome import Outcome, as_text
from rienda.tools.standing import standing

KEPT_ARGUMENT_BYTES = 2048
FIRST_POLL_S, MAX_POLL_S = 0.0005, 0.02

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
        self.record: Unknown | None = None
        self.doubtful: list[tuple[str, str]] = []  # (run, receipt) of each attempt that may have acted
        if call.contract.side_effects:
            ref, receipt = call.ref, self.receipt
            self.record = Unknown(
                f"unkn{self._own_id[4:]}",
                desk.effect(call, self._input_hash),
                ref.id,
                ref.owner,
                ref.user,
                call.name,
                call.arguments[:KEPT_ARGUMENT_BYTES].decode(errors="ignore"),
                receipt.at,
                f"idem{self._own_id[4:]}",
                [(ref.id, receipt.id)],  # if the process dies, this attempt is in doubt
            )

    @property
    def was_proposed(self) -> bool:
        return self.id != self._own_id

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
        call = self._call
        return {"arguments": call.arguments.decode(), "result": as_text(result), "traceparent": call.traceparent}

    def _claim(self) -> Claim:
        call = self._call
        return Claim(call.ref, self.receipt, call.contract.cost, counted=not self.attempts, uses_tools=True)

    def hold_on_tab(self) -> Grant | None:
        """Counts the call, takes its effect and grants its first attempt, all at once, if nothing stands in the way."""
        tab, unknowns, record = self._desk.tab, self._desk.unknowns, self.record
        if not tab or (record and not unknowns.reserve(record)):
            return None
        self._held = True
        grant = tab.hold(self._claim(), record.effect, unknowns.seal(record)) if record else tab.hold(self._claim())
        self._held, self._tab_grant = bool(grant), grant
        self.id = self.receipt.tool_call_id = (grant and grant.tool_call_id) or self.id
        return grant

    def succeed_on_tab(self, value: object) -> bool:
        """Whether it could, with no wait in which the caller might be cancelled. Then the books are closed."""
        desk, record, grant = self._desk, self.record, self._tab_grant
        if not (grant and desk.tab):
            return False
        settlement = self._settlement("ok", value)
        if not (settled := desk.tab.succeed(settlement, grant.amount, record.effect if record else "")):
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

    async def take_effect(self) -> Unknown | None:
        """Gives what an earlier call left unknown. It waits for a twin in flight, which may yet end as unknown."""
        assert self.record
        give_up, pause = self._services.now() + self._call.contract.timeout_s, FIRST_POLL_S
        while True:
            with suppress(StillRunning):
                return await self._desk.unknowns.begin(self.record)
            if stop := (await standing(self._services, self._call.ref)).stop:
                raise Stopped(stop)
            if self._services.now() >= give_up:
                raise StillRunning
            await asyncio.sleep(pause := min(2 * pause, MAX_POLL_S))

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

    async def confirm(self, attempts: list[tuple[str, str]], happened: bool) -> None:
        """What the status check has said, on the receipt of the last attempt in doubt."""
        for run_id, receipt_id in attempts[-1:]:
            await self._services.receipts.amend(run_id, receipt_id, partial(_checked, happened))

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
        if self.record and unheard:
            self._desk.late_values.put(self.record.idempotency_key, unheard)
            self.record.happened, self.doubtful = True, []
        await self._end(succeeded=False)

    async def _end(self, succeeded: bool) -> None:
        if self.record:
            self.record.receipts = self.doubtful
            try:
                await self._desk.unknowns.end(self.record, succeeded)
            except Refusal as refusal:
                log.error("A side effect stays blocked, since its end could not be written: %s", refusal)
        self._is_closed = True
        while self._late:
            try:
                await self._learn(*self._late.pop())
            except Refusal as refusal:  # its caller must still get the outcome
                log.error("A late result could not be written, so its call stays in doubt: %s", refusal)

    def tell_late(self, receipt: Receipt, running: Running) -> None:
        """From any thread, and perhaps after the engine has closed."""

        def on_loop() -> None:
            if self._is_closed:
                self._services.spawn(self._learn(receipt, running))
            else:
                self._late.append((receipt, running))

        with suppress(RuntimeError):
            self._desk.loop.call_soon_threadsafe(on_loop)

    async def _learn(self, receipt: Receipt, running: Running) -> None:
        if self._desk.is_closed:
            return
        now = self._services.now()
        failure = running.error and classify(running.error, now)
        settles = self.record and not (failure and failure.may_have_acted)

        def amend(stored: Receipt) -> None:
            stored.details |= {"late": failure.code if failure else "ok", "late_ms": round((now - stored.at) * 1000, 1)}
            if settles:
                stored.status, stored.error = ("error", failure.code) if failure else ("ok", None)

        if self.record and settles:
            self._desk.late_values.put(self.record.idempotency_key, (running.value,))
            await self._desk.unknowns.learn(self.record.effect, receipt, happened=not failure)
        await self._services.receipts.amend(receipt.run_id, receipt.id, amend)


def _checked(happened: bool, receipt: Receipt) -> None:
    receipt.details["status_check"] = "happened" if happened else "did_not"
    receipt.status = "ok" if happened else receipt.status
