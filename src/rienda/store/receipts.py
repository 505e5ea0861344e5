"""Receipts on SQLite. The ledger writes each in the transaction that books its cost."""

from collections.abc import AsyncIterator, Callable, Sequence
from sqlite3 import Connection

import msgspec

from rienda.core.receipt import Receipt
from rienda.core.run import Run
from rienda.store.database import Database

PAGE = 2000

decode_receipt = msgspec.json.Decoder(Receipt).decode
_encode = msgspec.json.Encoder().encode


def insert_receipt(connection: Connection, receipt: Receipt) -> None:
    row = receipt.at, receipt.run_id, receipt.key, _encode(receipt).decode()
    connection.execute("insert into receipts values (null, ?, ?, ?, ?)", row)


class Receipts:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def of(self, runs: Sequence[Run]) -> list[Receipt]:
        """In the order in which the attempts began."""

        def work(connection: Connection) -> list[Receipt]:
            sql = "select body from receipts where run_id = ? and owner = ? order by seq"
            found = [decode_receipt(body) for run in runs for (body,) in connection.execute(sql, (run.id, run.owner))]
            return sorted(found, key=lambda receipt: receipt.at)

        return await self._database.query(work)

    async def latest(self, limit: int) -> list[Receipt]:
        rows = self._database.read("select body from receipts order by seq desc limit ?", (limit,))
        return [decode_receipt(body) for (body,) in reversed(rows)]

    async def after(self, cursor: int, limit: int = PAGE) -> list[tuple[int, Receipt]]:
        """(cursor, receipt) in the order of writing, for whoever follows them all. Start from 0."""
        rows = self._database.read("select seq, body from receipts where seq > ? order by seq limit ?", (cursor, limit))
        return [(seq, decode_receipt(body)) for seq, body in rows]

    async def every(self) -> AsyncIterator[Receipt]:
        cursor = 0
        while page := await self.after(cursor):
            cursor = page[-1][0]
            for _, receipt in page:
                yield receipt

    async def amend(self, run_id: str, receipt_id: str, change: Callable[[Receipt], None]) -> None:
        """For an outcome that is learnt late. Money is the ledger's, and never changes here."""

        def work(connection: Connection) -> None:
            sql = "select seq, body from receipts where run_id = ? and json_extract(body, '$.id') = ?"
            for seq, body in connection.execute(sql, (run_id, receipt_id)).fetchall():
                change(receipt := decode_receipt(body))
                connection.execute("update receipts set body = ? where seq = ?", (_encode(receipt).decode(), seq))

        await self._database.write(work)
