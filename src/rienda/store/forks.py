"""SQLite connections that a fork doesn't carry into the child.

A child inherits SQLite's notes of its locks, but not the locks, and its own connections would trust those notes. Other
processes would then delete the log that it is writing. So a fork waits until no connection is in use, and the child
closes them all.
"""

import os
import sqlite3
import threading
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from weakref import WeakSet


class Connection(sqlite3.Connection):
    in_use: AbstractContextManager[object]  # hold it for each use, from any thread


_all: WeakSet[Connection] = WeakSet()
_connecting = threading.RLock()
_held = ExitStack()


def connect(path: Path, busy_s: float, in_use: AbstractContextManager[object]) -> Connection:
    with _connecting:
        connection = sqlite3.connect(
            path,
            timeout=busy_s,
            isolation_level=None,
            check_same_thread=False,
            factory=Connection,
            cached_statements=256,
        )
        connection.in_use = in_use
        _all.add(connection)
    with in_use:
        connection.execute("pragma synchronous = normal")
    return connection


def _hold_all() -> None:
    _connecting.acquire()
    for connection in _all:
        _held.enter_context(connection.in_use)


def _let_go() -> None:
    _held.close()
    _connecting.release()


def _close_all() -> None:
    for connection in _all:
        connection.close()
    _let_go()


os.register_at_fork(before=_hold_all, after_in_parent=_let_go, after_in_child=_close_all)
