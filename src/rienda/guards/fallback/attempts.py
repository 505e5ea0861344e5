"""Asks one model: past its breaker, and again after a passing fault."""

import asyncio
import logging
import random
from math import ceil, inf

from rienda.core.call import Answer, ModelCall, Proceed, Target
from rienda.core.errors import ProviderError
from rienda.core.memo import Memo
from rienda.guards.fallback.health import Health
from rienda.services import Services
from rienda.wire.retry_after import retry_after

FIRST_PAUSE_S = 0.2
MAX_PAUSE_S = 5  # a longer Retry-After is honoured by going to the next tier
RETRY_WINDOW_S = 60
TELLING_SILENCE_S = 10
BREAKER_OPEN = "rienda_breaker_open"

log = logging.getLogger("rienda")


def is_passing(error: ProviderError) -> bool:
    """Whether the fault is the provider's, so that the same request may succeed later or elsewhere."""
    return error.status >= 500 or error.status in (408, 429)


def _shows_illness(error: ProviderError, target: Target, waited: float, telling_s: float) -> bool:
    """One caller's rate limit or short deadline must not open the breaker for everyone."""
    if error.code == "provider_timeout":
        return waited >= min(target.timeout_s, telling_s)
    return is_passing(error) and error.status != 429


def time_left(call: ModelCall, now: float) -> float:
    """As far as the call's last attempt knew."""
    deadline = call.attempt.flight.grant.deadline if call.attempt else None
    return inf if deadline is None else deadline - now


class Attempts:
    def __init__(self, services: Services) -> None:
        self._settings, self._now = services.policy.outage, services.now
        self._health: Memo[tuple[str, str], Health] = Memo(4096)
        # A deadline in the settings is everyone's, so a model that is silent for half of it serves nobody.
        self._telling_s = min(TELLING_SILENCE_S, (services.policy.task_budget.deadline_ms or inf) / 2000)

    def health(self, target: Target) -> Health:
        key = target.provider, target.name
        return self._health.get(key) or self._health.put(key, Health(self._settings.breaker))

    async def first(self, call: ModelCall, proceed: Proceed, target: Target, probe: bool = False) -> Answer:
        """One attempt, whatever the breaker says."""
        health = self.health(target)
        health.earn()
        return await self._attempt(call, proceed, target, health, probe)

    async def probe(self, call: ModelCall, proceed: Proceed, target: Target) -> Answer:
        """For a model whose breaker is open: one attempt if it is time for one, else a failure at once."""
        health, now = self.health(target), self._now()
        if not health.begin_probe(now):
            wait = {"retry-after": str(max(ceil(health.probe_at - now), 1))}
            raise ProviderError(503, BREAKER_OPEN, f"{target.model} keeps failing, so it is being left alone.", wait)
        try:
            return await self.first(call, proceed, target, probe=True)
        finally:
            health.end_probe()

    async def again(
        self, call: ModelCall, proceed: Proceed, target: Target, error: ProviderError, began: float
    ) -> Answer:
        """The retries of a call that began at `began` and failed. Raises the last error."""
        health = self.health(target)
        for retry in range(self._settings.max_attempts - 1):
            if (pause := self._pause(call, error, retry, began)) is None or not health.spend_retry():
                break
            await asyncio.sleep(pause)
            if health.is_open:
                break
            try:
                return await self._attempt(call, proceed, target, health)
            except ProviderError as latest:
                error = latest
        raise error

    def _pause(self, call: ModelCall, error: ProviderError, retry: int, began: float) -> float | None:
        """How long to wait before a retry; None if there shouldn't be one."""
        if call.outlet.spoken or not is_passing(error) or error.headers.get("x-should-retry") == "false":
            return None
        now = self._now()
        backoff = min(FIRST_PAUSE_S * 2.0**retry, MAX_PAUSE_S) * random.uniform(0.5, 1)
        pause = max(retry_after(error.headers, now) or 0, backoff)
        # The retry may fail as slowly as the others did, and must still leave half of the time to the next tier.
        needed = pause + (now - began) / (retry + 1)
        if pause > MAX_PAUSE_S or now - began > RETRY_WINDOW_S or needed > time_left(call, now) / 2:
            return None
        return pause

    async def _attempt(
        self, call: ModelCall, proceed: Proceed, target: Target, health: Health, probe: bool = False
    ) -> Answer:
        began, headers = self._now(), call.outlet.headers.copy()
        try:
            answer = await proceed(call)
        except ProviderError as error:
            call.outlet.headers = headers  # without those of a 200 that then broke
            now = self._now()
            if _shows_illness(error, target, now - began, self._telling_s) and health.failed(began, now, probe):
                log.warning("%s at %s keeps failing: its breaker is open.", target.model, target.provider)
            raise
        if health.succeeded(began):
            log.warning("%s at %s answers again: its breaker is closed.", target.model, target.provider)
        return answer
