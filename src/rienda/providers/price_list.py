"""Answers each line, `[model, base_url]`, with its public price. It is a process of its own: the list is large."""

import sys
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from genai_prices.data_snapshot import get_snapshot

from rienda.core.money import Price, Rates
from rienda.policy.models import ModelPrice

_NAMES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "audio_input": "input_audio_mtok",
    "audio_output": "output_audio_mtok",
    "searches": "web_searches_kcount",
}
_TIERS = {
    "": {},
    "priority": {"service_tier": "priority"},
    "flex": {"service_tier": "flex"},
    "ultrafast": {"service_tier": "ultrafast"},
    "fast": {"service_tier": "fast", "speed": "fast"},
}


def _find(model: str, base_url: str) -> Any:
    """By the provider's address; behind an unknown one, such as a proxy, by the model's name."""
    for provider, url in ((None, base_url), (None, None), ("openai", None)):
        try:
            return get_snapshot().find_provider_model(model, None, provider, url)[1]
        except LookupError:
            continue
    return None


def _rate(listed: Any, size: int) -> float:
    passed = [tier.price for tier in getattr(listed, "tiers", ()) if size >= tier.start]
    return float(passed[-1] if passed else getattr(listed, "base", listed))


def _steps(lists: list[Any]) -> list[tuple[int, Rates]]:
    listed = {
        ours: found
        for ours, theirs in _NAMES.items()
        if (found := [rate for each in lists if (rate := getattr(each, theirs, None)) is not None])
    }
    if "input" not in listed:
        return []
    listed.setdefault("cache_write", listed["input"])
    starts = {0, *(tier.start for rates in listed.values() for rate in rates for tier in getattr(rate, "tiers", ()))}
    return [
        (
            start,
            ModelPrice(**{name: max(_rate(rate, start) for rate in rates) for name, rates in listed.items()}).rates(),
        )
        for start in sorted(starts)
    ]


def look_up(model: str, base_url: str) -> Price | None:
    if (info := _find(model, base_url)) is None:
        return None
    # Some prices change with the hour. The answer is kept for a day, so it takes the dearest.
    moments = [datetime.now(UTC) + timedelta(hours=hours) for hours in range(0, 24, 3)]
    tiers = {name: _steps([info.get_prices(moment, context) for moment in moments]) for name, context in _TIERS.items()}
    return Price(tiers) if tiers[""] else None


if __name__ == "__main__":
    for question in sys.stdin.buffer:
        sys.stdout.buffer.write(msgspec.json.encode(look_up(*msgspec.json.decode(question))) + b"\n")
        sys.stdout.buffer.flush()
