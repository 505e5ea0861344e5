"""Side effects in flight, and those whose outcome nobody knows. An effect is a key, a user and a call's hash.

A call is written down before it runs, so that one whose process dies is unknown too.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from math import inf
from sqlite3 import Connection
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import msgspec

from rienda.core.errors import Refusal
from rienda.core.receipt import Receipt
from rienda.store.sealing import Sealer

if TYPE_CHECKING:
    from rienda.services import Services

T = TypeVar("T")
Transaction = TypeVar("Transaction")

BLOCKED_FOR_S = 86_400
REPLAYED_FOR_S = 900  # once the caller has been told that it happened
MAX_RECEIPTS = 16


class Unknown(msgspec.Struct, array_like=True):
    id: str
    effect: str
    run_id: str
    key: str
    user: str
    tool: str
    arguments: str  # JSON, cut short if it is long
    at: float
    idempotency_key: str
    receipts: list[tuple[str, str]]  # (run, receipt) of each attempt that may have acted
    happened: bool = False  # learnt since, so a repeat is answered without being run

    def public(self) -> dict[str, Any]:
        shown = ("id", "run_id", "key", "user", "tool", "arguments", "at", "idempotency_key")
        return {name: getattr(self, name) for name in shown}


class StillRunning(Exception):
    """The same call is in flight elsewhere."""


_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(Unknown).decode


class UnknownRules(ABC, Generic[Transaction]):
    """What holds on any back end."""

    def __init__(self, services: "Services") -> None:
        self._now, self._receipts = services.now, services.receipts
        self._sealer = Sealer(services.secret.derive("unknowns"))
        self._running: dict[str, Unknown] = {}  # in this process, by effect; the store speaks for the others

    def seal(self, record: Unknown) -> bytes:
        return self._sealer.seal(_pack(record))

    def _read(self, body: bytes) -> Unknown:
        return _unpack(self._sealer.open(body))

    def _find(self, within: Transaction, effect: str) -> Unknown | None:
        stored = self._stored(within, effect)
        return self._read(stored[1]) if stored and stored[0] > self._now() else None

    def _doubt(self, within: Transaction, record: Unknown) -> None:
        if earlier := self._find(within, record.effect):
            earlier.receipts = list(dict.fromkeys([*earlier.receipts, *record.receipts]))[-MAX_RECEIPTS:]
        self._store(within, earlier or record, record.at + BLOCKED_FOR_S)

    def _update(self, within: Transaction, record: Unknown, expires_by: float = inf) -> None:
        if (record.happened or record.receipts) and (stored := self._stored(within, record.effect)):
            self._store(within, record, min(stored[0], expires_by))
        else:
            self._delete(within, record.effect)

    def reserve(self, record: Unknown) -> bool:
        """From any thread. False while another call of this process has the effect."""
        return self._running.setdefault(record.effect, record) is record

    def release(self, record: Unknown) -> None:
        if self._running.get(record.effect) is record:
            del self._running[record.effect]

    async def begin(self, record: Unknown) -> Unknown | None:
        """Takes the sole right to this effect until `end`, and gives what an earlier call left unknown."""
        if not self.reserve(record):
            raise StillRunning
        return await self._take_off(record)

    async def end(self, record: Unknown, succeeded: bool) -> None:
        """Success settles earlier doubts too. Otherwise the call is unknown, if it has `receipts`.

        One that has `happened`, though its caller was not there to hear so, is kept to answer the repeat.
        """

        def work(within: Transaction) -> None:
            self._land(within, record)
            if succeeded:
                self._delete(within, record.effect)
            elif record.happened:
                self._store(within, record, record.at + BLOCKED_FOR_S)
            elif record.receipts:
                self._doubt(within, record)

        if self._running.get(record.effect) is record:
            await self._write(work, lasting=True)  # if this fails, the effect stays taken: it fails closed
            self.release(record)

    async def told(self, effect: str) -> None:
        """The caller now knows that it happened, so before long the same call is a new one."""

        def work(within: Transaction) -> None:
            if record := self._find(within, effect):
                self._update(within, record, self._now() + REPLAYED_FOR_S)

        await self._write(work)

    async def learn(self, effect: str, receipt: Receipt, happened: bool) -> None:
        """One attempt's late result. A failure clears the doubt only if no other attempt is in doubt."""

        def work(within: Transaction) -> None:
            record, attempt = self._find(within, effect), (receipt.run_id, receipt.id)
            if record and attempt in record.receipts:
                record.receipts.remove(attempt)
                record.happened |= happened
                self._update(within, record)

        await self._write(work)

    async def open(self) -> list[Unknown]:
        found = sorted(map(self._read, await self._standing()), key=lambda record: record.id)
        return [record for record in found if not record.happened]

    async def resolve(self, unknown_id: str, happened: bool, by: str = "") -> Unknown:
        """`by` is the name of the admin's key, if a key was used."""
        effect = next((each.effect for each in map(self._read, await self._standing()) if each.id == unknown_id), "")

        def work(within: Transaction) -> Unknown:
            if not effect or not (record := self._find(within, effect)) or record.id != unknown_id:
                message = f"No unknown outcome has the id {unknown_id[:100]}. `rienda unknowns list` shows them."
                raise Refusal(404, "unknown_not_found", message)
            if by and by == record.key:
                raise Refusal(403, "own_call", f"Key {by} made this call, so it can't resolve it.")
            record.happened = happened
            self._update(within, record if happened else msgspec.structs.replace(record, receipts=[]))
            return record

        record = await self._write(work)
        for run_id, receipt_id in record.receipts:
            await self._receipts.amend(run_id, receipt_id, partial(_resolved, happened))
        return record

    @abstractmethod
    async def _write(self, work: Callable[[Transaction], T], lasting: bool = False) -> T:
        """Atomically. A store that has outages carries out `lasting` work afterwards."""

    @abstractmethod
    def _stored(self, within: Transaction, effect: str, /) -> tuple[float, bytes] | None:
        """When it expires, and the sealed record."""

    @abstractmethod
    def _store(self, within: Transaction, record: Unknown, expires: float, /) -> None: ...

    @abstractmethod
    def _delete(self, within: Transaction, effect: str, /) -> None: ...

    @abstractmethod
    async def _take_off(self, record: Unknown, /) -> Unknown | None:
        """`begin`, as far as other processes are concerned. The call takes on an earlier one's idempotency key."""

    @abstractmethod
    def _land(self, within: Transaction, record: Unknown, /) -> None:
        """The call is no longer in flight."""

    @abstractmethod
    async def _standing(self) -> list[bytes]:
        """The sealed records that haven't expired, with what dead processes had in flight."""


class Unknowns(UnknownRules[Connection]):
    def __init__(self, services: "Services") -> None:
        super().__init__(services)
        self._database, self._process, self._ledger = services.database, services.process, services.ledger

    async def _write(self, work: Callable[[Connection], T], lasting: bool = False) -> T:
        return await self._database.write(work)

    def _stored(self, connection: Connection, effect: str) -> tuple[float, bytes] | None:
        return next(connection.execute("select expires, body from unknowns where effect = ?", (effect,)), None)

    def _store(self, connection: Connection, record: Unknown, expires: float) -> None:
        row = record.effect, record.id, expires, self.seal(record)
        connection.execute("insert or replace into unknowns values (?, ?, ?, ?)", row)

    def _delete(self, connection: Connection, effect: str) -> None:
        connection.execute("delete from unknowns where effect = ?", (effect,))

    def _land(self, connection: Connection, record: Unknown) -> None:
        connection.execute("delete from effects where effect = ? and process = ?", (record.effect, self._process.id))

    async def _standing(self) -> list[bytes]:
        await self._ledger.recover()  # so that the attempts in doubt have their receipts
        await self._database.write(self._adopt_orphans)
        sql, now = "select body from unknowns where expires > ?", self._now()
        return await self._database.query(lambda connection: [body for (body,) in connection.execute(sql, (now,))])

    def _adopt_orphans(self, connection: Connection, effect: str | None = None) -> bool:
        """Makes unknown what dead processes had in flight. Returns whether a live one has any."""
        which, parameters = ("", ()) if effect is None else ("and effect = ?", (effect,))
        sql = f"select process, effect, body from effects where process != ? {which}"
        rows = connection.execute(sql, (self._process.id, *parameters)).fetchall()
        dead = set(filter(self._process.has_died, {row[0] for row in rows}))
        for process, orphan, body in rows:
            if process in dead:
                self._doubt(connection, self._read(body))
                connection.execute("delete from effects where effect = ?", (orphan,))
        return any(row[0] not in dead for row in rows)

    async def find(self, effect: str) -> Unknown | None:
        def work(connection: Connection) -> Unknown | None:
            self._adopt_orphans(connection, effect)
            return self._find(connection, effect)

        return await self._database.write(work)

    async def _take_off(self, record: Unknown) -> Unknown | None:
        def work(connection: Connection) -> Unknown | None:
            if self._adopt_orphans(connection, record.effect):
                raise StillRunning
            earlier = self._find(connection, record.effect)
            record.idempotency_key = (earlier or record).idempotency_key
            row = record.effect, self._process.id, self.seal(record)
            connection.execute("insert or replace into effects values (?, ?, ?)", row)
            return earlier

        return await self._database.write(work)

    async def prune(self) -> None:
        def work(connection: Connection) -> None:
            self._adopt_orphans(connection)
            connection.execute("delete from unknowns where expires < ?", (self._now(),))

        await self._database.write(work)


def _resolved(happened: bool, receipt: Receipt) -> None:
    receipt.status = "ok" if happened else "error"
    receipt.details["resolved"] = "happened" if happened else "did_not"
