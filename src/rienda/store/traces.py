"""Which trace each run is in, so that every process puts its spans in the same one."""

from collections.abc import Mapping, Sequence
from sqlite3 import Connection
from typing import NamedTuple

from rienda.store.database import Database
from rienda.store.sweep import sweep


class Place(NamedTuple):
    """Where a span hangs."""

    trace: bytes
    parent: bytes
    sampled: bool


class Traces:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def place(self, run_key: str) -> Place | None:
        rows = self._database.read("select trace, parent, sampled from traces where run = ?", (run_key,))
        return Place(*rows[0]) if rows else None

    async def begin(self, places: Mapping[str, Place], now: float) -> None:
        rows = [(run_key, now, *place) for run_key, place in places.items()]
        sql = "insert or ignore into traces values (?, ?, ?, ?, ?, 0)"
        await self._database.write(lambda connection: connection.executemany(sql, rows))

    async def end(self, run_keys: Sequence[str]) -> set[str]:
        """Those that nobody had ended before. A span may be sent only once."""

        def work(connection: Connection) -> set[str]:
            sql = "update traces set ended = 1 where run = ? and not ended"
            return {run_key for run_key in run_keys if connection.execute(sql, (run_key,)).rowcount}

        return await self._database.write(work)

    async def prune(self, before: float) -> None:
        await sweep(self._database, "traces", "run", "at < ?", before)
