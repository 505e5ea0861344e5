"""Limits on requests and tokens a minute. What a key has used drains away evenly, at its limit."""

from typing import NamedTuple

from msgspec import Struct

MINUTE_S = 60


class PerMinute(Struct, frozen=True, gc=False):
    requests: int | None = None
    tokens: int | None = None

    def over(self, defaults: "PerMinute") -> "PerMinute":
        return PerMinute(self.requests or defaults.requests, self.tokens or defaults.tokens)


class Waits(NamedTuple):
    """Seconds until a call fits under each limit."""

    requests: float
    tokens: float


NO_WAIT = Waits(0, 0)


def per_minute(requests: int | None, tokens: int | None) -> PerMinute | None:
    return PerMinute(requests, tokens) if requests or tokens else None


def drained(used: float, limit: int | None, seconds: float) -> float:
    return max(used - max(seconds, 0) * limit / MINUTE_S, 0) if limit else 0


def wait(used: float, wanted: int, limit: int | None) -> float:
    """A call that is larger than the limit waits for a whole minute's allowance, and leaves a debt."""
    return max(used + min(wanted, limit) - limit, 0) * MINUTE_S / limit if limit else 0
