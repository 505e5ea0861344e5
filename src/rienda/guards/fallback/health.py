"""What one process knows of one provider's model: whether to call it, and whether it can bear a retry."""

from rienda.policy.outage import Breaker

# gRPC's retry throttling has the same figures.
MAX_RETRIES_SAVED = 10
RETRIES_EARNED = 0.1

MAX_COOL_OFF_FACTOR = 6


class Health:
    """A circuit breaker and a retry budget."""

    __slots__ = ("_cool_off_s", "_failures", "_opened_at", "_probing", "_retries", "_settings", "is_open", "probe_at")

    def __init__(self, settings: Breaker) -> None:
        self._settings = settings
        self._retries: float = MAX_RETRIES_SAVED
        self._failures = 0
        self._opened_at = self._cool_off_s = self.probe_at = 0.0
        self._probing = self.is_open = False

    def earn(self) -> None:
        self._retries = min(self._retries + RETRIES_EARNED, MAX_RETRIES_SAVED)

    def spend_retry(self) -> bool:
        if self.is_open or self._retries < 1:
            return False
        self._retries -= 1
        return True

    def begin_probe(self, now: float) -> bool:
        """Whether this call may test an open breaker. If so, it must call `end_probe`, however it ends."""
        if self._probing or now < self.probe_at:
            return False
        self._probing = True
        return True

    def end_probe(self) -> None:
        self._probing = False

    def succeeded(self, began: float) -> bool:
        """Whether this closed the breaker. An attempt that began before it opened says nothing about now."""
        if self.is_open and began < self._opened_at:
            return False
        was_open, self.is_open, self._failures = self.is_open, False, 0
        return was_open

    def failed(self, began: float, now: float, probe: bool) -> bool:
        """Whether this opened the breaker."""
        least = self._settings.cool_off_ms / 1000
        if self.is_open:
            if probe:
                self._cool_off_s = min(self._cool_off_s * 2, least * MAX_COOL_OFF_FACTOR)
                self.probe_at = now + self._cool_off_s
            return False
        self._failures += began >= self._opened_at  # else it is a straggler from the last outage
        if self._failures >= self._settings.failures:
            self.is_open, self._opened_at, self._cool_off_s, self.probe_at = True, now, least, now + least
        return self.is_open
