"""One seed's world: gateways on one data folder, agents that call them, and the faults that befall both."""

import asyncio
import logging
import random
import sqlite3
import traceback
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from unittest.mock import patch

import msgspec
from filelock import FileLock

from rienda.assembly import open_engine
from rienda.core.errors import Refusal, SetupError
from rienda.core.watch import Flight
from rienda.policy import Policy
from rienda.policy.schema import Settings
from rienda.providers.http import Client
from rienda.providers.transport import Transport
from tests.simulation.agents import Agent, Shop
from tests.simulation.audit import Books, audit
from tests.simulation.machine import Machine
from tests.simulation.provider import OWN_LIMITS, PRICE, Charge, Provider

MIDNIGHT = 20_000 * 86_400

_charge = ContextVar("charge")


def settings(chance, folder):
    model = {"provider": "main", "price": PRICE, "timeout_ms": chance.choice((300, 300, 20_000))}
    return {
        "data_dir": str(folder),
        "providers": {"main": {"base_url": "http://provider.invalid/v1"}},
        "models": {
            "m": model
            | {"fallback": chance.choice(([], ["spare"])), "cache": chance.choice(("off",) * 4 + ("exact",))},
            "spare": model | {"max_output_tokens": OWN_LIMITS["spare"]},
        },
        "task_budget": {
            "max_estimated_cost": chance.choice((0.01, 0.04, 0.1, 0.5)),
            "deadline_ms": chance.choice((None, None, None, 400)),
            "max_tool_calls": chance.choice((None, None, None, 2)),
            "max_steps": chance.choice((None, None, None, 3)),
        },
        "key_budget": {"daily_cost": chance.choice((0.05, 0.2, 50))},
        "pii": {"enabled": chance.random() < 0.2, "entities": {"PERSON": False}},
    }


class Gateway:
    """One process. A crashed one gets no more turns, so none of its clean-up code runs."""

    def __init__(self, world):
        self.world, self.loop, self.services = world, world.machine.new_loop(), None
        self.loop.connections, self.loop.locks = [], []
        self.loop.set_exception_handler(lambda loop, context: world.errors.append(str(context)))
        self._waiting = {}
        self._serving = self.loop.create_task(self._serve())

    async def _serve(self):
        while True:
            with suppress(Refusal, SetupError):  # its disk is full or Redis is down, so it is started again
                async with open_engine(self.world.policy, self.world.machine.now) as self.services:
                    await asyncio.Future()
            await asyncio.sleep(0.1)

    def ask(self, work, hang_up_after=None):
        """A future of the agents' loop. It gives None after a crash or a hang-up."""
        answered, task = self.world.loop.create_future(), self.loop.create_task(work)
        self._waiting[task] = answered

        def done(task):
            if self._waiting.pop(task, None):
                failure = not task.cancelled() and task.exception()
                if failure and not (task.cancelling() and isinstance(failure, Refusal)):  # nobody is there to hear it
                    self.world.errors.append("".join(traceback.format_exception(failure)))
                answered.set_result(None if failure or task.cancelled() else task.result())

        task.add_done_callback(done)
        if hang_up_after:
            self.world.machine.after_turns(hang_up_after, lambda: self._hang_up(task))
        return answered

    def _hang_up(self, task):
        if task in self._waiting and task.cancel():
            self.world.seen["hang-ups"] += 1

    def crash(self):
        self.world.machine.loops.remove(self.loop)
        self.world.frozen += asyncio.all_tasks(self.loop)  # or the garbage collector would unwind its coroutines
        for lock in self.loop.locks:  # as the system would
            lock.release(force=True)
        while self._waiting:
            self._waiting.popitem()[1].set_result(None)

    def set_disk_full(self, full):
        for connection in self.loop.connections:
            with suppress(sqlite3.ProgrammingError):  # closed
                connection.execute(f"pragma query_only = {full}")


def _at_once(executor, function, *arguments):
    (done := Future()).set_result(function(*arguments))
    return done


class World(logging.Handler):
    turns = 200  # about as many as a seed takes
    aftermath_s = 5
    max_faults, max_agents = 4, 6

    def __init__(self, seed, folder, **more_settings):
        super().__init__(logging.ERROR)
        self.chance = chance = random.Random(seed)
        random.seed(seed)  # the engine's own jitter
        self.machine = Machine(chance, MIDNIGHT - chance.choice((0.2, 5000)))
        self.loop = self.machine.new_loop()
        self.policy = Policy(
            **msgspec.structs.asdict(msgspec.convert(settings(chance, folder) | more_settings, Settings))
        )
        self.provider, self.shop = Provider(chance, chance.choice((0, 0.15, 0.5))), Shop(self)
        self.hang_up_rate = chance.choice((0, 0.1, 0.4))
        self.gateways, self.frozen, self.answered, self.errors, self.seen = [], [], [], [], Counter()
        self.faults = [self._crash, self._jump, self._pause, self._fill_disk, self._stop_run]
        self._calm = False

    def emit(self, record):
        """An exception in the log is a fault too, unless it says that the disk is full."""
        if record.exc_info and not isinstance(record.exc_info[1], Refusal | sqlite3.OperationalError):
            self.errors.append(self.format(record))

    def run(self):
        """Raises AssertionError if a promise was broken. Gives counts of what happened."""
        with ExitStack() as stack:
            for each in self.patches():
                stack.enter_context(each)
            stack.callback(self.machine.close)
            books = self.machine.run_until(self.loop.create_task(self.story()))
            audit(self, books)
            self.seen.update(f"receipt: {receipt.error or receipt.status}" for receipt in books.receipts)
            self.seen.update({"provider requests": len(self.provider.charges), "payments": len(self.shop.paid)})
            self.seen["nano-dollars billed"] = sum(charge.nano for charge in self.provider.charges)
        return self.seen

    async def story(self):
        chance = self.chance
        self.gateways = [Gateway(self) for _ in range(chance.choice((1, 1, 2, 2, 3)))]
        for _ in range(chance.randint(0, self.max_faults)):
            fault = chance.choice(self.faults)
            self.machine.after_turns(chance.randrange(self.turns), lambda fault=fault: self._calm or fault())
        await asyncio.gather(*[Agent(self, number).work() for number in range(chance.randint(1, self.max_agents))])
        self._calm = True
        await asyncio.sleep(self.aftermath_s)  # late results arrive, and the dead are noticed
        gateway = await self.gateway()
        return await gateway.ask(self.read_books(gateway.services))

    async def read_books(self, services):
        days = await services.database.read_ledger("select owner, number, spent, held from days")
        return await Books.read(services, days, services.database.read("select id from holds"))

    async def gateway(self):
        while not (gateway := self.chance.choice(self.gateways)).services:
            await asyncio.sleep(0.01)
        return gateway

    def _crash(self):
        self.seen["crashes"] += 1
        self.gateways.pop(self.chance.randrange(len(self.gateways))).crash()
        self.gateways.append(Gateway(self))

    def _jump(self):
        self.seen["clock jumps"] += 1
        self.machine.jump(self.chance.choice((-5, -1, 1, 300)))

    def _pause(self):
        self.seen["pauses"] += 1
        self.chance.choice(self.gateways).loop.paused_until = self.machine.monotonic() + self.chance.choice((0.1, 2))

    def _fill_disk(self):
        self.seen["full disks"] += 1
        (gateway := self.chance.choice(self.gateways)).set_disk_full(True)
        self.loop.call_later(self.chance.choice((0.001, 0.05, 0.3)), gateway.set_disk_full, False)

    def _stop_run(self):
        async def stop_for_a_while(runs):
            with suppress(Refusal):
                await runs.stop_all()
                await asyncio.sleep(0.1)
                await runs.resume_all()

        if (gateway := self.chance.choice(self.gateways)).services:
            self.seen["operator's stops"] += 1
            gateway.loop.create_task(stop_for_a_while(gateway.services.runs))

    def patches(self):
        machine, connect, send, acquire = self.machine, sqlite3.connect, Transport.send, FileLock.acquire

        def noted_connect(*arguments, **options):
            machine.current.connections.append(connection := connect(*arguments, **options))
            return connection

        def noted_acquire(lock, *arguments, **options):
            machine.current.locks.append(lock)
            return acquire(lock, *arguments, **options)

        def noted_send(transport, call):
            _charge.set(Charge(call.id, call.attempts + 1))
            return send(transport, call)

        async def post(client, address, headers, body):
            return self.provider.post(_charge.get(), address.url, body)

        return [
            patch.object(sqlite3, "connect", noted_connect),
            patch.object(FileLock, "acquire", noted_acquire),
            patch.object(Transport, "send", noted_send),
            patch.object(Client, "post", post),
            patch.object(Flight, "__hash__", lambda flight: flight.grant.amount),  # a set's order, made repeatable
            patch("time.monotonic", machine.monotonic),
            patch.object(ThreadPoolExecutor, "submit", _at_once),
            patch.multiple(logging.getLogger("rienda"), handlers=[self], propagate=False),
            patch.dict("os.environ", RIENDA_SECRET="simulated" * 4),
        ]
