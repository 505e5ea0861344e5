"""Queues each booked step, and later keeps its content and makes its spans. A full queue drops; it never waits."""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import suppress

from rienda.core.cashier import Booked
from rienda.services import Services
from rienda.store.contents import Content, Contents
from rienda.store.rollups import Rollups
from rienda.telemetry.destinations import Destination
from rienda.telemetry.steps import Step, contents_of, note

EVERY_S = 0.1
FEWEST, MOST = 16, 256  # steps between two turns of the loop: more as the queue grows, or a busy loop would outrun us
MAX_STEPS = 20_000
MAX_BYTES = 64 * 2**20
LAST_CHANCE_S = 10

log = logging.getLogger("rienda")


class Recorder:
    def __init__(self, services: Services, destinations: Sequence[Destination]) -> None:
        self._services, self._with_content = services, services.policy.record == "content"
        self._queue, self._bytes = deque[Step](), 0
        self._dropped, self._closing = Counter[str](), asyncio.Event()
        self._tracer = None
        if destinations:
            from rienda.telemetry.tracer import Tracer

            self._tracer = Tracer(services, destinations, self._dropped)
        # Not `spawn`, which would cancel it at the end: a short program's last steps must be kept too.
        self._worker = asyncio.create_task(self._work())
        services.closing.push_async_callback(self._close)

    def __call__(self, booked: Booked) -> None:
        if len(self._queue) >= MAX_STEPS or self._bytes >= MAX_BYTES:
            self._dropped["step"] += 1
            return
        self._queue.append(step := note(booked, self._with_content))
        self._bytes += step.size

    async def _work(self) -> None:
        while self._queue or not self._closing.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(0 if self._queue else EVERY_S):
                    await self._closing.wait()
            share = min(max(len(self._queue) // 16, FEWEST), MOST, len(self._queue))
            steps = [self._queue.popleft() for _ in range(share)]
            self._bytes -= sum([step.size for step in steps])
            try:
                await self._record(steps)
                await self._count_losses()
            except Exception:
                self._dropped["step"] += len(steps)
                log.exception("Could not record %d steps", len(steps))

    async def _record(self, steps: list[Step]) -> None:
        services, contents = self._services, dict[str, Content]()
        for step in steps if self._with_content else ():
            try:
                contents |= await contents_of(step, services.mask)
            except Exception as error:  # its message could quote unmasked text
                self._dropped["step"] += 1
                log.warning("Could not record the content of %s: %s", step.receipts[-1].id, type(error).__name__)
        if contents:
            await Contents(services.database).keep(contents, services.now())
        if self._tracer:
            await self._tracer.trace(steps, contents)

    async def _count_losses(self) -> None:
        while self._dropped:
            what, amount = self._dropped.popitem()
            await Rollups(self._services.database).count("telemetry_dropped_total", amount, what=what)

    async def _close(self) -> None:
        self._closing.set()
        try:
            await asyncio.wait_for(self._worker, LAST_CHANCE_S)
            if self._tracer:
                await self._tracer.close()
            await self._count_losses()
        except Exception as error:
            log.warning("Could not record the last steps: %r", error)
