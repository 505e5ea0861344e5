"""Side effects in flight, and those whose outcome nobody knows. An effect is a key, a user and a call's hash.

A call is written down before it runs, so that one whose process dies is unknown too.
"""

from functools import partial
from sqlite3 import Connection
from typing import TYPE_CHECKING, Any

import msgspec

from rienda.core.errors import Refusal
from rienda.core.receipt import Receipt
from rienda.store import tab
from rienda.store.process import Process
from rienda.store.sealing import Sealer

if TYPE_CHECKING:
    from rienda.services import Services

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


class Unknowns:
    def __init__(self, services: "Services") -> None:
        self._database, self._now, self._receipts = services.database, services.now, services.receipts
        self._process, self._recover_tabs = services.shared(Process), partial(tab.recover, services)
        self._sealer = Sealer(services.secret.derive("unknowns"))
        self.running: dict[str, Unknown] = {}  # in this process, by effect; the table speaks for the others

    def seal(self, record: Unknown) -> bytes:
        return self._sealer.seal(_pack(record))

    def _read(self, body: bytes) -> Unknown:
        return _unpack(self._sealer.open(body))

    def _find(self, connection: Connection, column: str, value: str) -> Unknown | None:
        sql = f"select body from unknowns where {column} = ? and expires > ?"
        row = connection.execute(sql, (value, self._now())).fetchone()
        return self._read(row[0]) if row else None

    def _save(self, connection: Connection, record: Unknown, expires: float) -> None:
        row = record.effect, record.id, expires, self.seal(record)
        connection.execute("insert or replace into unknowns values (?, ?, ?, ?)", row)

    def _doubt(self, connection: Connection, record: Unknown) -> None:
        earlier = self._find(connection, "effect", record.effect)
        if earlier:
            earlier.receipts = [*earlier.receipts, *record.receipts][-MAX_RECEIPTS:]
        self._save(connection, earlier or record, record.at + BLOCKED_FOR_S)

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
            return self._find(connection, "effect", effect)

        return await self._database.write(work)

    async def begin(self, record: Unknown) -> Unknown | None:
        """Takes the sole right to this effect until `end`, and gives what an earlier call left unknown."""

        def work(connection: Connection) -> tuple[bool, Unknown | None]:
            in_flight = self._adopt_orphans(connection, record.effect)
            sql = "select 1 from credits where tool = ? and process != ?"
            if free := not (in_flight or connection.execute(sql, (record.tool, self._process.id)).fetchone()):
                earlier = self._find(connection, "effect", record.effect)
                record.idempotency_key = earlier.idempotency_key if earlier else record.idempotency_key
            # Even the row of a call that waits ends another process's credit, and keeps it from taking a new one.
            row = (record.effect, self.seal(record)) if free else (WAITING, None)
            sql = "insert or replace into tool_calls values (?, ?, ?, ?, null)"
            connection.execute(sql, (self._process.id, record.first_receipt, *row))
            return free, earlier if free else None

        if self.running.setdefault(record.effect, record) is not record:
            raise StillRunning
        await self._recover_tabs()
        free, earlier = await self._database.write(work)
        if not free:
            raise StillRunning
        return earlier

    async def end(self, record: Unknown, succeeded: bool) -> None:
        """Success settles earlier doubts too. Otherwise the call is unknown, if it has `receipts`."""

        def work(connection: Connection) -> None:
            place = self._process.id, record.first_receipt
            connection.execute("delete from tool_calls where process = ? and id = ?", place)
            if succeeded:
                connection.execute("delete from unknowns where effect = ?", (record.effect,))
            elif record.receipts:
                self._doubt(connection, record)

        if self.running.get(record.effect) is record:
            await self._database.write(work)  # if this fails, the effect stays taken: it fails closed
            del self.running[record.effect]

    async def remember(self, record: Unknown) -> None:
        """It happened, but its caller was not there to hear so."""
        known = msgspec.structs.replace(record, happened=True, receipts=[])
        await self._database.write(lambda connection: self._save(connection, known, known.at + BLOCKED_FOR_S))

    async def told(self, effect: str) -> None:
        """The caller now knows that it happened, so before long the same call is a new one."""
        sql = "update unknowns set expires = min(expires, ?) where effect = ?"
        await self._database.write(lambda connection: connection.execute(sql, (self._now() + REPLAYED_FOR_S, effect)))

    async def learn(self, effect: str, receipt: Receipt, happened: bool) -> None:
        """One attempt's late result. A failure clears the doubt only if no other attempt is in doubt."""

        def work(connection: Connection) -> None:
            record, attempt = self._find(connection, "effect", effect), (receipt.run_id, receipt.id)
            if record and attempt in record.receipts:
                record.receipts.remove(attempt)
                record.happened |= happened
                self._update(connection, record)

        await self._database.write(work)

    def _update(self, connection: Connection, record: Unknown) -> None:
        if record.happened or record.receipts:
            connection.execute("update unknowns set body = ? where id = ?", (self.seal(record), record.id))
        else:
            connection.execute("delete from unknowns where id = ?", (record.id,))

    async def open(self) -> list[Unknown]:
        await self._recover_tabs()
        await self._database.write(self._adopt_orphans)
        sql = "select body from unknowns where expires > ? order by id"
        found = await self._database.query(
            lambda connection: [self._read(body) for (body,) in connection.execute(sql, (self._now(),))]
        )
        return [record for record in found if not record.happened]

    async def resolve(self, unknown_id: str, happened: bool, by: str = "") -> Unknown:
        """`by` is the name of the admin's key, if a key was used."""

        def work(connection: Connection) -> Unknown:
            if (record := self._find(connection, "id", unknown_id)) is None:
                raise Refusal(404, "unknown_not_found", f"No unknown outcome has the id {unknown_id[:100]}.")
            if by and by == record.key:
                raise Refusal(403, "own_call", f"Key {by} made this call, so it can't resolve it.")
            record.happened = happened
            self._update(connection, record if happened else msgspec.structs.replace(record, receipts=[]))
            return record

        record = await self._database.write(work)
        for run_id, receipt_id in record.receipts:
            await self._receipts.amend(run_id, receipt_id, partial(_resolved, happened))
        return record

    async def prune(self) -> None:
        def work(connection: Connection) -> None:
            self._adopt_orphans(connection)
            connection.execute("delete from tool_calls where body is null and pending is null")
            connection.execute("delete from unknowns where expires < ?", (self._now(),))

        await self._database.write(work)


def _resolved(happened: bool, receipt: Receipt) -> None:
    receipt.status = "ok" if happened else "error"
    receipt.details["resolved"] = "happened" if happened else "did_not"
