"""The local model, off the event loop."""

import asyncio
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np

from rienda.core.call import Caller
from rienda.embedding import Role
from rienda.models import source
from rienda.services import Services
from rienda.store.vectors import Floats

if TYPE_CHECKING:
    from rienda.models.embedder import LocalEmbedder

TEXTS_A_TASK = 8

_loading = Lock()


@cache
def _model(folder: Path) -> "LocalEmbedder":
    """One copy a process, however many services it opens."""
    from rienda.models.embedder import LocalEmbedder

    return LocalEmbedder(folder)


class Local:
    def __init__(self, services: Services, origin: str | Path) -> None:
        _, self.fingerprint = source.identify(origin)
        self._origin, self._settings = origin, services.policy.embedder
        self._loaded: LocalEmbedder | None = None
        self._threads = ThreadPoolExecutor(min(os.cpu_count() or 1, 16), "rienda-embedder")
        services.closing.callback(self._threads.shutdown, wait=False, cancel_futures=True)

    async def load(self) -> None:
        await asyncio.wrap_future(self._threads.submit(self._load))

    async def embed(self, texts: Sequence[str], caller: Caller, role: Role = "query") -> Floats:
        prefix = self._settings.query_prefix if role == "query" else self._settings.passage_prefix

        def task(start: int) -> "asyncio.Future[Floats]":
            some = [prefix + text for text in texts[start : start + TEXTS_A_TASK]]
            return asyncio.wrap_future(self._threads.submit(lambda: self._load().embed(some)))

        if len(texts) <= TEXTS_A_TASK:
            return await task(0)
        return np.concatenate(await asyncio.gather(*map(task, range(0, len(texts), TEXTS_A_TASK))))

    def is_cut(self, text: str) -> bool:
        return self._load().is_cut(self._settings.query_prefix + text)

    def _load(self) -> "LocalEmbedder":
        if not self._loaded:
            with _loading:
                self._loaded = _model(source.converted(self._origin))
        return self._loaded
