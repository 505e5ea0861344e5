"""Several processes on one socket. They share the ledger, so one budget is still one budget."""

import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvloop

from rienda.gateway.server import serve_until_signalled
from rienda.policy import load_policy


def _work(config: Path | None, listener: socket.socket) -> None:
    def leave_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=leave_with_parent, daemon=True).start()
    uvloop.run(serve_until_signalled(load_policy(config), listener))


@contextmanager
def extra_workers(count: int, config: Path | None, listener: socket.socket) -> Iterator[None]:
    workers = [
        multiprocessing.get_context("spawn").Process(target=_work, args=(config, listener)) for _ in range(count)
    ]
    for worker in workers:
        worker.start()
    try:
        yield
    finally:
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join()
