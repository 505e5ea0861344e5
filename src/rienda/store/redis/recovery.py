"""Clears the desks of dead processes: books their holds, and takes over the receipts that they had yet to write."""

import asyncio
from collections.abc import Callable
from functools import partial
from sqlite3 import Connection

import msgspec

from rienda.core import accounting
from rienda.core.money import Nano
from rienda.core.receipt import Receipt
from rienda.core.run import RunRef
from rienda.store.redis.books import RedisBooks
from rienda.store.redis.draft import Draft
from rienda.store.redis.names import BOOKED, HOLD, OWNER_MARK, desk_of
from rienda.store.redis.presence import Dead
from rienda.store.redis.state import RedisState

FOLDER_AWAITED_S = 300  # only a dead process's own folder knows which of its last receipts were written

_unpack_hold = msgspec.msgpack.Decoder(tuple[Nano, RunRef, Receipt]).decode
_unpack_receipts = msgspec.msgpack.Decoder(list[Receipt]).decode


class Recovery:
    def __init__(self, state: RedisState, now: Callable[[], float]) -> None:
        self._state, self._now = state, now

    async def clear_up_after(self, dead: Dead) -> None:
        shards = await self._state.presence.shards_of(dead)
        cleared = [await self._clear_desk(dead, shard) for shard in shards if shard.startswith(OWNER_MARK)]
        if all(cleared):
            await self._state.presence.strike_off(dead, shards)

    async def _clear_desk(self, dead: Dead, shard: str) -> bool:
        """Whether nothing is left on it."""
        state, desk = self._state, desk_of(shard, dead.process)
        found, lane = await state.read_hash(desk), state.lane(shard)
        holds = [field for field, value in found.items() if field.startswith(HOLD) and value != BOOKED]
        await asyncio.gather(*[lane.change(partial(self._book_orphan, desk, field)) for field in holds])
        if not (owed := found.get("owed")):
            return True
        if not dead.is_local and dead.for_s < FOLDER_AWAITED_S:
            return False
        unwritten = await state.database.query(partial(_unwritten, _unpack_receipts(owed)))

        def take_over(draft: Draft) -> bool:
            if is_unchanged := bool(draft.get(desk, "owed") == owed):
                draft.put(desk, "owed", b"")
                draft.receipts += unwritten
            return is_unchanged

        return await lane.change(take_over)

    def _book_orphan(self, desk: str, field: str, draft: Draft) -> None:
        if (hold := draft.get(desk, field)) and hold != BOOKED:
            amount, ref, receipt = _unpack_hold(hold)
            books = RedisBooks(draft, self._state.switches)
            settled = accounting.settle(books, accounting.orphaned(ref, receipt, amount), amount, self._now())
            books.save()
            draft.put(desk, field, BOOKED)
            draft.receipts += settled.receipts


def _unwritten(receipts: list[Receipt], connection: Connection) -> list[Receipt]:
    sql = "select 1 from receipts where run_id = ? and at = ? and json_extract(body, '$.id') = ? order by seq desc"
    return [each for each in receipts if not connection.execute(sql, (each.run_id, each.at, each.id)).fetchone()]
