"""Several processes on one socket, and the one that watches over them. They share the ledger, and so every budget."""

import logging
import multiprocessing
import os
import signal
import socket
import threading
import time
from multiprocessing.connection import Connection, wait

import uvloop

from rienda.core.errors import SetupError
from rienda.gateway.server import STOP_SIGNALS, Ready, Terms, log_to_stderr, serve_until_signalled
from rienda.policy import Policy
from rienda.services import Services

RESTART_AFTER_S = 0.1
MAX_RESTART_AFTER_S = 30
EXIT_S = 10  # to close the stores, after the drain

log = logging.getLogger("rienda")


def _work(policy: Policy, listener: socket.socket, terms: Terms, ready: Ready | None, news: Connection) -> None:
    """Sends `news` each policy that it puts in force, or why it can't start."""

    def leave_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    async def started(services: Services) -> None:
        news.send(policy)
        if ready:
            await ready(services)

    log_to_stderr()
    threading.Thread(target=leave_with_parent, daemon=True).start()
    try:
        uvloop.run(serve_until_signalled(policy, listener, terms, started, news.send))
    except SetupError as error:
        news.send(error)
    except KeyboardInterrupt:  # while it was starting
        pass


class Supervisor:
    """It serves nothing itself, so no call can take it down."""

    def __init__(self, policy: Policy, listener: socket.socket, terms: Terms) -> None:
        self._policy = policy  # the last that worked: the file may since have had a bad edit
        self._listener, self._terms = listener, terms
        self._workers: dict[Connection, multiprocessing.process.BaseProcess] = {}
        self._has_served = self._told = False
        self._pause, self._start_at = RESTART_AFTER_S, 0.0

    def run(self, count: int, ready: Ready) -> None:
        """Until a signal. The other workers start only once the first has shown that the settings work."""
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: setattr(self, "_told", True))
        try:
            self._start(ready)
            while not self._told:
                while self._has_served and len(self._workers) < count and time.monotonic() >= self._start_at:
                    self._start(None)
                for news in wait(list(self._workers), RESTART_AFTER_S):
                    assert isinstance(news, Connection)
                    self._hear(news)
        finally:
            self._drain()

    def _start(self, ready: Ready | None) -> None:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe(duplex=False)
        worker = context.Process(target=_work, args=(self._policy, self._listener, self._terms, ready, theirs))
        with theirs:
            worker.start()
        self._workers[ours] = worker

    def _hear(self, news: Connection) -> None:
        try:
            heard = news.recv()
        except (EOFError, OSError):
            return self._bury(news)
        if isinstance(heard, Policy):
            self._policy, self._has_served, self._pause = heard, True, RESTART_AFTER_S
        elif self._has_served:
            log.error("A worker could not start. %s", heard)
        else:
            raise heard

    def _bury(self, news: Connection) -> None:
        worker = self._workers.pop(news)
        news.close()
        _see_out(worker, time.monotonic() + EXIT_S)
        if self._told:
            return
        if not self._has_served:
            raise SetupError(f"The first worker ended while starting, with exit code {worker.exitcode}.")
        log.error("Worker %s ended with exit code %s. Another takes its place.", worker.pid, worker.exitcode)
        self._start_at, self._pause = time.monotonic() + self._pause, min(self._pause * 2, MAX_RESTART_AFTER_S)

    def _drain(self) -> None:
        self._listener.close()  # or connections would queue for workers that accept no more
        for worker in self._workers.values():
            worker.terminate()
        give_up = time.monotonic() + self._terms.drain_s + EXIT_S
        for worker in self._workers.values():
            _see_out(worker, give_up)


def _see_out(worker: multiprocessing.process.BaseProcess, give_up: float) -> None:
    worker.join(max(give_up - time.monotonic(), 0))
    worker.kill()
    worker.join()
