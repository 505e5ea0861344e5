"""Interrupts attempts in flight: at an operator's stop, at the deadline, and when a provider falls silent."""

import asyncio
import logging
from collections.abc import Callable
from types import TracebackType

from rienda.core.errors import ProviderError, Reason, Refusal, Stop, Stopped
from rienda.core.ledger import Grant, Ledger

TICK_S = 0.05

log = logging.getLogger("rienda")


class Flight:
    """A `with` block that the watch can end early, by raising the cause in it."""

    __slots__ = ("_cause", "_flights", "_task", "grant", "heard_at", "patience")

    def __init__(self, flights: set["Flight"], grant: Grant, now: float, patience: float | None) -> None:
        task = asyncio.current_task()
        assert task
        self._flights, self._task = flights, task
        self._cause: Exception | None = None
        self.grant, self.heard_at, self.patience = grant, now, patience

    def __enter__(self) -> "Flight":
        self._flights.add(self)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._flights.discard(self)
        if self._cause and not self._task.uncancel() and kind is asyncio.CancelledError:
            raise self._cause from None

    def interrupt(self, cause: Exception) -> None:
        if self in self._flights and not self._cause:
            self._cause = cause
            self._task.cancel()


class Watch:
    """One timer for every attempt, which is cheaper than one each. It runs only while something is in flight."""

    def __init__(self, ledger: Ledger, now: Callable[[], float]) -> None:
        self._ledger, self._now = ledger, now
        self._flights: set[Flight] = set()
        self._ticker: asyncio.Task[None] | None = None

    def over(self, grant: Grant, patience: float | None = None) -> Flight:
        """`patience` is how many seconds may pass after `heard_at`, which the attempt moves on with each byte."""
        if not self._ticker or self._ticker.done():
            self._ticker = asyncio.create_task(self._tick())
        return Flight(self._flights, grant, self._now(), patience)

    async def quiet(self, seconds: float = 2) -> None:
        """Waits a little for attempts in flight, such as those whose callers have just hung up."""
        for _ in range(int(seconds / TICK_S)):
            landed = not self._flights
            await asyncio.sleep(TICK_S if self._flights else 0.001)
            if landed:
                return

    def close(self) -> None:
        if self._ticker:
            self._ticker.cancel()

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK_S)
            if not self._flights:
                return
            self._check_clocks()
            try:
                await self._check_operator()
            except Refusal:  # the ledger is out of reach, which new calls are told
                pass
            except Exception:
                log.exception("Could not look for an operator's stop")

    def _check_clocks(self) -> None:
        now = self._now()
        for flight in list(self._flights):
            if flight.grant.deadline is not None and now >= flight.grant.deadline:
                stop = Stop(
                    Reason.DEADLINE, "the run's time ran out during this call", "task_budget.deadline_ms in rienda.yaml"
                )
                flight.interrupt(Stopped(stop))
            elif flight.patience is not None and now - flight.heard_at >= flight.patience:
                message = f"The provider sent nothing for {flight.patience:g} s."
                flight.interrupt(ProviderError(504, "provider_timeout", message, accepted=True))

    async def _check_operator(self) -> None:
        signal = await self._ledger.signal()
        for flight in [flight for flight in self._flights if flight.grant.signal != signal]:
            if stop := await self._ledger.halted(flight.grant.chain):
                flight.interrupt(Stopped(stop))
            flight.grant.signal = signal
