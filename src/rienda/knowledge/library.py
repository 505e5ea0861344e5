"""The documents, their labels and their passages. This is the truth; both indexes are made from it, and may lag."""

import json
import os
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_128_digest

from rienda.core.errors import SetupError
from rienda.knowledge.passages import Passage
from rienda.knowledge.terms import terms
from rienda.store import sidecar

TERM_BYTES = 4
MAPPED_BYTES = 2_000_000_000
_AT_OR_UNDER = "(source = :path or (source >= :folder and source < :folder || char(1114111)))"


class Label(NamedTuple):
    department: str
    level: int

    @classmethod
    def of(cls, department: str, level: int) -> "Label":
        """A department is the same however its name is typed."""
        return cls(unicodedata.normalize("NFC", department.strip().casefold()), level)


class Document(NamedTuple):
    source: str
    digest: str
    department: str
    level: int
    passages: int


class Stored(NamedTuple):
    """An embedded passage."""

    id: int
    department: str
    level: int
    windows: int
    terms: bytes
    vectors: bytes


class Chore(NamedTuple):
    seq: int
    passage: int
    windows: int


class Home(NamedTuple):
    collection: str
    store: str


class Holdings(NamedTuple):
    """How much a caller may read."""

    labels: list[Label]
    passages: int
    terms: int


@contextmanager
def faults(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.DatabaseError, OSError) as error:
        raise SetupError(f"Can't use the knowledge base in {path.parent}: {error}.") from error


class Library:
    """For one thread. `mapped` halves the cost of scattered reads, which is what searches make."""

    def __init__(self, path: Path, mapped: bool = False) -> None:
        self._file = sidecar.connect(path, Path(__file__).with_suffix(".sql").read_text("utf-8"))
        self._run, self.close = self._file.execute, self._file.close
        with self._file.in_use:
            self._file.executescript(
                f"""pragma foreign_keys = on; pragma secure_delete = on; pragma temp_store = file;
                pragma mmap_size = {MAPPED_BYTES if mapped else 0};
                create temp table staged (digest blob unique, location text, terms blob, text text)"""
            )

    @contextmanager
    def transaction(self, mode: str = "immediate") -> Iterator[None]:
        with self._file.in_use, self._file:
            self._run(f"begin {mode}")
            yield

    def version(self) -> int:
        """Changes whenever another connection commits."""
        return int(self._run("pragma data_version").fetchone()[0])

    def document(self, source: str) -> Document | None:
        sql = "select source, digest, department, level, passages from documents where source = ?"
        return next((Document(*row) for row in self._run(sql, [source]).fetchall()), None)

    def documents(self, path: str = "") -> Iterator[Document]:
        """All, or those at or under a path. They may be changed on the way."""
        sql = f"""select source, digest, department, level, passages from documents
            where source > :after and {_AT_OR_UNDER if path else 1} order by source limit 500"""
        place = {"after": "", "path": path, "folder": os.path.join(path, "")}
        while rows := self._run(sql, place).fetchall():
            yield from map(Document._make, rows)
            place["after"] = rows[-1][0]

    def put(self, source: str, digest: str, label: Label, passages: Iterable[Passage]) -> int:
        """Text and label change together or not at all. A passage that was already there keeps its vectors."""
        with self.transaction("deferred"):  # reading a file may take long, and the temporary table locks out nobody
            self._run("delete from staged")
            rows = ((xxh3_128_digest(text.encode()), where, terms(text).tobytes(), text) for text, where in passages)
            self._file.executemany("insert or ignore into staged values (?, ?, ?, ?)", rows)
        count, size = self._run("select count(*), total(length(terms)) from staged").fetchone()
        with self.transaction():
            self._run("insert or ignore into documents values (null, ?, '', '', 0, 0, 0)", [source])
            ((id,),) = self._run(
                """update documents set (digest, department, level, passages, terms) = (?, ?, ?, ?, ?)
                where source = ? returning id""",
                (digest, *label, count, int(size) // TERM_BYTES, source),
            ).fetchall()
            self._run("delete from passages where document = ? and digest not in (select digest from staged)", [id])
            self._run(
                """insert into passages (document, digest, location, terms, text) select ?, * from staged where true
                on conflict do update set location = excluded.location where location != excluded.location""",
                [id],
            )
        return int(count)

    def relabel(self, source: str, digest: str, label: Label) -> None:
        sql = "update documents set department = ?, level = ? where source = ? and digest = ?"
        self._run(sql, (*label, source, digest))

    def remove(self, source: str) -> None:
        self._run("delete from documents where source = ?", [source])

    def mark(self, path: str, label: Label) -> None:
        """Notes a path's own label. It replaces those below it that let at least the same callers read."""
        with self.transaction():
            self._run(
                """delete from places where path >= :folder and path < :folder || char(1114111)
                and department = :department and level <= :level""",
                {"folder": os.path.join(path, "")} | label._asdict(),
            )
            self._run("replace into places values (?, ?, ?)", (path, *label))

    def unmark(self, path: str) -> None:
        sql = "delete from places where path = :path or (path >= :folder and path < :folder || char(1114111))"
        self._run(sql, {"path": path, "folder": os.path.join(path, "")})

    def place_of(self, source: str) -> tuple[str, Label] | None:
        """The nearest marked path at or above a file, and its label."""
        sql = "select * from places where path in (select value from json_each(?)) order by length(path) desc limit 1"
        rows = self._run(sql, [json.dumps([source, *map(str, Path(source).parents)])]).fetchall()
        return next(((path, Label(*label)) for path, *label in rows), None)

    def count_unembedded(self) -> int:
        return int(self._run("select count(*) from passages where windows = 0").fetchone()[0])

    def unembedded(self, limit: int) -> list[tuple[int, str]]:
        return self._run("select id, text from passages where windows = 0 order by id limit ?", [limit]).fetchall()

    def set_vectors(self, rows: Iterable[tuple[int, bytes, int]]) -> None:
        """Each row is (how many vectors, their bytes, the passage)."""
        with self.transaction():
            self._file.executemany("update passages set windows = ?, vectors = ? where id = ?", rows)

    def chores(self, limit: int) -> list[Chore]:
        return [Chore(*row) for row in self._run("select * from chores order by seq limit ?", [limit])]

    def finish(self, last: Chore) -> None:
        """A passage that has changed again meanwhile has a later chore, which stays."""
        self._run("delete from chores where seq <= ?", [last.seq])

    def stored(self, ids: Iterable[int], reader: Label | None = None) -> list[Stored]:
        """With a `reader`, only those that it may read."""
        sql = f"""select passages.id, department, level, windows, passages.terms, vectors
            from json_each(?) wanted cross join passages on passages.id = wanted.value
            cross join documents on documents.id = document
            where windows > 0 {"and department = ? and level <= ?" if reader else ""}"""
        return [*map(Stored._make, self._run(sql, (json.dumps([*ids]), *(reader or ()))))]

    def quote(self, ids: Sequence[int]) -> list[tuple[str, str, str]]:
        """The text, source and location of each."""
        sql = "select text, source, location from passages p join documents d on d.id = document where p.id = ?"
        return [row for id in ids for row in self._run(sql, [id]).fetchall()]

    def holdings(self, reader: Label) -> Holdings:
        sql = (
            "select level, sum(passages), sum(terms) from documents where department = ? and level <= ? group by level"
        )
        rows = self._run(sql, reader).fetchall()
        labels = [Label(reader.department, level) for level, _, _ in rows]
        return Holdings(labels, sum(row[1] for row in rows), sum(row[2] for row in rows))

    def home(self) -> Home | None:
        return next((Home(*row) for row in self._run("select * from home").fetchall()), None)

    def move(self, home: Home) -> None:
        """Has everything indexed again: with new vectors if the collection is another."""
        with self.transaction():
            old = self.home()
            self._run("delete from home")
            self._run("insert into home values (?, ?)", home)
            self._run("delete from chores")
            if old and old.collection != home.collection:
                self._run("update passages set windows = 0, vectors = null")
            self._run("insert into chores (passage, windows) select id, windows from passages where windows > 0")
