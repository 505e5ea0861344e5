"""Reads and writes the table of everyone's receipts."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple
from zlib import crc32

from rienda.core.receipt import Receipt
from rienda.store.clickhouse.link import Link
from rienda.store.receipts import decode_receipt

RUNS_AT_ONCE = 100  # their names travel in the URL
LAST_DATE = 2**32 - 1
TIE_BREAKS = 1024
POSITION = f"at_us * {TIE_BREAKS} + CRC32(id) % {TIE_BREAKS}"


class Row(NamedTuple):
    at_us: int
    id: str
    run_id: str
    key: str
    seq: int  # in its spool: the order of attempts that began at the same time
    version: int
    expires: int
    body: str

    def receipt(self) -> Receipt:
        return decode_receipt(self.body)


def microseconds(at: float) -> int:
    return int(at * 1e6)


def expiry(at: float) -> int:
    return min(int(at), LAST_DATE)


def position(receipt: Receipt) -> int:
    """One number that orders receipts by time, and tells apart those of one instant. The same as `POSITION`."""
    return microseconds(receipt.at) * TIE_BREAKS + crc32(receipt.id.encode()) % TIE_BREAKS


_COLUMNS = ", ".join(Row._fields)
_SELECTED = _COLUMNS.replace("expires", "toUnixTimestamp(expires)")


class Table:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def add(self, rows: Sequence[Row]) -> None:
        await self._link.insert("rienda_receipts", _COLUMNS, rows)

    async def select(self, where: str, order: str = "", limit: int = 0, **arrays: Iterable[str | int]) -> list[Row]:
        """The newest version of each."""
        sql = f"select {_SELECTED} from $db.rienda_receipts where {where} order by {order or 'at_us, id'}, version desc"
        sql += f" limit 1 by id limit {limit:d}" if limit else " limit 1 by id"
        return [Row(*values) for values in await self._link.select(sql, **arrays)]

    async def of(self, runs: Sequence[tuple[str, str]], limit: int = 0, before: int | None = None) -> list[Row]:
        """Of these (key, run). With `before`, at least the last `limit` at or before that position."""
        where = "run_id in {runs:Array(String)} and (key, run_id) in (select arrayJoin(arrayZip("
        where += "{keys:Array(String)}, {runs:Array(String)})))"
        order, found = "", []
        if before is not None:
            where, order = f"{where} and {POSITION} <= {before:d}", f"{POSITION} desc"
        for start in range(0, len(runs), RUNS_AT_ONCE):
            keys, ids = zip(*runs[start : start + RUNS_AT_ONCE], strict=True)
            found += await self.select(where, order, limit, keys=keys, runs=ids)
        return found

    async def named(self, run_ids: Collection[str], ids: Collection[str]) -> list[Row]:
        where = "run_id in {runs:Array(String)} and id in {ids:Array(String)}"
        return await self.select(where, runs=run_ids, ids=ids)

    async def latest(self, limit: int) -> list[Row]:
        return await self.select("1", "at_us desc, id desc", limit)

    async def after(self, last: Row | None, limit: int) -> list[Row]:
        if not last:
            return await self.select("1", limit=limit)
        where = f"at_us >= {last.at_us:d} and (at_us > {last.at_us:d} or id > {{ids:Array(String)}}[1])"
        return await self.select(where, limit=limit, ids=[last.id])
