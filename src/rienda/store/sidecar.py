"""An SQLite file beside the ledger's, for bulk data whose long writes must never hold up a call."""

import threading
from pathlib import Path

from filelock import FileLock

from rienda.store import forks

BUSY_S = 120
MAX_LOG_BYTES = 64 << 20


def connect(path: Path, schema: str) -> forks.Connection:
    """`schema` is run on a new file. Transactions are the caller's to begin, while it holds `in_use`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    file = forks.connect(path, BUSY_S, threading.RLock())
    with file.in_use, FileLock(path.with_suffix(".lock")):
        file.execute(f"pragma journal_size_limit = {MAX_LOG_BYTES}").fetchall()
        if file.execute("pragma user_version").fetchone() == (0,):
            file.executescript(f"pragma journal_mode = wal; begin; {schema} pragma user_version = 1; commit")
    return file
