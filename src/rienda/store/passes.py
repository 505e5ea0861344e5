"""The dashboard's one-time links and sessions. Only a hash of each is stored."""

import secrets
from hashlib import sha256
from sqlite3 import Connection
from typing import Literal

from rienda.store.database import Database

Kind = Literal["link", "session"]

VALID_FOR_S: dict[Kind, int] = {"link": 86_400, "session": 7 * 86_400}
MAX_PASSES = 1000


def new_pass() -> str:
    return secrets.token_urlsafe(32)


def pass_hash(token: str) -> str:
    return sha256(token.encode()).hexdigest()


class Passes:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def issue(self, kind: Kind, now: float, key: str = "") -> str:
        """`key` identifies the admin key on which a session rests."""
        token = new_pass()

        def work(connection: Connection) -> None:
            newest = f"select hash from dashboard_passes order by expires desc limit {MAX_PASSES}"
            connection.execute(f"delete from dashboard_passes where expires < ? or hash not in ({newest})", (now,))
            row = pass_hash(token), kind, key, now + VALID_FOR_S[kind]
            connection.execute("insert into dashboard_passes values (?, ?, ?, ?)", row)

        await self._database.write(work)
        return token

    async def session_key(self, token: str, now: float) -> str | None:
        """None if there is no such session."""
        sql = "select key from dashboard_passes where hash = ? and kind = 'session' and expires > ?"
        rows = self._database.read(sql, (pass_hash(token), now))
        return rows[0][0] if rows else None

    async def use_up(self, kind: Kind, token: str, now: float) -> bool:
        """Whether it was still valid."""
        sql, parameters = (
            "delete from dashboard_passes where hash = ? and kind = ? and expires > ?",
            (pass_hash(token), kind, now),
        )
        return await self._database.write(lambda connection: connection.execute(sql, parameters).rowcount > 0)
