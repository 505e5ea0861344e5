"""Puts an edited settings file in force. A call ends on the engine that it began on, so none is dropped."""

import asyncio
import gc
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from math import inf
from pathlib import Path
from time import monotonic

from msgspec.structs import replace

from rienda import knowledge
from rienda.assembly import open_engine
from rienda.core.errors import Refusal, SetupError
from rienda.gateway.app import App
from rienda.gateway.exchange import Receive, Scope, Send
from rienda.policy import Policy, load_policy
from rienda.services import Services

LOOK_EVERY_S = 0.5
RETRY_S = 30
MAX_RETIREMENT_S = 3600  # some requests never end, such as an MCP client's event stream

log = logging.getLogger("rienda")


def _collect_everything() -> None:
    """A closed engine's threads and memory wait for a full collection, which is rare and skips what is frozen."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()


class Reloading:
    """The ASGI application of the settings in force."""

    app: App

    def __init__(self, app_for: Callable[[Services], App], reloaded: Callable[[Policy], None]) -> None:
        self._app_for, self._reloaded = app_for, reloaded
        self._engines: set[asyncio.Task[None]] = set()
        self._replaced = asyncio.Event()

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        return self.app(scope, receive, send)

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
                services.spawn(knowledge.warm_up(services))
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
        asyncio.get_running_loop().call_later(LOOK_EVERY_S, _collect_everything)

    async def _follow(self, file: Path) -> None:
        """It compares contents, which also notices a swapped symbolic link, as in Kubernetes."""
        tried: bytes | None = None
        before: bytes | None = None
        retry_at = inf
        while True:
            await asyncio.sleep(LOOK_EVERY_S)
            now = b""
            with suppress(OSError):
                now = file.read_bytes()
            is_whole, before = now == before, now  # the same twice, so it is not half written
            if not is_whole or (now == tried and monotonic() < retry_at):
                continue
            tried, retry_at = now, inf
            try:
                if policy := self._edited(file, now):
                    retry_at = monotonic() + RETRY_S  # what stops a valid file may pass, such as an outage of Redis
                    await self._switch_to(policy)
                    retry_at = inf
                    log.warning("Reloaded %s.", file)
                    self._reloaded(policy)
            except Exception as error:
                trace = not isinstance(error, SetupError | Refusal)
                log.error("The settings in force stay as they were. %s", error, exc_info=trace)

    def _edited(self, file: Path, text: bytes) -> Policy | None:
        """None if the file says what is in force."""
        old, new = self.app.services.policy, load_policy(file)
        if replace(new, source=None) == replace(old, source=None):
            return None
        if not text.strip():
            raise SetupError(f"{file} is empty. For the defaults, write {{}} in it.")
        if new.data_path != old.data_path or new.stores != old.stores:
            setting = "stores" if new.stores != old.stores else "data_dir"
            new.fail((setting,), "changes only with a restart, since one budget can't be kept in two places.")
        return new
