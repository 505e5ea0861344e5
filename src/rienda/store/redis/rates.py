"""Limits a minute on Redis: the rules of `core.rates` in one script, on the clock that replicas share."""

from typing import TYPE_CHECKING

from rienda.core.rates import PerMinute, Waits
from rienda.store.redis.link import Script
from rienda.store.redis.names import of_owner
from rienda.store.redis.state import state_of

if TYPE_CHECKING:
    from rienda.services import Services

# ARGV has the limits on requests and on tokens (0 for none), then how many of each to add.
_ADD = Script("""
    local time, stored = redis.call('TIME'), redis.call('HMGET', KEYS[1], 'at', 'requests', 'tokens')
    local now = time[1] + time[2] / 1e6
    local seconds = math.max(now - (tonumber(stored[1]) or now), 0)
    local used, waits, drains_in = {0, 0}, {0, 0}, 0
    for i = 1, 2 do
        local limit, wanted = tonumber(ARGV[i]), tonumber(ARGV[i + 2])
        if limit > 0 then
            used[i] = math.max((tonumber(stored[i + 1]) or 0) - seconds * limit / 60, 0)
            if ARGV[3] ~= '0' then waits[i] = math.max(used[i] + math.min(wanted, limit) - limit, 0) * 60 / limit end
            used[i] = used[i] + wanted
            drains_in = math.max(drains_in, used[i] * 60 / limit)
        end
    end
    if waits[1] + waits[2] == 0 then
        redis.call('HSET', KEYS[1], 'at', now, 'requests', used[1], 'tokens', used[2])
        redis.call('EXPIRE', KEYS[1], math.ceil(drains_in) + 1)
    end
    return {tostring(waits[1]), tostring(waits[2])}
""")


class RedisRates:
    def __init__(self, services: "Services") -> None:
        self._link = state_of(services).link

    async def add(self, owner: str, limits: PerMinute, requests: int, tokens: int) -> Waits:
        terms = limits.requests or 0, limits.tokens or 0, requests, tokens
        return Waits(*map(float, await self._link.ask(*_ADD([of_owner(owner, "rates")], terms))))
