"""The SDK's engines: one for each settings file, all on one background loop."""

import asyncio
import atexit
import os
import threading
import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import AsyncExitStack
from functools import lru_cache
from typing import Any, TypeVar

import uvloop

from rienda.assembly import open_engine
from rienda.core.call import Caller
from rienda.policy import Policy
from rienda.sdk import context, settings
from rienda.services import Services
from rienda.telemetry.destinations import destinations
from rienda.tools.clock import REAL
from rienda.tools.desk import Desk
from rienda.tools.tasks import submit

T = TypeVar("T")
Work = Callable[[Services, Caller], Awaitable[T]]

KEPT_ENGINES = 8  # besides those that an open run is using
CLOSE_S = 10

clock = REAL
_lock = threading.RLock()
_open: "weakref.WeakValueDictionary[settings.Source, Runtime]" = weakref.WeakValueDictionary()
_kept: "deque[Runtime]" = deque(maxlen=KEPT_ENGINES)


@lru_cache(1)
def _loop() -> asyncio.AbstractEventLoop:
    loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, name="rienda", daemon=True).start()
    return loop


class Runtime:
    """Open services. They close when nothing refers to this any more, or when the process exits."""

    def __init__(self, policy: Policy) -> None:
        self.loop, self.process = _loop(), os.getpid()
        stack = AsyncExitStack()
        self.desk = self.wait(_open_desk(stack, policy))
        self.services = self.desk.services
        self.close = weakref.finalize(self, _close, stack, self.loop, self.process)
        self.close.atexit = False

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        future = submit(work, self.loop)
        try:
            return future.result()
        finally:
            future.cancel()  # if the caller was interrupted

    async def async_wait(self, work: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(submit(work, self.loop))


async def _open_desk(stack: AsyncExitStack, policy: Policy) -> Desk:
    # A program that only calls tools should not pay for the masking models, unless it will mask what it records.
    warm_up = policy.record == "content" or bool(destinations(policy))
    desk = (await stack.enter_async_context(open_engine(policy, clock.now, warm_up))).shared(Desk)
    desk.clock = clock
    return desk


def _close(stack: AsyncExitStack, loop: asyncio.AbstractEventLoop, process: int) -> Future[None] | None:
    return submit(stack.aclose(), loop) if process == os.getpid() else None


def _with_polling(source: settings.Source) -> settings.Source:
    return source._replace(polling=frozenset(settings.polling_tools))


def runtime_of(source: settings.Source) -> Runtime:
    with _lock:
        if not (runtime := _open.get(source := _with_polling(source))):
            runtime = _open[source] = Runtime(settings.policy_of(source))
            _kept.append(runtime)
        return runtime


async def async_runtime_of(source: settings.Source) -> Runtime:
    """Opening an engine may load a model, which must not hold up the caller's loop."""
    return _open.get(_with_polling(source)) or await asyncio.to_thread(runtime_of, source)


def current() -> tuple[Runtime, Caller]:
    """The current run's engine and identity. Outside a run, each call is a run of its own."""
    if run := context.current_run():
        return run.runtime, run.caller()
    return runtime_of(settings.ambient()), context.outer_caller()


async def async_current() -> tuple[Runtime, Caller]:
    if context.current_run():
        return current()
    return await async_runtime_of(settings.ambient()), context.outer_caller()


def current_policy() -> Policy:
    run = context.current_run()
    return settings.policy_of(run.source if run else settings.ambient())


async def _with(work: Work[T], runtime: Runtime, caller: Caller) -> T:
    return await work(runtime.services, caller)


def call(work: Work[T]) -> T:
    """Runs `work(services, caller)` on the engine's loop, for the current run."""
    runtime, caller = current()
    return runtime.wait(_with(work, runtime, caller))


async def async_call(work: Work[T]) -> T:
    runtime, caller = await async_current()
    return await runtime.async_wait(_with(work, runtime, caller))


@atexit.register
def close() -> None:
    """Closes every engine. The next call opens one again."""
    with _lock:
        # Not `runtime.close()`: by the time the process exits, `weakref` has switched its finalizers off.
        closing = [_close(*held[2]) for runtime in list(_open.values()) if (held := runtime.close.detach())]
        _open.clear()
        _kept.clear()
    for future in filter(None, closing):
        future.result(CLOSE_S)


def _after_fork() -> None:
    """The loop's thread and the database's connection stay with the parent."""
    global _lock
    _lock = threading.RLock()
    _inherited.extend(_open.values())
    _loop.cache_clear()
    _open.clear()


_inherited: list[Runtime] = []  # never collected: closing a parent's connection here would drop our own locks
os.register_at_fork(after_in_child=_after_fork)
