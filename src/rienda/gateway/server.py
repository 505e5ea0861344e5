"""Serves the application on a socket."""

import asyncio
import ipaddress
import logging
import signal
import socket
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager
from typing import Any, NamedTuple, Self, TypeVar

import uvicorn
import uvloop

from rienda.assembly import open_engine
from rienda.core.call import Caller
from rienda.core.errors import SetupError
from rienda.gateway.app import App
from rienda.gateway.connection import Protocol
from rienda.gateway.identity import Doorkeeper
from rienda.gateway.load import Load
from rienda.gateway.memory import tune_for_serving
from rienda.gateway.reload import Reloading
from rienda.policy import Policy
from rienda.services import Services

T = TypeVar("T")
Ready = Callable[[Services], Coroutine[Any, Any, None]]

BACKLOG = 4096
DRAIN_S = 30
HANG_UP_S = 0.5  # for a request to notice that its connection has gone
IDLE_CONNECTION_S = 75
DEAF_CLIENT_S = 300
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Terms(NamedTuple):
    """Of one process."""

    max_calls: int
    max_request_mb: int
    drain_s: int


def log_to_stderr() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=BACKLOG
        )
    except OSError as error:
        raise SetupError(
            f"Can't listen on {host}:{port}: {error.strerror}. Choose another with --host and --port."
        ) from None
    # Connections inherit these. Without them, a client that vanishes or stops reading keeps its place for ever.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, DEAF_CLIENT_S * 1000)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = "127.0.0.1" if ipaddress.ip_address(host).is_unspecified else host
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are ours: uvicorn would raise them again before the services have closed."""
        yield

    def cut_off(self) -> None:
        """Ends the drain. Each open call is booked as if its client had hung up."""
        self.force_exit = True
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        for task in self.server_state.tasks:
            task.get_loop().call_later(HANG_UP_S, task.cancel)


def _app(services: Services, listener: socket.socket, load: Load, confined_to: Caller | None = None) -> App:
    loopback, auth = ipaddress.ip_address(listener.getsockname()[0]).is_loopback, services.policy.auth
    needs_key = not confined_to and (auth == "keys" or (auth is None and not loopback))
    return App(services, Doorkeeper(services.keys, needs_key, loopback, confined_to), load)


@asynccontextmanager
async def _serving(app: App | Reloading, listener: socket.socket, drain_s: int) -> AsyncIterator[_Server]:
    """Serves while the block lasts, then lets open calls finish."""
    config = uvicorn.Config(
        app,
        http=Protocol,
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        backlog=BACKLOG,
        timeout_keep_alive=IDLE_CONNECTION_S,
    )
    server = _Server(config)
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield server
    finally:
        server.should_exit = True
        timer = asyncio.get_running_loop().call_later(drain_s, server.cut_off)
        await task
        timer.cancel()
        await asyncio.gather(*server.server_state.tasks, return_exceptions=True)  # those cut short settle first


async def serve_until_signalled(
    policy: Policy,
    listener: socket.socket,
    terms: Terms,
    ready: Ready,
    reloaded: Callable[[Policy], None] = lambda policy: None,
) -> None:
    told, loop, load = asyncio.Event(), asyncio.get_running_loop(), Load(terms.max_calls, terms.max_request_mb)
    for number in STOP_SIGNALS:
        loop.add_signal_handler(number, told.set)
    current = Reloading(lambda services: _app(services, listener, load), reloaded)
    async with current.beginning_with(policy), _serving(current, listener, terms.drain_s) as server:
        await ready(current.app.services)
        tune_for_serving()
        await told.wait()
        loop.add_signal_handler(signal.SIGINT, server.cut_off)


class BackgroundGateway:
    """The gateway on a thread of its own, for as long as a `with` block lasts."""

    services: Services

    def __init__(self, policy: Policy, port: int = 0, confined_to: Caller | None = None) -> None:
        self._policy, self._confined_to = policy, confined_to
        self._listener = listen("127.0.0.1", port)
        self.url = url_of(self._listener)
        self._started: Future[asyncio.AbstractEventLoop] = Future()
        self._told = asyncio.Event()
        self._thread = threading.Thread(target=lambda: uvloop.run(self._serve()), name="rienda-gateway", daemon=True)

    async def _serve(self) -> None:
        try:
            async with (
                open_engine(self._policy) as self.services,
                _serving(_app(self.services, self._listener, Load(), self._confined_to), self._listener, 1),
            ):
                self._started.set_result(asyncio.get_running_loop())
                await self._told.wait()
        except Exception as error:
            if self._started.done():
                raise
            self._started.set_exception(error)
        finally:
            self._listener.close()

    def wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        """Run something on the gateway's loop, which is where its services live."""
        return asyncio.run_coroutine_threadsafe(work, self._started.result()).result()

    def __enter__(self) -> Self:
        self._thread.start()
        self._started.result()
        return self

    def __exit__(self, *error: object) -> None:
        self._started.result().call_soon_threadsafe(self._told.set)
        self._thread.join()
