"""Receipts on SQLite. The ledger writes each in the transaction that books its cost."""

import heapq
from collections.abc import AsyncIterator, Callable, Sequence
from sqlite3 import Connection
from typing import TYPE_CHECKING

import msgspec

from rienda.core.receipt import Receipt
from rienda.core.run import Run
from rienda.policy import Policy
from rienda.store.books import receipt_row
from rienda.store.database import Database
from rienda.store.entries import INSERT_RECEIPT

if TYPE_CHECKING:
    from rienda.services import Services

PAGE = 2000
NEWEST = 2**62

decode_receipt = msgspec.json.Decoder(Receipt).decode
_encode = msgspec.json.Encoder().encode


def insert_receipt(connection: Connection, receipt: Receipt) -> None:
    connection.execute(INSERT_RECEIPT, receipt_row(receipt))


def amend_receipt(connection: Connection, run_id: str, receipt_id: str, change: Callable[[Receipt], None]) -> bool:
    sql = "select seq, body from receipts where run_id = ? and json_extract(body, '$.id') = ?"
    found = connection.execute(sql, (run_id, receipt_id)).fetchall()
    for seq, body in found:
        change(receipt := decode_receipt(body))
        connection.execute("update receipts set body = ? where seq = ?", (_encode(receipt).decode(), seq))
    return bool(found)


class Receipts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def start(self) -> None:
        """A store that ships its receipts elsewhere begins to."""

    async def of(self, runs: Sequence[Run]) -> list[Receipt]:
        """In the order in which the attempts began."""

        def work(connection: Connection) -> list[Receipt]:
            sql = "select body from receipts where run_id = ? and owner = ? order by seq"
            found = [decode_receipt(body) for run in runs for (body,) in connection.execute(sql, (run.id, run.owner))]
            return sorted(found, key=lambda receipt: receipt.at)

        return await self._database.query(work)

    async def page(self, runs: Sequence[Run], limit: int, cursor: int = NEWEST) -> list[tuple[int, Receipt]]:
        """(cursor, receipt) of the last ones of these runs, at or before `cursor`, newest first."""

        def work(connection: Connection) -> list[tuple[int, Receipt]]:
            sql = "select seq, body from receipts where run_id = ? and owner = ? and seq <= ? order by seq desc limit ?"
            rows = (row for run in runs for row in connection.execute(sql, (run.id, run.owner, cursor, limit)))
            return [(seq, decode_receipt(body)) for seq, body in heapq.nlargest(limit, rows)]

        return await self._database.query(work)

    async def latest(self, limit: int) -> list[Receipt]:
        rows = await self._database.read_ledger("select body from receipts order by seq desc limit ?", (limit,))
        return [decode_receipt(body) for (body,) in reversed(rows)]

    async def after(self, cursor: int, limit: int = PAGE) -> list[tuple[int, Receipt]]:
        """(cursor, receipt) of this data folder's own, in the order of writing. Start from 0."""
        rows = await self._database.read_ledger(
            "select seq, body from receipts where seq > ? order by seq limit ?", (cursor, limit)
        )
        return [(seq, decode_receipt(body)) for seq, body in rows]

    async def every(self) -> AsyncIterator[Receipt]:
        cursor = 0
        while page := await self.after(cursor):
            cursor = page[-1][0]
            for _, receipt in page:
                yield receipt

    async def amend(self, run_id: str, receipt_id: str, change: Callable[[Receipt], None]) -> None:
        """For an outcome that is learnt late. Money is the ledger's, and never changes here."""
        await self._database.write(lambda connection: amend_receipt(connection, run_id, receipt_id, change))


def make(services: "Services") -> Receipts:
    if not services.policy.stores.receipts:
        return Receipts(services.database)
    from rienda.store.clickhouse.receipts import ClickHouseReceipts

    return ClickHouseReceipts(services)


def check(policy: Policy) -> list[str]:
    if not policy.stores.receipts:
        return []
    from rienda.store.clickhouse import receipts

    return receipts.check(policy)
