"""What an operator does with runs: find, stop and resume them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from sqlite3 import Connection

from rienda.core.accounting import Books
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


class Runs(ABC):
    _now: Callable[[], float]

    async def stop(self, run: Run) -> None:
        def halt(books: Books) -> None:
            if current := books.run(run.key):
                current.halt()

        await self._change(run.owner, halt)
        await self._announce()

    async def resume(self, run: Run, add_cost: Nano = 0) -> None:
        """Its stopped sub-agents go on too."""
        await self._resume(run, add_cost)
        await self._announce()

    async def _resume(self, run: Run, add_cost: Nano) -> None:
        keys = [member.key for member in await self.tree(run) if member.stop or member.id == run.id]

        def lift(books: Books) -> None:
            for member in filter(None, map(books.run, keys)):
                member.resume(self._now(), add_cost if member.id == run.id else 0)

        await self._change(run.owner, lift)

    async def stop_all(self) -> None:
        """Runs that begin later are stopped too, until `resume_all`."""
        await self._set_all_stopped(self._now())

    async def resume_all(self, add_cost: Nano = 0) -> int:
        runs = await self.stopped()
        for run in runs:
            await self._resume(run, add_cost if run.stop and run.stop.reason is Reason.COST else 0)
        await self._set_all_stopped(None)
        return len(runs)

    @abstractmethod
    async def named(self, run_id: str) -> list[Run]:
        """Names are private to a key, so several runs may have this one."""

    @abstractmethod
    async def latest(self, limit: int, before: int = 2**62) -> list[tuple[int, Run]]:
        """(cursor, run), newest first."""

    @abstractmethod
    async def tree(self, run: Run) -> list[Run]:
        """The run as it stands now, then all of its sub-agents."""

    @abstractmethod
    async def stopped(self) -> list[Run]: ...

    @abstractmethod
    async def all_stopped(self) -> bool: ...

    @abstractmethod
    async def _change(self, owner: str, change: Callable[[Books], None]) -> None:
        """Atomically."""

    @abstractmethod
    async def _announce(self) -> None:
        """Changes the ledger's signal."""

    @abstractmethod
    async def _set_all_stopped(self, at: float | None) -> None:
        """It changes the signal too."""


class SqliteRuns(Runs):
    def __init__(self, database: Database, now: Callable[[], float]) -> None:
        self._database, self._now = database, now

    async def named(self, run_id: str) -> list[Run]:
        rows = await self._database.read_ledger("select body from runs where id = ?", (run_id,))
        return [decode_run(body) for (body,) in rows]

    async def latest(self, limit: int, before: int = 2**62) -> list[tuple[int, Run]]:
        rows = await self._database.read_ledger(
            "select seq, body from runs where seq < ? order by seq desc limit ?", (before, limit)
        )
        return [(seq, decode_run(body)) for seq, body in rows]

    async def tree(self, run: Run) -> list[Run]:
        return await self._database.query(lambda connection: _tree(connection, run))

    async def stopped(self) -> list[Run]:
        sql = "select body from runs where json_extract(body, '$.stop') is not null"
        return await self._database.query(lambda connection: [decode_run(body) for (body,) in connection.execute(sql)])

    async def all_stopped(self) -> bool:
        return self._database.read("select all_stopped_at from switches")[0][0] is not None

    async def _change(self, owner: str, change: Callable[[Books], None]) -> None:
        def work(connection: Connection) -> None:
            change(books := SqliteBooks(connection))
            books.save(connection)

        await self._database.write(work)

    async def _announce(self) -> None:
        await self._database.write(lambda connection: connection.execute("update switches set signal = signal + 1"))

    async def _set_all_stopped(self, at: float | None) -> None:
        sql = "update switches set signal = signal + 1, all_stopped_at = ?"
        await self._database.write(lambda connection: connection.execute(sql, (at,)))
