"""Public prices and output limits. A price is looked up once a day, and kept on disk for other processes."""

import asyncio
import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import msgspec
from xxhash import xxh3_64_intdigest

from rienda.core.errors import Refusal
from rienda.core.money import Price

KEPT_FOR_S = 86_400
MAX_KEPT = 4096  # files. Callers choose the names, and any ending of a known one may have a price
IDLE_S = 10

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


class _ListProcess:
    """Runs `price_list`, once at most, and ends it when it is idle. Only its start is slow."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "rienda-prices")
        self._process: subprocess.Popen[bytes] | None = None
        self._idle: threading.Timer | None = None

    async def ask(self, question: bytes) -> bytes:
        return await asyncio.wrap_future(self._thread.submit(self._ask, question))

    def _ask(self, question: bytes) -> bytes:
        if self._idle:
            self._idle.cancel()
        if not self._process or self._process.poll() is not None:
            command, pipe = [sys.executable, "-P", "-m", "rienda.providers.price_list"], subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            os.write(self._process.stdin.fileno(), question)
        if not (answer := self._process.stdout.readline()):
            raise Refusal(503, "rienda_prices_unavailable", f"Rienda could not read its price list: {self._end()}")
        self._idle = threading.Timer(IDLE_S, self._thread.submit, [self._end])
        self._idle.daemon = True
        self._idle.start()
        return answer

    def _end(self) -> str:
        """Gives its last words."""
        if not (process := self._process):
            return ""
        self._process = None
        process.kill()
        return process.communicate()[1].decode(errors="replace").strip().rpartition("\n")[2]


def _recall(kept: Path, question: bytes) -> Price | None:
    with suppress(OSError, msgspec.DecodeError):
        if time.time() - kept.stat().st_mtime < KEPT_FOR_S and (text := kept.read_bytes()).startswith(question):
            price: Price | None = _decode(text.removeprefix(question))
            return price
    return None


class Prices:
    def __init__(self, folder: Path) -> None:
        self._folder, self._list = folder, _ListProcess()

    async def of(self, model: str, base_url: str) -> Price | None:
        question = msgspec.json.encode([model, base_url]) + b"\n"
        kept = self._folder / str(xxh3_64_intdigest(question) % MAX_KEPT)
        if price := _recall(kept, question):
            return price
        answer = await self._list.ask(question)
        price = _decode(answer)
        if price:
            with suppress(OSError):
                self._folder.mkdir(exist_ok=True)
                (draft := kept.with_suffix(f".{os.getpid()}")).write_bytes(question + answer)
                draft.replace(kept)
        return price
