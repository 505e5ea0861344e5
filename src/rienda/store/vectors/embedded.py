"""Vectors in an SQLite file that processes share. Each one that searches keeps them in memory, and follows the file."""

import asyncio
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import faiss
import numpy as np

from rienda.store import forks, sidecar
from rienda.store.vectors import Floats, Match, unavailable
from rienda.store.vectors.fixed import to_fixed
from rienda.store.vectors.shelf import ROWS_AT_ONCE, Shelf

T = TypeVar("T")

KEPT_CHANGES = 10_000  # a process that has missed a removal older than this reads everything again

# Every change gives its row the next `change` number. A removed entry stays for a while, without its vector.
SCHEMA = """
create table if not exists entries (
    change integer primary key autoincrement, id integer not null unique, scope text, level integer, vector blob
);
create index if not exists removals on entries (change) where vector is null;
create table if not exists forgotten (change integer not null);
insert into forgotten select 0 where not exists (select * from forgotten);
"""


class EmbeddedVectors:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, "rienda-vectors", lambda: faiss.omp_set_num_threads(1))
        self._connection: forks.Connection | None = None
        self._scopes: dict[str, dict[int, Shelf]] = {}
        self._labels: dict[int, tuple[str, int]] = {}
        self._seen = 0

    async def add(self, ids: Sequence[int], vectors: Floats, scope: str, level: int = 0) -> None:
        rows = [(id, scope, level, vector.tobytes()) for id, vector in zip(ids, to_fixed(vectors), strict=True)]
        sql = "replace into entries (id, scope, level, vector) values (?, ?, ?, ?)"
        await self._run(lambda file: file.executemany(sql, rows), "immediate")

    async def remove(self, ids: Sequence[int]) -> None:
        def work(file: sqlite3.Connection) -> None:
            file.executemany("replace into entries (id) select id from entries where id = ?", [(id,) for id in ids])
            old = "delete from entries where vector is null and change < (select max(change) from entries) - ?"
            if forgotten := file.execute(f"{old} returning change", [KEPT_CHANGES]).fetchall():
                file.execute("update forgotten set change = ?", max(forgotten))

        await self._run(work, "immediate")

    async def clear(self) -> None:
        def work(file: sqlite3.Connection) -> None:
            change = file.execute("replace into entries (id) values (-1)").lastrowid
            file.execute("delete from entries")
            file.execute("update forgotten set change = ?", [change])

        await self._run(work, "immediate")

    async def search(self, vector: Floats, k: int, scope: str, level: int = 0) -> list[Match]:
        def work(file: sqlite3.Connection) -> list[Match]:
            self._follow(file)
            shelves = [shelf for own, shelf in self._scopes.get(scope, {}).items() if own <= level]
            found = [match for shelf in shelves for match in shelf.nearest(vector, k)]
            return [Match(id, cosine) for cosine, id in sorted(found, reverse=True)[:k]]

        return await self._run(work, "deferred")

    async def load(self) -> None:
        def work(file: sqlite3.Connection) -> None:
            self._follow(file)
            for shelves in self._scopes.values():
                for shelf in shelves.values():
                    shelf.index()

        await self._run(work, "deferred")

    async def close(self) -> None:
        self._thread.shutdown()
        if self._connection:
            self._connection.close()

    async def _run(self, work: Callable[[sqlite3.Connection], T], mode: str) -> T:
        def atomically() -> T:
            try:
                file = self._connection or self._connect()
                with file.in_use, file:
                    file.execute(f"begin {mode}")
                    return work(file)
            except (sqlite3.Error, OSError) as error:
                raise unavailable(f"{self._path}: {error}") from error

        return await asyncio.get_running_loop().run_in_executor(self._thread, atomically)

    def _connect(self) -> forks.Connection:
        self._connection = sidecar.connect(self._path, SCHEMA)
        return self._connection

    def _follow(self, file: sqlite3.Connection) -> None:
        (forgotten,) = file.execute("select change from forgotten").fetchone()
        if self._seen < forgotten:
            self._scopes, self._labels, self._seen = {}, {}, 0
        news = file.execute("select * from entries where change > ? order by change", [self._seen])
        while rows := news.fetchmany(ROWS_AT_ONCE):
            added = defaultdict[tuple[str, int], dict[int, bytes]](dict)
            for _, id, scope, level, vector in rows:
                self._drop(id)
                if vector is not None:
                    added[scope, level][id] = vector
            for label, vectors in added.items():
                self._shelve(label, vectors)
            self._seen = rows[-1][0]
        self._seen = max(self._seen, forgotten)

    def _shelve(self, label: tuple[str, int], vectors: dict[int, bytes]) -> None:
        (scope, level), fixed = label, np.frombuffer(b"".join(vectors.values()), np.int16).reshape(len(vectors), -1)
        shelves = self._scopes.setdefault(scope, {})
        if level not in shelves:
            shelves[level] = Shelf(fixed.shape[1])
        shelves[level].add([*vectors], fixed)
        self._labels.update(dict.fromkeys(vectors, label))

    def _drop(self, id: int) -> None:
        if id in self._labels:
            scope, level = self._labels.pop(id)
            shelves = self._scopes[scope]
            shelves[level].remove(id)
            if not shelves[level]:
                del shelves[level]
            if not shelves:
                del self._scopes[scope]
