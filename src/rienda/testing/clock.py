"""A clock on which tool timeouts, back-off and deadlines take no real time."""

import asyncio
import threading
import time
from dataclasses import dataclass
from typing import Self

from rienda.tools.clock import REAL, Clock

GLANCE_S = 0.001


@dataclass(eq=False)
class _Sleeper:
    wakes_at: float
    awaited: bool = True  # false once its attempt has timed out


class SimulatedClock(Clock):
    """While its `with` block lasts, the SDK goes by this clock. It suits calls that are made one after another.

    Time stands still until a tool calls `sleep`, Rienda backs off, or the test calls `advance`.
    """

    def __init__(self, start: float | None = None) -> None:
        self._now = self._start = float(round(time.time())) if start is None else start
        self._sleepers: list[_Sleeper] = []
        self._moved = threading.Condition()
        self._over = False

    def __enter__(self) -> Self:
        _install(self)
        return self

    def __exit__(self, *error: object) -> None:
        _install(REAL)
        self._over = True
        self.advance(0)

    def now(self) -> float:
        return self._now

    @property
    def elapsed(self) -> float:
        return self._now - self._start

    def advance(self, seconds: float) -> None:
        """Tools whose sleep is over wake up: that is how a late result arrives."""
        with self._moved:
            self._now += seconds
            self._sleepers = [each for each in self._sleepers if each.wakes_at > self._now and not self._over]
            self._moved.notify_all()

    def sleep(self, seconds: float) -> None:
        """For a blocking tool, in place of its latency."""
        sleeper = self._lie_down(seconds)
        with self._moved:
            self._moved.wait_for(lambda: sleeper not in self._sleepers)

    async def async_sleep(self, seconds: float) -> None:
        sleeper = self._lie_down(seconds)
        while sleeper in self._sleepers:
            await asyncio.sleep(GLANCE_S)

    def _lie_down(self, seconds: float) -> _Sleeper:
        with self._moved:
            self._sleepers.append(sleeper := _Sleeper(self._now + seconds))
        return sleeper

    def to_sleep(self, seconds: float) -> float:
        self.advance(seconds)
        return 0

    def to_wait(self, until: float) -> float:
        with self._moved:
            if awaited := [each for each in self._sleepers if each.awaited]:
                self.advance(max(min(until, *(each.wakes_at for each in awaited)) - self._now, 0))
            if self._now < until:
                return GLANCE_S
            for sleeper in awaited:
                sleeper.awaited = False
            return 0


def _install(clock: Clock) -> None:
    from rienda.sdk import runtime

    runtime.close()
    runtime.clock = clock
