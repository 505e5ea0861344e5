"""Lets identical requests share one call, within a process and among processes."""

import asyncio
from contextlib import suppress

from rienda.services import Services
from rienda.store.cache import CacheStore

LEASE_S = 6
RENEW_EVERY_S = 2
POLL_S = 0.03


class Flights:
    def __init__(self, services: Services, store: CacheStore) -> None:
        self._store, self._now, self._spawn = store, services.now, services.spawn
        self._landed: dict[bytes, asyncio.Event] = {}
        self._ours: set[bytes] = set()
        services.every(RENEW_EVERY_S, self._renew)

    async def lead(self, key: bytes, patience_s: float) -> bool:
        """True if the caller is to send the request, and then to `land` it. Otherwise it waits for whoever is."""
        with suppress(TimeoutError):
            async with asyncio.timeout(patience_s):
                if landed := self._landed.get(key):
                    await landed.wait()
                else:
                    return await self._lead_or_watch(key)
        return False

    async def _lead_or_watch(self, key: bytes) -> bool:
        self._landed[key] = asyncio.Event()
        try:
            if await self._store.claim(key, self._now(), self._now() + LEASE_S):
                self._ours.add(key)
                return True
            while await self._store.in_flight(key, self._now()):
                await asyncio.sleep(POLL_S)
            return False
        finally:
            if key not in self._ours:
                self._landed.pop(key).set()

    def land(self, key: bytes) -> None:
        self._ours.discard(key)
        self._spawn(self._store.release(key))
        self._landed.pop(key).set()

    async def _renew(self) -> None:
        if self._ours:
            await self._store.renew(list(self._ours), self._now(), self._now() + LEASE_S)
