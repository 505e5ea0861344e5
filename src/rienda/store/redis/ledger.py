"""The ledger on Redis. The rules are in `core.accounting`; this runs each in a draft of its owner's shard."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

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
from rienda.store.redis.names import BOOKED, HOLD, of_run
from rienda.store.redis.recovery import Recovery
from rienda.store.redis.state import RedisState

_pack = msgspec.msgpack.Encoder().encode
_unpack_amount = msgspec.msgpack.Decoder(tuple[Nano, Raw, Raw]).decode


def _carry_over(draft: Draft, trial: Receipt, receipt: Receipt) -> None:
    """The rules write on a copy, since they may be run again. Their changes reach the receipt with the commit."""
    if trial != receipt:
        for name in receipt.__struct_fields__:
            if (value := getattr(trial, name)) != getattr(receipt, name):
                draft.then.append(partial(setattr, receipt, name, value))


class RedisLedger:
    def __init__(self, state: RedisState, now: Callable[[], float], kept_s: int) -> None:
        self._state, self._switches, self._now = state, state.switches, now
        self._checkpoints, self._recovery = Checkpoints(state, kept_s), Recovery(state, now)

    async def hold(self, claim: Claim) -> Grant | Busy | Stop:
        state, receipt = self._state, claim.receipt
        if state.disk_fault:  # it would be answered without a receipt
            raise state.disk_fault
        await self._switches.trusted()
        lane = state.lane_of(claim.ref.owner)

        def work(draft: Draft) -> Grant | Busy | Stop:
            books, trial = RedisBooks(draft, self._switches), structs.replace(claim, receipt=structs.replace(receipt))
            verdict = accounting.hold(books, trial, self._now())
            if isinstance(verdict, Grant):
                draft.put(lane.desk, HOLD + receipt.id, _pack((verdict.amount, claim.ref, trial.receipt)))
                _carry_over(draft, trial.receipt, receipt)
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
        ref, receipt, open_holds = settlement.ref, settlement.receipt, self._state.open_holds
        lane, field = self._state.lane_of(ref.owner), HOLD + receipt.id
        goes_on = bool(settlement.proposals or ref.named or ref.parents)  # perhaps at another replica
        was_booked = False

        def work(draft: Draft) -> Settled | None:
            if not settlement.held:
                return book(draft, b"")
            # Redis may have lost a hold that it once had, with or without the commit that booked it.
            was_made = was_booked or (receipt.id in open_holds and not draft.has_written(lane.desk, field))
            hold, settled = draft.get(lane.desk, field), None
            if hold == BOOKED:  # this process was taken for dead, but its answer still goes out
                self._checkpoints.save(draft, settlement)
            elif hold or was_made:
                settled = book(draft, hold)
                draft.then.append(booked)
            draft.put(lane.desk, field, b"")
            draft.then.append(partial(open_holds.discard, receipt.id))
            return settled

        def book(draft: Draft, hold: bytes) -> Settled:
            trial = structs.replace(settlement, receipt=structs.replace(receipt), held=bool(hold))
            books = RedisBooks(draft, self._switches)
            settled = accounting.settle(books, trial, _unpack_amount(hold)[0] if hold else 0, self._now())
            books.save(announce=goes_on)
            self._checkpoints.save(draft, settlement)
            draft.receipts += settled.receipts
            _carry_over(draft, trial.receipt, receipt)
            return settled

        def booked() -> None:
            nonlocal was_booked
            was_booked = True

        return lane.change(work, lasting=settlement.held)

    async def recover(self) -> None:
        await self._state.tidy()
        with suppress(Refusal):  # `tidy` has told of the outage
            alive, dead = await self._state.presence.survey()
            await self._state.news.follow(alive)
            for process in dead:
                await self._recovery.clear_up_after(process)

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
