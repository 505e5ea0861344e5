"""Vectors in Redis 8. Each scope and level has a vector set of its own, so a search never meets what it may not see."""

import heapq
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from rienda.store.vectors import Floats, Match, unavailable

TIMEOUT_S = 5
AT_ONCE = 200
EFFORT = 400  # how many nodes of the graph a search keeps in view

# KEYS[1] is the collection's hash, from each id to "level:scope". KEYS[1]:set:level:scope is a vector set, and
# KEYS[1]:levels:scope lists the levels that a scope has.
REMOVE = """
local id, home = ARGV[1], redis.call('HGET', KEYS[1], ARGV[1])
if home then
    local set, level, scope = KEYS[1] .. ':set:' .. home, string.match(home, '^(.-):(.*)$')
    redis.call('VREM', set, id)
    redis.call('HDEL', KEYS[1], id)
    if redis.call('EXISTS', set) == 0 then redis.call('ZREM', KEYS[1] .. ':levels:' .. scope, level) end
end
"""
ADD = f"""{REMOVE}
local scope, level = ARGV[2], ARGV[3]
redis.call('VADD', KEYS[1] .. ':set:' .. level .. ':' .. scope, 'FP32', ARGV[4], id, 'NOQUANT')
redis.call('HSET', KEYS[1], id, level .. ':' .. scope)
redis.call('ZADD', KEYS[1] .. ':levels:' .. scope, level, level)
"""
SEARCH = """
local found = {}
for n, level in ipairs(redis.call('ZRANGE', KEYS[1] .. ':levels:' .. ARGV[1], '-inf', ARGV[2], 'BYSCORE')) do
    local set = KEYS[1] .. ':set:' .. level .. ':' .. ARGV[1]
    local search = {'VSIM', set, 'FP32', ARGV[3], 'WITHSCORES', 'COUNT', ARGV[4], 'EF', ARGV[5]}
    if redis.call('VCARD', set) <= 2000 then table.insert(search, 'TRUTH') end
    found[n] = redis.call(unpack(search))
end
return found
"""


class RedisVectors:
    def __init__(self, url: str, name: str) -> None:
        self._key = f"rienda:vectors:{{{name}}}"
        self._redis = Redis.from_url(
            url, socket_timeout=TIMEOUT_S, socket_connect_timeout=TIMEOUT_S, retry=Retry(NoBackoff(), 1)
        )
        self._search = self._redis.register_script(SEARCH)

    async def add(self, ids: Sequence[int], vectors: Floats, scope: str, level: int = 0) -> None:
        await self._each(ADD, [(id, scope, level, _packed(vector)) for id, vector in zip(ids, vectors, strict=True)])

    async def remove(self, ids: Sequence[int]) -> None:
        await self._each(REMOVE, [(id,) for id in ids])

    async def search(self, vector: Floats, k: int, scope: str, level: int = 0) -> list[Match]:
        with _reaching():
            sets = await self._search([self._key], [scope, level, _packed(vector), k, max(EFFORT, 2 * k)])
        pairs = (pair for flat in sets for pair in zip(flat[::2], flat[1::2], strict=True))
        # Redis scores from 0 for opposite vectors to 1 for equal ones.
        found = (Match(int(id), min(2 * float(score) - 1, 1.0)) for id, score in pairs)
        return heapq.nlargest(k, found, key=lambda match: match.cosine)

    async def clear(self) -> None:
        with _reaching():
            async for key in self._redis.scan_iter(f"{self._key}*", 1000):
                await self._redis.unlink(key)

    async def load(self) -> None:
        """The server has them ready."""

    async def close(self) -> None:
        await self._redis.aclose()

    async def _each(self, source: str, calls: Sequence[Sequence[int | str | bytes]]) -> None:
        """One short script an entry, so that the server is never held up for long."""
        script = self._redis.register_script(source)
        with _reaching():
            for start in range(0, len(calls), AT_ONCE):
                async with self._redis.pipeline(transaction=False) as pipeline:
                    for arguments in calls[start : start + AT_ONCE]:
                        await script([self._key], arguments, pipeline)
                    await pipeline.execute()


def _packed(vector: Floats) -> bytes:
    return vector.astype("<f4").tobytes()


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except RedisError as error:
        # A pipeline's error quotes its command, with the scope and the vector.
        cause = str(error).rpartition("caused error: ")[2]
        old = "Unknown Redis command" in cause
        raise unavailable("this Redis has no vector sets, which need Redis 8" if old else cause) from error
