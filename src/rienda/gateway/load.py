"""How much one process takes on at once. Past that it refuses quickly, so that the calls it has stay fast."""

import logging
from time import monotonic

from rienda.core.errors import Refusal

MAX_CALLS = 4096
MAX_REQUEST_MB = 512
WARN_EVERY_S = 10

log = logging.getLogger("rienda")


class Load:
    __slots__ = ("_quiet_until", "bytes_left", "calls_left")

    def __init__(self, max_calls: int = MAX_CALLS, max_request_mb: int = MAX_REQUEST_MB) -> None:
        self.calls_left, self.bytes_left = max_calls, max_request_mb * 2**20
        self._quiet_until = 0.0

    def shed(self, what: str, option: str) -> Refusal:
        if (now := monotonic()) >= self._quiet_until:
            self._quiet_until = now + WARN_EVERY_S
            log.warning("Refusing calls: too many %s. Add workers or replicas, or raise %s.", what, option)
        return Refusal(503, "rienda_overloaded", f"This gateway has too many {what}. Try again.", {"retry-after": "1"})
