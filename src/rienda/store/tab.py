"""Books steps of the ledger in the caller's own thread, into the journal, with no commit and no waiting."""

import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import msgspec

from rienda.core.ledger import Claim, Grant, Settled, Settlement
from rienda.core.run import Run, RunRef
from rienda.store.books import SqliteBooks
from rienda.store.database import Database
from rienda.store.entries import pack
from rienda.store.journal import Journal

T = TypeVar("T")

_ANY_EFFECT = "select 1 from unknowns union all select 1 from effects limit 1"
_THIS_EFFECT = "select 1 from unknowns where effect = ?1 union all select 1 from effects where effect = ?1"
_MENTIONED = "select 1 from runs where seq > (select max(seq) from runs) - ? and instr(body, ?) limit 1"


class Tab:
    """For any thread. Where a method gives None, nothing was written, and a transaction must be used instead."""

    def __init__(self, database: Database, process: str, now: Callable[[], float]) -> None:
        self._now, self._process, self._lock = now, process, threading.Lock()
        self._journal, self._connection = Journal(database.path), database.impatient_connection(self._lock)
        self._books: SqliteBooks | None = None
        self.entries = 0  # since the journal was last opened

    @property
    def is_open(self) -> bool:
        return self._books is not None and self._journal.is_ours

    def book(self, step: Callable[[SqliteBooks], T | None]) -> T | None:
        """A step that gives None is abandoned. The accounts in its answer go on changing with later steps."""
        journal = self._journal
        with self._lock:
            books, self._books = self._books, None  # a step that is left half done has spoilt them
            try:
                if not (books and journal.is_ours):
                    books = self._open(books)
                if journal.lock() and (done := step(books)) is not None and journal.append(pack(books.take_entry())):
                    self._books = books
                    self.entries += 1
                    return done
            except (sqlite3.Error, BlockingIOError):
                pass  # the transaction will wait, or say what is wrong
            finally:
                journal.unlock()
        return None

    def look(self, find: Callable[[SqliteBooks], T]) -> tuple[T] | None:
        """None unless the journal is open and ours."""
        with self._lock:
            if self._books and self._journal.is_ours:
                try:
                    return (find(self._books),)
                except sqlite3.OperationalError:
                    pass
        return None

    def reopen(self) -> None:
        """Moves the journal's entries into the tables, unless somebody else is writing."""
        with self._lock, suppress(sqlite3.Error):
            books, self._books = self._books, None
            self._books = self._open(books)

    def _open(self, books: SqliteBooks | None) -> SqliteBooks:
        self.entries = 0
        if self._journal.open(self._connection) and books:
            books.forget_what_is_written()
            return books
        return SqliteBooks(self._connection)

    def close(self) -> None:
        with self._lock:
            self._books = None
            self._connection.close()

    def open(self, ref: RunRef) -> Run | None:
        return self.book(lambda books: books.open(ref, self._now()))

    def hold(self, claim: Claim, effect: str = "", sealed: bytes | None = None) -> Grant | None:
        """Only for a call that may simply go ahead. It also takes `effect`, unless that is in flight or in doubt."""

        def step(books: SqliteBooks) -> Grant | None:
            if effect and books.finds(_ANY_EFFECT) and books.finds(_THIS_EFFECT, effect):
                return None
            verdict = books.hold(claim, self._process, self._now(), effect, sealed)
            return verdict if isinstance(verdict, Grant) else None

        return self.book(step)

    def succeed(self, settlement: Settlement, effect: str = "") -> Settled | None:
        """It also lets go of `effect`."""
        return self.book(lambda books: books.settle(settlement, self._now(), effect))

    def recent_runs_mention(self, tool: str, runs: int) -> bool | None:
        def find(books: SqliteBooks) -> bool:
            return books.proposes(tool) or books.finds(_MENTIONED, runs, f",{msgspec.json.encode(tool).decode()},")

        found = self.look(find)
        return found[0] if found else self.book(find)
