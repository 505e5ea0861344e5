"""Follows the receipts that any process writes, and keeps the rollups up to date."""

import asyncio
from time import monotonic

from rienda.core.receipt import Receipt
from rienda.core.run import run_key
from rienda.services import Services
from rienda.store.rollups import Batch, Rollups
from rienda.telemetry.tally import add_stop, tally

BATCH = 200  # about a millisecond of the loop's time
REST_S = 0.002
FOLLOW_EVERY_S = 1


class Follower:
    def __init__(self, services: Services) -> None:
        self._services, self.rollups = services, Rollups(services.database)
        self._one_at_a_time = asyncio.Lock()
        self._shared = None
        if services.policy.stores.receipts:
            from rienda.telemetry.shared_follower import SharedFollower

            self._shared = SharedFollower(services, self._add_stops)

    def start(self) -> None:
        self._services.every(FOLLOW_EVERY_S, self.catch_up_here)
        if self._shared:
            self._services.every(FOLLOW_EVERY_S, self._shared.follow)

    async def catch_up(self, patience_s: float | None = None, batch_size: int = BATCH) -> bool:
        """Whether the rollups now cover every receipt. Calls are served between batches."""
        is_current = await self.catch_up_here(patience_s, batch_size)
        return (not self._shared or await self._shared.catch_up(patience_s)) and is_current

    async def catch_up_here(self, patience_s: float | None = None, batch_size: int = BATCH) -> bool:
        """With this data folder's receipts, which are all that the counters of /metrics need."""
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
            batch = tally(receipts := [receipt for _, receipt in page])
            await self._add_stops(batch, receipts)
            await self.rollups.add(batch, cursor, page[-1][0], counters_only=bool(self._shared))
            return len(page) == size

    async def _add_stops(self, batch: Batch, receipts: list[Receipt]) -> None:
        observing = self._services.policy.mode == "observe"
        suspects = {
            (run_key(each.key, each.run_id), each.stop): each
            for each in receipts
            if each.stop or observing or "loop" in each.details
        }
        for (key, _), receipt in suspects.items():
            add_stop(batch, receipt, await self._services.ledger.run(key))
