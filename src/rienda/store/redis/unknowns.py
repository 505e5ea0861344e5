"""Side effects on Redis: two hashes by effect, of those in flight and of those in doubt."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import msgspec

from rienda.store.redis.draft import Draft
from rienda.store.redis.state import state_of
from rienda.store.unknowns import StillRunning, Unknown, UnknownRules

if TYPE_CHECKING:
    from rienda.services import Services

T = TypeVar("T")

_pack = msgspec.msgpack.encode
_unpack_doubt = msgspec.msgpack.Decoder(tuple[float, bytes]).decode  # when it expires, and the sealed record
_unpack_flight = msgspec.msgpack.Decoder(tuple[str, bytes]).decode  # the process, and the sealed record


class RedisUnknowns(UnknownRules[Draft]):
    def __init__(self, services: "Services") -> None:
        super().__init__(services)
        self._state = state_of(services)
        self._lane = self._state.lane("effects")
        self._doubts, self._flights = f"{self._lane.prefix}doubts", f"{self._lane.prefix}flights"

    async def _write(self, work: Callable[[Draft], T], lasting: bool = False) -> T:
        return await self._lane.change(work, lasting)

    def _stored(self, draft: Draft, effect: str) -> tuple[float, bytes] | None:
        return _unpack_doubt(value) if (value := draft.get(self._doubts, effect)) else None

    def _store(self, draft: Draft, record: Unknown, expires: float) -> None:
        draft.put(self._doubts, record.effect, _pack((expires, self.seal(record))))

    def _delete(self, draft: Draft, effect: str) -> None:
        draft.put(self._doubts, effect, b"")

    def _land(self, draft: Draft, record: Unknown) -> None:
        flight = draft.get(self._flights, record.effect)
        if flight and self._read(_unpack_flight(flight)[1]).id == record.id:
            draft.put(self._flights, record.effect, b"")
        draft.then.append(partial(self.release, record))

    async def _standing(self) -> list[bytes]:
        await self._adopt_orphans(await self._state.read_hash(self._flights))
        doubts = map(_unpack_doubt, (await self._state.read_hash(self._doubts)).values())
        return [body for expires, body in doubts if expires > self._now()]

    async def _adopt_orphans(self, flights: dict[str, bytes]) -> None:
        def adopt(effect: str, draft: Draft) -> None:
            if draft.get(self._flights, effect) == flights[effect]:
                self._doubt(draft, self._read(_unpack_flight(flights[effect])[1]))
                draft.put(self._flights, effect, b"")

        if flights:
            alive = (await self._state.presence.survey())[0]
            orphans = [effect for effect, flight in flights.items() if _unpack_flight(flight)[0] not in alive]
            await asyncio.gather(*[self._write(partial(adopt, effect)) for effect in orphans])

    async def find(self, effect: str) -> Unknown | None:
        if flight := await self._state.read_field(self._flights, effect):
            await self._adopt_orphans({effect: flight})
        return await self._write(lambda draft: self._find(draft, effect))

    async def _take_off(self, record: Unknown) -> Unknown | None:
        def work(draft: Draft) -> tuple[bytes, Unknown | None]:
            if flight := draft.get(self._flights, record.effect):
                return flight, None
            earlier = self._find(draft, record.effect)
            sealed = self.seal(msgspec.structs.replace(record, idempotency_key=(earlier or record).idempotency_key))
            draft.put(self._flights, record.effect, _pack((self._state.process, sealed)))
            return b"", earlier

        twin, earlier = await self._write(work)
        if twin:
            await self._adopt_orphans({record.effect: twin})
            raise StillRunning  # the caller tries again
        record.idempotency_key = (earlier or record).idempotency_key
        return earlier

    async def prune(self) -> None:
        def drop(effect: str, draft: Draft) -> None:
            if not self._find(draft, effect):
                self._delete(draft, effect)

        await self._adopt_orphans(await self._state.read_hash(self._flights))
        doubts = await self._state.read_hash(self._doubts)
        expired = [effect for effect, doubt in doubts.items() if _unpack_doubt(doubt)[0] < self._now()]
        await asyncio.gather(*[self._write(partial(drop, effect)) for effect in expired])
