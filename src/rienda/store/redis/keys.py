"""Keys on Redis: one hash from each name to its record, and one from each key's hash to its name."""

from collections.abc import Callable

import msgspec

from rienda.store.keys import Key, Keys
from rienda.store.redis.draft import Draft
from rienda.store.redis.known import VERSION_BYTES
from rienda.store.redis.link import Script
from rienda.store.redis.state import RedisState

_FIND = Script("return redis.call('HGET', KEYS[2], redis.call('HGET', KEYS[1], ARGV[1]) or '')", "no-writes")

_pack = msgspec.msgpack.encode
_unpack = msgspec.msgpack.Decoder(tuple[str, Key]).decode


class RedisKeys(Keys):
    def __init__(self, state: RedisState) -> None:
        super().__init__()
        self._link, self._lane = state.link, state.lane("keys")
        self._records, self._names = f"{self._lane.prefix}records", f"{self._lane.prefix}names"

    async def _change(self, name: str, change: Callable[[Key | None], Key | None], digest: str | None = None) -> bool:
        def work(draft: Draft) -> bool:
            old_digest, old = _unpack(record) if (record := draft.get(self._records, name)) else ("", None)
            if not (key := change(old)):
                return False
            draft.put(self._records, name, _pack((digest or old_digest, key)))
            if digest:
                draft.commands += [("HDEL", self._names, old_digest), ("HSET", self._names, digest, name)]
            return True

        return bool(name) and await self._lane.change(work)

    async def all(self) -> list[Key]:
        keys = [_unpack(value[VERSION_BYTES:])[1] for value in await self._link.ask("HVALS", self._records)]
        return sorted(keys, key=lambda key: key.name)

    async def _by_hash(self, digest: str) -> Key | None:
        value = await self._link.ask(*_FIND([self._names, self._records], [digest]))
        return _unpack(value[VERSION_BYTES:])[1] if value else None
