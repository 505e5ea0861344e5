"""Threads for blocking tools. They are daemons, so a tool that never returns keeps no process from exiting."""

import os
import threading
from collections.abc import Callable
from contextvars import copy_context
from functools import cache
from types import CoroutineType
from typing import Any

from rienda.sdk import context

MAX_IDLE = 32
MAX_ABANDONED = 1000
TICKET_BYTES = 8

_abandoned: set["RunningThread"] = set()
_own = threading.local()


def is_abandoned() -> bool:
    """Whether the attempt that this thread is making has timed out, for a tool that can stop itself."""
    return getattr(_own, "job", None) in _abandoned


class RunningThread:
    __slots__ = ("_ended", "_tell", "_work", "error", "value")

    def __init__(self, function: Callable[[str], Any], key: str) -> None:
        self.value: Any = None
        self.error: BaseException | None = None
        self._tell: list[Callable[[], None]] = []
        self._ended = threading.Lock()
        self._work = copy_context(), context.current_run(), function, key
        self._ended.acquire()
        try:
            if len(_abandoned) >= MAX_ABANDONED:
                raise RuntimeError(f"{MAX_ABANDONED:,} earlier tool calls have timed out and are still running")
            _pool().start(self)
        except RuntimeError as error:  # also if the system has no more threads
            self.error = error.with_traceback(None)
            self.error.__context__ = None
            self._ended.release()

    def run(self) -> None:
        variables, run, function, key = self._work
        _own.job = self
        try:
            value = variables.run(context.in_run, run, function, key)
            if isinstance(value, CoroutineType):  # to call that `ok` would report work that was never done
                value.close()
                raise TypeError("it returned a coroutine, which nobody would run. Write it as `async def`")
            self.value = value
        except BaseException as error:
            self.error = error
        _own.job = None

    def wait(self, seconds: float) -> bool:
        return self._ended.acquire(timeout=min(seconds, threading.TIMEOUT_MAX))

    def abandon(self, let_finish: bool, tell: Callable[[], None]) -> None:
        """A thread can't be stopped, so it always finishes."""
        _abandoned.add(self)
        self._tell.append(tell)
        if not self._ended.locked():
            self._tell_once()

    def end(self) -> None:
        self._ended.release()
        if self._tell:
            self._tell_once()

    def _tell_once(self) -> None:
        _abandoned.discard(self)
        try:
            tell = self._tell.pop()
        except IndexError:  # the other thread was first
            return
        tell()


class _Pool:
    """A pipe wakes its threads. A lock would while the caller still holds the GIL, at three times the switches."""

    def __init__(self) -> None:
        self._reading, self._writing = os.pipe()
        self._jobs: dict[bytes, RunningThread] = {}
        self._idle: list[None] = []  # a count that needs no lock

    def start(self, job: RunningThread) -> None:
        try:
            self._idle.pop()
        except IndexError:
            threading.Thread(target=self._serve, name="rienda-tool", daemon=True).start()
        self._jobs[ticket := id(job).to_bytes(TICKET_BYTES)] = job
        os.write(self._writing, ticket)

    def _serve(self) -> None:
        while self._work(self._jobs.pop(os.read(self._reading, TICKET_BYTES))):
            pass

    def _work(self, job: RunningThread) -> bool:
        job.run()
        if stays := len(self._idle) < MAX_IDLE:
            self._idle.append(None)
        job.end()
        return stays


_pool = cache(_Pool)
os.register_at_fork(after_in_child=_pool.cache_clear)
