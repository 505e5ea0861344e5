"""Public prices and output limits. A price is looked up once a day, and kept on disk for other processes."""

import asyncio
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from xxhash import xxh3_64_hexdigest

from rienda.core.errors import Refusal
from rienda.core.money import Price

KEPT_FOR_S = 86_400

# The first match counts. Anthropic's callers always state a limit of their own.
_MAX_OUTPUTS = [
    (r"gpt-3\.5|gpt-4(-|$)|gpt-4o-2024-05-13", 4096),
    (r"(chat)?gpt-4o|gpt-audio|gpt-5.*-chat", 16_384),
    (r"gpt-4\.1", 32_768),
    (r"o[134](-|$)", 100_000),
    (r"gpt-5-pro", 272_000),
    (r"gpt-[56]", 128_000),
]

_decode = msgspec.json.Decoder(Price | None).decode


def max_output(model: str) -> int | None:
    return next((limit for pattern, limit in _MAX_OUTPUTS if re.match(pattern, model)), None)


def _recall(kept: Path) -> Price | None:
    with suppress(OSError, msgspec.DecodeError):
        if time.time() - kept.stat().st_mtime < KEPT_FOR_S:
            price: Price | None = _decode(kept.read_bytes())
            return price
    return None


class Prices:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._one_at_a_time = asyncio.Lock()

    async def of(self, model: str, base_url: str) -> Price | None:
        question = msgspec.json.encode([model, base_url])
        kept = self._folder / f"{xxh3_64_hexdigest(question)}.json"
        if price := _recall(kept):  # without waiting behind the look-ups of other names
            return price
        async with self._one_at_a_time:
            if price := _recall(kept):
                return price
            command = [sys.executable, "-P", "-m", "rienda.providers.price_list"]
            done = await asyncio.to_thread(subprocess.run, command, input=question, capture_output=True, check=False)
            if done.returncode:
                cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
                raise Refusal(503, "rienda_prices_unavailable", f"Rienda could not read its price list: {cause}")
            if price := _decode(done.stdout):
                with suppress(OSError):
                    self._folder.mkdir(exist_ok=True)
                    (draft := kept.with_suffix(f".{os.getpid()}")).write_bytes(done.stdout)
                    draft.replace(kept)
            return price
