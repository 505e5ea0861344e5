"""The cache's entries, its requests in flight, its counts, and what it has learnt from."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from sqlite3 import Connection

from msgspec import Struct, structs

from rienda.core.money import Nano
from rienda.store.database import Database

BATCH = 500
MAX_LESSONS = 200_000


class Entry(Struct, gc=False):
    id: int
    key: bytes
    model: str
    owner: str
    user: str
    created: float
    used: float
    size: int
    family: int
    question: str  # empty unless it can be found by meaning
    wording: int  # a hash of its scope and of the words that carry its meaning
    vector: bytes
    cost: Nano
    answer_id: str
    answer: bytes  # encrypted, since the model may have written personal data of its own


class Asked(Struct, gc=False):
    """An entry without its answer, which may be long."""

    id: int
    family: int
    question: str
    vector: bytes


def _marks(values: Sequence[object]) -> str:
    return ",".join("?" * len(values))


def _delete(connection: Connection, where: str, *parameters: object) -> list[int]:
    sql = f"delete from cache_entries where id in (select id from cache_entries {where}) returning id"
    return [entry_id for (entry_id,) in connection.execute(sql, parameters)]


class CacheStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, entry_id: int, since: float) -> Entry | None:
        rows = self._database.read("select * from cache_entries where id = ? and created > ?", (entry_id, since))
        return Entry(*rows[0]) if rows else None

    async def worded(self, wording: int, since: float) -> Entry | None:
        sql = "select * from cache_entries where wording = ? and created > ? order by created desc limit 1"
        rows = self._database.read(sql, (wording, since))
        return Entry(*rows[0]) if rows else None

    async def asked(self, ids: Sequence[int], since: float) -> dict[int, Asked]:
        sql = f"select id, family, question, vector from cache_entries where id in ({_marks(ids)}) and +created > ?"
        return {row[0]: Asked(*row) for row in self._database.read(sql, (*ids, since))}

    async def put(self, entry: Entry, max_entries: int, max_bytes: int) -> list[int]:
        """Returns the entries that had to go: those unused for longest."""

        def work(connection: Connection) -> list[int]:
            row, evicted = structs.astuple(entry), list[int]()
            connection.execute("delete from cache_entries where id = ?", (entry.id,))
            connection.execute(f"insert into cache_entries values ({_marks(row)})", row)
            too_full = "select 1 from cache_size where entries > ? or bytes > ?"
            while len(evicted) < BATCH and connection.execute(too_full, (max_entries, max_bytes)).fetchone():
                evicted += _delete(connection, "order by used limit 1")
            return evicted

        return await self._database.write(work)

    async def expire(self, before: float) -> list[int]:
        """Deletes one batch."""
        return await self._database.write(lambda c: _delete(c, "where created <= ? limit ?", before, BATCH))

    async def purge(self, **wanted: str) -> list[int]:
        """Deletes one batch of the entries with this `model`, `owner` or `user`."""
        where = " and ".join([f"{column} = ?" for column in wanted]) or "true"
        return await self._database.write(lambda c: _delete(c, f"where {where} limit ?", *wanted.values(), BATCH))

    async def unite(self, families: Sequence[int]) -> None:
        """The first family takes in the others."""
        sql = f"update cache_entries set family = ? where family in ({_marks(families[1:])})"
        await self._database.write(lambda connection: connection.execute(sql, families))

    async def count(self, model: str, figures: Mapping[str, int], used: tuple[float, int] | None = None) -> None:
        """`used` is (now, id) of the entry that was served."""

        def work(connection: Connection) -> None:
            connection.executemany(
                "insert into cache_counts values (?, ?, ?) on conflict do update set count = count + excluded.count",
                [(model, *figure) for figure in figures.items()],
            )
            if used:
                connection.execute("update cache_entries set used = ? where id = ?", used)

        await self._database.write(work)

    async def figures(self, since: float = 0) -> dict[str, Counter[str]]:
        """By model: entries, bytes, exact_hits, semantic_hits, misses, saved, audits, wrong, unclear, faults."""

        def work(connection: Connection) -> dict[str, Counter[str]]:
            found = defaultdict[str, Counter[str]](Counter)
            for model, figure, count in connection.execute("select * from cache_counts"):
                found[model][figure] = count
            held = "select model, count(*), sum(size) from cache_entries where +created > ? group by model"
            for model, entries, size in connection.execute(held, (since,)):
                found[model].update(entries=entries, bytes=size)
            return found

        return await self._database.query(work)

    async def claim(self, key: bytes, now: float, until: float) -> bool:
        """Whether this process is now the one that sends the request."""
        sql = "insert into cache_flights values (?, ?) on conflict do update set until = excluded.until where until < ?"
        return bool(await self._database.write(lambda connection: connection.execute(sql, (key, until, now)).rowcount))

    async def in_flight(self, key: bytes, now: float) -> bool:
        return bool(self._database.read("select 1 from cache_flights where key = ? and until >= ?", (key, now)))

    async def renew(self, keys: Sequence[bytes], now: float, until: float) -> None:
        def work(connection: Connection) -> None:
            connection.executemany("update cache_flights set until = ? where key = ?", [(until, key) for key in keys])
            connection.execute("delete from cache_flights where until < ?", (now,))

        await self._database.write(work)

    async def release(self, key: bytes) -> None:
        await self._database.write(lambda c: c.execute("delete from cache_flights where key = ?", (key,)))

    async def add_lesson(self, audience: str, body: bytes) -> None:
        def work(connection: Connection) -> None:
            seq = connection.execute("insert into cache_lessons values (null, ?, ?)", (audience, body)).lastrowid
            connection.execute("delete from cache_lessons where seq <= ? - ?", (seq, MAX_LESSONS))

        await self._database.write(work)

    async def lessons(self, audience: str, limit: int) -> list[bytes]:
        """The latest, oldest first."""
        sql = "select body from cache_lessons where audience = ? order by seq desc limit ?"
        rows = await self._database.query(lambda connection: connection.execute(sql, (audience, limit)).fetchall())
        return [body for (body,) in reversed(rows)]

    async def last_lesson(self, audience: str) -> int:
        return int(self._database.read("select max(seq) from cache_lessons where audience = ?", (audience,))[0][0] or 0)

    async def forget(self) -> None:
        """Drops all that was learnt and counted."""
        await self._database.write(lambda connection: connection.execute("delete from cache_lessons"))
        await self._database.write(lambda connection: connection.execute("delete from cache_counts"))
