"""Sends the data folder's receipts to ClickHouse, in order. A batch that may not have landed is sent again."""

import asyncio
import logging
import socket
from collections.abc import Callable
from typing import NamedTuple

from filelock import FileLock, Timeout

from rienda.core.hashing import new_id
from rienda.store.clickhouse.amendments import Amendments
from rienda.store.clickhouse.arrivals import Arrivals
from rienda.store.clickhouse.table import Row, expiry, microseconds
from rienda.store.database import Database

BATCH = 2000
READ_AT_ONCE = 250  # about a millisecond of the loop's time
TURN_AWAITED_S = 0.05

# Temporary, so that a process without `stores.receipts` prunes as usual.
_KEEP_UNSHIPPED = """create temp trigger keep_unshipped before delete on main.receipts
    when old.seq > (select shipped from spool) begin select raise(ignore); end"""

log = logging.getLogger("rienda")


class Spool(NamedTuple):
    name: str
    place: str
    shipped: int
    confirmed: int
    offered: int


class Shipper:
    def __init__(
        self, database: Database, arrivals: Arrivals, amendments: Amendments, now: Callable[[], float], kept_s: float
    ) -> None:
        self._database, self._arrivals, self._amendments = database, arrivals, amendments
        self._now, self._kept_s = now, kept_s
        self._turn_here = asyncio.Lock()
        self._turn = FileLock(database.path.with_name("spool.lock"), timeout=0, thread_local=False)
        self._place: str | None = f"{socket.gethostname()}:{database.path.resolve()}"  # until it has been checked
        database.read(_KEEP_UNSHIPPED)

    def _spool(self) -> Spool:
        return Spool(*self._database.read("select * from spool")[0])

    async def _save(self, spool: Spool) -> Spool:
        sql = f"update spool set ({', '.join(Spool._fields)}) = (?, ?, ?, ?, ?)"
        await self._database.write(lambda connection: connection.execute(sql, spool))
        return spool

    async def _last(self) -> int:
        return int((await self._database.read_ledger("select coalesce(max(seq), 0) from receipts"))[0][0])

    def shipped(self) -> int:
        return self._spool().shipped

    async def has_work(self) -> bool:
        return await self._last() > self.shipped() or self._amendments.are_waiting()

    async def ship(self) -> None:
        """All that has been written so far. The processes of one folder take turns."""
        async with self._turn_here:
            until = await self._last()
            while True:
                try:
                    self._turn.acquire()
                    break
                except Timeout:
                    await asyncio.sleep(TURN_AWAITED_S)
            try:
                spool = await self._checked(self._spool())
                while spool.shipped < until and (rows := await self._next(spool.shipped)):
                    last = rows[-1].seq
                    spool = await self._save(spool._replace(offered=max(spool.offered, last)))
                    await self._arrivals.add(spool.name, rows, expiry(self._now() + self._kept_s))
                    spool = await self._save(spool._replace(shipped=last, confirmed=last))
                await self._amendments.ship(self._now() - self._kept_s)
            finally:
                self._turn.release()

    async def _checked(self, spool: Spool) -> Spool:
        """Followers rely on a number meaning one receipt under one name, and on none being left out."""
        head = (await self._arrivals.heads()).last.get(spool.name, 0)
        if head < spool.confirmed:  # another server, or one that was restored from a backup
            log.warning("ClickHouse lacks receipts that it once had. Those that this folder still has are sent again.")
            spool = await self._save(spool._replace(shipped=head, confirmed=head))
        if head > spool.offered or self._place not in (None, spool.place):  # the folder was restored, or copied
            spool = await self._save(Spool(new_id("spool"), self._place or spool.place, spool.shipped, 0, 0))
        self._place = None
        return spool

    async def _next(self, cursor: int) -> list[Row]:
        sql = """select seq, at, json_extract(body, '$.id'), run_id, owner, body from receipts
            where seq > ? order by seq limit ?"""
        rows: list[Row] = []
        while len(rows) < BATCH and (found := self._database.read(sql, (cursor, READ_AT_ONCE))):
            cursor = found[-1][0]
            rows += [
                Row(microseconds(at), id, run_id, key, seq, 0, expiry(at + self._kept_s), body)
                for seq, at, id, run_id, key, body in found
            ]
            await asyncio.sleep(0)
        return rows
