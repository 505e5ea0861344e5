"""Puts an edited settings file in force. A call ends on the engine that it began on, so none is dropped."""

import asyncio
import gc
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from rienda.assembly import open_engine
from rienda.core.errors import SetupError
from rienda.gateway.app import App
from rienda.gateway.exchange import Receive, Scope, Send
from rienda.policy import Policy, load_policy
from rienda.services import Services

LOOK_EVERY_S = 0.5
MAX_RETIREMENT_S = 3600  # some requests never end, such as an MCP client's event stream

log = logging.getLogger("rienda")


class Reloading:
    """The ASGI application of the settings in force."""

    app: App

    def __init__(self, app_for: Callable[[Services], App], reloaded: Callable[[Policy], None]) -> None:
        self._app_for, self._reloaded = app_for, reloaded
        self._engines: set[asyncio.Task[None]] = set()
        self._replaced = asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.app(scope, receive, send)

    @asynccontextmanager
    async def beginning_with(self, policy: Policy) -> AsyncIterator[None]:
        await self._switch_to(policy)
        follower = asyncio.create_task(self._follow(policy.file)) if policy.file else None
        try:
            yield
        finally:
            if follower:
                follower.cancel()
            self._replaced.set()
            await asyncio.gather(*self._engines)

    async def _switch_to(self, policy: Policy) -> None:
        opened: asyncio.Future[App] = asyncio.get_running_loop().create_future()
        replaced = asyncio.Event()
        self._engines.add(task := asyncio.create_task(self._keep_open(policy, opened, replaced)))
        task.add_done_callback(self._engines.discard)
        try:
            self.app = await asyncio.shield(opened)
            self._replaced, replaced = replaced, self._replaced
        finally:
            replaced.set()  # the old engine's or, if we were interrupted, the new one's

    async def _keep_open(self, policy: Policy, opened: "asyncio.Future[App]", replaced: asyncio.Event) -> None:
        try:
            async with open_engine(policy) as services:
                opened.set_result(app := self._app_for(services))
                await replaced.wait()
                with suppress(TimeoutError):
                    async with asyncio.timeout(MAX_RETIREMENT_S):
                        while app.open_requests:
                            await asyncio.sleep(LOOK_EVERY_S)
        except Exception as error:
            if opened.done():
                log.exception("An engine did not close cleanly")
            else:
                opened.set_exception(error)
        # Full collections are rare in a gateway, and a closed engine's models and threads would wait for one.
        asyncio.get_running_loop().call_later(LOOK_EVERY_S, gc.collect)

    async def _follow(self, file: Path) -> None:
        """It compares contents, which also notices a swapped symbolic link, as in Kubernetes."""
        tried: bytes | None = None
        before: bytes | None = None
        while True:
            await asyncio.sleep(LOOK_EVERY_S)
            now = b""
            with suppress(OSError):
                now = file.read_bytes()
            if now == before and now != tried:  # the same twice, so it is not half written
                tried = now
                try:
                    await self._reload(file, now)
                except Exception as error:
                    trace = not isinstance(error, SetupError)
                    log.error("The settings in force stay as they were. %s", error, exc_info=trace)
            before = now

    async def _reload(self, file: Path, text: bytes) -> None:
        old, new = self.app.services.policy, load_policy(file)
        if replace(new, source=None) == replace(old, source=None):
            return
        if not text.strip():
            raise SetupError(f"{file} is empty. For the defaults, write {{}} in it.")
        if new.data_path != old.data_path or new.stores != old.stores:
            setting = "stores" if new.stores != old.stores else "data_dir"
            new.fail((setting,), "changes only with a restart, since one budget can't be kept in two places.")
        await self._switch_to(new)
        log.warning("Reloaded %s.", file)
        self._reloaded(new)
