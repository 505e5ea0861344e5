"""`rienda.run`: one task of an agent, with its budget."""

import os
from contextvars import Token
from typing import Self

import msgspec

from rienda.core import run as accounts
from rienda.core.call import Caller
from rienda.core.errors import SetupError
from rienda.core.hashing import new_id
from rienda.core.money import Nano, dollars
from rienda.core.receipt import Receipt
from rienda.core.run import Limits, RunRef
from rienda.gateway.identity import act_for, run_id
from rienda.policy.budgets import TaskBudget
from rienda.sdk import context, settings
from rienda.sdk.hosts import LoopHost, ThreadHost, complete
from rienda.sdk.runtime import Runtime, async_runtime_of, runtime_of
from rienda.tools.call import Host


class ReceiptRow(dict[str, object]):
    """A row of `rienda receipts --json`, whose fields can also be read as attributes."""

    def __getattr__(self, name: str) -> object:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class Run:
    """Use it with `with` or `async with`. A limit that isn't given is the policy's."""

    source: settings.Source
    ref: RunRef

    def __init__(
        self,
        id: str | None = None,
        *,
        deadline_ms: int | None = None,
        max_tool_calls: int | None = None,
        max_estimated_cost: float | None = None,
        max_steps: int | None = None,
        config: str | os.PathLike[str] | None = None,
        key: str | None = None,
        user: str | None = None,
        department: str | None = None,
        clearance: int | None = None,
    ) -> None:
        given = {
            "deadline_ms": deadline_ms,
            "max_tool_calls": max_tool_calls,
            "max_estimated_cost": max_estimated_cost,
            "max_steps": max_steps,
            "max_depth": None,  # the policy's
        }
        self.limits = settings.from_keywords(TaskBudget, given, "rienda.run").limits()
        if clearance is not None and (not isinstance(clearance, int) or clearance < 0):
            raise ValueError("`clearance` must be a whole number, from 0.")
        if not isinstance(user or "", str) or not isinstance(department or "", str):
            raise TypeError("`user` and `department` must be text.")
        self.id = new_id("run") if id is None else run_id(str(id))
        self.parent: Run | None = None
        self.is_open = False
        self.spent_elsewhere: dict[str, Nano] = {}  # at each gateway that keeps a ledger of its own
        self.shares_ledger_with: set[str] = set()
        self._config, self._key = config, key
        self._identity, self._may_delegate = (user, department, clearance), True
        self._token: Token[Run | None] | None = None

    def __repr__(self) -> str:
        return f"rienda.run({self.id!r})"

    def __enter__(self) -> Self:
        outer = self._prepare()
        self._runtime = runtime_of(self.source)
        complete(self._start(outer, ThreadHost(self._runtime)))
        self._activate()
        return self

    async def __aenter__(self) -> Self:
        outer = self._prepare()
        self._runtime = await async_runtime_of(self.source)
        await self._start(outer, LoopHost(self._runtime))
        self._activate()
        return self

    def __exit__(self, *error: object) -> None:
        self._deactivate()
        if self.runtime.desk.unfinished:
            self.runtime.wait(self.runtime.desk.finish())

    async def __aexit__(self, *error: object) -> None:
        self._deactivate()
        if self.runtime.desk.unfinished:
            await self.runtime.async_wait(self.runtime.desk.finish())

    def _prepare(self) -> Caller:
        """Finds its settings, and gives the caller that it is nested in."""
        if self._token:
            raise RuntimeError(f"Run {self.id} has been entered before. To go on with it, use rienda.run({self.id!r}).")
        self.parent = parent = context.current_run()
        outer = parent.caller() if parent else context.outer_caller()
        self.source = parent.source if parent else settings.ambient()
        if self._config is not None:
            self.source, contract = settings.with_config(self._config, self.source, nested=bool(outer.run_id))
            self.limits = self.limits.over(contract)
        return outer

    async def _start(self, outer: Caller, host: Host) -> None:
        services, tab = self._runtime.services, self._runtime.desk.tab
        above = tuple([name for name in (outer.run_id, *outer.parents) if name and name != self.id])
        if outer.run_id == self.id:
            raise ValueError(f"Run {self.id} can't be nested in itself.")
        caller = msgspec.structs.replace(outer, run_id=self.id, parents=above, limits=None)
        if self._key:
            await host.ask(self._take_key(self._key, caller))
        self._may_delegate &= not self.parent or self.parent._may_delegate
        if self._identity != (None, None, None):
            self._act_for_user(caller)
        self._caller = caller
        self.ref = services.run_ref(self._caller)
        with_limits = msgspec.structs.replace(self.ref, limits=None if self.limits == Limits() else self.limits)
        if not (tab and tab.open(with_limits)):
            await host.ask(services.ledger.open(with_limits))

    async def _take_key(self, token: str, caller: Caller) -> None:
        if not (key := await self._runtime.services.keys.find(token)):
            raise SetupError("The `key` given to rienda.run is unknown or revoked.")
        if not caller.parents:
            caller.key, caller.department, caller.clearance = key.name, key.department, key.clearance
            caller.daily_cost, self._may_delegate = key.daily_cost, key.delegate
        elif key.name != caller.key:
            raise ValueError("A nested run draws on its parent, so it can't have another key.")

    def _act_for_user(self, caller: Caller) -> None:
        """Code with no key is trusted to say who it serves. A key, or a parent that has said so, is a ceiling."""
        user, department, clearance = self._identity
        if not self._may_delegate:
            raise ValueError("Only a key made with --delegate may name an end user, department or clearance.")
        if not (caller.key or caller.user or caller.department or caller.clearance is not None):
            caller.user, caller.department, caller.clearance = user or "", department or "", clearance
            return
        if clearance is None:  # only a sub-agent that serves the same person inherits it
            clearance = caller.clearance if self.parent and user in (None, caller.user) else 0
        act_for(caller, caller, user or caller.user, department or "", clearance or 0)

    def _activate(self) -> None:
        context.follow_threads()
        self._token, self.is_open = context.active.set(self), True

    def _deactivate(self) -> None:
        self.is_open = False
        assert self._token
        try:
            context.active.reset(self._token)
        except ValueError:  # entered in another context, as an async generator may be
            context.active.set(self.parent)

    @property
    def runtime(self) -> Runtime:
        if not self._token:
            raise RuntimeError("This run has not begun. Use it as `with rienda.run(…) as run:`.")
        if not self._runtime.close.alive or self._runtime.process != os.getpid():
            self._runtime = runtime_of(self.source)
        return self._runtime

    def lineage(self) -> list["Run"]:
        return [self, *(self.parent.lineage() if self.parent else ())]

    def caller(self) -> Caller:
        return msgspec.structs.replace(self._caller, headers={})

    async def account(self) -> accounts.Run:
        """On the engine's loop."""
        services = self._runtime.services
        return await services.ledger.run(self.ref.key) or await services.ledger.open(self.ref)

    @property
    def cost(self) -> float:
        """In dollars, sub-agents included."""
        return dollars(self.runtime.wait(self.account()).spent + sum(self.spent_elsewhere.values()))

    @property
    def stop_reason(self) -> str | None:
        stop = self.runtime.wait(self.account()).stop
        return stop.reason.value if stop else None

    @property
    def receipts(self) -> list[ReceiptRow]:
        """Of the run and its sub-agents, in the order in which the attempts began."""
        return [ReceiptRow(receipt.public()) for receipt in self.runtime.wait(self._receipts())]

    async def _receipts(self) -> list[Receipt]:
        services = self._runtime.services
        return await services.receipts.of(await services.runs.tree(await self.account()))
