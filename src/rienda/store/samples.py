"""A daily sample of masked text. It is encrypted, because whatever masking missed is personal data."""

from sqlite3 import Connection

import msgspec

from rienda.core.hashing import Secret
from rienda.store.database import Database
from rienda.store.rollups import DAY, floor_to
from rienda.store.sealing import Sealer


class Sample(msgspec.Struct, array_like=True):
    at: float
    run_id: str
    role: str
    text: str


KEPT_FOR_S = 7 * DAY


class Samples:
    def __init__(self, database: Database, secret: Secret) -> None:
        self._database, self._sealer = database, Sealer(secret.derive("samples"))

    async def offer(self, sample: Sample, lot: float, size: int) -> float:
        """A day keeps the `size` lowest lots, whichever process drew them. Returns the lot to beat."""
        day, body = floor_to(sample.at, DAY), self._sealer.seal(msgspec.msgpack.encode(sample))

        def work(connection: Connection) -> float:
            connection.execute("insert or ignore into samples values (?, ?, ?)", (day, lot, body))
            sql = "select lot from samples where day = ? order by lot limit 1 offset ?"
            (highest,) = connection.execute(sql, (day, size - 1)).fetchone() or (1.0,)
            connection.execute("delete from samples where day = ? and lot > ?", (day, highest))
            return float(highest)

        return await self._database.write(work)

    async def since(self, start: float) -> list[Sample]:
        def work(connection: Connection) -> list[Sample]:
            rows = connection.execute("select body from samples where day >= ?", (floor_to(start, DAY),))
            found = [msgspec.msgpack.decode(self._sealer.open(body), type=Sample) for (body,) in rows]
            return sorted([each for each in found if each.at >= start], key=lambda each: each.at)

        return await self._database.query(work)

    async def prune(self, now: float) -> None:
        sql, before = "delete from samples where day < ?", floor_to(now - KEPT_FOR_S, DAY)
        await self._database.write(lambda connection: connection.execute(sql, (before,)))
