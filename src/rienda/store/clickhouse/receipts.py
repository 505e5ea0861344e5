"""Everyone's receipts: what ClickHouse has, together with what this replica has yet to ship."""

import asyncio
import heapq
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from sqlite3 import Connection
from typing import TYPE_CHECKING

from rienda.core.errors import Refusal
from rienda.core.receipt import Receipt
from rienda.core.run import Run
from rienda.policy import Policy
from rienda.store.clickhouse.amendments import Amendments, patch_of
from rienda.store.clickhouse.arrivals import Arrivals
from rienda.store.clickhouse.link import Link, Unavailable
from rienda.store.clickhouse.shipper import Shipper
from rienda.store.clickhouse.table import Row, Table, position
from rienda.store.receipts import NEWEST, PAGE, Receipts, amend_receipt
from rienda.store.retention import DAY_S

if TYPE_CHECKING:
    from rienda.services import Services

SHIP_EVERY_S = 1
CHECK_EVERY_TURNS = 60  # an idle replica too must notice that ClickHouse has lost its receipts
LAST_SHIPMENT_S = 5

log = logging.getLogger("rienda")


class ClickHouseReceipts(Receipts):
    def __init__(self, services: "Services") -> None:
        super().__init__(database := services.database)
        self._services, self._link = services, Link(services.policy)
        self._table = Table(self._link)
        self._amendments = Amendments(database, self._table)
        self.arrivals, self.kept_s = Arrivals(self._link, self._table), services.policy.retention_days * DAY_S
        self._shipper = Shipper(database, self.arrivals, self._amendments, services.now, self.kept_s)
        self._is_failing, self._turns, self._last_shipped = False, 0, self._shipper.shipped()
        services.closing.push_async_callback(self._close)

    def start(self) -> None:
        self._services.every(SHIP_EVERY_S, self._take_turn)

    async def ship(self) -> None:
        if await self._shipper.has_work():
            await self._shipper.ship()

    async def _take_turn(self) -> None:
        """ClickHouse wants few inserts, so of a folder's workers, one that sees another shipping leaves it to that."""
        shipper, self._turns = self._shipper, self._turns + 1
        try:
            is_mine = shipper.shipped() == self._last_shipped and await shipper.has_work()
            if is_mine or self._is_failing or not self._turns % CHECK_EVERY_TURNS:
                await shipper.ship()
            self._last_shipped = shipper.shipped()
        except Refusal as outage:
            if not self._is_failing:
                log.error("%s Receipts wait in the data folder meanwhile.", outage)
            self._is_failing = True
        else:
            if self._is_failing:
                log.warning("Receipts are reaching ClickHouse again.")
            self._is_failing = False

    async def _close(self) -> None:
        try:
            await asyncio.wait_for(self.ship(), LAST_SHIPMENT_S)
        except (Refusal, TimeoutError):
            log.warning("Some receipts have not reached ClickHouse. The next process on this data folder sends them.")
        finally:
            await self._link.close()

    async def _with_shared(self, own: Iterable[Receipt], shared: Awaitable[list[Row]]) -> list[Receipt]:
        """In the order in which the attempts began."""
        try:
            rows = sorted(await shared, key=lambda row: row.seq)
        except Unavailable as outage:
            log.warning("%s Only this data folder's receipts are shown.", outage)
            rows = []
        found = {receipt.id: receipt for receipt in own} | {row.id: row.receipt() for row in rows}
        self._amendments.apply_to(found.values())
        return sorted(found.values(), key=lambda receipt: receipt.at)

    async def of(self, runs: Sequence[Run]) -> list[Receipt]:
        return await self._with_shared(await super().of(runs), self._table.of([(run.owner, run.id) for run in runs]))

    async def page(self, runs: Sequence[Run], limit: int, cursor: int = NEWEST) -> list[tuple[int, Receipt]]:
        own = heapq.nlargest(limit, [each for each in await super().of(runs) if position(each) <= cursor], position)
        found = await self._with_shared(own, self._table.of([(run.owner, run.id) for run in runs], limit, cursor))
        return [(position(each), each) for each in heapq.nlargest(limit, found, position)]

    async def latest(self, limit: int) -> list[Receipt]:
        return (await self._with_shared(await super().latest(limit), self._table.latest(limit)))[-limit:]

    async def every(self) -> AsyncIterator[Receipt]:
        """An export must be whole, so this fails if ClickHouse can't be reached."""
        await self.ship()
        last = None
        while rows := await self._table.after(last, PAGE):
            last = rows[-1]
            for row in rows:
                yield row.receipt()

    async def amend(self, run_id: str, receipt_id: str, change: Callable[[Receipt], None]) -> None:
        """Another replica's receipt isn't fetched: `change` is shown an attempt in doubt, and its changes are kept."""

        def note(connection: Connection, receipt: Receipt) -> None:
            self._amendments.add(connection, self._services.now(), receipt, patch_of(receipt, change))

        def work(connection: Connection) -> None:
            if not amend_receipt(connection, run_id, receipt_id, lambda receipt: note(connection, receipt)):
                note(connection, Receipt(receipt_id, self._services.now(), run_id, "tool", "unknown", error="unknown"))

        await self._database.write(work)


def check(policy: Policy) -> list[str]:
    async def probe() -> str:
        link = Link(policy)
        try:
            await Arrivals(link, Table(link)).heads()
        except Unavailable as failure:
            policy.fail(("stores", "receipts"), f"doesn't work. {failure}")
        finally:
            await link.close()
        return f"Receipts go to the database {link.database} of ClickHouse at {link.address}."

    return [asyncio.run(probe())]
