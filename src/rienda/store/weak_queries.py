"""Searches that found nothing close, kept masked for the weekly review: they show which documents are missing."""

from sqlite3 import Connection

from msgspec import Struct

from rienda.store.database import Database
from rienda.store.retention import DAY_S

MAX_ROWS = 20_000
MAX_CHARS = 500


class WeakQuery(Struct):
    query: str
    department: str
    best_score: float
    count: int
    last_asked: float


class WeakQueries:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def note(self, masked: str, department: str, best_score: float, at: float) -> None:
        def work(connection: Connection) -> None:
            connection.execute(
                """insert into weak_queries values (?, ?, ?, ?, 1, ?) on conflict do update
                set count = count + 1, best_score = excluded.best_score, last_asked = excluded.last_asked""",
                (int(at // DAY_S), department, " ".join(masked.split())[:MAX_CHARS], best_score, at),
            )
            connection.execute(
                "delete from weak_queries where rowid <= (select max(rowid) from weak_queries) - ?", [MAX_ROWS]
            )

        await self._database.write(work)

    async def since(self, start: float, limit: int = 50) -> list[WeakQuery]:
        """The most asked first. Counts are kept by the day, so the first day's is whole."""
        sql = """select query, department, best_score, sum(count), max(last_asked) from weak_queries
            where last_asked >= ? group by query, department order by sum(count) desc, best_score limit ?"""
        rows = await self._database.query(lambda connection: connection.execute(sql, (start, limit)).fetchall())
        return [WeakQuery(*row) for row in rows]

    async def forget(self, before: float) -> None:
        sql = "delete from weak_queries where day < ?"
        await self._database.write(lambda connection: connection.execute(sql, [before // DAY_S]))
