"""Books a tool call that costs nothing in its caller's own thread, by the ledger's own rules.

A call is counted and written down before it runs, and has its receipt when it returns. Calls that follow each other
closely go on a credit instead. Whatever is out of the ordinary is left to the ledger.
"""

import asyncio
import sqlite3
import threading
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

import msgspec

from rienda.core import accounting
from rienda.core.cashier import Booked
from rienda.core.ledger import Claim, Grant, Settled
from rienda.core.receipt import Receipt
from rienda.core.run import Day, Run, RunRef, run_key
from rienda.store import credit
from rienda.store.books import SqliteBooks
from rienda.store.credit import Entry
from rienda.store.database import BUSY_S, MAX_LOG_PAGES, RETRY_S, unavailable
from rienda.store.process import Process
from rienda.store.receipts import insert_receipt

if TYPE_CHECKING:
    from rienda.services import Services

BURST_S = 0.01  # a call that comes this soon after a like one is part of a burst
CREDIT_S = 0.025
MIN_CREDIT, MAX_CREDIT = 4, 512
CREDIT_SHARE = 4  # at most a quarter of a run's remaining calls is ever counted ahead

_TABLES = ("tool_calls", "unknowns", "approvals")
_IS_UNKNOWN = "select 1 from unknowns where effect = ?1"
_IS_TAKEN = f"""
    {_IS_UNKNOWN} union all select 1 from tool_calls where effect = ?1 and process != ?2
    union all select 1 from credits where tool = ?3
"""
_OTHERS_ARE_WRITING = """
    select 1 from tool_calls where effect != '' and process != ? union all select 1 from credits where tool = ?
"""


class Slip(msgspec.Struct):
    ref: RunRef
    entry: Entry
    grant: Grant
    run: Run
    content: dict[str, object] | None = None


class _Credit(msgspec.Struct):
    ref: RunRef
    tool: str  # empty for tools without side effects, which share a credit
    grant: Grant
    run: Run
    calls: int
    version: int  # of the database. Any other connection's commit, such as an operator's stop, ends the credit
    has_unknowns: bool
    journal: credit.Journal
    slips: dict[str, Slip] = {}


class _FreeBooks(SqliteBooks):
    """No money moves, so the day's account is neither read nor written."""

    __slots__ = ()

    def day(self, owner: str, number: int) -> Day:
        return Day(owner, number)


class Tab:
    """Made on the services' loop; `open` and `close` are for any thread."""

    def __init__(self, services: "Services") -> None:
        self._services, self._now, self._process = services, services.now, services.shared(Process).id
        self._loop, self._lock = asyncio.get_running_loop(), threading.Lock()
        self._credit: _Credit | None = None
        self._ended: list[Slip] = []  # and waiting for the database
        self._last: tuple[RunRef | None, str, float] = None, "", 0
        self._connection = sqlite3.connect(services.database.path, 0, isolation_level=None, check_same_thread=False)
        self._execute = self._connection.cursor().execute
        self._execute(f"pragma busy_timeout = {BUSY_S * 1000}")
        self._execute("pragma synchronous = normal")
        self._execute(f"pragma wal_autocheckpoint = {MAX_LOG_PAGES}")
        self._execute("pragma busy_timeout = 0")  # when it is busy, the ledger waits without blocking a loop
        services.closing.push_async_callback(self._shut)

    def open(self, ref: RunRef, entry: Entry) -> Slip | None:
        """None unless the call may simply go ahead."""
        tool = entry.receipt.tool or "" if entry.effect else ""
        with self._lock:
            try:
                if slip := self._on_credit(ref, tool, entry):
                    return slip
                last_ref, last_tool, last_at = self._last
                in_burst = last_ref is ref and last_tool == tool and monotonic() - last_at < BURST_S
                if not self._write():
                    return None
                if in_burst and self._take_credit(ref, tool, entry) and (slip := self._on_credit(ref, tool, entry)):
                    return slip
                return self._book(ref, tool, entry) if self._write() else None
            except (sqlite3.OperationalError, OSError):
                return None
            finally:
                self._last = ref, tool, monotonic()

    def _hold(self, claim: Claim, calls_ahead: bool = False) -> tuple[Grant, list[Run], int] | None:
        """Within a transaction. Gives the grant, the run with its ancestors, and how many calls were counted ahead."""
        books = _FreeBooks(self._connection).with_switches()
        if not isinstance(grant := accounting.hold(books, claim, self._now()), Grant):
            return None
        chain, ahead = [run for key in grant.chain if (run := books.run(key))], 0
        if calls_ahead:
            left = grant.tool_calls_left
            ahead = MAX_CREDIT if left is None else min(left // CREDIT_SHARE, MAX_CREDIT)
            if ahead < MIN_CREDIT or any(not each.claimed for run in chain for each in run.proposals):
                return None
        for run in chain:
            run.in_flight, run.tool_calls = run.in_flight - 1, run.tool_calls + ahead  # there is no money to settle
        chain[0].has_called = True
        books.save()
        return grant, chain, ahead

    def _book(self, ref: RunRef, tool: str, entry: Entry) -> Slip | None:
        with self._connection:
            self._execute("begin immediate")
            if entry.effect and self._execute(_IS_TAKEN, (entry.effect, self._process, tool)).fetchall():
                return None
            if not (held := self._hold(Claim(ref, entry.receipt, uses_tools=True))):
                return None
            credit.put_in_flight(self._connection, self._process, entry)
            return Slip(ref, entry, held[0], held[1][0])

    def _take_credit(self, ref: RunRef, tool: str, entry: Entry) -> bool:
        with self._connection:
            self._execute("begin immediate")
            if ref.observe or (tool and self._execute(_OTHERS_ARE_WRITING, (self._process, tool)).fetchall()):
                return False
            if not (held := self._hold(Claim(ref, entry.receipt, counted=False, uses_tools=True), calls_ahead=True)):
                return False
            grant, chain, calls = held
            credit.open_credit(self._connection, self._process, tool, grant.chain, calls)
            has_unknowns = bool(tool and self._execute("select 1 from unknowns limit 1").fetchall())
            journal = credit.Journal(self._services.folder, self._process)
            taken = _Credit(ref, tool, grant, chain[0], calls, self._version(), has_unknowns, journal)
        self._credit = taken
        self._write_soon()
        return True

    def _version(self) -> int:
        return int(self._execute("pragma data_version").fetchall()[0][0])

    def _on_credit(self, ref: RunRef, tool: str, entry: Entry) -> Slip | None:
        held, receipt = self._credit, entry.receipt
        if not held or held.ref is not ref or held.tool != tool or len(held.slips) == held.calls:
            return None
        if (deadline := held.grant.deadline) is not None:
            if (left := deadline - self._now()) <= 0:
                return None
            receipt.deadline_remaining_ms = round(left * 1000)
        if self._version() != held.version:
            return None
        if held.has_unknowns and self._execute(_IS_UNKNOWN, (entry.effect,)).fetchall():
            return None
        held.journal.note(entry)
        slip = held.slips[receipt.id] = Slip(ref, entry, held.grant, held.run)
        return slip

    def close(self, slip: Slip, succeeded: bool) -> None:
        """The effect of a call that has not succeeded stays in flight, until `Unknowns.end`."""
        entry = slip.entry
        with self._lock:
            if succeeded and self._credit and entry.receipt.id in self._credit.slips:
                entry.record, entry.succeeded = None, True
                with suppress(OSError):  # its receipt is still written when the credit closes
                    self._credit.journal.note(entry)
                return
            entry.record = None if succeeded else entry.record
            self._ended.append(slip)
            if not self._write():
                self._write_soon()

    def _write_soon(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.call_later, CREDIT_S, self._write_what_is_due, self._credit)

    def _write_what_is_due(self, due: _Credit | None) -> None:
        with self._lock:
            if (self._credit is due or self._ended) and not self._write():
                self._write_soon()

    def recent_runs_mention(self, tool: str, runs: int) -> bool:
        sql = "select 1 from runs where seq > (select max(seq) from runs) - ? and instr(body, ?) limit 1"
        with self._lock, suppress(sqlite3.OperationalError):
            return bool(self._execute(sql, (runs, f",{msgspec.json.encode(tool).decode()},")).fetchall())
        return True

    def has_counted_ahead(self, ref: RunRef) -> bool:
        """On the loop. Whether any process has a credit in this run's tree, and so may give calls back."""
        top = run_key(ref.owner, (ref.id, *ref.parents)[-1]).encode()
        return bool(self._services.database.read("select 1 from credits where instr(chain, ?)", (top,)))

    @property
    def is_behind(self) -> bool:
        return bool(self._credit or self._ended)

    async def drain(self) -> None:
        """Returns once every call that has ended has its receipt."""
        give_up = monotonic() + BUSY_S
        while self.is_behind:
            with self._lock:
                if self._write():
                    return
            if monotonic() > give_up:
                raise unavailable(TimeoutError("the database is locked"))
            await asyncio.sleep(RETRY_S)

    def _write(self) -> bool:
        """Closes the credit, and writes the receipts that are due. False if the database is busy."""
        if not self.is_behind:
            return True
        connection, ended = self._connection, self._ended
        on_credit = list(self._credit.slips.values()) if self._credit else []
        try:
            with connection:
                connection.execute("begin immediate")
                if self._credit:
                    credit.close_credit(connection, self._process, [slip.entry for slip in on_credit])
                for entry in (slip.entry for slip in ended):
                    insert_receipt(connection, entry.receipt)
                    change = "update tool_calls set pending = null" if entry.record else "delete from tool_calls"
                    connection.execute(f"{change} where process = ? and id = ?", (self._process, entry.receipt.id))
        except sqlite3.OperationalError:
            return False
        if self._credit:
            self._credit.journal.remove()
        self._credit, self._ended = None, []
        if self._services.cashier.listeners:
            self._loop.call_soon_threadsafe(self._tell, [slip for slip in on_credit if slip.entry.succeeded] + ended)
        return True

    def _tell(self, slips: list[Slip]) -> None:
        for slip in slips:
            receipt = slip.entry.receipt
            settled = Settled(slip.run, Day(slip.ref.owner, accounting.day_of(receipt)), [receipt])
            self._services.cashier.tell(Booked(slip.ref, settled, None, None, slip.content))

    async def _shut(self) -> None:
        await self.drain()
        await asyncio.sleep(0)  # the listeners are told
        with self._lock:
            self._connection.close()


async def recover(services: "Services") -> None:
    """Writes the receipts of the calls that dead processes had on their tabs."""
    sql = "select process from tool_calls where pending is not null union select process from credits"
    for (process,) in services.database.read(sql):
        if services.shared(Process).has_died(process):
            await services.database.write(partial(_close_orphaned_tab, services, process))
            credit.remove_orphaned_journal(services.folder, process)


def _close_orphaned_tab(services: "Services", process: str, connection: sqlite3.Connection) -> None:
    credit.close_orphaned_credit(connection, services.folder, process)
    sql = "select pending from tool_calls where process = ? and pending is not null"
    for (pending,) in connection.execute(sql, (process,)).fetchall():
        receipt = msgspec.msgpack.decode(pending, type=Receipt)
        receipt.error = "process_died"
        insert_receipt(connection, receipt)
    connection.execute("update tool_calls set pending = null where process = ?", (process,))
    connection.execute("delete from tool_calls where process = ? and body is null", (process,))


def is_unused(services: "Services") -> bool:
    """Whether no tool call is in flight, unknown, or waiting for approval."""
    return not any(services.database.read(f"select 1 from {table} limit 1") for table in _TABLES)
