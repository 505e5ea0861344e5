"""One call's claim on a side effect, which no other call anywhere may have at the same time."""

import asyncio
import logging
from contextlib import suppress

from rienda.core.errors import Refusal, Stopped
from rienda.core.receipt import Receipt
from rienda.store.unknowns import StillRunning, Unknown
from rienda.tools.call import ToolCall
from rienda.tools.desk import Desk
from rienda.tools.standing import standing

KEPT_ARGUMENT_BYTES = 2048
FIRST_POLL_S, MAX_POLL_S = 0.0005, 0.02

log = logging.getLogger("rienda")


class SideEffect:
    def __init__(self, desk: Desk, call: ToolCall, first: Receipt) -> None:
        self._desk, self._call = desk, call
        self.earlier: Unknown | None = None  # what a like call left unknown
        self.doubts: list[tuple[str, str]] = []  # (run, receipt) of each of our attempts that may have acted
        ref, serial = call.ref, first.id.removeprefix("rcpt")
        self.record = Unknown(
            f"unkn{serial}",
            desk.effect(call, first.input_hash),
            ref.id,
            ref.owner,
            ref.user,
            call.name,
            call.arguments[:KEPT_ARGUMENT_BYTES].decode(errors="ignore"),
            first.at,
            f"idem{serial}",
            [(ref.id, first.id)],  # if the process dies, this attempt is in doubt
        )

    @property
    def all_doubts(self) -> list[tuple[str, str]]:
        return [*self.earlier.receipts, *self.doubts] if self.earlier else self.doubts

    async def take(self) -> None:
        """It waits for a twin in flight, which may yet end as unknown."""
        services, pause = self._desk.services, FIRST_POLL_S
        give_up = services.now() + self._call.contract.timeout_s
        while True:
            with suppress(StillRunning):
                self.earlier = await self._desk.unknowns.begin(self.record)
                return
            if stop := (await standing(services, self._call.ref)).stop:
                raise Stopped(stop)
            if services.now() >= give_up:
                raise StillRunning
            await asyncio.sleep(pause := min(2 * pause, MAX_POLL_S))

    def keep_for_repeat(self, result: tuple[object]) -> None:
        """It happened, but its caller has not heard so. `end` writes that down."""
        self._desk.late_values.put(self.record.idempotency_key, result)
        self.record.happened, self.doubts = True, []

    async def end(self, succeeded: bool) -> None:
        self.record.receipts = self.doubts
        try:
            await self._desk.unknowns.end(self.record, succeeded)
        except Refusal as refusal:
            log.error("A side effect stays blocked, since its end could not be written: %s", refusal)
