"""The ledger on SQLite. Each step goes on the tab while this process has the books to itself, and else in a commit."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from sqlite3 import Connection
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from rienda.core import accounting
from rienda.core.errors import Refusal, Stop
from rienda.core.ledger import Busy, Claim, Grant, Settled, Settlement
from rienda.core.receipt import Receipt
from rienda.core.run import Checkpoint, Run, RunRef
from rienda.store.books import FIND_CHECKPOINT, SqliteBooks
from rienda.store.database import Database
from rienda.store.process import Process
from rienda.store.tab import Tab

T = TypeVar("T")

TURN_OVER_AT = 48  # entries. Moving them holds up every call, so it is done while they are few
COMMITS_A_TURN = 8  # that write as many pages


_unpack_pending = msgspec.msgpack.Decoder(tuple[RunRef, Receipt]).decode
_unpack_checkpoint = msgspec.msgpack.Decoder(Checkpoint).decode


class _Crowding:
    """Opening the journal costs a commit. While others keep closing it at once, as workers do, commits are cheaper."""

    SOON_S, FEW_ENTRIES, OFTEN, PAUSE_S = 0.05, 6, 16, 0.25

    def __init__(self, now: Callable[[], float]) -> None:
        self._now, self._wasted, self._opened_at, self._paused_at = now, 0, 0.0, 0.0

    def may_open(self, last_entries: int) -> bool:
        now = self._now()
        if 0 <= now - self._paused_at < self.PAUSE_S:
            return False
        if self._opened_at:
            is_wasted = now - self._opened_at < self.SOON_S and last_entries < self.FEW_ENTRIES
            self._wasted = self._wasted + 1 if is_wasted else 0
            if self._wasted >= self.OFTEN:
                self._opened_at, self._paused_at = 0, now
                return False
        self._opened_at = now
        return True


class SqliteLedger:
    def __init__(self, database: Database, process: Process, now: Callable[[], float]) -> None:
        self._database, self._process, self._now = database, process, now
        self.tab = Tab(database, process.id, now)
        self._crowding = _Crowding(now)
        self._unsettled: list[Settlement] = []

    def _on_tab(self, step: Callable[[SqliteBooks], T | None]) -> T | None:
        tab = self.tab
        if not (tab.is_open or self._crowding.may_open(tab.entries)):
            return None
        done = tab.book(step)
        if tab.entries == TURN_OVER_AT:  # once this call has had its answer
            asyncio.get_running_loop().call_soon(self._turn_over)
        return done

    def _turn_over(self) -> None:
        self.tab.reopen()
        self._database.count_commits(COMMITS_A_TURN)

    def _in_commit(self, step: Callable[[SqliteBooks], T]) -> "asyncio.Future[T]":
        def work(connection: Connection) -> T:
            done = step(books := SqliteBooks(connection))
            if not isinstance(done, Busy):
                books.save(connection)
            return done

        return self._database.write(work)

    async def _look(self, find: Callable[[SqliteBooks], T]) -> T:
        tab = self.tab
        if not tab.is_open and self._database.journal.has_entries and self._crowding.may_open(tab.entries):
            tab.reopen()  # which catches up too
        if found := tab.look(find):
            return found[0]
        await self._database.catch_up()
        return self._database.look(lambda connection: find(SqliteBooks(connection)))

    async def hold(self, claim: Claim) -> Grant | Busy | Stop:
        def step(books: SqliteBooks) -> Grant | Busy | Stop:
            return books.hold(claim, self._process.id, self._now())

        def unless_busy(books: SqliteBooks) -> Grant | Stop | None:
            return None if isinstance(verdict := step(books), Busy) else verdict

        return self._on_tab(unless_busy) or await self._in_commit(step)

    async def settle(self, settlement: Settlement) -> Settled | None:
        def step(books: SqliteBooks) -> Settled | None:
            return books.settle(settlement, self._now())

        try:
            return self._on_tab(step) or await self._in_commit(step)
        except Refusal as refusal:
            if refusal.status == 503 and settlement.held:  # its money stays held until `recover` can book it
                self._unsettled.append(settlement)
            raise
        except asyncio.CancelledError:
            if settlement.held:  # nobody will hear if that write fails, and settling twice does no harm
                self._unsettled.append(settlement)
            raise

    async def recover(self) -> None:
        while self._unsettled:
            await self.settle(self._unsettled.pop())
        holders = {process for (process,) in await self._database.read_ledger("select distinct process from holds")}
        for process in filter(self._process.has_died, holders - {self._process.id}):
            sql = "select amount, pending from holds where process = ?"
            for amount, pending in self._database.read(sql, (process,)):
                ref, receipt = _unpack_pending(pending)
                await self.settle(accounting.orphaned(ref, receipt, amount))

    async def open(self, ref: RunRef) -> Run:
        def step(books: SqliteBooks) -> Run:
            return books.open(ref, self._now())

        return self._on_tab(step) or await self._in_commit(step)

    async def run(self, key: str) -> Run | None:
        return await self._look(lambda books: (run := books.peek(key)) and replace(run))

    recent = run

    async def checkpoint(self, anchors: Sequence[int], owner: str = "") -> tuple[int, Checkpoint] | None:
        for position, anchor in enumerate(anchors):
            if bodies := await self._look(partial(SqliteBooks.checkpoints, anchor=anchor)):
                # Conversations that were alike so far each take a run of their own.
                body = await self._take(anchor) if len(bodies) > 1 else None
                return position, _unpack_checkpoint(body or bodies[0])
        return None

    async def _take(self, anchor: int) -> bytes | None:
        def work(connection: Connection) -> bytes | None:
            rows = connection.execute(FIND_CHECKPOINT, (anchor,)).fetchall()
            if len(rows) > 1:
                connection.execute("delete from anchors where anchor = ? and checkpoint = ?", (anchor, rows[0][1]))
            return rows[0][0] if rows else None

        return await self._database.write(work)

    async def signal(self) -> int:
        """Only a commit changes it, so this leaves the journal to whoever has it."""
        return int(self._database.read("select signal from switches")[0][0])

    async def halted(self, chain: Sequence[str]) -> Stop | None:
        return await self._look(
            lambda books: accounting.halted(books.all_stopped_at, list(filter(None, map(books.peek, chain))))
        )
