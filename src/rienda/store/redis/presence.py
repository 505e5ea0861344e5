"""Which processes are alive. Each renews a lease by Redis's clock, and lists the shards in which it has a desk."""

import asyncio
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from rienda.core.errors import Refusal
from rienda.store.process import Process
from rienda.store.redis.link import Link, Script
from rienda.store.redis.names import OWNER_MARK, desk_of

LEASE_S = 10
RENEW_EVERY_S = 1
STEADY_S = 5
DESK_KEPT_S = 7 * 86_400  # for a process that was only cut off, and comes back to ask what became of its holds

LEASES = "rienda:{processes}:leases"
PULSE = "rienda:{processes}:pulse"
_ALL_SHARDS = "rienda:{processes}:shards"

_NOW = "local now = redis.call('TIME')[1]\n"
_RENEW = Script(f"""{_NOW}
redis.call('ZADD', KEYS[1], now + ARGV[2], ARGV[1])
for at = 3, #ARGV do
    redis.call('SADD', KEYS[2], ARGV[at])
    redis.call('SADD', KEYS[3], ARGV[at])
end
return redis.call('SCARD', KEYS[2])
""")
# An outage lets every lease run out. The pulse says since when surveys have got through without a gap.
_SURVEY = Script(
    f"""{_NOW}
local since = redis.call('GET', KEYS[2]) or now
redis.call('SET', KEYS[2], since, 'EX', {STEADY_S})
return {{now, now - since, redis.call('ZRANGE', KEYS[1], 0, -1, 'WITHSCORES')}}
""",
    "allow-oom",
)
_STRIKE = Script("""
if redis.call('ZSCORE', KEYS[1], ARGV[1]) ~= ARGV[2] then return 0 end
redis.call('DEL', KEYS[2])
return redis.call('ZREM', KEYS[1], ARGV[1])
""")


def _shards_key(process: str) -> str:
    return f"{_ALL_SHARDS}:{process}"


class Dead(NamedTuple):
    process: str
    lease: bytes
    for_s: float  # since its lease ran out
    is_local: bool  # it had this data folder


class Presence:
    def __init__(self, link: Link, process: Process, data_folder: Path) -> None:
        self._link, self._process = link, process
        self._signs = data_folder / "leases"  # an empty file for each process of this folder, until its lease is gone
        self.shards: set[str] = set()
        self._renewed_at = -float("inf")
        self._renewer: asyncio.Task[None] | None = None

    async def enter(self, shard: str) -> None:
        """Before each commit, so that others will find whatever it leaves behind."""
        if shard not in self.shards or monotonic() - self._renewed_at > LEASE_S / 2:
            if not self._renewer:
                self._renewer = asyncio.create_task(self._keep_renewing())
                with suppress(OSError):  # then its lease alone will tell of its death
                    self._signs.mkdir(exist_ok=True)
                    (self._signs / self._process.id).touch()
            await self._renew(shard)
            self.shards.add(shard)

    async def _renew(self, *shards: str, lease_s: float | None = None) -> None:
        process, began, expected = self._process.id, monotonic(), len(self.shards.union(shards))
        keys, terms = [LEASES, _shards_key(process), _ALL_SHARDS], [process, LEASE_S if lease_s is None else lease_s]
        if await self._link.ask(*_RENEW(keys, [*terms, *shards])) < expected:  # it had been taken for dead
            await self._link.ask(*_RENEW(keys, [*terms, *self.shards]))
            await self._link.ask_all([("PERSIST", desk_of(shard, process)) for shard in self.shards])
        self._renewed_at = began

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(RENEW_EVERY_S)
            with suppress(Refusal):
                await self._renew()

    async def survey(self) -> tuple[set[str], list[Dead]]:
        """(those that may be alive, the dead). Those struck off are in neither."""
        own = self._process.id
        neighbours = {sign.name for sign in self._signs.glob("*")} - {own}
        died_here = set(filter(self._process.has_died, neighbours))
        now, steady_s, flat = await self._link.ask(*_SURVEY([LEASES, PULSE]))
        leases = {name.decode(): lease for name, lease in zip(flat[::2], flat[1::2], strict=True)}
        for process in died_here - leases.keys():
            (self._signs / process).unlink(missing_ok=True)
        alive, dead = {own}, []
        for process, lease in leases.items():
            overdue_s = int(now) - float(lease)
            if process in died_here or (steady_s >= STEADY_S and overdue_s > 0 and process != own):
                dead.append(Dead(process, lease, overdue_s, process in died_here))
            else:
                alive.add(process)
        return alive, dead

    async def shards_of(self, dead: Dead) -> list[str]:
        return [shard.decode() for shard in await self._link.ask("SMEMBERS", _shards_key(dead.process))]

    async def owners(self) -> list[str]:
        """The keys that have ever called."""
        shards = [shard.decode() for shard in await self._link.ask("SMEMBERS", _ALL_SHARDS)]
        return sorted(shard.removeprefix(OWNER_MARK) for shard in shards if shard.startswith(OWNER_MARK))

    async def strike_off(self, dead: Dead, shards: list[str]) -> None:
        """Unless it has renewed its lease meanwhile."""
        if await self._link.ask(*_STRIKE([LEASES, _shards_key(dead.process)], [dead.process, dead.lease])):
            await self._link.ask_all([("EXPIRE", desk_of(shard, dead.process), DESK_KEPT_S) for shard in shards])

    async def leave(self, is_clear: bool) -> None:
        """With something left on its desks, it only ends its lease, and the others clear them."""
        if not self._renewer:
            return
        self._renewer.cancel()
        process = self._process.id
        with suppress(Refusal):
            if is_clear:
                desks = [("DEL", desk_of(shard, process)) for shard in self.shards]
                await self._link.ask_all([*desks, ("DEL", _shards_key(process)), ("ZREM", LEASES, process)])
                (self._signs / process).unlink(missing_ok=True)
            else:
                await self._renew(lease_s=0)
