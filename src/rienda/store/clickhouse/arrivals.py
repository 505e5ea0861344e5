"""The order in which receipts reached ClickHouse, so that a follower sees each exactly once.

No clock can give that order, since a batch may land at any time. But a spool ships its receipts in sequence, so
ClickHouse always has an unbroken run of them, and a follower needs only one number for each spool.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from rienda.core.receipt import Receipt
from rienda.store.clickhouse.link import Link
from rienda.store.clickhouse.table import Row, Table, microseconds

SPOOLS_AT_ONCE = 20

_TABLE = "$db.rienda_arrivals"


class Mark(msgspec.Struct, frozen=True, array_like=True):
    seq: int = 0
    at: float = 0  # when it was reached


class Heads(NamedTuple):
    table: str  # its UUID, which changes if it is made anew
    last: dict[str, int]  # by spool


class Cursor(msgspec.Struct, frozen=True):
    table: str | None = None
    since: int = 0  # receipts from before this time are passed over
    marks: dict[str, Mark] = {}  # by spool

    @staticmethod
    def decode(text: str) -> "Cursor":
        return msgspec.json.decode(text or "{}", type=Cursor)

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    def reached(self, spool: str) -> int:
        return self.marks.get(spool, Mark()).seq

    def tidied(self, heads: Heads, oldest_kept: float) -> "Cursor":
        """Without the spools whose receipts have all expired."""
        marks = {spool: mark for spool, mark in self.marks.items() if spool in heads.last or mark.at > oldest_kept}
        return replace(self, marks=marks)


class Page(NamedTuple):
    rows: list[Row]
    cursor: Cursor  # from which to go on

    def receipts(self) -> list[Receipt]:
        return [row.receipt() for row in self.rows]


class Arrivals:
    def __init__(self, link: Link, table: Table) -> None:
        self._link, self._table = link, table

    async def add(self, spool: str, rows: Sequence[Row], expires: int) -> None:
        """The receipts go first, so that whoever sees an arrival can read its receipt."""
        await self._table.add(rows)
        arrivals = [(spool, row.seq, row.at_us, row.id, expires) for row in rows]
        await self._link.insert("rienda_arrivals", "spool, seq, at_us, id, expires", arrivals)

    async def heads(self) -> Heads:
        last = await self._link.select(f"select spool, max(seq) from {_TABLE} group by spool")
        sql = """select toString(uuid) from system.tables
            where database in {db:Array(String)} and name = 'rienda_arrivals'"""
        table = await self._link.select(sql, db=[self._link.database])
        return Heads(table[0][0] if table else "", {row[0]: row[1] for row in last})

    async def after(self, cursor: Cursor, heads: Heads, limit: int, now: float) -> Page | None:
        """Some of the receipts that are new since `cursor`. None once it has reached `heads`."""
        reached = cursor.reached
        if not (spools := [spool for spool, seq in heads.last.items() if seq > reached(spool)][:SPOOLS_AT_ONCE]):
            return None
        unread = {
            spool: f"spool = {{spools:Array(String)}}[{number}] and seq > {reached(spool):d}"
            for number, spool in enumerate(spools, 1)
        }
        share = f"order by seq limit {limit // len(spools) or 1:d}"
        pages = [f"(select spool, seq, id from {_TABLE} where {where} {share})" for where in unread.values()]
        if not (arrived := await self._link.select(" union all ".join(pages), spools=spools)):
            return None
        moved = {spool: Mark(seq, now) for spool, seq, _ in sorted(arrived)}
        within = " or ".join(f"{unread[spool]} and seq <= {mark.seq:d}" for spool, mark in moved.items())
        then = f"at_us in (select at_us from {_TABLE} where {within}) and at_us >= {microseconds(cursor.since):d}"
        # Two spools may ship one receipt. It has been seen if either copy is behind its spool's mark.
        copies = await self._link.select(f"select spool, seq, id from {_TABLE} where {then}", spools=spools)
        new = {id for _, _, id in arrived} - {id for spool, seq, id in copies if seq <= reached(spool)}
        rows = [row for row in await self._table.select(then, spools=spools) if row.id in new]
        return Page(rows, replace(cursor, marks=cursor.marks | moved))
