"""The time that tool contracts go by. `rienda.testing.SimulatedClock` is another."""

import time


class Clock:
    def now(self) -> float:
        return time.time()

    def to_sleep(self, seconds: float) -> float:
        """How long a pause of `seconds` really takes."""
        return seconds

    def to_wait(self, until: float) -> float:
        """How long to wait for a tool before asking again. Zero or less means that its time is up."""
        return until - time.time()


REAL = Clock()
