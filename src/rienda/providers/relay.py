"""Reads a provider's answer, and passes a stream's text on as it comes."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from rienda.core.call import Answer, Attempt, ModelCall
from rienda.core.errors import ProviderError
from rienda.core.outlet import KEEP_ALIVE
from rienda.providers.http import Broken, Connection

MAX_ANSWER_BYTES = 256 * 2**20
KEEP_ALIVE_EVERY_S = 10
MONITOR_EVERY_PIECES = 128
MONITORED_PIECES = 2048
LAST_BYTES_S = 0.05


class Relay:
    def __init__(self, call: ModelCall, attempt: Attempt, response: Connection, now: Callable[[], float]) -> None:
        self._call, self._attempt, self._response, self._now = call, attempt, response, now
        self._size = self._monitored = 0
        self._written_at = attempt.flight.heard_at = now()

    def _heard(self, data: bytes) -> float:
        self._attempt.flight.heard_at = now = self._now()
        self._size += len(data)
        if self._size > MAX_ANSWER_BYTES:
            message = f"The provider's answer is over {MAX_ANSWER_BYTES // 2**20} MB."
            raise ProviderError(502, "provider_malformed", message, accepted=True)
        return now

    async def whole(self) -> bytes:
        parts = []
        while not self._response.at_end:
            parts.append(part := await self._response.read())
            self._heard(part)
        return b"".join(parts)

    async def stream(self) -> Answer:
        call, response = self._call, self._response
        self._reader = reader = call.request.wire.reader(call.request, self._attempt.hold_all)
        self._attempt.produced, self._unsent = reader.produced, b""
        while not (reader.done or response.at_end):
            await response.feed(self._pass_on)
            if self._unsent:
                await call.outlet.write(self._unsent)
                self._unsent = b""
        if not response.at_end:  # its end follows its last event closely, and waiting for that keeps the connection
            with suppress(TimeoutError, Broken):
                async with asyncio.timeout(LAST_BYTES_S):
                    await response.read()
        return reader.answer()

    def _pass_on(self, data: bytes) -> bool:
        """Whether it can take more at once."""
        now, reader, call = self._heard(data), self._reader, self._call
        if frames := reader.feed(data):
            self._unsent, self._written_at = call.outlet.offer_frames(frames), now
        elif now - self._written_at > KEEP_ALIVE_EVERY_S:  # a long tool call is being held back
            self._unsent, self._written_at = KEEP_ALIVE, now
        if reader.done:
            return False
        if call.monitor and len(reader.produced) - self._monitored >= MONITOR_EVERY_PIECES:
            self._monitored = len(reader.produced)
            call.monitor("".join(reader.produced[-MONITORED_PIECES:]))
        return not self._unsent
