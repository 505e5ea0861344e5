"""Token counts as each provider reports them."""

from typing import Any

from rienda.core.money import Usage

MAX_COUNT = 10**9


def _number(counts: Any, name: str) -> int:
    value = counts.get(name) if isinstance(counts, dict) else None
    if not isinstance(value, int | float):
        return 0
    if value > MAX_COUNT:  # no model's count, and too much for the ledger to add up
        raise ValueError(f"`{name}` is over {MAX_COUNT:,}")
    return max(int(value), 0)


def openai_usage(counts: Any, tier: str | None, read: str, written: str) -> Usage | None:
    """OpenAI's totals include their details. `read` and `written` are the protocol's names for the totals."""
    if not (total := _number(counts, read)):
        return None
    inputs, outputs = counts.get(f"{read}_details"), counts.get(f"{written}_details")
    # Some servers leave reasoning out of the output count, but not out of the total.
    usage = Usage(total, max(_number(counts, written), _number(counts, "total_tokens") - total), tier=str(tier or ""))
    if inputs:
        usage.cache_read, usage.cache_write = _number(inputs, "cached_tokens"), _number(inputs, "cache_write_tokens")
        usage.audio_input = _number(inputs, "audio_tokens")
    if outputs:
        usage.reasoning, usage.audio_output = _number(outputs, "reasoning_tokens"), _number(outputs, "audio_tokens")
    return usage


def anthropic_usage(counts: Any) -> Usage | None:
    """Anthropic's input count leaves out what was read from its cache or written to it."""
    read, written = _number(counts, "cache_read_input_tokens"), _number(counts, "cache_creation_input_tokens")
    if not (total := _number(counts, "input_tokens") + read + written):
        return None
    for_an_hour = min(_number(counts.get("cache_creation"), "ephemeral_1h_input_tokens"), written)
    return Usage(
        total,
        _number(counts, "output_tokens"),
        cache_read=read,
        cache_write=written - for_an_hour,
        cache_write_1h=for_an_hour,
        searches=_number(counts.get("server_tool_use"), "web_search_requests"),
        tier="fast" if counts.get("speed") == "fast" else "",
    )
