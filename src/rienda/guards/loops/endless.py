"""Notices an answer that repeats a phrase without end."""

from rienda.core.errors import Reason, Stop


def endless_phrase(ending: str) -> Stop | None:
    period = ending.find(ending[:200], 1)
    if 0 < period <= len(ending) // 20 and len(ending) > 2000 and ending[period:] == ending[:-period]:
        return Stop(Reason.LOOP, "the model repeated one phrase without end")
    return None
