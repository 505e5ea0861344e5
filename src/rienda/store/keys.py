"""Rienda's own keys. Only a hash of each is stored."""

import re
import secrets
from hashlib import sha256
from sqlite3 import Connection
from time import monotonic

import msgspec

from rienda.core.errors import SetupError
from rienda.core.memo import Memo
from rienda.core.money import Nano
from rienda.store.database import Database

PREFIX = "rk-"
TRUSTED_FOR_S = 1


class Key(msgspec.Struct, omit_defaults=True):
    name: str
    created: float
    department: str = ""
    clearance: int | None = None
    daily_cost: Nano | None = None
    admin: bool = False
    delegate: bool = False
    revoked: bool = False


_decode = msgspec.json.Decoder(Key).decode


def _hash(token: str) -> str:
    return sha256(token.encode()).hexdigest()


class Keys:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._recent: Memo[str, tuple[float, Key]] = Memo(10_000)

    async def create(self, key: Key) -> str:
        """Returns the key's text, which can't be had again. A revoked key's name may be used anew."""
        if not re.fullmatch(r"\w[\w .@+-]{0,63}", key.name):
            raise SetupError("A key's name is up to 64 letters, digits, spaces and . @ + - _")
        token = PREFIX + secrets.token_urlsafe(32)

        def work(connection: Connection) -> None:
            row = connection.execute("select body from keys where name = ?", (key.name,)).fetchone()
            if row and not _decode(row[0]).revoked:
                raise SetupError(f"There is already a key named {key.name}. Revoke it first, or choose another name.")
            connection.execute(
                "insert or replace into keys values (?, ?, ?)",
                (key.name, _hash(token), msgspec.json.encode(key).decode()),
            )

        await self._database.write(work)
        return token

    async def revoke(self, name: str) -> bool:
        sql = "update keys set body = json_set(body, '$.revoked', json('true')) where name = ?"
        return await self._database.write(lambda connection: connection.execute(sql, (name,)).rowcount > 0)

    async def all(self) -> list[Key]:
        return [_decode(body) for (body,) in self._database.read("select body from keys order by name")]

    async def find(self, token: str) -> Key | None:
        """None if it is unknown or revoked."""
        if (recent := self._recent.get(token)) and monotonic() < recent[0]:
            return recent[1]
        rows = self._database.read("select body from keys where hash = ?", (_hash(token),))
        if not rows or (key := _decode(rows[0][0])).revoked:
            return None
        return self._recent.put(token, (monotonic() + TRUSTED_FOR_S, key))[1]
