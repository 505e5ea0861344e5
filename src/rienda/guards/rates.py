"""Holds each key to its requests and tokens a minute. It comes early, so that a flood of refusals costs little."""

from collections.abc import Awaitable
from contextlib import suppress
from math import ceil

from rienda.core.call import Answer, ModelCall, Proceed
from rienda.core.errors import Refusal
from rienda.core.rates import NO_WAIT, PerMinute, Waits
from rienda.services import Services
from rienda.store.rates import Rates

BYTES_A_TOKEN = 4


class RateLimit:
    def __init__(self, services: Services) -> None:
        self._services, self._defaults = services, services.policy.key_budget.per_minute()

    def __call__(self, call: ModelCall, proceed: Proceed) -> Awaitable[Answer]:
        own = call.caller.per_minute
        limits = own.over(self._defaults) if own and self._defaults else own or self._defaults
        return self._limited(call, proceed, limits) if limits else proceed(call)

    async def _limited(self, call: ModelCall, proceed: Proceed, limits: PerMinute) -> Answer:
        rates, owner = self._services.shared(Rates), call.caller.key
        estimate = _input_tokens(call) if limits.tokens else 0
        if (waits := await rates.add(owner, limits, 1, estimate)) != NO_WAIT:
            raise _too_fast(owner, limits, waits)
        answer = None
        try:
            return (answer := await proceed(call))
        finally:
            if estimate:
                with suppress(Refusal):  # the store is out of reach: the estimate stands
                    await rates.add(owner, limits, 0, _tokens(call, answer, estimate) - estimate)


def _input_tokens(call: ModelCall) -> int:
    request = call.request
    size = len(request.wire.encode(request, request.model)) - call.history.tip.attached_bytes
    return max(size // BYTES_A_TOKEN, 1) if request.wire.billed else 0


def _tokens(call: ModelCall, answer: Answer | None, estimate: int) -> int:
    if not call.attempt:  # no provider was asked
        return 0
    if answer and answer.usage:
        return answer.usage.input + answer.usage.output
    return estimate + len((answer.text if answer else "".join(call.attempt.produced)).encode()) // BYTES_A_TOKEN


def _too_fast(owner: str, limits: PerMinute, waits: Waits) -> Refusal:
    what, seconds = "requests" if waits.requests >= waits.tokens else "tokens", max(waits)
    who = f"Key {owner} is at its" if owner else "Callers without a key are at their"
    setting = "the key's own limit, or " * bool(owner) + f"key_budget.{what}_per_minute in rienda.yaml"
    return Refusal(
        429,
        "rienda_rate_limit",
        f"{who} limit of {getattr(limits, what):,} {what} a minute. Try again in {ceil(seconds)} s. "
        f"A person can raise {setting}.",
        {"retry-after": str(ceil(seconds)), "retry-after-ms": str(ceil(seconds * 1000))},
    )
