"""Outage tickets: one for each outage of a provider, with a count of the calls that it hit."""

from sqlite3 import Connection
from typing import Any

from msgspec import Struct, structs

from rienda.store.database import Database

MAX_TICKETS = 10_000
OUTAGE_GAP_S = 1800  # a failure this long after the last is a new outage, even if nobody closed the old ticket


class Ticket(Struct):
    id: int
    model: str  # the first that it hit
    provider: str
    reason: str  # made of names and codes, never of what a caller or a provider wrote
    count: int
    opened: float
    last_seen: float
    closed: float | None

    def public(self) -> dict[str, Any]:
        return structs.asdict(self)


class Tickets:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def record(self, model: str, provider: str, reason: str, now: float) -> Ticket:
        """Count one call on the ticket of this provider's outage, which is opened if it is new."""

        def work(connection: Connection) -> Ticket:
            run = connection.execute
            rows = run(
                "update tickets set count = count + 1, last_seen = ? "
                "where provider = ? and closed is null and last_seen > ? returning *",
                (now, provider, now - OUTAGE_GAP_S),
            ).fetchall()
            if not rows:
                sql = "insert into tickets values (null, ?, ?, ?, 1, ?, ?, null) returning *"
                rows = run(sql, (model, provider, reason, now, now)).fetchall()
                run("delete from tickets where id <= ?", (rows[0][0] - MAX_TICKETS,))
            return Ticket(*rows[0])

        return await self._database.write(work)

    async def latest(self, limit: int = MAX_TICKETS, closed_too: bool = False) -> list[Ticket]:
        """Newest first."""
        sql = "select * from tickets where ? or closed is null order by id desc limit ?"
        return [Ticket(*row) for row in self._database.read(sql, (closed_too, limit))]

    async def close(self, ticket_id: int, now: float) -> bool:
        """False if no such ticket is open."""
        sql = "update tickets set closed = ? where id = ? and closed is null"
        return 0 < ticket_id < 2**63 and await self._database.write(
            lambda connection: connection.execute(sql, (now, ticket_id)).rowcount > 0
        )
