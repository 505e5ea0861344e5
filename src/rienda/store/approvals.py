"""Tool calls that wait for a person. A row goes pending → approved or denied, and is then collected, once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from sqlite3 import Connection
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeVar

import msgspec

from rienda.core.errors import Refusal
from rienda.store.sealing import Sealer

if TYPE_CHECKING:
    from rienda.services import Services

MAX_OPEN = 10_000
GRACE_S = 600  # how long after its expiry a decision may still be collected

T = TypeVar("T")
Column = Literal["id", "request", "call"]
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


class Row(NamedTuple):
    id: str
    request: str | None  # none once it is delivered
    state: str
    expires: float
    waiter: str
    call: str
    body: bytes


class Rows(Protocol):
    """The approvals, as one transaction sees them."""

    def find(self, column: Column, value: str) -> list[Row]: ...
    def save(self, row: Row) -> None: ...
    def delete(self, row: Row) -> None: ...
    def held(self, request: str) -> bytes: ...
    def hold(self, request: str, answer: bytes) -> None: ...


class ApprovalRules(ABC):
    """What holds on any back end."""

    def __init__(self, services: "Services") -> None:
        self._now, self._secret = services.now, services.secret
        self._sealer = Sealer(services.secret.derive("approvals"))

    def _read(self, row: Row) -> Approval:
        return _unpack(self._sealer.open(row.body))

    def _call(self, key: str, tool: str) -> str:
        return self._secret.hash(_pack((key, tool)))

    async def pending(self) -> list[Approval]:
        return [self._read(row) for row in await self._undecided() if row.expires > self._now()]

    async def decide(self, approval_id: str, approved: bool, by: str = "") -> Approval:
        """`by` is the name of the admin's key, if a key was used."""

        def work(rows: Rows) -> Approval:
            if not (found := rows.find("id", approval_id)):
                message = (
                    f"No call waits under the id {approval_id[:100]}. `rienda approvals list` shows those that do."
                )
                raise Refusal(404, "approval_not_found", message)
            approval = self._read(row := found[0])
            if row.state != "pending" or approval.expires <= self._now():
                what = "expired" if row.state == "pending" else "been decided"
                raise Refusal(409, "approval_closed", f"Approval {approval_id} has already {what}.")
            if approved and by and by == approval.key:
                raise Refusal(403, "own_approval", f"Key {by} made this call, so it can't approve it.")
            rows.save(row._replace(state="approved" if approved else "denied"))
            return approval

        return await self._write(work)

    async def ask(self, request: str, waiter: str, approvals: Sequence[Approval], held: bytes = b"") -> list[Approval]:
        """Opens these approvals, unless the request has some already: then `waiter` takes those over."""
        is_full = await self._count_open() >= MAX_OPEN

        def work(rows: Rows) -> list[Approval]:
            if joined := self._join(rows, request, waiter):
                return joined
            if is_full:
                raise Refusal(429, "too_many_approvals", f"{MAX_OPEN:,} calls are waiting for approval already.")
            for old in rows.find("request", request):
                rows.delete(old)
            for each in approvals:
                call, body = self._call(each.key, each.tool), self._sealer.seal(_pack(each))
                rows.save(Row(each.id, request, "pending", each.expires, waiter, call, body))
            rows.hold(request, held and self._sealer.seal(held))
            return list(approvals)

        return await self._write(work)

    async def join(self, request: str, waiter: str) -> list[Approval]:
        """Takes over the request's approvals, if it has any. Whoever waited for them before is superseded."""
        if not await self._of_request(request):
            return []
        return await self._write(lambda rows: self._join(rows, request, waiter))

    def _join(self, rows: Rows, request: str, waiter: str) -> list[Approval]:
        found = rows.find("request", request)
        joined = [self._read(row) for row in found if row.expires > self._now() - GRACE_S]
        for row in found if joined else ():
            rows.save(row._replace(waiter=waiter))
        return joined

    async def verdict(self, request: str, waiter: str) -> Verdict:
        """Of all the request's calls together: one denial is enough."""
        found = [row for row in await self._of_request(request) if row.waiter == waiter]
        states = {row.state for row in found}
        if not found:
            return "superseded"
        if "denied" in states:
            return "denied"
        if "pending" in states:
            return "pending" if found[0].expires > self._now() else "expired"
        return "approved"

    async def collect(self, request: str, waiter: str, hand_on: bool = False) -> bytes | None:
        """Ends the wait, and gives the held answer. None if another waiter has taken over.

        With `hand_on`, the approvals stay behind for `redeem`, since the agent has yet to run the calls.
        """

        def work(rows: Rows) -> bytes | None:
            found = rows.find("request", request)
            if not any(row.waiter == waiter for row in found):
                return None
            answer = (held := rows.held(request)) and self._sealer.open(held)
            for row in found:
                rows.delete(row)
                if hand_on:
                    rows.save(row._replace(state="delivered", request=None))
            rows.hold(request, b"")
            return answer

        return await self._write(work)

    async def redeem(self, key: str, tool: str, covers: Callable[[Approval], bool]) -> bool:
        """Uses up an approval that was given when the model proposed this call."""

        def work(rows: Rows) -> bool:
            for row in rows.find("call", self._call(key, tool)):
                if row.state == "delivered" and row.expires > self._now() - GRACE_S and covers(self._read(row)):
                    rows.delete(row)
                    return True
            return False

        return await self._write(work)

    @abstractmethod
    async def _write(self, work: Callable[[Rows], T]) -> T:
        """Atomically."""

    @abstractmethod
    async def _of_request(self, request: str) -> list[Row]: ...

    @abstractmethod
    async def _undecided(self) -> list[Row]:
        """Oldest first."""

    @abstractmethod
    async def _count_open(self) -> int: ...


_FIND = "select * from approvals where {} = ? order by rowid"


class _SqliteRows:
    def __init__(self, connection: Connection) -> None:
        self._execute = connection.execute

    def find(self, column: Column, value: str) -> list[Row]:
        return [Row(*row) for row in self._execute(_FIND.format(column), (value,))]

    def save(self, row: Row) -> None:
        changes = "state = excluded.state, waiter = excluded.waiter"
        self._execute(f"insert into approvals values (?, ?, ?, ?, ?, ?, ?) on conflict do update set {changes}", row)

    def delete(self, row: Row) -> None:
        self._execute("delete from approvals where id = ?", (row.id,))

    def held(self, request: str) -> bytes:
        return next(
            (body for (body,) in self._execute("select body from held_answers where request = ?", (request,))), b""
        )

    def hold(self, request: str, answer: bytes) -> None:
        self._execute("delete from held_answers where request = ?", (request,))
        if answer:
            self._execute("insert into held_answers values (?, ?)", (request, answer))


class Approvals(ApprovalRules):
    def __init__(self, services: "Services") -> None:
        super().__init__(services)
        self._database = services.database

    async def _write(self, work: Callable[[Rows], T]) -> T:
        return await self._database.write(lambda connection: work(_SqliteRows(connection)))

    async def _of_request(self, request: str) -> list[Row]:
        return [Row(*row) for row in self._database.read(_FIND.format("request"), (request,))]

    async def _undecided(self) -> list[Row]:
        sql = _FIND.format("state")
        return await self._database.query(
            lambda connection: [Row(*row) for row in connection.execute(sql, ("pending",))]
        )

    async def _count_open(self) -> int:
        return int(self._database.read("select count(*) from approvals where state = 'pending'")[0][0])

    async def prune(self) -> None:
        def work(connection: Connection) -> None:
            connection.execute("delete from approvals where expires < ?", (self._now() - GRACE_S,))
            kept = "select 1 from approvals where approvals.request = held_answers.request"
            connection.execute(f"delete from held_answers where not exists ({kept})")

        await self._database.write(work)
