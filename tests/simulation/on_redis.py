"""The same world with its state on a real Redis, whose connections break."""

import asyncio
from unittest.mock import patch

from tests.simulation.audit import Books
from tests.simulation.machine import Loop
from tests.simulation.network import Network
from tests.simulation.world import World


class RedisWorld(World):
    turns, aftermath_s, max_agents = 700, 11, 16

    def __init__(self, seed, folder, redis):
        super().__init__(seed, folder, stores={"state": redis.url})
        self._server, self._redis, self._network = redis, redis.client, Network(self, redis)
        self.faults += [self._break_connections] * 3
        redis.client.flushall()

    def run(self):
        try:
            return super().run()
        finally:
            self._network.close()

    async def story(self):
        self.loop.create_task(self._hurry_introductions())
        return await super().story()

    async def _hurry_introductions(self):
        """Processes look for each other every two seconds, and most seeds are over by then."""
        for _ in range(10):
            await asyncio.sleep(0.02)
            for gateway in self.gateways:
                if gateway.services:
                    gateway.loop.create_task(gateway.services.ledger.recover())

    def _break_connections(self):
        self.seen["broken connections"] += 1
        self._network.go_down(self.chance.choice((0, 0, 0.05, 0.5, 6)))

    async def read_books(self, services):
        days = []
        for key in self._redis.keys("rienda:*:day:*"):
            owner, _, number = key.decode().removeprefix("rienda:{@").partition("}:day:")
            days.append((owner, int(number), *(int(each or 0) for each in self._redis.hmget(key, "spent", "held"))))
        return await Books.read(services, days, self._server.open_holds())

    def patches(self):
        clocks = [f"rienda.store.redis.{name}.monotonic" for name in ("lane", "presence", "switches")]
        return [
            *super().patches(),
            *(patch(clock, self.machine.monotonic) for clock in clocks),
            patch.object(Loop, "create_connection", self._network.connect),
        ]
