"""Rienda's own keys. Only a hash of each is stored."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable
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
    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None


_decode = msgspec.json.Decoder(Key).decode


def _hash(token: str) -> str:
    return sha256(token.encode()).hexdigest()


class Keys(ABC):
    def __init__(self) -> None:
        self._recent: Memo[str, tuple[float, Key]] = Memo(10_000)

    async def create(self, key: Key) -> str:
        """Returns the key's text, which can't be had again. A revoked key's name may be used anew."""
        if not re.fullmatch(r"\w[\w .@+-]{0,63}", key.name):
            raise SetupError("A key's name is up to 64 letters, digits, spaces and . @ + - _")

        def replace(old: Key | None) -> Key:
            if old and not old.revoked:
                raise SetupError(f"There is already a key named {key.name}. Revoke it first, or choose another name.")
            return key

        token = PREFIX + secrets.token_urlsafe(32)
        await self._change(key.name, replace, _hash(token))
        return token

    async def revoke(self, name: str) -> bool:
        return await self._change(name, lambda key: key and msgspec.structs.replace(key, revoked=True))

    async def find(self, token: str) -> Key | None:
        """None if it is unknown or revoked."""
        if (recent := self._recent.get(token)) and monotonic() < recent[0]:
            return recent[1]
        if not (key := await self._by_hash(_hash(token))) or key.revoked:
            return None
        return self._recent.put(token, (monotonic() + TRUSTED_FOR_S, key))[1]

    @abstractmethod
    async def all(self) -> list[Key]: ...

    @abstractmethod
    async def _by_hash(self, digest: str) -> Key | None: ...

    @abstractmethod
    async def _change(self, name: str, change: Callable[[Key | None], Key | None], digest: str | None = None) -> bool:
        """Atomically. Returns whether `change` gave a key to store; without a `digest`, it keeps its hash."""


class SqliteKeys(Keys):
    def __init__(self, database: Database) -> None:
        super().__init__()
        self._database = database

    async def all(self) -> list[Key]:
        return [_decode(body) for (body,) in self._database.read("select body from keys order by name")]

    async def _by_hash(self, digest: str) -> Key | None:
        rows = self._database.read("select body from keys where hash = ?", (digest,))
        return _decode(rows[0][0]) if rows else None

    async def _change(self, name: str, change: Callable[[Key | None], Key | None], digest: str | None = None) -> bool:
        def work(connection: Connection) -> bool:
            old = connection.execute("select hash, body from keys where name = ?", (name,)).fetchone()
            if key := change(old and _decode(old[1])):
                row = name, digest or old[0], msgspec.json.encode(key).decode()
                connection.execute("insert or replace into keys values (?, ?, ?)", row)
            return bool(key)

        return await self._database.write(work)
