"""The dashboard's links and sessions on Redis, so that a sign-in at one replica holds at all."""

from typing import TYPE_CHECKING

from rienda.store.passes import MAX_PASSES, VALID_FOR_S, Kind, new_pass, pass_hash
from rienda.store.redis.link import Script
from rienda.store.redis.state import state_of

if TYPE_CHECKING:
    from rienda.services import Services

_KEYS = ("rienda:{passes}:expiry", "rienda:{passes}:admin")

_ISSUE = Script(f"""
redis.call('ZADD', KEYS[1], ARGV[2], ARGV[1])
redis.call('HSET', KEYS[2], ARGV[1], ARGV[3])
if redis.call('ZCARD', KEYS[1]) > {MAX_PASSES} then redis.call('HDEL', KEYS[2], redis.call('ZPOPMIN', KEYS[1])[1]) end
""")
_FIND = Script("""
local key = (redis.call('ZSCORE', KEYS[1], ARGV[1]) or 0) + 0 > ARGV[2] + 0 and redis.call('HGET', KEYS[2], ARGV[1])
if ARGV[3] then
    redis.call('ZREM', KEYS[1], ARGV[1])
    redis.call('HDEL', KEYS[2], ARGV[1])
end
return key or nil
""")


class RedisPasses:
    def __init__(self, services: "Services") -> None:
        self._link = state_of(services).link

    async def issue(self, kind: Kind, now: float, key: str = "") -> str:
        token = new_pass()
        await self._link.ask(*_ISSUE(_KEYS, [kind + pass_hash(token), now + VALID_FOR_S[kind], key]))
        return token

    async def session_key(self, token: str, now: float) -> str | None:
        key = await self._link.ask(*_FIND(_KEYS, ["session" + pass_hash(token), now]))
        return None if key is None else key.decode()

    async def use_up(self, kind: Kind, token: str, now: float) -> bool:
        return await self._link.ask(*_FIND(_KEYS, [kind + pass_hash(token), now, "use up"])) is not None
