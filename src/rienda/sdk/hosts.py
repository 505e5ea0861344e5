"""The two places from which the SDK's tools are called: a thread that may block, and an event loop."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from rienda.sdk.runtime import Runtime
from rienda.sdk.workers import RunningThread
from rienda.tools.tasks import TaskHost, submit

T = TypeVar("T")


class ThreadHost:
    """Its methods block and never suspend, so `complete` runs the contract's coroutine without a loop."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def ask(self, work: Coroutine[Any, Any, T]) -> T:
        return self._runtime.wait(work)

    async def insist(self, work: Coroutine[Any, Any, T]) -> T:
        return submit(work, self._runtime.loop).result()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def start(self, function: Callable[[str], Any], key: str) -> RunningThread:
        return RunningThread(function, key)

    async def wait(self, running: RunningThread, seconds: float) -> bool:
        return running.wait(seconds)


def complete(work: Coroutine[Any, Any, T]) -> T:
    try:
        work.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    raise AssertionError("A blocking host never suspends.")


class LoopHost(TaskHost):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def ask(self, work: Coroutine[Any, Any, T]) -> T:
        return await self._runtime.async_wait(work)

    async def insist(self, work: Coroutine[Any, Any, T]) -> T:
        return await asyncio.shield(asyncio.wrap_future(submit(work, self._runtime.loop)))
