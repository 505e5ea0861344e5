"""What an operator does with runs: find, stop and resume them."""

from collections.abc import Callable
from sqlite3 import Connection

from rienda.core.errors import Reason
from rienda.core.money import Nano
from rienda.core.run import Run
from rienda.store.books import SqliteBooks, decode_run
from rienda.store.database import Database

_TREE = """
    with recursive tree (id, body) as (
        select id, body from runs where id = :id and owner = :owner
        union all
        select runs.id, runs.body from runs join tree on parent = tree.id and owner = :owner and parent != ''
    ) select body from tree
"""


def _tree(connection: Connection, run: Run) -> list[Run]:
    return [decode_run(body) for (body,) in connection.execute(_TREE, {"id": run.id, "owner": run.owner})]


class Runs:
    def __init__(self, database: Database, now: Callable[[], float]) -> None:
        self._database, self._now = database, now

    async def named(self, run_id: str) -> list[Run]:
        """Names are private to a key, so several runs may have this one."""
        return [decode_run(body) for (body,) in self._database.read("select body from runs where id = ?", (run_id,))]

    async def latest(self, limit: int, before: int = 2**62) -> list[tuple[int, Run]]:
        """(cursor, run), newest first."""
        rows = self._database.read(
            "select seq, body from runs where seq < ? order by seq desc limit ?", (before, limit)
        )
        return [(seq, decode_run(body)) for seq, body in rows]

    async def tree(self, run: Run) -> list[Run]:
        """The run as it stands now, then all of its sub-agents."""
        return await self._database.query(lambda connection: _tree(connection, run))

    async def stopped(self) -> list[Run]:
        sql = "select body from runs where json_extract(body, '$.stop') is not null"
        return await self._database.query(lambda connection: [decode_run(body) for (body,) in connection.execute(sql)])

    async def all_stopped(self) -> bool:
        return self._database.read("select all_stopped_at from switches")[0][0] is not None

    async def stop(self, run: Run) -> None:
        def work(connection: Connection) -> None:
            books = SqliteBooks(connection)
            if current := books.run(run.key):
                current.halt()
            books.save()
            connection.execute("update switches set signal = signal + 1")

        await self._database.write(work)

    async def resume(self, run: Run, add_cost: Nano = 0) -> None:
        """Its stopped sub-agents go on too."""

        def work(connection: Connection) -> None:
            books = SqliteBooks(connection)
            for member in _tree(connection, run):
                if (member.stop or member.id == run.id) and (current := books.run(member.key)):
                    current.resume(self._now(), add_cost if member.id == run.id else 0)
            books.save()

        await self._database.write(work)

    async def stop_all(self) -> None:
        """Runs that begin later are stopped too, until `resume_all`."""
        sql = "update switches set signal = signal + 1, all_stopped_at = ?"
        await self._database.write(lambda connection: connection.execute(sql, (self._now(),)))

    async def resume_all(self, add_cost: Nano = 0) -> int:
        await self._database.write(lambda connection: connection.execute("update switches set all_stopped_at = null"))
        runs = await self.stopped()
        for run in runs:
            await self.resume(run, add_cost if run.stop and run.stop.reason is Reason.COST else 0)
        return len(runs)
