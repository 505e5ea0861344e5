"""Alerts that wait to be delivered, and the causes that have been told already."""

from collections.abc import Awaitable
from sqlite3 import Connection
from typing import NamedTuple

from rienda.store.database import Database

MAX_ALERTS = 10_000


class Pending(NamedTuple):
    seq: int
    cause: str
    body: bytes
    at: float
    attempts: int  # this one included


class Outbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, cause: str, body: bytes, now: float, quiet_until: float) -> Awaitable[float]:
        """Queues the alert, awaited or not, unless its cause is quiet. Gives the time until which it now is."""

        def work(connection: Connection) -> float:
            run = connection.execute
            run("delete from outbox where cause = ? and quiet_until <= ? and due is null", (cause, now))
            if known := run("select quiet_until from outbox where cause = ?", (cause,)).fetchone():
                return float(known[0])
            sql = "insert into outbox (cause, body, at, quiet_until, due) values (?, ?, ?, ?, ?)"
            seq = run(sql, (cause, body, now, quiet_until, now)).lastrowid or 0
            run("delete from outbox where seq <= ?", (seq - MAX_ALERTS,))
            return quiet_until

        return self._database.write(work)

    async def take(self, now: float, lease_s: float) -> Pending | None:
        """The alert that has been due longest. No other process gets it until the lease has run out."""
        first = "select seq from outbox where due <= ? order by due limit 1"
        if not self._database.read(first, (now,)):
            return None
        sql = f"update outbox set due = ?, attempts = attempts + 1 where seq = ({first}) "
        sql += "returning seq, cause, body, at, attempts"
        rows = await self._database.write(lambda connection: connection.execute(sql, (now + lease_s, now)).fetchall())
        return Pending(*rows[0]) if rows else None

    async def reschedule(self, seq: int, due: float | None) -> None:
        """With None, it is never tried again."""
        sql = "update outbox set due = ? where seq = ?"
        await self._database.write(lambda connection: connection.execute(sql, (due, seq)))
