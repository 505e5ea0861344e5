"""Follows every replica's receipts through ClickHouse, and keeps the figures of pages and reports up to date."""

import asyncio
from collections.abc import Awaitable, Callable

from rienda.core.errors import Refusal
from rienda.core.receipt import Receipt
from rienda.services import Services
from rienda.store.clickhouse.arrivals import Cursor
from rienda.store.clickhouse.receipts import ClickHouseReceipts
from rienda.store.rollups import DAY, Batch, Rollups, floor_to
from rienda.telemetry.tally import tally

BATCH = 2000
MIN_PATIENCE_S = 0.5  # even to learn that nothing is new takes a round trip

AddStops = Callable[[Batch, list[Receipt]], Awaitable[None]]


class SharedFollower:
    def __init__(self, services: Services, add_stops: AddStops) -> None:
        assert isinstance(services.receipts, ClickHouseReceipts)
        self._services, self._receipts, self._add_stops = services, services.receipts, add_stops
        self._rollups = Rollups(services.database)
        self._round: asyncio.Task[Refusal | None] | None = None

    async def catch_up(self, patience_s: float | None) -> bool:
        """Whoever would wait without end is told of an outage instead."""
        if patience_s is None:
            if outage := await self.follow(ship_first=True):
                raise outage
            return True
        try:
            return not await asyncio.wait_for(self.follow(ship_first=True), max(patience_s, MIN_PATIENCE_S))
        except TimeoutError:
            return False

    async def follow(self, ship_first: bool = False) -> Refusal | None:
        """One round at a time, which outlasts the patience of whoever asked. One that is under way began too early."""
        if self._round:
            await asyncio.wait([self._round])
        if not self._round or self._round.done():
            self._round = self._services.spawn(self._add_all(ship_first))
        return await asyncio.shield(self._round)

    async def _add_all(self, ship_first: bool) -> Refusal | None:
        arrivals, rollups, now = self._receipts.arrivals, self._rollups, self._services.now()
        oldest_kept = now - self._receipts.kept_s
        try:
            if ship_first:
                await self._receipts.ship()
            heads = await arrivals.heads()
            if Cursor.decode(stored := await rollups.shared_cursor()).table != heads.table:
                # What was counted before is counted again from this table, on the days that it can have whole.
                since = floor_to(oldest_kept, DAY) + DAY
                since = since if await rollups.over_time(DAY, 0, since) else 0
                await rollups.start_over(since, stored, Cursor(heads.table, since).encode())
            while (cursor := Cursor.decode(stored := await rollups.shared_cursor())).table == heads.table:
                if not (page := await arrivals.after(cursor, heads, BATCH, now)):
                    break
                receipts = await asyncio.to_thread(page.receipts)
                batch = await asyncio.to_thread(tally, receipts)
                await self._add_stops(batch, receipts)
                await rollups.add_shared(batch, stored, page.cursor.tidied(heads, oldest_kept).encode())
        except Refusal as outage:  # the shipper logs it
            return outage
        return None
