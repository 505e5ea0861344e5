"""Checkpoints on Redis, in their owner's shard: under each anchor, a list of them, oldest first."""

from collections.abc import Sequence
from functools import partial

import msgspec

from rienda.core.anchors import of_id
from rienda.core.ledger import Settlement
from rienda.core.run import Checkpoint, run_key
from rienda.store.redis.draft import Draft
from rienda.store.redis.link import Script
from rienda.store.redis.names import of_anchor, of_run
from rienda.store.redis.state import RedisState

MAX_ALIKE = 10_000  # conversations that are the same so far

# Of conversations that were alike so far, each takes a checkpoint of its own. The run comes along, unless this is a
# kind of Redis that lets a script read only the keys that it was given.
_FIND = Script("""
for position, key in ipairs(KEYS) do
    local newest = redis.call('LRANGE', key, -2, -1)
    if #newest > 1 then redis.call('RPOP', key) end
    if #newest > 0 then
        local run_id, checkpoint = newest[#newest]:match('^(%Z*)%z(.*)$')
        local run = redis.pcall('GET', ARGV[1] .. run_id)
        return {position - 1, checkpoint, type(run) == 'string' and run}
    end
end
""")

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(Checkpoint).decode


class Checkpoints:
    def __init__(self, state: RedisState, kept_s: int) -> None:
        self._link, self._known, self._news, self._kept_s = state.link, state.known, state.news, kept_s

    def save(self, draft: Draft, settlement: Settlement) -> None:
        if not (checkpoint := settlement.checkpoint):
            return
        owner, body = settlement.ref.owner, _pack(checkpoint)
        entry = b"%s\0%s" % (checkpoint.run_id.encode(), body)
        for anchor in settlement.anchors:
            key = of_anchor(owner, anchor)
            draft.commands += ("RPUSH", key, entry), ("LTRIM", key, -MAX_ALIKE, -1), ("EXPIRE", key, self._kept_s)
        if settlement.proposals and (anchor := of_id(owner, settlement.proposals[0].id)) in settlement.anchors:
            draft.announced_checkpoints.append((anchor, body))
            draft.then.append(partial(self._known.learn_checkpoint, anchor, body))

    async def find(self, anchors: Sequence[int], owner: str) -> tuple[int, Checkpoint] | None:
        """Afterwards, what is known of its run is no older than the checkpoint."""
        if anchors and (body := self._known.checkpoints.get(anchors[0])):
            return 0, _unpack(body)
        keys = [of_anchor(owner, anchor) for anchor in anchors]
        if not keys or not (found := await self._link.ask(*_FIND(keys, [of_run(run_key(owner, ""))]))):
            return None
        position, body, run = found
        checkpoint = _unpack(body)
        self._known.learn((of_run(run_key(owner, checkpoint.run_id)), ""), run or b"")
        if checkpoint.called_tools:
            self._news.is_wanted = True
        return position, checkpoint
