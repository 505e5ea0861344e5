"""Tells `alerts.webhook` of each cause once, from a durable outbox and off the request's path."""

import asyncio
import html
import logging
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec

from rienda.core.hashing import new_id
from rienda.core.memo import Memo
from rienda.providers.proxy import proxy_for
from rienda.services import Services
from rienda.store.outbox import Outbox, Pending
from rienda.wire.retry_after import retry_after

if TYPE_CHECKING:
    import aiohttp

DAY_S = 86_400
MAX_TEXT = 3000
POLL_S = 1  # other processes queue alerts without telling us
TIMEOUT_S = 10
LEASE_S = TIMEOUT_S + 5
MAX_PAUSE_S = 300
GIVE_UP_AFTER_S = 3 * DAY_S
LAST_CHANCE_S = 2

log = logging.getLogger("rienda")


class Alerts:
    """`services.shared(Alerts)`. Once made, it also delivers what earlier processes left."""

    def __init__(self, services: Services) -> None:
        self._services, self._now = services, services.now
        self._url = services.policy.alerts.url()
        self._outbox = Outbox(services.database)
        self._quiet_until: Memo[str, float] = Memo(10_000)
        self._queued, self._closing = asyncio.Event(), False
        if self._url:
            # Not `spawn`, which would cancel a delivery in flight: a short program's alert must still leave.
            self._courier = asyncio.create_task(self._deliver_all(self._url))
            services.closing.push_async_callback(self._close)

    def send(self, cause: str, text: str, facts: Mapping[str, Any] | None = None, quiet_s: float = DAY_S) -> None:
        """Returns at once. The same cause is ignored for `quiet_s`. Neither `text` nor `facts` is masked here."""
        now = self._now()
        if not self._url or now < (self._quiet_until.get(cause) or 0):
            return
        self._quiet_until.put(cause, now + quiet_s)
        # Slack reads <…> as links and mentions, and wants exactly these three characters escaped.
        shown = html.escape(text[:MAX_TEXT], quote=False)
        payload = {"text": shown, "id": new_id("alert"), "cause": cause, "at": now, "facts": facts or {}}
        written = self._outbox.add(cause, msgspec.json.encode(payload), now, now + quiet_s)
        self._services.spawn(self._await_write(cause, written))

    async def _await_write(self, cause: str, written: Awaitable[float]) -> None:
        quiet_until = 0.0  # if the write fails, the next `send` tries again
        try:
            quiet_until = await asyncio.shield(written)
        finally:
            self._quiet_until.put(cause, quiet_until)
            self._queued.set()

    async def _deliver_all(self, url: str) -> None:
        import aiohttp  # slow to import, and needless without a webhook

        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT_S), proxy=proxy_for(url)) as session:
            while True:
                last_round = self._closing
                self._queued.clear()
                try:
                    while alert := await self._outbox.take(self._now(), LEASE_S):
                        await self._deliver(session, url, alert)
                except Exception:
                    log.exception("Could not deliver alerts, and will try again")
                if last_round:
                    return
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL_S):
                        await self._queued.wait()

    async def _deliver(self, session: "aiohttp.ClientSession", url: str, alert: Pending) -> None:
        import aiohttp

        pause, headers = min(2.0 ** min(alert.attempts - 1, 20), MAX_PAUSE_S), {"content-type": "application/json"}
        try:
            async with session.post(url, data=alert.body, headers=headers, allow_redirects=False) as response:
                if 200 <= response.status < 300:
                    return await self._outbox.reschedule(alert.seq, None)
                fault = f"it answered {response.status}"
                pause = max(pause, min(retry_after(response.headers, self._now()) or 0, 3600))
        except (aiohttp.ClientError, TimeoutError) as error:
            fault = type(error).__name__  # its message has the URL, which is a secret
        hopeless = self._now() - alert.at > GIVE_UP_AFTER_S
        next_step = "Giving up." if hopeless else f"Trying again in {pause:g} s."
        log.warning("The alert %r did not reach alerts.webhook: %s. %s", alert.cause, fault, next_step)
        await self._outbox.reschedule(alert.seq, None if hopeless else self._now() + pause)

    async def _close(self) -> None:
        self._closing = True
        self._queued.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._courier, LAST_CHANCE_S)
