"""One SQLite connection, used from the event loop. Writes that arrive together share a commit."""

import asyncio
import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from rienda.core.errors import Refusal, SetupError
from rienda.store import forks
from rienda.store.journal import Journal

T = TypeVar("T")
Write = tuple[Callable[[sqlite3.Connection], Any], "asyncio.Future[Any]"]

MIGRATIONS = Path(__file__).with_name("migrations")
BUSY_S = 5
RETRY_S = 0.001
COMMITS_PER_CHECKPOINT = 500
MAX_LOG_PAGES = 16_000

log = logging.getLogger("rienda")


def unavailable(error: Exception) -> Refusal:
    return Refusal(503, "rienda_store_unavailable", f"Rienda can't reach its ledger: {error}.", {"retry-after": "1"})


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._queue: list[Write] = []
        self._commits, self._is_failing = 0, False
        self._checkpointing: asyncio.Future[None] | None = None
        try:
            self._connection, self.journal = self._connect(), Journal(path)
            with FileLock(path.with_suffix(".lock")), self._connection.in_use:
                path.chmod(0o600)
                self._connection.execute("pragma journal_mode = wal")
                self._migrate()
        except (sqlite3.Error, OSError) as error:
            advice = "Check that you can write it and its folder. If it is damaged, restore it or move it away."
            raise SetupError(f"Can't open {path}: {error}. {advice}") from None
        # Checkpoints sync the disk, so a thread does them. SQLite's own is left as a bound on the log's size.
        with self._connection.in_use:
            self._connection.executescript(f"pragma wal_autocheckpoint = {MAX_LOG_PAGES}; pragma busy_timeout = 20")

    def _connect(self) -> forks.Connection:
        return forks.connect(self.path, BUSY_S, threading.RLock())

    def _migrate(self) -> None:
        run = self._connection.execute
        run("create table if not exists migrations (name text primary key)")
        applied = {name for (name,) in run("select name from migrations")}
        scripts = {script.stem: script for script in sorted(MIGRATIONS.glob("*.sql"))}
        if newer := applied - scripts.keys():
            raise SetupError(f"{self.path} was written by a newer Rienda (migration {max(newer)}). Upgrade this one.")
        if not applied:  # any journal that is here was another database's
            self.journal.discard()
        for name, script in scripts.items():
            if name not in applied:
                self._connection.executescript(
                    f"begin immediate; {script.read_text('utf-8')}; insert into migrations values ('{name}'); commit"
                )

    def impatient_connection(self, lock: AbstractContextManager[object]) -> sqlite3.Connection:
        """For any thread that holds `lock`. It fails at once if another is writing."""
        connection = forks.connect(self.path, BUSY_S, lock)
        with lock:
            connection.executescript(f"pragma wal_autocheckpoint = {MAX_LOG_PAGES}; pragma busy_timeout = 0")
        return connection

    async def catch_up(self) -> None:
        """Afterwards, the tables have every step that was booked before."""
        if self.journal.has_entries:
            await self.write(lambda connection: None)

    def look(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """For look-ups by index: it runs on the loop."""
        try:
            with self._connection.in_use:
                return work(self._connection)
        except sqlite3.OperationalError as error:
            raise unavailable(error) from error

    def read(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return self.look(lambda connection: connection.execute(sql, parameters).fetchall())

    async def read_ledger(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """`read`, for the tables that the journal may be ahead of: runs, days, holds, receipts and effects."""
        await self._catch_up_if_possible()
        return self.read(sql, parameters)

    async def _catch_up_if_possible(self) -> None:
        """On a full disk, the tables can still be read, and the journal keeps the rest."""
        was_failing = self._is_failing
        try:
            await self.catch_up()
        except Refusal as refusal:
            if not was_failing:
                log.warning("The latest calls may be missing from what is shown. %s", refusal)

    async def query(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """For whatever may take long: it runs in a thread, on a connection of its own."""
        await self._catch_up_if_possible()
        return await asyncio.to_thread(self._apart, work)

    def _apart(self, work: Callable[[sqlite3.Connection], T]) -> T:
        connection = self._connect()
        with connection.in_use, closing(connection):
            return work(connection)

    async def check(self) -> None:
        """Raises a 503 if the last write failed, and another still does."""
        if self._is_failing:
            await self.write(lambda connection: connection.execute("update switches set signal = signal + 1"))

    def write(self, work: Callable[[sqlite3.Connection], T]) -> "asyncio.Future[T]":
        """Runs `work` atomically, in order, and even if the caller is cancelled. Resolves once it is committed."""
        loop = asyncio.get_running_loop()
        if not self._queue:
            loop.call_soon(self._flush, time.monotonic() + BUSY_S)
        self._queue.append((work, done := loop.create_future()))
        return done

    def _flush(self, give_up: float) -> None:
        with self._connection.in_use:
            self._commit_queue(give_up)

    def _commit_queue(self, give_up: float) -> None:
        batch, run = self._queue, self._connection.execute
        try:
            self.journal.begin(self._connection)
        except Exception as error:  # whatever it is, those who wait must hear of it
            if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY and time.monotonic() < give_up:
                asyncio.get_running_loop().call_later(RETRY_S, self._flush, give_up)
                return
            self._queue, self._is_failing = [], True
            return _resolve(batch, [unavailable(error)] * len(batch))
        self._queue = []
        try:
            outcomes = [self._apply(work, alone=len(batch) == 1) for work, _ in batch]
            run("commit")
            self._is_failing = False
        except Exception as error:
            with suppress(sqlite3.Error):
                run("rollback")
            self._is_failing = isinstance(error, sqlite3.OperationalError)
            outcomes = [unavailable(error) if self._is_failing else error] * len(batch)
        _resolve(batch, outcomes)
        self.count_commits(1)

    def count_commits(self, commits: int) -> None:
        self._commits += commits
        if self._commits >= COMMITS_PER_CHECKPOINT and (not self._checkpointing or self._checkpointing.done()):
            self._commits, self._checkpointing = 0, asyncio.ensure_future(asyncio.to_thread(self._apart, _checkpoint))

    def _apply(self, work: Callable[[sqlite3.Connection], Any], alone: bool) -> Any:
        connection = self._connection
        if alone:
            return work(connection)
        connection.execute("savepoint work")
        try:
            outcome = work(connection)
        except sqlite3.OperationalError:
            raise
        except Exception as error:  # one caller's fault is no reason to fail the others
            connection.execute("rollback to work")
            outcome = error
        connection.execute("release work")
        return outcome

    async def close(self) -> None:
        for _ in range(2):  # once to move the journal's entries, and once more to drop them
            if not self._is_failing:
                await self._catch_up_if_possible()
        while self._queue:
            await asyncio.sleep(RETRY_S)
        if self._checkpointing:
            await self._checkpointing
        with self._connection.in_use:
            self._connection.close()


def _resolve(batch: list[Write], outcomes: list[Any]) -> None:
    for (_, done), outcome in zip(batch, outcomes, strict=True):
        if not done.cancelled():
            (done.set_exception if isinstance(outcome, Exception) else done.set_result)(outcome)


def _checkpoint(connection: sqlite3.Connection) -> None:
    try:
        connection.execute("pragma wal_checkpoint(passive)")
    except sqlite3.Error as error:
        log.warning("Could not checkpoint the ledger: %s", error)
