"""Follows the receipts that any process writes, and keeps the rollups up to date."""

import asyncio
from time import monotonic

from rienda.core.run import run_key
from rienda.services import Services
from rienda.store.rollups import Rollups
from rienda.telemetry.tally import add_stop, tally

BATCH = 200  # about 2 ms of the loop's time
REST_S = 0.002


class Follower:
    def __init__(self, services: Services) -> None:
        self._services, self.rollups = services, Rollups(services.database)
        self._one_at_a_time = asyncio.Lock()

    async def catch_up(self, patience_s: float | None = None, batch_size: int = BATCH) -> bool:
        """Whether the rollups now cover every receipt. Calls are served between batches."""
        began = monotonic()
        while await self._add_next(batch_size):
            if patience_s is not None and monotonic() - began > patience_s:
                return False
            await asyncio.sleep(REST_S)
        return True

    async def _add_next(self, size: int) -> bool:
        services = self._services
        async with self._one_at_a_time:
            cursor = await self.rollups.cursor()
            if not (page := await services.receipts.after(cursor, size)):
                return False
            batch, observing = tally([receipt for _, receipt in page]), services.policy.mode == "observe"
            suspects = {
                (run_key(each.key, each.run_id), each.stop): each
                for _, each in page
                if each.stop or observing or "loop" in each.details
            }
            for (key, _), receipt in suspects.items():
                add_stop(batch, receipt, await services.ledger.run(key))
            await self.rollups.add(batch, cursor, page[-1][0])
            return len(page) == size
