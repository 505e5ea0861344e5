"""Calls that are counted ahead, so that a burst of them needs no commit each.

Each call on credit is appended to a file before it runs and after it succeeds. That outlives a killed process just as a
commit does, and whoever finds the process dead closes the credit from it.
"""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from sqlite3 import Connection

import msgspec

from rienda.core.receipt import Receipt
from rienda.store.books import SqliteBooks
from rienda.store.receipts import insert_receipt


class Entry(msgspec.Struct, array_like=True, gc=False):
    receipt: Receipt
    effect: str = ""
    record: bytes | None = None  # its sealed `Unknown`, while it has not succeeded
    succeeded: bool = False


_encode, _pack = msgspec.json.Encoder().encode, msgspec.msgpack.Encoder().encode
_decode = msgspec.json.Decoder(Entry).decode


def _path(folder: Path, process: str) -> Path:
    return folder / "processes" / f"{process}.calls"


class Journal:
    def __init__(self, folder: Path, process: str) -> None:
        self._path = _path(folder, process)
        self._file = open(self._path, "wb", buffering=0, opener=lambda path, how: os.open(path, how, 0o600))  # noqa: SIM115

    def note(self, entry: Entry) -> None:
        if self._file.write(line := _encode(entry) + b"\n") != len(line):
            raise OSError("the disk is full")

    def remove(self) -> None:
        self._file.close()
        self._path.unlink(missing_ok=True)


def put_in_flight(connection: Connection, process: str, entry: Entry) -> None:
    row = process, entry.receipt.id, entry.effect, entry.record, _pack(entry.receipt)
    connection.execute("insert into tool_calls values (?, ?, ?, ?, ?)", row)


def open_credit(connection: Connection, process: str, tool: str, chain: Sequence[str], calls: int) -> None:
    """With a `tool`, other processes hold back their calls to it, since they can't see which effects are in flight."""
    connection.execute("insert into credits values (?, ?, ?, ?)", (process, tool, _pack(chain), calls))


def close_credit(connection: Connection, process: str, entries: Iterable[Entry]) -> None:
    """Gives back the calls that were not made, and moves those that were into the tables."""
    chain, unused = connection.execute("select chain, calls from credits where process = ?", (process,)).fetchone()
    connection.execute("delete from credits where process = ?", (process,))
    for entry in entries:
        unused -= 1
        if entry.succeeded:
            insert_receipt(connection, entry.receipt)
        else:
            put_in_flight(connection, process, entry)
    books = SqliteBooks(connection)
    for run in filter(None, map(books.run, msgspec.msgpack.decode(chain))):
        run.tool_calls -= unused
    books.save()


def close_orphaned_credit(connection: Connection, folder: Path, process: str) -> None:
    if connection.execute("select 1 from credits where process = ?", (process,)).fetchone():
        latest = {}
        with suppress(FileNotFoundError, msgspec.DecodeError):  # a power cut may take the file, or its end
            for entry in map(_decode, _path(folder, process).read_bytes().splitlines()):
                latest[entry.receipt.id] = entry
        close_credit(connection, process, latest.values())


def remove_orphaned_journal(folder: Path, process: str) -> None:
    _path(folder, process).unlink(missing_ok=True)
