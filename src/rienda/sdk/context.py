"""Which run the code is in. Tasks inherit it by themselves; threads and thread pools are taught to."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Any

from rienda.core.call import Caller

if TYPE_CHECKING:
    from rienda.sdk.runs import Run

active: ContextVar["Run | None"] = ContextVar("rienda_run")
_hands_off: ContextVar[threading.Thread | None] = ContextVar("rienda_hands_off", default=None)


def current_run() -> "Run | None":
    try:
        return active.get()
    except LookupError:
        # A pool's thread outlives the run that happened to start it.
        inherited: Run | None = getattr(threading.current_thread(), "_rienda_run", None)
        return inherited if inherited and inherited.is_open else None


def outer_caller() -> Caller:
    """Outside any `rienda.run`, calls belong to the `rienda run` that started this process, if one did."""
    return Caller(run_id=os.environ.get("RIENDA_RUN", ""))


def in_run(run: "Run | None", function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = active.set(run)
    try:
        return function(*args, **kwargs)
    finally:
        active.reset(token)


class Daemons(Executor):
    """Unlike a pool's thread, a daemon that never returns keeps neither `asyncio.run` nor the process from ending."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        done: Future[Any] = Future()
        done.set_running_or_notify_cancel()

        def run() -> None:
            try:
                done.set_result(fn(*args, **kwargs))
            except BaseException as error:
                done.set_exception(error)

        threading.Thread(target=run, name="rienda-tool", daemon=True).start()
        return done


def hand_off_to_daemons() -> None:
    """For the task in which a framework is about to give a blocking tool to a pool of its own choice."""
    follow_threads()
    _hands_off.set(threading.current_thread())


@cache
def follow_threads() -> None:
    """Python starts a thread with an empty context, in which a tool would be outside its run's budget."""
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    def start_in_run(thread: threading.Thread) -> None:
        vars(thread)["_rienda_run"] = current_run()
        start(thread)

    def submit_in_run(pool: ThreadPoolExecutor, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if type(pool).__name__ == "InterpreterPoolExecutor":  # it pickles its work
            return submit(pool, fn, *args, **kwargs)
        if _hands_off.get() is threading.current_thread():
            return Daemons().submit(in_run, current_run(), fn, *args, **kwargs)
        return submit(pool, in_run, current_run(), fn, *args, **kwargs)

    setattr(threading.Thread, "start", start_in_run)  # noqa: B010
    setattr(ThreadPoolExecutor, "submit", submit_in_run)  # noqa: B010
