"""Agents that ask again whenever they haven't had an answer, and the shop whose payments must happen once."""

import asyncio
from collections import Counter

import msgspec

from rienda.core.call import Caller
from rienda.core.money import nano
from rienda.core.outlet import Collector
from rienda.tools.call import ToolCall
from rienda.tools.clock import Clock
from rienda.tools.contract import Contract
from rienda.tools.desk import Desk
from rienda.tools.execution import Execution
from rienda.tools.tasks import TaskHost
from rienda.wire import WIRES

TOOL_TIMEOUT_S = 0.1
TOOL_COST = nano(0.002)
PATHS = ("/chat/completions", "/responses", "/messages")
TOOLS = {
    "chat": {"type": "function", "function": {"name": "pay"}},
    "responses": {"type": "function", "name": "pay"},
    "messages": {"name": "pay"},
}


class MachineClock(Clock):
    def __init__(self, machine):
        self.now = machine.now

    def to_wait(self, until):
        return 0 if (left := until - self.now()) < 1e-5 else left


class Shop:
    def __init__(self, world):
        self._world, self._keys = world, set()
        self.paid = Counter()  # by order
        self.attempts = []  # the id of the receipt that each is owed

    async def pay(self, order, key):
        """It honours an idempotency key, if it is given one."""
        fate = self._world.chance.choice(("ok", "ok", "slow", "lost", "refused", "broke_after"))
        if fate == "refused":
            raise ConnectionRefusedError
        if fate != "lost" and key not in self._keys:
            self.paid[order] += 1
            self._keys |= {key} - {None}
        await asyncio.sleep(2 * TOOL_TIMEOUT_S if fate == "slow" else self._world.chance.choice((0, 0.02)))
        if fate in ("lost", "broke_after"):
            raise ConnectionResetError
        return "paid"


class Agent:
    def __init__(self, world, number):
        self._world, self._chance, chance = world, world.chance, world.chance
        self._wire = WIRES[chance.choice(PATHS)]
        run, parents = chance.choice((("", ()), ("a", ()), ("a", ()), ("b", ("a",)), ("c", ("b", "a"))))
        self._caller = Caller(chance.choice(("ann", "ann", "ann", "bob")), run_id=run, parents=parents)
        self._history = [{"role": "user", "content": f"Pay what ana{number % 3}@example.com owes."}]
        self._fields = {"model": "m", "stream": chance.random() < 0.5}
        if self._fields["stream"] and self._wire.name == "chat":
            self._fields["stream_options"] = {"include_usage": True}
        if chance.random() < 0.75:
            self._fields["tools"] = [TOOLS[self._wire.name]]
        if limit := chance.choice((None, 200, 4000)) or (self._wire.name == "messages" and 1000):
            self._fields["max_output_tokens" if self._wire.name == "responses" else "max_tokens"] = limit

    def _patience(self):
        return self._chance.randint(1, 40) if self._chance.random() < self._world.hang_up_rate else None

    async def work(self):
        for _ in range(self._chance.randint(1, 4)):
            gateway = await self._world.gateway()
            body = msgspec.json.encode(self._fields | {self._wire.items_field: self._history})
            sink = Collector()
            answer = await gateway.ask(self._call(gateway.services, body, sink), self._patience())
            if not answer:
                continue
            self._world.answered.append((sink.headers["x-rienda-run"], gateway.services.secret.hash(body)))
            if answer.calls:
                self._history += self._turn(answer.calls[0], await self._pay(answer.calls[0]))
            else:
                self._history += [{"role": "assistant", "content": answer.text}, {"role": "user", "content": "Go on."}]

    async def _call(self, services, body, sink):
        return await services.engine.handle(self._wire, body, self._caller, sink)

    def _turn(self, call, result):
        if self._wire.name == "chat":
            use = {"id": call.id, "type": "function", "function": {"name": "pay", "arguments": call.arguments}}
            return [
                {"role": "assistant", "tool_calls": [use]},
                {"role": "tool", "tool_call_id": call.id, "content": result},
            ]
        if self._wire.name == "responses":
            return [
                {"type": "function_call", "call_id": call.id, "name": "pay", "arguments": call.arguments},
                {"type": "function_call_output", "call_id": call.id, "output": result},
            ]
        use = {"type": "tool_use", "id": call.id, "name": "pay", "input": msgspec.json.decode(call.arguments)}
        return [
            {"role": "assistant", "content": [use]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": result}]},
        ]

    async def _pay(self, proposed):
        chance = self._chance
        safety = chance.choice((None, None, "key", "status_check"))
        contract = Contract(TOOL_TIMEOUT_S, chance.choice((1, 2)), True, False, chance.choice((0, TOOL_COST)))
        for _ in range(3):
            gateway = await self._world.gateway()
            work = self._execute(gateway.services, proposed, contract, safety)
            if (outcome := await gateway.ask(work, self._patience())) and outcome.ok:
                break
            if not outcome and await self._is_on_record(proposed):
                break
        return outcome.text if outcome else "No answer."

    async def _is_on_record(self, proposed):
        """A success ends a call, heard or not, and the same call after it is a new one. So it looks first."""

        async def look(services):
            await asyncio.sleep(0.05)
            wanted = services.secret.hash_call("pay", proposed.arguments), "ok"
            return [each for each in await services.receipts.latest(1000) if (each.input_hash, each.status) == wanted]

        while True:
            gateway = await self._world.gateway()
            if (found := await gateway.ask(look(gateway.services))) is not None:
                return bool(found)

    async def _execute(self, services, proposed, contract, safety):
        shop, order, desk = self._world.shop, proposed.arguments, services.shared(Desk)
        desk.clock = MachineClock(self._world.machine)
        receipt_ids = []

        class Host(TaskHost):
            def start(self, function, key):
                receipt_ids.append(execution._books.receipt.id)
                return super().start(function, key)

        def run(key):
            shop.attempts.append(receipt_ids[-1])
            return shop.pay(order, key if safety == "key" else None)

        check = (lambda key: "paid" if shop.paid[order] else None) if safety == "status_check" else None
        ref = services.run_ref(self._caller)
        execution = Execution(desk, ToolCall("pay", order.encode(), ref, contract, run, safety == "key", check), Host())
        return await execution.outcome()
