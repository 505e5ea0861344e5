"""Outcomes that were learnt late. Each waits in the data folder until ClickHouse has the receipt that it changes."""

from collections.abc import Callable, Iterable
from sqlite3 import Connection
from typing import Any

import msgspec
from msgspec.structs import asdict

from rienda.core.receipt import Receipt
from rienda.store.clickhouse.table import RUNS_AT_ONCE, Table
from rienda.store.database import Database

Patch = dict[str, Any]  # the fields that changed; of `details`, the entries


def patch_of(receipt: Receipt, change: Callable[[Receipt], None]) -> Patch:
    before = asdict(receipt) | {"details": dict(receipt.details)}
    change(receipt)
    patch = {field: value for field, value in asdict(receipt).items() if value != before[field]}
    return patch | {
        "details": {name: new for name, new in receipt.details.items() if before["details"].get(name) != new}
    }


def _apply(patch: Patch, receipt: Receipt) -> None:
    for field, value in patch.items():
        setattr(receipt, field, receipt.details | value if field == "details" else value)


class Amendments:
    def __init__(self, database: Database, table: Table) -> None:
        self._database, self._table = database, table

    @staticmethod
    def add(connection: Connection, at: float, receipt: Receipt, patch: Patch) -> None:
        row = at, receipt.run_id, receipt.id, msgspec.json.encode(patch).decode()
        connection.execute("insert into amendments values (null, ?, ?, ?, ?)", row)

    def are_waiting(self) -> bool:
        return bool(self._database.read("select 1 from amendments limit 1"))

    def apply_to(self, receipts: Iterable[Receipt]) -> None:
        """So that this replica reads its own amendments at once."""
        if self.are_waiting():
            sql = "select patch from amendments where receipt = ? order by seq"
            for receipt in receipts:
                for (patch,) in self._database.read(sql, (receipt.id,)):
                    _apply(msgspec.json.decode(patch), receipt)

    async def ship(self, too_old: float) -> None:
        sql, cursor = "select seq, at, run_id, receipt from amendments where seq > ? order by seq limit ?", 0
        while waiting := self._database.read(sql, (cursor, RUNS_AT_ONCE)):
            cursor, (_, _, run_ids, ids) = waiting[-1][0], zip(*waiting, strict=True)
            rows = await self._table.named(set(run_ids), set(ids))
            receipts = {row.id: row.receipt() for row in rows}
            self.apply_to(receipts.values())
            if rows:
                bodies = [msgspec.json.encode(receipts[row.id]).decode() for row in rows]
                amended = zip(rows, bodies, strict=True)
                await self._table.add([row._replace(version=row.version + 1, body=body) for row, body in amended])
            await self._forget([seq for seq, at, _, id in waiting if id in receipts or at < too_old])

    async def _forget(self, seqs: list[int]) -> None:
        if seqs:
            sql = "delete from amendments where seq = ?"
            await self._database.write(lambda connection: connection.executemany(sql, zip(seqs)))
