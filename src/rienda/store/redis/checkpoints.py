"""Checkpoints on Redis: under each anchor, a list of them, oldest first."""

from collections.abc import Sequence

import msgspec

from rienda.core.anchors import of_id
from rienda.core.ledger import Settlement
from rienda.core.memo import Memo
from rienda.core.run import Checkpoint
from rienda.store.redis.link import Command, Link, Script
from rienda.store.redis.names import of_anchor

MAX_ALIKE = 10_000  # conversations that are the same so far
RESENT_WITHIN = 1000
REMEMBERED_BYTES = 16 << 20

_SAVE = Script(f"""
if redis.call('LPOS', KEYS[1], ARGV[1], 'RANK', -1, 'MAXLEN', {RESENT_WITHIN}) then return end
if redis.call('RPUSH', KEYS[1], ARGV[1]) > {MAX_ALIKE} then redis.call('LPOP', KEYS[1]) end
redis.call('EXPIRE', KEYS[1], ARGV[2])
""")
_TAKE = Script("""
local newest = redis.call('LRANGE', KEYS[1], -2, -1)
if #newest > 1 then redis.call('RPOP', KEYS[1]) end
return newest
""")

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(tuple[str, Checkpoint]).decode


class Checkpoints:
    def __init__(self, link: Link, kept_s: int) -> None:
        self._link, self._kept_s = link, kept_s
        # A tool call's id is one answer's alone, so no other replica can have a newer checkpoint under it.
        self._own: Memo[int, bytes] = Memo(REMEMBERED_BYTES)

    def saves(self, settlement: Settlement) -> list[Command]:
        """Commands that may be sent twice."""
        if not settlement.checkpoint:
            return []
        body = _pack((settlement.receipt.id, settlement.checkpoint))
        anchor = of_id(settlement.ref.owner, settlement.proposals[0].id) if settlement.proposals else None
        if anchor is not None and anchor in settlement.anchors:
            # A provider that repeats an id leaves it to Redis to tell the conversations apart.
            self._own.put(anchor, body if self._own.get(anchor) is None else b"", len(body) + 200)
        return [_SAVE([of_anchor(anchor)], (body, self._kept_s)) for anchor in settlement.anchors]

    async def find(self, anchors: Sequence[int]) -> tuple[int, Checkpoint] | None:
        if anchors and (body := self._own.get(anchors[0])):
            return 0, _unpack(body)[1]
        keys = [of_anchor(anchor) for anchor in anchors]
        for position, newest in enumerate(await self._link.ask_all([("LRANGE", key, -2, -1) for key in keys])):
            if len(newest) > 1:  # conversations that were alike so far: each takes a run of its own
                newest = await self._link.ask(*_TAKE([keys[position]])) or newest
            if newest:
                return position, _unpack(newest[-1])[1]
        return None
