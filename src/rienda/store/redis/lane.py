"""One process's commits to one shard, one at a time. Changes that arrive meanwhile share the next.

Each commit has a number, which Redis keeps on the process's desk. So after a lost reply it can be asked whether the
commit was made, and a Redis that has lost its last writes gives itself away.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from random import Random
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from rienda.core.errors import Refusal
from rienda.core.ledger import Settled
from rienda.core.receipt import Receipt
from rienda.store.database import unavailable
from rienda.store.redis.draft import COMMIT, Draft
from rienda.store.redis.names import desk_of, prefix_of

if TYPE_CHECKING:
    from rienda.store.redis.state import RedisState

T = TypeVar("T")

BATCH = 256
RETRY_S = 0.1
PATIENCE_S = 5  # for a conflict to end or, for a lasting change, an outage
INSIST_AFTER = 2  # conflicts. Then it takes the turn, so that a faster replica can't starve it
TURN_POLL_S = 0.001
REMEMBERED_S = 5  # Redis may lose 2 s with `appendfsync everysec`
MAX_REMEMBERED = 20_000
STEP_BITS = 56  # which leaves a version room for 2**40 writes

log = logging.getLogger("rienda")
_pack = msgspec.msgpack.Encoder().encode


class Change:
    __slots__ = ("at", "done", "is_repeat", "lasting", "number", "work")

    def __init__(self, work: Callable[[Draft], Any], lasting: bool) -> None:
        self.work, self.lasting, self.at = work, lasting, monotonic()
        self.done: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.number, self.is_repeat = 0, False

    @property
    def is_due(self) -> bool:
        """Once its caller has been told of a failure, only a lasting one is still carried out."""
        return self.lasting or not self.done.done() or self.done.cancelled()

    def work_out(self, draft: Draft) -> object:
        """An error is an outcome too, which counts only if what it was based on proves true."""
        earlier_receipts = len(draft.receipts)
        try:
            return self.work(draft)
        except Exception as error:
            return error
        finally:
            if self.is_repeat:  # its receipts are written
                del draft.receipts[earlier_receipts:]

    def end(self, outcome: object) -> None:
        if self.done.done():
            return
        if isinstance(outcome, Exception):
            self.done.set_exception(outcome)
        else:
            self.done.set_result(outcome)


class Lane:
    def __init__(self, state: "RedisState", shard: str) -> None:
        self._state, self.shard, self.prefix = state, shard, prefix_of(shard)
        self.desk, self._turn = desk_of(shard, state.process), f"{self.prefix}turn"
        self._queue: list[Change] = []
        self._batch: list[Change] = []
        self._remembered: deque[Change] = deque(maxlen=MAX_REMEMBERED)
        self._applied, self._desk_has_receipts = 0, False
        self._chance = Random()  # not the shared one, which a program may seed
        self.owed: list[Receipt] = []  # booked in Redis, and not yet in this replica's table
        self.task: asyncio.Task[None] | None = None

    def change(self, work: Callable[[Draft], T], lasting: bool = False) -> "asyncio.Future[T]":
        """`work` may be called again on fresher values, and writes last, so that an error leaves nothing behind.

        It is carried out even if the caller is cancelled. A `lasting` one is, in the end, even if the caller is told
        of an outage, and once more if Redis loses it.
        """
        self._queue.append(change := Change(work, lasting))
        if not self.task:
            self.task = asyncio.create_task(self._run())
        return change.done

    async def tidy(self) -> None:
        """A commit of nothing clears the desk of receipts that are written, and shows whether writes were lost."""
        if not self.task and (self._remembered or self._desk_has_receipts):
            with suppress(Refusal):
                await self.change(lambda draft: None)

    async def _run(self) -> None:
        try:
            conflicts = 0
            while self._queue:
                self._batch, self._queue = self._queue[:BATCH], self._queue[BATCH:]
                try:
                    await self._state.presence.enter(self.shard)
                    if await self._commit("insist" if conflicts >= INSIST_AFTER else "try"):
                        conflicts = 0
                        continue
                    conflicts += 1
                    self._give_up(unavailable(TimeoutError("other replicas keep changing the same run")), PATIENCE_S)
                except Refusal as outage:
                    await self._wait_out(outage)
                self._queue[:0] = [change for change in self._batch if change.is_due]
        except Exception as error:
            log.exception("A commit to Redis failed")
            for change in (*self._batch, *self._queue):
                change.end(error)
            self._queue = []
        finally:
            self.task, self._batch = None, []

    def _give_up(self, outage: Refusal, patience_s: float) -> None:
        now = monotonic()
        for change in (*self._batch, *self._queue):
            if now - change.at >= (PATIENCE_S if change.lasting else patience_s):
                change.end(outage)
        self._queue = [change for change in self._queue if change.is_due]

    async def _wait_out(self, outage: Refusal) -> None:
        self._give_up(outage, 0)
        await asyncio.sleep(RETRY_S)

    async def _commit(self, mode: str) -> bool:
        state = self._state
        draft, number = Draft(state.known, self._chance.getrandbits(STEP_BITS) + 1), next(state.numbers)
        outcomes = [change.work_out(draft) for change in self._batch]
        owed = self.owed + draft.receipts
        keys, lists = draft.words(self.desk, self._turn)
        owed_cell = draft.version_after(b"") + _pack(owed) if owed else b""
        terms = [owed_cell, state.news.channel, state.news.pack(draft.bulletin()), *lists]

        failures = 0
        while True:
            try:  # after a failure, it only asks what became of the commit
                commit = COMMIT(keys, [number, self._applied, "ask" if failures else mode, *terms])
                applied, in_turn, stale, sums = (await state.link.ask_all([*draft.beside, commit]))[-1]
                break
            except Refusal as outage:
                failures += 1
                if failures > 1:  # the first may only be a connection that had been closed while idle
                    await self._wait_out(outage)
        is_made: bool = applied == number
        draft.learn(stale, sums, is_made, just_now=not failures)
        if stale:
            state.news.is_wanted = True
        if is_made:
            await self._finish(draft, number, owed, outcomes)
        elif applied < self._applied:
            self._repeat_after(applied)
        elif not in_turn:
            await asyncio.sleep(TURN_POLL_S)
        return is_made

    async def _finish(self, draft: Draft, number: int, owed: list[Receipt], outcomes: list[object]) -> None:
        self._applied, self.owed, self._desk_has_receipts = number, owed, bool(owed)
        now, remembered = monotonic(), self._remembered
        while remembered and remembered[0].at < now - REMEMBERED_S:
            remembered.popleft()
        for step in draft.then:
            step()
        failure = await self._state.keep_receipts(self) if owed else None
        for change, outcome in zip(self._batch, outcomes, strict=True):
            change.end(failure if failure and isinstance(outcome, Settled) else outcome)
            if change.lasting:
                change.number, change.at = number, now
                remembered.append(change)

    def _repeat_after(self, applied: int) -> None:
        lost = [change for change in self._remembered if change.number > applied]
        log.error("Redis has lost its last writes. %d settlements are booked again.", len(lost))
        for change in lost:
            change.is_repeat = True
            self._remembered.pop()
        self._batch[:0], self._applied = lost, applied
