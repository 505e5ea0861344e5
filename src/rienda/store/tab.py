"""Books a tool call in its caller's own thread: by the ledger's own rules, but into the journal, with no commit.

It takes only a call that may simply go ahead, and only its success. Everything else is left to the ledger.
"""

import sqlite3
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

import msgspec

from rienda.core import accounting
from rienda.core.ledger import Claim, Grant, Settled, Settlement
from rienda.core.money import Nano
from rienda.core.receipt import Receipt
from rienda.core.run import Day, Run, RunRef
from rienda.store.books import SqliteBooks
from rienda.store.database import BUSY_S, MAX_LOG_PAGES
from rienda.store.journal import Journal
from rienda.store.receipts import insert_receipt

if TYPE_CHECKING:
    from rienda.services import Services

T = TypeVar("T")

_ANY_EFFECT = "select 1 from unknowns union all select 1 from effects limit 1"
_THIS_EFFECT = "select 1 from unknowns where effect = ?1 union all select 1 from effects where effect = ?1"
_MENTIONED = "select 1 from runs where seq > (select max(seq) from runs) - ? and instr(body, ?) limit 1"
_SAVE_RUN = """
    insert into runs values (null, ?1, ?2, ?3, ?4) on conflict (id, owner) do update set parent = ?3, body = ?4
"""


class _Hold(msgspec.Struct, array_like=True, gc=False):
    process: str
    amount: Nano
    ref: RunRef
    sealed: bytes | None  # the record of its side effect


class _Entry(msgspec.Struct, array_like=True, gc=False):
    """An attempt begins, if it has a `hold`, or succeeds. The accounts are as they stand after that."""

    runs: list[Run]
    day: Day
    receipt: Receipt
    effect: str
    hold: _Hold | None = None


_encode, _pack = msgspec.json.Encoder().encode, msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(_Entry).decode


class _Books:
    """The accounts while the journal stays ours. Each is read once, since nobody else can change it."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection, self._stored = connection, SqliteBooks(connection).with_switches()
        self.signal, self.all_stopped_at = self._stored.signal, self._stored.all_stopped_at
        self._runs: dict[str, Run] = {}
        self._days: dict[tuple[str, int], Day] = {}
        self._found: dict[tuple[object, ...], bool] = {}
        self.handed_out: dict[str, Run] = {}

    def run(self, key: str) -> Run | None:
        if run := self._runs.get(key) or self._stored.run(key):
            self._runs[key] = self.handed_out[key] = run
        return run

    def add(self, run: Run) -> Run:
        self._runs[run.key] = self.handed_out[run.key] = run
        return run

    def day(self, owner: str, number: int) -> Day:
        if not (day := self._days.get((owner, number))):
            day = self._days[owner, number] = self._stored.day(owner, number)
        self.last_day = day
        return day

    def finds(self, sql: str, *parameters: object) -> bool:
        if (found := self._found.get(asked := (sql, parameters))) is None:
            found = self._found[asked] = bool(self._connection.execute(sql, parameters).fetchall())
        return found


class Tab:
    """For any thread. Where a method gives None, nothing was written, and the ledger must be asked instead."""

    def __init__(self, services: "Services") -> None:
        self._now, self._process, self._lock = services.now, services.process.id, threading.Lock()
        self._journal = Journal(path := services.database.path)
        self._connection = sqlite3.connect(path, BUSY_S, isolation_level=None, check_same_thread=False)
        self._connection.execute("pragma synchronous = normal")
        self._connection.execute(f"pragma wal_autocheckpoint = {MAX_LOG_PAGES}")
        self._connection.execute("pragma busy_timeout = 0")  # the ledger can wait without blocking its caller's loop
        self._books: _Books | None = None
        services.closing.callback(self._close)

    def hold(self, claim: Claim, effect: str = "", sealed: bytes | None = None) -> Grant | None:
        """It also takes the sole right to `effect`, unless that is in flight or in doubt."""

        def work(books: _Books) -> Grant | None:
            if effect and books.finds(_ANY_EFFECT) and books.finds(_THIS_EFFECT, effect):
                return None
            if not isinstance(grant := accounting.hold(books, claim, self._now()), Grant):
                return None
            hold = _Hold(self._process, grant.amount, claim.ref, sealed)
            return grant if self._note(books, claim.receipt, effect, hold) else None

        return self._on_books(work)

    def succeed(self, settlement: Settlement, held: Nano, effect: str = "") -> Settled | None:
        """It also lets go of `effect`. The accounts in its answer go on changing with later calls."""

        def work(books: _Books) -> Settled | None:
            settled = accounting.settle(books, settlement, held, self._now())
            return settled if self._note(books, settlement.receipt, effect, None) else None

        return self._on_books(work)

    def recent_runs_mention(self, tool: str, runs: int) -> bool | None:
        return self._on_books(lambda books: books.finds(_MENTIONED, runs, f",{_encode(tool).decode()},"))

    def _note(self, books: _Books, receipt: Receipt, effect: str, hold: _Hold | None) -> bool:
        runs, books.handed_out = list(books.handed_out.values()), {}
        return self._journal.append(_pack(_Entry(runs, books.last_day, receipt, effect, hold)))

    def _on_books(self, work: Callable[[_Books], T | None]) -> T | None:
        journal = self._journal
        with self._lock:
            books, self._books = self._books, None  # work that is left half done has spoilt them
            try:
                if not (books and journal.is_ours):
                    books = None
                    journal.open(self._connection)
                with journal:
                    if journal.is_ours and (done := work(books := books or _Books(self._connection))) is not None:
                        self._books = books
                        return done
            except (sqlite3.OperationalError, BlockingIOError):  # somebody else is writing
                pass
        return None

    def _close(self) -> None:
        with self._lock:
            self._connection.close()


def write_out(connection: sqlite3.Connection, entries: Iterable[bytes]) -> None:
    """Moves the journal's entries into the tables. An attempt that is still under way becomes the ledger's own hold."""
    runs: dict[tuple[str, str], Run] = {}
    days: dict[tuple[str, int], Day] = {}
    under_way: dict[str, tuple[_Entry, _Hold]] = {}
    execute = connection.execute
    for entry in map(_unpack, entries):
        for run in entry.runs:
            runs[run.owner, run.id] = run
        days[entry.day.owner, entry.day.number] = entry.day
        if entry.hold:
            under_way[entry.receipt.id] = entry, entry.hold
            continue
        insert_receipt(connection, entry.receipt)
        if not under_way.pop(entry.receipt.id, None):  # its beginning was moved earlier
            execute("delete from holds where id = ?", (entry.receipt.id,))
            execute("delete from effects where effect = ?", (entry.effect,))
    for run in runs.values():
        execute(_SAVE_RUN, (run.id, run.owner, run.parent, _encode(run).decode()))
    for day in days.values():
        execute("insert or replace into days values (?, ?, ?, ?)", msgspec.structs.astuple(day))
    for receipt_id, (entry, hold) in under_way.items():
        pending = _pack((hold.ref, entry.receipt))
        execute("insert into holds values (?, ?, ?, ?)", (receipt_id, hold.process, hold.amount, pending))
        if entry.effect:
            execute("insert or replace into effects values (?, ?, ?)", (entry.effect, hold.process, hold.sealed))
