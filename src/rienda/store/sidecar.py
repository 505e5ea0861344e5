"""An SQLite file beside the ledger's, for bulk data whose long writes must never hold up a call."""

import sqlite3
from pathlib import Path

from filelock import FileLock

BUSY_S = 120
MAX_LOG_BYTES = 64 << 20


def connect(path: Path, schema: str) -> sqlite3.Connection:
    """`schema` is run on a new file. Transactions are the caller's to begin.

    Any thread may close it: when Python exits, the thread that used it takes no more work.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    file = sqlite3.connect(path, timeout=BUSY_S, isolation_level=None, check_same_thread=False)
    file.executescript(f"pragma synchronous = normal; pragma journal_size_limit = {MAX_LOG_BYTES}")
    with FileLock(path.with_suffix(".lock")):
        if file.execute("pragma user_version").fetchone() == (0,):
            file.executescript(f"pragma journal_mode = wal; begin; {schema} pragma user_version = 1; commit")
    return file
