"""What the Redis stores of one process share: the link, the lanes, what Redis last said, and the process's lease."""

import asyncio
import logging
import os
from collections.abc import Sequence
from itertools import count
from sqlite3 import Connection
from typing import TYPE_CHECKING

from rienda.core.errors import Refusal
from rienda.core.run import Run
from rienda.policy import Policy
from rienda.store.database import Database
from rienda.store.process import Process
from rienda.store.receipts import insert_receipt
from rienda.store.redis.books import unpack_run
from rienda.store.redis.known import VERSION_BYTES, Known
from rienda.store.redis.lane import PATIENCE_S, Lane
from rienda.store.redis.link import Link, Script
from rienda.store.redis.names import OWNER_MARK, SWITCHES, of_run
from rienda.store.redis.news import News
from rienda.store.redis.presence import Presence
from rienda.store.redis.switches import Switches

if TYPE_CHECKING:
    from rienda.services import Services

_MAY_WRITE = Script("return 1")  # which a Redis refuses too when its memory or its disk is full

log = logging.getLogger("rienda")


def link_for(policy: Policy) -> Link:
    stores, password = policy.stores, None
    assert stores.state
    if stores.state_password_env and not (password := os.environ.get(stores.state_password_env, "").strip()):
        policy.fail(("stores", "state_password_env"), f"names ${stores.state_password_env}, which is not set.")
    return Link(stores.state, password)


def state_of(services: "Services") -> "RedisState":
    assert services.state
    return services.state


class RedisState:
    def __init__(self, link: Link, database: Database, process: Process) -> None:
        self.link, self.database, self.process = link, database, process.id
        self.known, self.numbers = Known(), count(1)
        self.presence = Presence(link, process, database.path.parent)
        self.news = News(link, process.id, self.known)
        self.switches = Switches(link, on_signal=self.known.forget_cells)  # an operator has changed some run
        self.open_holds: set[str] = set()
        self.disk_fault: Refusal | None = None
        self._lanes: dict[str, Lane] = {}  # one for each key that has called
        self._is_reachable = True

    def lane(self, shard: str) -> Lane:
        return self._lanes.get(shard) or self._lanes.setdefault(shard, Lane(self, shard))

    def lane_of(self, owner: str) -> Lane:
        return self.lane(OWNER_MARK + owner)

    async def read_field(self, key: str, field: str) -> bytes:
        self.known.learn((key, field), value := await self.link.ask("HGET", key, field) or b"")
        return value[VERSION_BYTES:]

    async def read_hash(self, key: str) -> dict[str, bytes]:
        found = {field.decode(): value async for page in self.link.scan(key) for field, value in page.items()}
        for field, value in found.items():
            self.known.learn((key, field), value)
        return {field: value[VERSION_BYTES:] for field, value in found.items()}

    async def read_runs(self, keys: Sequence[str]) -> list[Run]:
        """Those of them that there are, as they are now."""
        names = [of_run(key) for key in keys]
        values = await self.link.ask_all([("GET", name) for name in names])
        for name, value in zip(names, values, strict=True):
            self.known.learn((name, ""), value or b"")
        return [unpack_run(value[VERSION_BYTES:]) for value in values if value]

    async def keep_receipts(self, lane: Lane) -> Refusal | None:
        """Writes what the lane owes in this replica's table. Until that works, nothing more is held."""

        def work(connection: Connection) -> None:
            for receipt in lane.owed:
                insert_receipt(connection, receipt)

        try:
            await self.database.write(work)
        except Refusal as refusal:
            self.disk_fault = refusal
            return refusal
        lane.owed = []
        if self.disk_fault and not any(each.owed for each in self._lanes.values()):
            self.disk_fault = None
        return None

    async def tidy(self) -> None:
        try:
            await self.link.ask(*_MAY_WRITE([SWITCHES]))
        except Refusal as outage:
            if self._is_reachable:
                log.error("%s Calls are refused until it can.", outage)
            self._is_reachable = False
            return
        if not self._is_reachable:
            log.warning("Redis is reachable again.")
        self._is_reachable = True
        await asyncio.gather(*[lane.tidy() for lane in self._lanes.values()])

    async def close(self) -> None:
        lanes = self._lanes.values()
        if busy := [lane.task for lane in lanes if lane.task]:
            await asyncio.wait(busy, timeout=PATIENCE_S)
        is_clear = not self.open_holds and not any(lane.task or lane.owed for lane in lanes)
        for lane in lanes:
            if lane.task:
                lane.task.cancel()
        await self.presence.leave(is_clear)
        self.news.close()
        self.link.close()
