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
from rienda.store import tab
from rienda.store.sealing import Sealer

if TYPE_CHECKING:
    from rienda.services import Services

T = TypeVar("T")
Transaction = TypeVar("Transaction")

BLOCKED_FOR_S = 86_400
REPLAYED_FOR_S = 900  # once the caller has been told that it happened
MAX_RECEIPTS = 16
WAITING = "?"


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

    @property
    def first_receipt(self) -> str:
        return f"rcpt{self.id[4:]}"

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
        self.running: dict[str, Unknown] = {}  # in this process, by effect; the store speaks for the others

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

    def _reserve(self, record: Unknown) -> None:
        if self.running.setdefault(record.effect, record) is not record:
            raise StillRunning

    def _release(self, record: Unknown) -> None:
        if self.running.get(record.effect) is record:
            del self.running[record.effect]

    async def end(self, record: Unknown, succeeded: bool) -> None:
        """Success settles earlier doubts too. Otherwise the call is unknown, if it has `receipts`."""

        def work(within: Transaction) -> None:
            self._land(within, record)
            if succeeded:
                self._delete(within, record.effect)
            elif record.receipts:
                self._doubt(within, record)

        if self.running.get(record.effect) is record:
            await self._write(work, lasting=True)  # if this fails, the effect stays taken: it fails closed
            self._release(record)

    async def remember(self, record: Unknown) -> None:
        """It happened, but its caller was not there to hear so."""
        known = msgspec.structs.replace(record, happened=True, receipts=[])
        await self._write(lambda within: self._store(within, known, known.at + BLOCKED_FOR_S), lasting=True)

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
                raise Refusal(404, "unknown_not_found", f"No unknown outcome has the id {unknown_id[:100]}.")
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
    def _land(self, within: Transaction, record: Unknown, /) -> None:
        """The call is no longer in flight."""

    @abstractmethod
    async def _standing(self) -> list[bytes]:
        """The sealed records that haven't expired, with what dead processes had in flight."""


class Unknowns(UnknownRules[Connection]):
    def __init__(self, services: "Services") -> None:
        super().__init__(services)
        self._database, self._process = services.database, services.process
        self._recover_tabs = partial(tab.recover, services)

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
        place = self._process.id, record.first_receipt
        connection.execute("delete from tool_calls where process = ? and id = ?", place)

    async def _standing(self) -> list[bytes]:
        await self._recover_tabs()
        await self._database.write(self._adopt_orphans)
        sql, now = "select body from unknowns where expires > ?", self._now()
        return await self._database.query(lambda connection: [body for (body,) in connection.execute(sql, (now,))])

    def _adopt_orphans(self, connection: Connection, effect: str | None = None) -> bool:
        """Makes unknown what dead processes had in flight. Returns whether a live one has any."""
        which, parameters = ("effect != ''", ()) if effect is None else ("effect = ?", (effect,))
        sql = f"select process, id, body from tool_calls where {which} and body is not null and process != ?"
        rows = connection.execute(sql, (*parameters, self._process.id)).fetchall()
        dead = set(filter(self._process.has_died, {row[0] for row in rows}))
        for *place, body in rows:
            if place[0] in dead:
                self._doubt(connection, self._read(body))
                connection.execute("update tool_calls set body = null where process = ? and id = ?", place)
        return any(row[0] not in dead for row in rows)

    async def find(self, effect: str) -> Unknown | None:
        def work(connection: Connection) -> Unknown | None:
            self._adopt_orphans(connection, effect)
            return self._find(connection, effect)

        return await self._database.write(work)

    async def begin(self, record: Unknown) -> Unknown | None:
        """Takes the sole right to this effect until `end`, and gives what an earlier call left unknown."""

        def work(connection: Connection) -> tuple[bool, Unknown | None]:
            in_flight = self._adopt_orphans(connection, record.effect)
            sql = "select 1 from credits where tool = ? and process != ?"
            if free := not (in_flight or connection.execute(sql, (record.tool, self._process.id)).fetchone()):
                earlier = self._find(connection, record.effect)
                record.idempotency_key = earlier.idempotency_key if earlier else record.idempotency_key
            # Even the row of a call that waits ends another process's credit, and keeps it from taking a new one.
            row = (record.effect, self.seal(record)) if free else (WAITING, None)
            sql = "insert or replace into tool_calls values (?, ?, ?, ?, null)"
            connection.execute(sql, (self._process.id, record.first_receipt, *row))
            return free, earlier if free else None

        self._reserve(record)
        await self._recover_tabs()
        free, earlier = await self._database.write(work)
        if not free:
            raise StillRunning
        return earlier

    async def prune(self) -> None:
        def work(connection: Connection) -> None:
            self._adopt_orphans(connection)
            connection.execute("delete from tool_calls where body is null and pending is null")
            connection.execute("delete from unknowns where expires < ?", (self._now(),))

        await self._database.write(work)


def _resolved(happened: bool, receipt: Receipt) -> None:
    receipt.status = "ok" if happened else "error"
    receipt.details["resolved"] = "happened" if happened else "did_not"
