"""Approvals on Redis. One hash has the rows, grouped by request or, once delivered, by call; another finds an id's."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import msgspec

from rienda.store.approvals import GRACE_S, ApprovalRules, Column, Row, Rows
from rienda.store.redis.draft import Draft
from rienda.store.redis.names import prefix_of
from rienda.store.redis.state import state_of

if TYPE_CHECKING:
    from rienda.services import Services

T = TypeVar("T")

SHARD = "approvals"
_GROUPS, _HOMES, _HELD = (prefix_of(SHARD) + name for name in ("groups", "homes", "held"))

_pack = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(list[Row]).decode


def _unpack(group: bytes) -> list[Row]:
    return _decode(group) if group else []


def _home_of(row: Row) -> str:
    return f"request:{row.request}" if row.request else f"call:{row.call}"


class _Rows:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft

    def group(self, home: str) -> list[Row]:
        return _unpack(self._draft.get(_GROUPS, home))

    def find(self, column: Column, value: str) -> list[Row]:
        if column != "id":
            return self.group(f"{column}:{value}")
        home = value and self._draft.get(_HOMES, value).decode()
        return [row for row in self.group(home) if row.id == value] if home else []

    def save(self, row: Row) -> None:
        home = _home_of(row)
        group = {each.id: each for each in self.group(home)} | {row.id: row}
        self._draft.put(_GROUPS, home, _pack(list(group.values())))
        self._draft.put(_HOMES, row.id, home.encode())

    def delete(self, row: Row) -> None:
        others = [each for each in self.group(_home_of(row)) if each.id != row.id]
        self._draft.put(_GROUPS, _home_of(row), _pack(others) if others else b"")
        self._draft.put(_HOMES, row.id, b"")

    def held(self, request: str) -> bytes:
        return self._draft.get(_HELD, request)

    def hold(self, request: str, answer: bytes) -> None:
        self._draft.put(_HELD, request, answer)


class RedisApprovals(ApprovalRules):
    def __init__(self, services: "Services") -> None:
        super().__init__(services)
        self._state = state_of(services)
        self._lane = self._state.lane(SHARD)

    async def _write(self, work: Callable[[Rows], T]) -> T:
        return await self._lane.change(lambda draft: work(_Rows(draft)))

    async def _of_request(self, request: str) -> list[Row]:
        return _unpack(await self._state.read_field(_GROUPS, f"request:{request}"))

    async def _undecided(self) -> list[Row]:
        groups = (await self._state.read_hash(_GROUPS)).values()
        rows = [row for group in groups for row in _unpack(group) if row.state == "pending"]
        return sorted(rows, key=lambda row: row.expires)

    async def _count_open(self) -> int:
        return int(await self._state.link.ask("HLEN", _HOMES))

    async def prune(self) -> None:
        def drop(home: str, draft: Draft) -> None:
            rows = _Rows(draft)
            for row in filter(is_old, rows.group(home)):
                rows.delete(row)
                if row.request:
                    rows.hold(row.request, b"")

        def is_old(row: Row) -> bool:
            return row.expires < self._now() - GRACE_S

        groups = await self._state.read_hash(_GROUPS)
        old = [home for home, group in groups.items() if any(map(is_old, _unpack(group)))]
        await asyncio.gather(*[self._lane.change(partial(drop, home)) for home in old])
