"""Books a tool call that costs nothing in its caller's own thread, by the ledger's own rules, in one commit.

The call is counted and written down before it runs. Its receipt is written as it ends or, in a burst of calls, with
those that end within `GROUP_S` of it. Whatever is out of the ordinary is left to the ledger.
"""

import asyncio
import sqlite3
import threading
import time
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from rienda.core import accounting
from rienda.core.cashier import Booked
from rienda.core.ledger import Claim, Grant, Settled
from rienda.core.receipt import Receipt
from rienda.core.run import Day, Run
from rienda.store.books import SqliteBooks
from rienda.store.database import BUSY_S, MAX_LOG_PAGES, RETRY_S, unavailable
from rienda.store.process import Process
from rienda.store.receipts import insert_receipt

if TYPE_CHECKING:
    from rienda.services import Services

GROUP_S = 0.01

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(Receipt).decode

_TABLES = ("tool_calls", "unknowns", "approvals")
_PLACE = "(effect, process, id) = (?, ?, ?)"
_BEGIN_EFFECT = """
    insert into tool_calls select ?1, ?2, ?3, ?4, ?5 where not (
        exists (select 1 from unknowns where effect = ?1)
        or exists (select 1 from tool_calls where effect = ?1 and process < ?2)
        or exists (select 1 from tool_calls where effect = ?1 and process > ?2)
    )
"""


class Slip(NamedTuple):
    claim: Claim
    grant: Grant
    run: Run
    place: tuple[str, str, str]


class _FreeBooks(SqliteBooks):
    """No money moves, so the day's account is neither read nor written."""

    __slots__ = ()

    def day(self, owner: str, number: int) -> Day:
        return Day(owner, number)


class Tab:
    """Made on the services' loop; `open` and `close` are for any thread."""

    def __init__(self, services: "Services") -> None:
        self._services, self._now, self._process = services, services.now, services.shared(Process).id
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._ended: list[tuple[Slip, bool, dict[str, object] | None]] = []
        self._written_at, self._timer_set = 0.0, False
        self._connection = sqlite3.connect(
            services.database.path, timeout=0, isolation_level=None, check_same_thread=False
        )
        self._cursor = self._connection.cursor()
        self._cursor.execute("pragma synchronous = normal")
        self._cursor.execute(f"pragma wal_autocheckpoint = {MAX_LOG_PAGES}")
        services.closing.push_async_callback(self._shut)

    def open(self, claim: Claim, effect: str, record: bytes | None) -> Slip | None:
        """None unless the call may simply go ahead. With an `effect`, `record` is its sealed `Unknown`."""
        connection, execute = self._connection, self._cursor.execute
        with self._lock:
            try:
                execute("begin immediate")
                books = _FreeBooks(connection).with_switches()
                if not isinstance(grant := accounting.hold(books, claim, self._now()), Grant):
                    return None
                place = effect, self._process, claim.receipt.id
                sql = _BEGIN_EFFECT if effect else "insert into tool_calls values (?, ?, ?, ?, ?)"
                if not execute(sql, (*place, record, _pack(claim.receipt))).rowcount:
                    return None
                chain = [run for key in grant.chain if (run := books.run(key))]
                for run in chain:  # there is no money to settle
                    run.in_flight -= 1
                chain[0].has_called = True
                books.save()
                execute("commit")
                return Slip(claim, grant, chain[0], place)
            except sqlite3.OperationalError:  # another connection is writing; the ledger waits without blocking
                return None
            finally:
                if connection.in_transaction:
                    connection.rollback()

    def close(self, slip: Slip, keep_effect: bool, content: dict[str, object] | None) -> None:
        """With `keep_effect`, it is `Unknowns.end` that takes the call off the table."""
        with self._lock:
            self._ended.append((slip, keep_effect, content))
            if (time.monotonic() - self._written_at < GROUP_S or not self._write()) and not self._timer_set:
                self._timer_set = True
                self._loop.call_soon_threadsafe(self._loop.call_later, 2 * GROUP_S, self._write_the_rest)

    def _write_the_rest(self) -> None:
        with self._lock:
            due = time.monotonic() - self._written_at >= GROUP_S  # else the burst goes on, and writes for itself
            self._timer_set = bool(self._ended) and not (due and self._write())
            if self._timer_set:
                self._loop.call_later(2 * GROUP_S, self._write_the_rest)

    @property
    def is_behind(self) -> bool:
        return bool(self._ended)

    async def drain(self) -> None:
        """Returns once every call that has ended has its receipt."""
        give_up = time.monotonic() + BUSY_S
        while self._ended:
            with self._lock:
                if self._write():
                    return
            if time.monotonic() > give_up:
                raise unavailable(TimeoutError("the database is locked"))
            await asyncio.sleep(RETRY_S)

    def _write(self) -> bool:
        connection, ended = self._connection, self._ended
        try:
            with connection:
                connection.execute("begin immediate")
                for slip, keep_effect, _ in ended:
                    insert_receipt(connection, slip.claim.receipt)
                    if keep_effect:
                        connection.execute(f"update tool_calls set pending = null where {_PLACE}", slip.place)
                done = [slip.place for slip, keep_effect, _ in ended if not keep_effect]
                connection.executemany(f"delete from tool_calls where {_PLACE}", done)
        except sqlite3.OperationalError:
            return False
        self._ended, self._written_at = [], time.monotonic()
        if self._services.cashier.listeners:
            self._loop.call_soon_threadsafe(self._tell, ended)
        return True

    def _tell(self, ended: list[tuple[Slip, bool, dict[str, object] | None]]) -> None:
        for (claim, _, run, _), _, content in ended:
            day = Day(run.owner, accounting.day_of(claim.receipt))
            self._services.cashier.tell(Booked(claim.ref, Settled(run, day, [claim.receipt]), None, None, content))

    async def _shut(self) -> None:
        await self.drain()
        await asyncio.sleep(0)  # the listeners are told
        with self._lock:
            self._connection.close()


async def recover(services: "Services") -> None:
    """Writes the receipts of the calls that dead processes had on their tabs."""

    def work(connection: sqlite3.Connection) -> None:
        sql = "select pending from tool_calls where process = ? and pending is not null"
        for (pending,) in connection.execute(sql, (process,)).fetchall():
            receipt = _unpack(pending)
            receipt.error = "process_died"
            insert_receipt(connection, receipt)
        connection.execute("update tool_calls set pending = null where process = ?", (process,))
        connection.execute("delete from tool_calls where process = ? and body is null", (process,))

    for (process,) in services.database.read("select distinct process from tool_calls where pending is not null"):
        if services.shared(Process).has_died(process):
            await services.database.write(work)


def is_unused(services: "Services") -> bool:
    """Whether no tool call is in flight, unknown, or waiting for approval."""
    return not any(services.database.read(f"select 1 from {table} limit 1") for table in _TABLES)
