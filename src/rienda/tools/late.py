"""The result of an attempt that nobody was waiting for any more."""

import logging

from rienda.core.errors import Refusal
from rienda.core.receipt import Receipt
from rienda.tools.call import Running
from rienda.tools.desk import Desk
from rienda.tools.effect import SideEffect
from rienda.tools.failures import classify

log = logging.getLogger("rienda")


async def book_late_result(desk: Desk, effect: SideEffect | None, receipt: Receipt, running: Running) -> None:
    """It goes on the attempt's receipt, and ends the doubt if it shows whether the side effect happened."""
    if desk.is_closed:
        return
    now = desk.services.now()
    failure = running.error and classify(running.error, now)
    settled = None if failure and failure.may_have_acted else effect

    def amend(stored: Receipt) -> None:
        stored.details |= {"late": failure.code if failure else "ok", "late_ms": round((now - stored.at) * 1000, 1)}
        if settled:
            stored.status, stored.error = ("error", failure.code) if failure else ("ok", None)

    try:
        if settled:
            desk.late_values.put(settled.record.idempotency_key, (running.value,))
            await desk.unknowns.learn(settled.record.effect, receipt, happened=not failure)
        await desk.services.receipts.amend(receipt.run_id, receipt.id, amend)
    except Refusal as refusal:
        log.error("A late result could not be written, so its call stays in doubt: %s", refusal)
