"""The order in which receipts reached ClickHouse, so that a follower sees each exactly once.

No clock can give that order, since a batch may land at any time. But a spool ships its receipts in sequence, so
ClickHouse always has an unbroken run of them, and a follower needs only one number for each spool.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from rienda.store.clickhouse.link import Link
from rienda.store.clickhouse.table import Row, Table

SPOOLS_AT_ONCE = 20


class Mark(msgspec.Struct, frozen=True, array_like=True):
    seq: int = 0
    at: float = 0  # when it was reached


Marks = dict[str, Mark]  # by spool


class Heads(NamedTuple):
    table: str  # its UUID, which changes if it is made anew
    last: dict[str, int]  # by spool


class Arrivals:
    def __init__(self, link: Link, table: Table) -> None:
        self._link, self._table = link, table

    async def add(self, spool: str, rows: Sequence[Row], expires: int) -> None:
        """The receipts go first, so that whoever sees an arrival can read its receipt."""
        await self._table.add(rows)
        arrivals = [(spool, row.seq, row.at_us, row.id, expires) for row in rows]
        await self._link.insert("rienda_arrivals", "spool, seq, at_us, id, expires", arrivals)

    async def heads(self) -> Heads:
        last = await self._link.select("select spool, max(seq) from $db.rienda_arrivals group by spool")
        sql = """select toString(uuid) from system.tables
            where database in {db:Array(String)} and name = 'rienda_arrivals'"""
        table = await self._link.select(sql, db=[self._link.database])
        return Heads(table[0][0] if table else "", {row[0]: row[1] for row in last})

    async def after(self, marks: Marks, heads: Heads, limit: int, now: float) -> tuple[list[Row], Marks]:
        """Some of the receipts that are new since `marks`, and the marks from which to go on."""

        def reached(spool: str) -> int:
            return marks.get(spool, Mark()).seq

        if not (spools := [spool for spool, seq in heads.last.items() if seq > reached(spool)][:SPOOLS_AT_ONCE]):
            return [], marks
        pages = [
            f"(select spool, seq, at_us, id from $db.rienda_arrivals where spool = {{spools:Array(String)}}[{number}]"
            f" and seq > {reached(spool):d} order by seq limit {limit // len(spools) or 1:d})"
            for number, spool in enumerate(spools, 1)
        ]
        if not (arrived := await self._link.select(" union all ".join(pages), spools=spools)):
            return [], marks
        times = {at_us for _, _, at_us, _ in arrived}
        sql = "select spool, seq, id from $db.rienda_arrivals where at_us in {times:Array(Int64)}"
        # Two spools may ship one receipt. It has been seen if either copy is behind its spool's mark.
        seen = {id for spool, seq, id in await self._link.select(sql, times=times) if seq <= reached(spool)}
        new = {id for *_, id in arrived} - seen
        moved = {spool: Mark(seq, now) for spool, seq, *_ in sorted(arrived)}
        return [row for row in await self._table.begun_at(times) if row.id in new], marks | moved
