"""The ledger on Redis. The rules are in `core.accounting`; this runs each in a draft of its owner's shard."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from sqlite3 import Connection

import msgspec
from msgspec import Raw, structs

from rienda.core import accounting
from rienda.core.errors import Refusal, Stop
from rienda.core.ledger import Busy, Claim, Grant, Settled, Settlement
from rienda.core.money import Nano
from rienda.core.receipt import Receipt
from rienda.core.run import Checkpoint, Run, RunRef
from rienda.store.redis.books import RedisBooks, unpack_run
from rienda.store.redis.checkpoints import Checkpoints
from rienda.store.redis.draft import Draft
from rienda.store.redis.known import VERSION_BYTES
from rienda.store.redis.names import OWNER_MARK, desk_of, of_run
from rienda.store.redis.presence import Dead, shards_key
from rienda.store.redis.state import RedisState

FOLDER_AWAITED_S = 300  # only a dead process's own folder knows which of its last receipts were written
BOOKED = b"-"  # in place of a hold that another process has booked
HOLD = "hold:"

_pack = msgspec.msgpack.Encoder().encode
_unpack_amount = msgspec.msgpack.Decoder(tuple[Nano, Raw, Raw]).decode
_unpack_hold = msgspec.msgpack.Decoder(tuple[Nano, RunRef, Receipt]).decode
_unpack_receipts = msgspec.msgpack.Decoder(list[Receipt]).decode


def _carry_over(before: Receipt, after: Receipt, receipt: Receipt) -> None:
    """The rules write on a copy, since they may be run again."""
    for name in receipt.__struct_fields__:
        if (value := getattr(after, name)) != getattr(before, name):
            setattr(receipt, name, value)


class RedisLedger:
    def __init__(self, state: RedisState, now: Callable[[], float], kept_s: int) -> None:
        self._state, self._switches, self._now = state, state.switches, now
        self._checkpoints = Checkpoints(state, kept_s)

    async def hold(self, claim: Claim) -> Grant | Busy | Stop:
        state, receipt = self._state, claim.receipt
        if state.disk_fault:  # it would be answered without a receipt
            raise state.disk_fault
        await self._switches.trusted()
        lane = state.lane_of(claim.ref.owner)

        def work(draft: Draft) -> Grant | Busy | Stop:
            books, before, trial = RedisBooks(draft, self._switches), copy(receipt), copy(claim)
            trial.receipt = copy(receipt)
            verdict = accounting.hold(books, trial, self._now())
            if isinstance(verdict, Grant):
                draft.put(lane.desk, HOLD + receipt.id, _pack((verdict.amount, claim.ref, trial.receipt)))
                if trial.receipt != before:
                    draft.then.append(partial(_carry_over, before, trial.receipt, receipt))
                draft.then.append(granted)
            if not isinstance(verdict, Busy):
                books.save(claim.ref.daily_cost)
            return verdict

        def granted() -> None:
            state.open_holds.add(receipt.id)
            if done.done() and not done.cancelled():  # the reply was lost, and the caller has had a 503
                unused = structs.replace(receipt, status="error", error="rienda_store_unavailable", http_status=503)
                self._settle(Settlement(claim.ref, unused)).cancel()

        done = lane.change(work)
        return await done

    async def settle(self, settlement: Settlement) -> Settled | None:
        if self._state.disk_fault and not settlement.held:  # or receipts that can't be written would pile up
            raise self._state.disk_fault
        return await self._settle(settlement)

    def _settle(self, settlement: Settlement) -> "asyncio.Future[Settled | None]":
        state, receipt = self._state, settlement.receipt
        lane, field = state.lane_of(settlement.ref.owner), HOLD + receipt.id
        goes_on, is_booked = bool(settlement.proposals or settlement.ref.named or settlement.ref.parents), False

        def work(draft: Draft) -> Settled | None:
            trial, before, held = copy(settlement), copy(receipt), 0
            trial.receipt = copy(receipt)
            if settlement.held:
                hold = draft.get(lane.desk, field)
                was_made = is_booked or (receipt.id in state.open_holds and not draft.has_written(lane.desk, field))
                if hold == BOOKED or not (hold or was_made):
                    if hold == BOOKED:  # its answer still goes out
                        self._checkpoints.save(draft, settlement)
                    draft.put(lane.desk, field, b"")
                    draft.then.append(partial(state.open_holds.discard, receipt.id))
                    return None
                trial.held, held = bool(hold), _unpack_amount(hold)[0] if hold else 0  # else Redis has lost it
            books = RedisBooks(draft, self._switches)
            settled = accounting.settle(books, trial, held, self._now())
            books.save(announce=goes_on)
            self._checkpoints.save(draft, settlement)
            if trial.held:
                draft.put(lane.desk, field, b"")
            draft.receipts += settled.receipts
            if trial.receipt != before:
                draft.then.append(partial(_carry_over, before, trial.receipt, receipt))
            draft.then.append(booked)
            return settled

        def booked() -> None:
            nonlocal is_booked
            is_booked = True
            state.open_holds.discard(receipt.id)

        return lane.change(work, lasting=settlement.held)

    async def recover(self) -> None:
        await self._state.tidy()
        with suppress(Refusal):  # `tidy` has told of the outage
            alive, all_dead = await self._state.presence.survey()
            await self._state.news.follow(alive)
            for dead in all_dead:
                shards = [shard.decode() for shard in await self._state.link.ask("SMEMBERS", shards_key(dead.process))]
                if all([await self._clear_desk(dead, shard) for shard in shards if shard.startswith(OWNER_MARK)]):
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
            books = RedisBooks(draft, self._switches)
            settled = accounting.settle(books, accounting.orphaned(ref, receipt, amount), amount, self._now())
            books.save()
            draft.put(desk, field, BOOKED)
            draft.receipts += settled.receipts

    async def open(self, ref: RunRef) -> Run:
        def work(draft: Draft) -> Run:
            books = RedisBooks(draft, self._switches)
            run = accounting.open_chain(books, ref, self._now())[0]
            books.save()
            return run

        return await self._state.lane_of(ref.owner).change(work)

    async def run(self, key: str) -> Run | None:
        return next(iter(await self._state.read_runs([key])), None)

    async def recent(self, key: str) -> Run | None:
        await self._switches.trusted()
        if value := self._state.known.cells.get((of_run(key), "")):
            run = unpack_run(value[VERSION_BYTES:])
            if run.has_called and not run.stop:
                return run
        return await self.run(key)

    async def checkpoint(self, anchors: Sequence[int], owner: str = "") -> tuple[int, Checkpoint] | None:
        return await self._checkpoints.find(anchors, owner)

    async def signal(self) -> int:
        return (await self._switches.trusted()).signal

    async def halted(self, chain: Sequence[str]) -> Stop | None:
        runs = await self._state.read_runs(chain)
        return accounting.halted((await self._switches.read()).all_stopped_at, runs)


def _unwritten(receipts: list[Receipt], connection: Connection) -> list[Receipt]:
    sql = "select 1 from receipts where run_id = ? and at = ? and json_extract(body, '$.id') = ? order by seq desc"
    return [each for each in receipts if not connection.execute(sql, (each.run_id, each.at, each.id)).fetchone()]
