"""What every tool call under one policy shares."""

import asyncio
import re
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any

import msgspec

from rienda.core.memo import Memo
from rienda.core.run import RunRef
from rienda.services import Services
from rienda.store.ledger import SqliteLedger
from rienda.store.unknowns import Unknowns
from rienda.tools.call import ToolCall
from rienda.tools.clock import REAL
from rienda.tools.tasks import submit

LATE_VALUES = 256
RUNS_SEARCHED = 128

_has_whole_float = re.compile(rb"\.0[,\]}]").search
_whole_floats = msgspec.json.Decoder(float_hook=lambda text: int(n) if (n := float(text)).is_integer() else n).decode


class Desk:
    def __init__(self, services: Services) -> None:
        self.services, self.loop, self.clock = services, asyncio.get_running_loop(), REAL
        self.unknowns = services.shared(Unknowns)
        self.tab = services.ledger.tab if isinstance(services.ledger, SqliteLedger) else None
        self.late_values: Memo[str, Any] = Memo(LATE_VALUES)  # by idempotency key; content, so it is never stored
        self.unfinished: set[Future[None]] = set()
        self.is_closed = False
        services.closing.push_async_callback(self._close)

    def afterwards(self, work: Coroutine[Any, Any, None]) -> None:
        """From any thread, for bookkeeping that the caller must not wait for."""
        self.unfinished.add(future := submit(work, self.loop))
        future.add_done_callback(self.unfinished.discard)

    async def finish(self) -> None:
        if unfinished := list(self.unfinished):
            await asyncio.wait(map(asyncio.wrap_future, unfinished))

    async def _close(self) -> None:
        await self.finish()
        self.is_closed = True

    def input_hash(self, name: str, arguments: bytes) -> str:
        """The same as `Secret.hash_call` gives for the model's proposal."""
        return self.services.secret.hash(b"%b\0%b" % (name.encode(), arguments))

    def effect(self, call: ToolCall, input_hash: str) -> str:
        arguments = call.understood or call.arguments
        if _has_whole_float(arguments):  # a model that asks again may write 10.0 for 10
            arguments = msgspec.json.encode(_whole_floats(arguments))
        if arguments is not call.arguments:
            input_hash = self.input_hash(call.name, arguments)
        return f"{input_hash}/{call.ref.owner}/{call.ref.user}"

    def may_be_proposed(self, name: str) -> bool:
        """From any thread. It spares most calls `find_proposer`."""
        return not self.tab or self.tab.recent_runs_mention(name, RUNS_SEARCHED) is not False

    async def find_proposer(self, ref: RunRef, name: str, arguments: bytes, defaults: dict[str, Any]) -> None:
        """A call that names no run belongs to the recent run whose model has just proposed it, if there is one."""
        whole = msgspec.json.decode(arguments)
        stated = {key: value for key, value in whole.items() if key not in defaults or defaults[key] != value}
        hashes = self.input_hash(name, arguments), self.input_hash(name, msgspec.json.encode(stated))
        for _, run in await self.services.runs.latest(RUNS_SEARCHED):
            waits = any(each.input_hash in hashes and not each.claimed for each in run.proposals)
            if waits and (run.owner, run.user) == (ref.owner, ref.user) and not run.stop:
                ref.id, ref.named = run.id, run.named
                return
