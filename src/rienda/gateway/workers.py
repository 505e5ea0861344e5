"""Several processes on one socket, and the one that watches over them. They share the ledger, and so every budget."""

import asyncio
import faulthandler
import logging
import multiprocessing
import os
import signal
import socket
import threading
import time
from ctypes import c_bool
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

import uvloop

from rienda.core.errors import SetupError
from rienda.gateway.server import STOP_SIGNALS, Ready, Terms, log_to_stderr, serve_until_signalled
from rienda.policy import Policy
from rienda.services import Services

RESTART_AFTER_S = 0.1
MAX_RESTART_AFTER_S = 30
EXIT_S = 10  # to close the stores, after the drain
TICK_S = 0.1
BEAT_S = 0.5
HUNG_AFTER_TICKS = 600  # counted, since time in which this process too was suspended says nothing about a worker

log = logging.getLogger("rienda")


@dataclass
class _Worker:
    process: BaseProcess
    pulse: c_bool  # in shared memory: the worker's event loop sets it, and the supervisor clears it
    is_serving: bool = False
    silent_ticks: int = 0


def _work(
    policy: Policy, listener: socket.socket, terms: Terms, ready: Ready | None, news: Connection, pulse: c_bool
) -> None:
    """Sends `news` each policy that it puts in force, or why it can't start."""

    def beat() -> None:
        pulse.value = True
        asyncio.get_running_loop().call_later(BEAT_S, beat)

    def leave_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    async def started(services: Services) -> None:
        beat()
        news.send(policy)
        if ready:
            await ready(services)

    log_to_stderr()
    faulthandler.register(signal.SIGUSR1)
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
        self._workers: dict[Connection, _Worker] = {}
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
                for news in wait(list(self._workers), TICK_S):
                    assert isinstance(news, Connection)
                    self._hear(news)
                for worker in self._workers.values():
                    _feel_pulse(worker)
        finally:
            self._drain()

    def _start(self, ready: Ready | None) -> None:
        context = multiprocessing.get_context("spawn")
        (ours, theirs), pulse = context.Pipe(duplex=False), context.RawValue(c_bool)
        process = context.Process(target=_work, args=(self._policy, self._listener, self._terms, ready, theirs, pulse))
        with theirs:
            process.start()
        self._workers[ours] = _Worker(process, pulse)

    def _hear(self, news: Connection) -> None:
        try:
            heard = news.recv()
        except (EOFError, OSError):
            return self._bury(news)
        if isinstance(heard, Policy):
            self._policy, self._has_served, self._pause = heard, True, RESTART_AFTER_S
            self._workers[news].is_serving = True
        elif self._has_served:
            log.error("A worker could not start. %s", heard)
        else:
            raise heard

    def _bury(self, news: Connection) -> None:
        worker = self._workers.pop(news).process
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
            worker.process.terminate()
        give_up = time.monotonic() + self._terms.drain_s + EXIT_S
        for worker in self._workers.values():
            _see_out(worker.process, give_up)


def _feel_pulse(worker: _Worker) -> None:
    """A hung worker keeps its connections and its holds, so it is better dead. A start may take any time."""
    worker.silent_ticks = worker.silent_ticks + 1 if worker.is_serving and not worker.pulse.value else 0
    worker.pulse.value = False
    if worker.silent_ticks == HUNG_AFTER_TICKS and (pid := worker.process.pid):
        log.error("Worker %s has hung for %g s, and is killed. Its stack follows.", pid, HUNG_AFTER_TICKS * TICK_S)
        os.kill(pid, signal.SIGUSR1)
        _see_out(worker.process, time.monotonic() + TICK_S)


def _see_out(worker: BaseProcess, give_up: float) -> None:
    worker.join(max(give_up - time.monotonic(), 0))
    worker.kill()
    worker.join()
