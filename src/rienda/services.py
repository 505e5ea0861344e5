"""What guards and doors work with: the policy, the stores, the clock and the way to providers."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack
from typing import Any, TypeVar, cast

from rienda.core.call import Caller
from rienda.core.cashier import Cashier
from rienda.core.engine import Engine
from rienda.core.errors import Refusal
from rienda.core.hashing import new_id
from rienda.core.run import RunRef
from rienda.core.watch import Watch
from rienda.policy import Policy
from rienda.providers.catalog import Catalog
from rienda.store import folder, receipts, state
from rienda.store.database import Database
from rienda.store.process import Process

T = TypeVar("T")

log = logging.getLogger("rienda")


async def _as_it_is(text: str) -> str:
    return text


class Services:
    """`async with Services(policy)` opens the stores. `assembly.open_engine` adds the engine. Both live on one loop."""

    engine: Engine
    warm_up = True  # load what model calls need at once, in the background; else on the first one
    trials: Engine  # for shadow copies, evaluation cases and judges

    def __init__(self, policy: Policy, now: Callable[[], float] = time.time) -> None:
        self.policy, self.now = policy, now
        self.closing = AsyncExitStack()
        self._shared: dict[Any, Any] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self.mask: Callable[[str], Awaitable[str]] = _as_it_is  # for text that is kept or exported
        self._defaults, self._daily_cost = policy.task_budget.limits(), policy.key_budget.daily()

        self.folder = folder.prepare(policy.data_path)
        self.secret = folder.secret_from(folder.load_secret(self.folder))  # replicas agree on one as they start
        self.database = Database(self.folder / "rienda.db")
        self.process = self._shared[Process] = Process(self)
        self.closing.push_async_callback(self.database.close)
        self.receipts = receipts.make(self)  # closed after the ledger, whose last receipts it may ship
        self.state, self.ledger, self.runs, self.keys = state.make(self)
        self.cashier, self.watch, self.catalog = Cashier(self.ledger), Watch(self.ledger, now), Catalog(policy)
        self.closing.callback(self.watch.close)

    async def __aenter__(self) -> "Services":
        try:
            await state.start(self)
            self.receipts.start()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *error: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.closing.aclose()

    def run_ref(self, caller: Caller) -> RunRef:
        """The run that the caller names, or a new one."""
        return RunRef(
            caller.key,
            caller.run_id or caller.session or new_id("run"),
            self._defaults,
            self._daily_cost if caller.daily_cost is None else caller.daily_cost,
            bool(caller.run_id),
            caller.parents,
            caller.limits,
            caller.department,
            caller.user,
            self.policy.mode == "observe",
        )

    def shared(self, make: Callable[["Services"], T]) -> T:
        """The one `make(services)` of these services, made on first use. A store may have a twin on Redis."""
        if make not in self._shared:
            self._shared[make] = (state.redis_twin(make) if self.state else make)(self)
        found: T = self._shared[make]
        return found

    def store(self, make: Callable[[Database], T]) -> T:
        """`make(database)`, or its twin if the state is on Redis."""
        return self.shared(cast(Callable[["Services"], T], make)) if self.state else make(self.database)

    def spawn(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Run something off the request's path. A failure is logged; closing the services cancels it."""
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: "asyncio.Task[Any]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("A background task failed", exc_info=error)

    def every(self, seconds: float, chore: Callable[[], Awaitable[object]], first_after: float | None = None) -> None:
        async def repeat() -> None:
            await asyncio.sleep(seconds if first_after is None else first_after)
            while True:
                try:
                    await chore()
                except Refusal as outage:
                    log.warning("A periodic task will be tried again. %s", outage)
                except Exception:
                    log.exception("A periodic task failed, and will be tried again")
                await asyncio.sleep(seconds)

        self.spawn(repeat())
