"""The operator's switches. They cover every shard, so no commit can check them: each process trusts them briefly."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from rienda.core.errors import Refusal
from rienda.store.redis.link import Link, Script
from rienda.store.redis.names import SWITCHES

TRUSTED_FOR_S = 0.3

_THROW = Script("""
if ARGV[1] then redis.call('HSET', KEYS[1], 'all_stopped_at', ARGV[1]) end
return redis.call('HINCRBY', KEYS[1], 'signal', 1)
""")


class Switches:
    def __init__(self, link: Link, on_signal: Callable[[], None]) -> None:
        self._link, self._on_signal = link, on_signal
        self.signal = 0
        self.all_stopped_at: float | None = None
        self._read_at = -TRUSTED_FOR_S

    async def trusted(self) -> "Switches":
        return self if monotonic() - self._read_at < TRUSTED_FOR_S else await self.read()

    async def read(self) -> "Switches":
        began = monotonic()
        signal, stopped_at = await self._link.ask("HMGET", SWITCHES, "signal", "all_stopped_at")
        if int(signal or 0) != self.signal:
            self._on_signal()
        self.signal, self.all_stopped_at = int(signal or 0), float(stopped_at) if stopped_at else None
        self._read_at = began
        return self

    async def follow(self) -> None:
        """So that no call has to wait for them."""
        while True:
            await asyncio.sleep(TRUSTED_FOR_S * 0.7)
            with suppress(Refusal):
                await self.read()

    async def throw(self, *all_stopped_at: float | str) -> None:
        """Changes the signal, and `all_stopped_at` if given. Returns once no process trusts what they were."""
        await self._link.ask(*_THROW([SWITCHES], all_stopped_at))
        await asyncio.sleep(TRUSTED_FOR_S)
