"""Runs attempts as tasks of the caller's event loop."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextvars import Context
from typing import Any, TypeVar

T = TypeVar("T")

LATE_RESULT_S = 600  # how long an abandoned attempt with side effects is let run

_unfinished: set["asyncio.Task[Any]"] = set()  # a loop holds its tasks only weakly


def keep(work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
    _unfinished.add(task := asyncio.create_task(work))
    task.add_done_callback(_unfinished.discard)
    return task


def submit(work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop) -> Future[T]:
    """From any thread. In an empty context: a chore that this work starts must not keep the caller's run alive."""
    return Context().run(asyncio.run_coroutine_threadsafe, work, loop)


class RunningTask:
    """A task of its own, so that a tool which ignores its cancellation can't keep the caller waiting."""

    def __init__(self, function: Callable[[str], Any], key: str) -> None:
        self.value: Any = None
        self.error: BaseException | None = None
        self.ended = False
        self.on_end: Callable[[], object] = lambda: None
        self._task = asyncio.create_task(self._run(function, key))

    async def _run(self, function: Callable[[str], Any], key: str) -> None:
        try:
            value = function(key)
            self.value = await value if inspect.isawaitable(value) else value
        except (Exception, asyncio.CancelledError) as error:
            self.error = error
        self.ended = True
        self.on_end()

    def abandon(self, let_finish: bool, tell: Callable[[], None]) -> None:
        def end() -> None:
            limit.cancel()
            _unfinished.discard(self._task)
            if not isinstance(self.error, asyncio.CancelledError):
                tell()

        limit = self._task.get_loop().call_later(LATE_RESULT_S if let_finish else 0, self._task.cancel)
        _unfinished.add(self._task)
        self.on_end = end
        if self.ended:
            end()


class TaskHost:
    """For a caller on the engine's own loop."""

    async def ask(self, work: Coroutine[Any, Any, T]) -> T:
        return await work

    async def insist(self, work: Coroutine[Any, Any, T]) -> T:
        return await asyncio.shield(keep(work))

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def start(self, function: Callable[[str], Any], key: str) -> RunningTask:
        return RunningTask(function, key)

    async def wait(self, running: RunningTask, seconds: float) -> bool:
        if not running.ended:
            loop = asyncio.get_running_loop()
            woken: asyncio.Future[None] = loop.create_future()
            running.on_end = lambda: None if woken.done() else woken.set_result(None)
            timer = loop.call_later(seconds, running.on_end)
            try:
                await woken
            finally:
                timer.cancel()
        return running.ended
