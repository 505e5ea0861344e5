"""Tool calls that wait for a person. A row goes pending → approved or denied, and is then collected, once."""

from collections.abc import Callable, Sequence
from sqlite3 import Connection
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from rienda.core.errors import Refusal
from rienda.store.sealing import Sealer

if TYPE_CHECKING:
    from rienda.services import Services

MAX_OPEN = 10_000
GRACE_S = 600  # how long after its expiry a decision may still be collected

Verdict = Literal["pending", "approved", "denied", "expired", "superseded"]


class Approval(msgspec.Struct):
    id: str
    run_id: str
    key: str
    user: str
    tool: str
    arguments: str  # JSON, exactly as the tool will get them
    created: float
    expires: float
    tool_call_id: str = ""

    def public(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)


_pack = msgspec.msgpack.encode
_unpack = msgspec.msgpack.Decoder(Approval).decode


class Approvals:
    def __init__(self, services: "Services") -> None:
        self._database, self._now, self._secret = services.database, services.now, services.secret
        self._sealer = Sealer(services.secret.derive("approvals"))

    def _read(self, body: bytes) -> Approval:
        return _unpack(self._sealer.open(body))

    def _call(self, key: str, tool: str) -> str:
        return self._secret.hash(_pack((key, tool)))

    async def pending(self) -> list[Approval]:
        sql = "select body from approvals where state = 'pending' and expires > ? order by rowid"
        return await self._database.query(
            lambda connection: [self._read(body) for (body,) in connection.execute(sql, (self._now(),))]
        )

    async def decide(self, approval_id: str, approved: bool, by: str = "") -> Approval:
        """`by` is the name of the admin's key, if a key was used."""

        def work(connection: Connection) -> Approval:
            sql = "select state, body from approvals where id = ?"
            if (row := connection.execute(sql, (approval_id,)).fetchone()) is None:
                raise Refusal(404, "approval_not_found", f"No call waits under the id {approval_id[:100]}.")
            approval = self._read(row[1])
            if row[0] != "pending" or approval.expires <= self._now():
                what = "expired" if row[0] == "pending" else "been decided"
                raise Refusal(409, "approval_closed", f"Approval {approval_id} has already {what}.")
            if approved and by and by == approval.key:
                raise Refusal(403, "own_approval", f"Key {by} made this call, so it can't approve it.")
            state = "approved" if approved else "denied"
            connection.execute("update approvals set state = ? where id = ?", (state, approval_id))
            return approval

        return await self._database.write(work)

    async def ask(self, request: str, waiter: str, approvals: Sequence[Approval], held: bytes = b"") -> list[Approval]:
        """Opens these approvals, unless the request has some already: then `waiter` takes those over."""

        def work(connection: Connection) -> list[Approval]:
            if joined := self._join(connection, request, waiter):
                return joined
            _forget(connection, request)
            if connection.execute("select count(*) from approvals where state = 'pending'").fetchone()[0] >= MAX_OPEN:
                raise Refusal(429, "too_many_approvals", f"{MAX_OPEN:,} calls are waiting for approval already.")
            for each in approvals:
                call, body = self._call(each.key, each.tool), self._sealer.seal(_pack(each))
                row = each.id, request, each.expires, waiter, call, body
                connection.execute("insert into approvals values (?, ?, 'pending', ?, ?, ?, ?)", row)
            if held:
                connection.execute("insert into held_answers values (?, ?)", (request, self._sealer.seal(held)))
            return list(approvals)

        return await self._database.write(work)

    async def join(self, request: str, waiter: str) -> list[Approval]:
        """Takes over the request's approvals, if it has any. Whoever waited for them before is superseded."""
        if not self._database.read("select 1 from approvals where request = ?", (request,)):
            return []
        return await self._database.write(lambda connection: self._join(connection, request, waiter))

    def _join(self, connection: Connection, request: str, waiter: str) -> list[Approval]:
        connection.execute("update approvals set waiter = ? where request = ?", (waiter, request))
        sql = "select body from approvals where request = ? and expires > ? order by rowid"
        return [self._read(body) for (body,) in connection.execute(sql, (request, self._now() - GRACE_S))]

    async def verdict(self, request: str, waiter: str) -> Verdict:
        """Of all the request's calls together: one denial is enough."""
        sql = "select state, expires from approvals where request = ? and waiter = ?"
        rows = self._database.read(sql, (request, waiter))
        states = {state for state, _ in rows}
        if not rows:
            return "superseded"
        if "denied" in states:
            return "denied"
        if "pending" in states:
            return "pending" if rows[0][1] > self._now() else "expired"
        return "approved"

    async def collect(self, request: str, waiter: str, hand_on: bool = False) -> bytes | None:
        """Ends the wait, and gives the held answer. None if another waiter has taken over.

        With `hand_on`, the approvals stay behind for `redeem`, since the agent has yet to run the calls.
        """

        def work(connection: Connection) -> bytes | None:
            execute = connection.execute
            if not execute("select 1 from approvals where request = ? and waiter = ?", (request, waiter)).fetchone():
                return None
            held = execute("select body from held_answers where request = ?", (request,)).fetchone()
            if hand_on:
                execute("update approvals set state = 'delivered', request = null where request = ?", (request,))
            _forget(connection, request)
            return self._sealer.open(held[0]) if held else b""

        return await self._database.write(work)

    async def redeem(self, key: str, tool: str, covers: Callable[[Approval], bool]) -> bool:
        """Uses up an approval that was given when the model proposed this call."""

        def work(connection: Connection) -> bool:
            sql = "select id, body from approvals where call = ? and state = 'delivered' and expires > ?"
            for approval_id, body in connection.execute(sql, (self._call(key, tool), self._now() - GRACE_S)).fetchall():
                if covers(self._read(body)):
                    connection.execute("delete from approvals where id = ?", (approval_id,))
                    return True
            return False

        return await self._database.write(work)

    async def prune(self) -> None:
        def work(connection: Connection) -> None:
            connection.execute("delete from approvals where expires < ?", (self._now() - GRACE_S,))
            kept = "select 1 from approvals where approvals.request = held_answers.request"
            connection.execute(f"delete from held_answers where not exists ({kept})")

        await self._database.write(work)


def _forget(connection: Connection, request: str) -> None:
    connection.execute("delete from approvals where request = ?", (request,))
    connection.execute("delete from held_answers where request = ?", (request,))
