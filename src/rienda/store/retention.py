"""Deletes what is older than `retention_days`, in batches small enough not to hold up calls."""

from functools import partial
from sqlite3 import Connection

import msgspec

from rienda.store.database import Database

BATCH = 500
CHECKPOINT_DAYS = 7
NAMED_RUN_DAYS = 365  # at least: once a run is forgotten, its name would get a new budget
DAY_S = 86_400


async def prune(database: Database, now: float, retention_days: int) -> None:
    before = now - retention_days * DAY_S
    await database.write(
        lambda connection: connection.execute("delete from days where number < ?", (before // DAY_S - 1,))
    )
    while await database.write(partial(_receipts, before)):
        pass
    while await database.write(partial(_checkpoints, max(before, now - CHECKPOINT_DAYS * DAY_S))):
        pass
    cursor: int | None = 0
    while cursor is not None:
        cursor = await database.write(partial(_runs, before, min(before, now - NAMED_RUN_DAYS * DAY_S), cursor))


def _receipts(before: float, connection: Connection) -> int:
    oldest = "select seq, at from receipts order by seq limit ?"
    sql = f"delete from receipts where seq in (select seq from ({oldest}) where at < ?)"
    return connection.execute(sql, (BATCH, before)).rowcount


def _checkpoints(before: float, connection: Connection) -> int:
    rows = connection.execute("select seq, at, anchors from checkpoints order by seq limit ?", (BATCH,)).fetchall()
    old = [(seq, anchors) for seq, at, anchors in rows if at < before]
    for seq, anchors in old:
        pairs = [(anchor, seq) for anchor in msgspec.msgpack.decode(anchors)]
        connection.executemany("delete from anchors where anchor = ? and checkpoint = ?", pairs)
        connection.execute("delete from checkpoints where seq = ?", (seq,))
    return len(old)


def _runs(before: float, named_before: float, cursor: int, connection: Connection) -> int | None:
    """Returns where to go on from, if anywhere."""
    facts = "json_extract(body, '$.started'), json_extract(body, '$.updated'), json_extract(body, '$.named')"
    rows = connection.execute(
        f"select seq, {facts} from runs where seq > ? order by seq limit ?", (cursor, BATCH)
    ).fetchall()
    old = [(seq,) for seq, _, updated, named in rows if updated < (named_before if named else before)]
    connection.executemany("delete from runs where seq = ?", old)
    return rows[-1][0] if rows and rows[-1][1] < before else None
