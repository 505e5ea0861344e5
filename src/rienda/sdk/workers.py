"""Threads for blocking tools. They are daemons, so a tool that never returns keeps no process from exiting."""

import os
import threading
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

from rienda.sdk import context

MAX_IDLE = 32
MAX_ABANDONED = 1000

_idle: list["_Worker"] = []
_abandoned: set["RunningThread"] = set()
_own = threading.local()
os.register_at_fork(after_in_child=_idle.clear)


def is_abandoned() -> bool:
    """Whether the attempt that this thread is making has timed out, for a tool that can stop itself."""
    return getattr(_own, "job", None) in _abandoned


class RunningThread:
    __slots__ = ("_ended", "_tell", "error", "value", "work")

    def __init__(self, function: Callable[[str], Any], key: str) -> None:
        self.value: Any = None
        self.error: BaseException | None = None
        self._tell: list[Callable[[], None]] = []
        self._ended = threading.Lock()
        self.work = copy_context(), context.current_run(), function, key
        try:
            if len(_abandoned) >= MAX_ABANDONED:
                raise RuntimeError(f"{MAX_ABANDONED:,} earlier tool calls have timed out and are still running")
            try:
                worker = _idle.pop()
            except IndexError:
                worker = _Worker()
        except RuntimeError as error:
            self.error = error.with_traceback(None)
            self.error.__context__ = None
        else:
            self._ended.acquire()
            worker.job = self
            worker.wake.release()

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


class _Worker:
    def __init__(self) -> None:
        self.job: RunningThread | None = None
        self.wake = threading.Lock()
        self.wake.acquire()
        threading.Thread(target=self._serve, name="rienda-tool", daemon=True).start()

    def _serve(self) -> None:
        while self.wake.acquire() and self._work():
            pass

    def _work(self) -> bool:
        job, self.job = self.job, None
        assert job
        _own.job = job
        variables, run, function, key = job.work
        try:
            job.value = variables.run(context.in_run, run, function, key)
        except BaseException as error:
            job.error = error
        _own.job = None
        if stays := len(_idle) < MAX_IDLE:
            _idle.append(self)
        job.end()
        return stays
