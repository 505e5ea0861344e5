"""How long a server asks to be left alone."""

from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from math import isfinite


def retry_after(headers: Mapping[str, str], now: float) -> float | None:
    """Seconds, from OpenAI's `retry-after-ms`, or `retry-after` as seconds or a date. None if neither can be read."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if isfinite(seconds := float(headers[name]) * unit):
                return max(seconds, 0)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            return max(mktime_tz(date) - now, 0)
    return None
