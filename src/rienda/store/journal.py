"""A small file beside the database, mapped by every process, that holds changes which are not in the tables yet.

A change in it outlives a killed process as a commit does, at a fraction of the cost. Every transaction, in any process,
starts with `begin`, which closes the journal and moves its entries into the tables. So nobody decides anything without
them, and for as long as the journal stays open, the process that opened it knows that nothing else has changed.
"""

import mmap
import os
import sqlite3
import struct
import time
import weakref
from collections.abc import Iterator
from fcntl import LOCK_EX, LOCK_NB, LOCK_UN, flock
from functools import partial
from pathlib import Path
from zlib import crc32

from rienda.store.entries import unpack, write_out

SIZE = 512 * 1024
ROOMY = SIZE * 7 // 8  # past this it is emptied, so that the next entry will fit
PATIENCE_S = 0.005

# The header's words. Each opening has a higher number. _END has the entries' length and, above it, their checksum.
_NUMBER, _STATE, _END = range(3)
_UNUSED, _OPEN, _CLOSED = range(3)
_HEADER_BYTES = 24
_LOW_HALF = 2**32 - 1
_LENGTH = struct.Struct("I")  # before each entry


class Journal:
    """Each connection has its own. `lock` it to decide a step and `append` it."""

    def __init__(self, database: Path) -> None:
        path = Path(f"{database}-tab")
        with open(path, "a+b", opener=partial(os.open, mode=0o600)) as file:
            file.write(bytes(max(SIZE - file.tell(), 0)))  # a sparse file would crash the process once the disk is full
            file.flush()
            self._map = mmap.mmap(file.fileno(), SIZE)
        self._file = os.open(path, os.O_RDWR)  # opened anew, since a child's copy of the map would keep its lock alive
        self._close_file = weakref.finalize(self, os.close, self._file)
        self._close_file.atexit = False
        _journals.add(self)
        self._header = memoryview(self._map)[:_HEADER_BYTES].cast("Q")
        self._opened: int | None = None

    def lock(self) -> bool:
        """Whether it is ours. If so, nobody can change the tables until `unlock`. It never waits."""
        flock(self._file, LOCK_EX | LOCK_NB)
        return self.is_ours

    def unlock(self) -> None:
        flock(self._file, LOCK_UN)

    def disown(self) -> None:
        """In a forked child. If the parent died in mid-step, its lock would last for as long as the child does."""
        self._close_file()
        self._file = -1

    def discard(self) -> None:
        self._header[_END], self._header[_STATE] = 0, _UNUSED

    def begin(self, connection: sqlite3.Connection) -> None:
        """In place of `begin immediate`, and with the same errors."""
        connection.execute("begin immediate")
        try:
            self._move_to_tables(connection)
        except BaseException:
            connection.rollback()
            raise

    @property
    def has_entries(self) -> bool:
        return bool(self._header[_END])

    def _move_to_tables(self, connection: sqlite3.Connection) -> None:
        header = self._header
        if header[_STATE] == _UNUSED:
            return
        header[_STATE] = _CLOSED
        self._wait_for_opener()
        checksum, length = header[_END] >> 32, header[_END] & _LOW_HALF
        entries = self._map[_HEADER_BYTES : _HEADER_BYTES + length]
        is_whole = crc32(entries, header[_NUMBER]) == checksum  # a power cut may leave older bytes
        if length and is_whole and header[_NUMBER] > _last_moved(connection):
            write_out(connection, map(unpack, _split(entries)))
            connection.execute("update journal set moved = ?", (header[_NUMBER],))
        else:  # entries are dropped only once they are known to be committed
            self.discard()

    def _wait_for_opener(self) -> None:
        """It may be in the middle of an entry."""
        give_up = time.perf_counter() + PATIENCE_S
        while time.perf_counter() < give_up:
            try:
                self.lock()
                return
            except BlockingIOError:
                time.sleep(PATIENCE_S / 100)
            finally:
                self.unlock()
        busy = sqlite3.OperationalError("database is locked")
        busy.sqlite_errorcode = sqlite3.SQLITE_BUSY
        raise busy

    def open(self, connection: sqlite3.Connection) -> bool:
        """Makes it empty and ours, until anyone begins a transaction. True if nobody has since we last opened it."""
        header, is_undisturbed = self._header, True
        as_we_left_it = [self._opened, _OPEN, header[_END]]
        while True:  # once to move the entries, and once more to drop them
            with connection:
                connection.execute("begin immediate")
                is_undisturbed &= header.tolist() == as_we_left_it
                self._move_to_tables(connection)
                if not header[_END]:
                    self._opened = header[_NUMBER] = max(header[_NUMBER], _last_moved(connection)) + 1
                    header[_STATE] = _OPEN
                    return is_undisturbed
                as_we_left_it = list(header)

    @property
    def is_ours(self) -> bool:
        header = self._header
        return header[_STATE] == _OPEN and header[_NUMBER] == self._opened and header[_END] & _LOW_HALF < ROOMY

    def append(self, entry: bytes) -> bool:
        """False if it is too large."""
        header, entry = self._header, _LENGTH.pack(len(entry)) + entry
        checksum, length = header[_END] >> 32, header[_END] & _LOW_HALF
        start = _HEADER_BYTES + length
        if (end := start + len(entry)) > SIZE:
            return False
        self._map[start:end] = entry
        header[_END] = crc32(entry, checksum if length else header[_NUMBER]) << 32 | end - _HEADER_BYTES
        return True


_journals: weakref.WeakSet[Journal] = weakref.WeakSet()


def _disown_all() -> None:
    for journal in _journals:
        journal.disown()


os.register_at_fork(after_in_child=_disown_all)


def _split(entries: bytes) -> Iterator[bytes]:
    end = 0
    while end < len(entries):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(entries, end)[0]
        yield entries[start:end]


def _last_moved(connection: sqlite3.Connection) -> int:
    return int(connection.execute("select moved from journal").fetchone()[0])
