"""Shadow traffic's results: each live call's figures beside its copy's."""

from collections.abc import Mapping
from sqlite3 import Connection

import msgspec
from msgspec import Struct

from rienda.core.money import Nano
from rienda.store.database import Database
from rienda.store.retention import DAY_S

MAX_PAIRS = 100_000
MAX_UNJUDGED = 2000
TEXTS_KEPT_S = 7 * DAY_S

Texts = tuple[str, str, str, str]  # masked: the live conversation and its answer, then the copy's


class Side(Struct, array_like=True, gc=False):
    error: str  # a code; "" if it answered
    latency_ms: float
    cost: Nano
    score: float | None = None


class Pair(Struct, array_like=True, gc=False):
    live: Side
    copy: Side
    agrees: bool | None = None  # None unless both answered
    overlap: float | None = None
    prompt_hash: str = ""  # the candidate's


_decode = msgspec.json.Decoder(Pair).decode


def _encode(pair: Pair) -> str:
    return msgspec.json.encode(pair).decode()


class ShadowPairs:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, trial: str, at: float, pair: Pair, texts: Texts | None) -> None:
        def work(connection: Connection) -> None:
            row = at, trial, _encode(pair), texts and msgspec.msgpack.encode(texts)
            seq = connection.execute("insert into shadow_pairs values (null, ?, ?, ?, ?)", row).lastrowid or 0
            connection.execute("delete from shadow_pairs where seq <= ?", (seq - MAX_PAIRS,))
            connection.execute("update shadow_pairs set texts = null where seq = ?", (seq - MAX_UNJUDGED,))

        await self._database.write(work)

    async def add_skips(self, counts: Mapping[tuple[str, str], int], at: float) -> None:
        """`counts` are by trial and cause."""
        rows = [(trial, at // DAY_S, cause, count) for (trial, cause), count in counts.items()]
        sql = "insert into shadow_skips values (?, ?, ?, ?) on conflict do update set count = count + excluded.count"
        await self._database.write(lambda connection: connection.executemany(sql, rows))

    async def pairs(self, trial: str, since: float = 0) -> list[Pair]:
        sql = "select body from shadow_pairs where trial = ? and at >= ? order by seq"
        return await self._database.query(
            lambda connection: [_decode(body) for (body,) in connection.execute(sql, (trial, since))]
        )

    async def skips(self, trial: str, since: float = 0) -> dict[str, int]:
        sql = "select cause, sum(count) from shadow_skips where trial = ? and day >= ? group by cause"
        return dict(self._database.read(sql, (trial, since // DAY_S)))

    async def unjudged(self, trial: str, since: float = 0) -> list[tuple[int, Pair, Texts]]:
        sql = (
            "select seq, body, texts from shadow_pairs where trial = ? and at >= ? and texts not null order by seq desc"
        )
        rows = await self._database.query(lambda connection: connection.execute(sql, (trial, since)).fetchall())
        return [(seq, _decode(body), msgspec.msgpack.decode(texts, type=Texts)) for seq, body, texts in rows]

    async def judged(self, seq: int, pair: Pair) -> None:
        sql = "update shadow_pairs set body = ?, texts = null where seq = ?"
        await self._database.write(lambda connection: connection.execute(sql, (_encode(pair), seq)))

    async def forget(self, trial: str) -> None:
        def work(connection: Connection) -> None:
            connection.execute("delete from shadow_pairs where trial = ?", (trial,))
            connection.execute("delete from shadow_skips where trial = ?", (trial,))

        await self._database.write(work)

    async def prune(self, now: float, retention_days: int) -> None:
        before, newest = now - retention_days * DAY_S, "(select max(seq) from shadow_pairs)"

        def work(connection: Connection) -> None:
            first_kept = "select seq from shadow_pairs where at >= ? order by seq limit 1"
            connection.execute(
                f"delete from shadow_pairs where seq < coalesce(({first_kept}), {newest} + 1)", (before,)
            )
            connection.execute("delete from shadow_skips where day < ?", (before // DAY_S,))
            connection.execute(
                f"update shadow_pairs set texts = null where seq > {newest} - ? and at < ? and texts not null",
                (MAX_UNJUDGED, now - TEXTS_KEPT_S),
            )

        await self._database.write(work)
