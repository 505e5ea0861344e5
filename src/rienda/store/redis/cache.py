"""The cache on Redis. Its methods are those of `store.cache.CacheStore`."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from rienda.store.cache import BATCH, MAX_LESSONS, Asked, Entry
from rienda.store.redis.link import Command, Script
from rienda.store.redis.state import state_of

if TYPE_CHECKING:
    from rienda.services import Services

# Hashes and sorted sets by entry id; then two indexes, of "family:id" and "wording:created:id"; then the total size.
_NAMES = (
    "entries",
    "labels",
    "questions",
    "sizes",
    "wordings",
    "families",
    "used",
    "created",
    "kin",
    "worded",
    "bytes",
)
_KEYS = [f"rienda:{{cache}}:{name}" for name in _NAMES]
_ENTRIES, _LABELS, _QUESTIONS, _SIZES, _WORDINGS, _FAMILIES, _USED, _CREATED, _KIN, _WORDED, _BYTES = _KEYS
_COUNTS = "rienda:{cache}:counts"
_LESSON_KEYS = ("rienda:{lessons}:by_audience", "rienda:{lessons}:in_order", "rienda:{lessons}:count")

_PRELUDE = f"""
local {", ".join(_NAMES)} = unpack(KEYS)
local dropped = {{}}
local function drop(id)
    local size = redis.call('HGET', sizes, id)
    if not size then return end
    redis.call('DECRBY', bytes, size)
    redis.call('ZREM', kin, redis.call('HGET', families, id) .. ':' .. id)
    redis.call('ZREM', worded, redis.call('HGET', wordings, id))
    for _, hash in ipairs({{entries, labels, questions, sizes, wordings, families}}) do redis.call('HDEL', hash, id) end
    redis.call('ZREM', used, id)
    redis.call('ZREM', created, id)
    dropped[#dropped + 1] = id
end
local function join(family, id)
    redis.call('HSET', families, id, family)
    redis.call('ZADD', kin, 0, family .. ':' .. id)
end
"""
_PUT = Script(f"""{_PRELUDE}
local id, max_entries, max_bytes = ARGV[1], ARGV[10] + 0, ARGV[11] + 0
drop(id)
dropped = {{}}
for at, hash in ipairs({{entries, labels, questions, sizes, wordings}}) do
    redis.call('HSET', hash, id, ARGV[at + 1])
end
redis.call('INCRBY', bytes, ARGV[5])
redis.call('ZADD', worded, 0, ARGV[6])
join(ARGV[7], id)
redis.call('ZADD', used, ARGV[8], id)
redis.call('ZADD', created, ARGV[9], id)
while #dropped < {BATCH} and (redis.call('HLEN', sizes) > max_entries or redis.call('GET', bytes) + 0 > max_bytes) do
    drop(redis.call('ZRANGE', used, 0, 0)[1])
end
return dropped
""")
_DROP = Script(f"{_PRELUDE}for _, id in ipairs(ARGV) do drop(id) end return dropped", "allow-oom")
_UNITE = Script(f"""{_PRELUDE}
for at = 2, #ARGV do
    for _, member in ipairs(redis.call('ZRANGE', kin, '[' .. ARGV[at] .. ':', '(' .. ARGV[at] .. ';', 'BYLEX')) do
        redis.call('ZREM', kin, member)
        join(ARGV[1], member:match(':(.*)'))
    end
end
""")
_ADD_LESSON = Script(f"""
local name = string.format('%s:%016d', ARGV[1], redis.call('INCR', KEYS[3]))
redis.call('ZADD', KEYS[1], 0, name .. ':' .. ARGV[2])
if redis.call('RPUSH', KEYS[2], name) > {MAX_LESSONS} then
    local oldest = redis.call('LPOP', KEYS[2])
    redis.call('ZREMRANGEBYLEX', KEYS[1], '[' .. oldest .. ':', '(' .. oldest .. ';')
end
""")


class Label(NamedTuple):
    model: str
    owner: str
    user: str
    created: float
    size: int


_pack = msgspec.msgpack.Encoder().encode
_unpack_entry = msgspec.msgpack.Decoder(Entry).decode
_unpack_label = msgspec.msgpack.Decoder(Label).decode
_unpack_question = msgspec.msgpack.Decoder(tuple[float, str, bytes]).decode


def _flight(key: bytes) -> str:
    return f"rienda:cache:flight:{key.hex()}"


class RedisCacheStore:
    def __init__(self, services: "Services") -> None:
        self._link = state_of(services).link

    async def get(self, entry_id: int, since: float) -> Entry | None:
        body, family = await self._link.ask_all([("HGET", _ENTRIES, entry_id), ("HGET", _FAMILIES, entry_id)])
        if not (body and family) or (entry := _unpack_entry(body)).created <= since:
            return None
        entry.family = int(family)
        return entry

    async def worded(self, wording: int, since: float) -> Entry | None:
        newest = await self._link.ask("ZRANGE", _WORDED, f"({wording};", f"[{wording}:", "BYLEX", "REV", "LIMIT", 0, 1)
        return await self.get(int(newest[0].rpartition(b":")[2]), since) if newest else None

    async def asked(self, ids: Sequence[int], since: float) -> dict[int, Asked]:
        if not ids:
            return {}
        bodies, families = await self._link.ask_all([("HMGET", _QUESTIONS, *ids), ("HMGET", _FAMILIES, *ids)])
        found = {}
        for entry_id, body, family in zip(ids, bodies, families, strict=True):
            if body and family and (question := _unpack_question(body))[0] > since:
                found[entry_id] = Asked(entry_id, int(family), *question[1:])
        return found

    async def put(self, entry: Entry, max_entries: int, max_bytes: int) -> list[int]:
        label = Label(entry.model, entry.owner, entry.user, entry.created, entry.size)
        bodies = _pack(entry), _pack(label), _pack((entry.created, entry.question, entry.vector))
        wording = f"{entry.wording}:{entry.created:017.6f}:{entry.id}"
        figures = entry.size, wording, entry.family, entry.used, entry.created, max_entries, max_bytes
        return list(map(int, await self._link.ask(*_PUT(_KEYS, (entry.id, *bodies, *figures)))))

    async def _drop(self, ids: Sequence[bytes]) -> list[int]:
        return list(map(int, await self._link.ask(*_DROP(_KEYS, ids)))) if ids else []

    async def expire(self, before: float) -> list[int]:
        return await self._drop(await self._link.ask("ZRANGE", _CREATED, "-inf", before, "BYSCORE", "LIMIT", 0, BATCH))

    async def _labels(self) -> AsyncIterator[dict[bytes, Label]]:
        async for page in self._link.scan(_LABELS):
            yield {entry_id: _unpack_label(body) for entry_id, body in page.items()}

    async def purge(self, **wanted: str) -> list[int]:
        purged = []
        async for page in self._labels():
            purged += await self._drop([id for id, label in page.items() if wanted.items() <= label._asdict().items()])
        return purged

    async def unite(self, families: Sequence[int]) -> None:
        await self._link.ask(*_UNITE(_KEYS, families))

    async def count(self, model: str, figures: Mapping[str, int], used: tuple[float, int] | None = None) -> None:
        commands: list[Command] = [
            ("HINCRBY", _COUNTS, f"{name}:{model}", int(count)) for name, count in figures.items()
        ]
        await self._link.ask_all([*commands, ("ZADD", _USED, "XX", *used)] if used else commands)

    async def figures(self, since: float = 0) -> dict[str, Counter[str]]:
        found, labels = defaultdict[str, Counter[str]](Counter), dict[bytes, Label]()
        async for counts in self._link.scan(_COUNTS):
            for name, count in counts.items():
                figure, _, model = name.decode().partition(":")
                found[model][figure] = int(count)
        async for page in self._labels():
            labels |= page  # a scan may give an entry twice
        for label in labels.values():
            if label.created > since:
                found[label.model].update(entries=1, bytes=label.size)
        return found

    async def claim(self, key: bytes, now: float, until: float) -> bool:
        return bool(await self._link.ask("SET", _flight(key), 1, "NX", "PX", round((until - now) * 1000)))

    async def in_flight(self, key: bytes, now: float) -> bool:
        return bool(await self._link.ask("EXISTS", _flight(key)))

    async def renew(self, keys: Sequence[bytes], now: float, until: float) -> None:
        await self._link.ask_all([("PEXPIRE", _flight(key), round((until - now) * 1000)) for key in keys])

    async def release(self, key: bytes) -> None:
        await self._link.ask("DEL", _flight(key))

    async def add_lesson(self, audience: str, body: bytes) -> None:
        await self._link.ask(*_ADD_LESSON(_LESSON_KEYS, (audience, body)))

    async def _latest_lessons(self, audience: str, limit: int) -> list[list[bytes]]:
        """[audience, number, body], newest first."""
        span = f"({audience};", f"[{audience}:", "BYLEX", "REV", "LIMIT", 0, limit
        return [member.split(b":", 2) for member in await self._link.ask("ZRANGE", _LESSON_KEYS[0], *span)]

    async def lessons(self, audience: str, limit: int) -> list[bytes]:
        return [body for _, _, body in reversed(await self._latest_lessons(audience, limit))]

    async def last_lesson(self, audience: str) -> int:
        return next((int(number) for _, number, _ in await self._latest_lessons(audience, 1)), 0)

    async def forget(self) -> None:
        await self._link.ask_all([("UNLINK", *_LESSON_KEYS[:2]), ("UNLINK", _COUNTS)])
