"""What the cases of everything.py share. A case gives two sides that do the same job, and they take turns."""

import asyncio
import json
import random
import sys
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import aiohttp
import contenders
import msgspec
import uvloop
from contenders import Server, started

TURNS = 3
CLIENTS = 4
SETTLE_S = 1.1  # a server's work that is put off, such as exporting, counts too
RIENDA = [sys.executable, "-m", "rienda"]
HEADERS = {"content-type": "application/json", "authorization": f"Bearer {contenders.KEY}"}

Send = Callable[..., Awaitable[bytes]]
Client = Callable[[Send, random.Random], Awaitable[object]]


@dataclass
class Side:
    work: Callable[[], int]  # does the job, and says how many times
    name: str = ""
    server: Server | None = None  # whose CPU time counts, in place of `clock`
    clock: Callable[[], float] = time.process_time


@dataclass
class Case:
    title: str
    sides: Callable[["Bench"], tuple[Side, Side]]  # ours, and the baseline
    aim: float | None


CASES: list[Case] = []


def case(door: str, feature: str, inputs: Mapping[str, Any], aim: float | Mapping[str, float] | None = None):
    """Adds a row for each input. The function is given the bench and that input."""

    def add(sides):
        for label, given in inputs.items():
            own_aim = aim.get(label) if isinstance(aim, Mapping) else aim
            CASES.append(Case(f"{door} | {feature} | {label}", partial(sides, given=given), own_aim))
        return sides

    return add


def once(job: Callable[[], object]) -> Callable[[], int]:
    def work() -> int:
        job()
        return 1

    return work


def wait_until_idle(server: Server) -> None:
    """A server that has just started may still be loading things in the background."""
    last = -1.0
    while (now := server.cpu_s()) - last > 0.015:
        last = now
        time.sleep(0.15)


def compare(sides: list[Side], seconds: float) -> list[float]:
    """Each side's CPU milliseconds for one job."""
    servers = {n: side.server for n, side in enumerate(sides) if side.server}
    for side in sides:
        side.work()
    for server in servers.values():
        wait_until_idle(server)
    before = {n: server.cpu_s() for n, server in servers.items()}
    done, spent = [0] * len(sides), [0.0] * len(sides)
    for n, side in [*enumerate(sides)] * TURNS:
        began, until = side.clock(), time.monotonic() + seconds
        while time.monotonic() < until:
            done[n] += side.work()
        spent[n] += side.clock() - began
    time.sleep(SETTLE_S if servers else 0)
    for n, server in servers.items():
        spent[n] = server.cpu_s() - before[n]
    return [total * 1000 / count for total, count in zip(spent, done, strict=True)]


class Bench:
    """Starts what a case asks for, and keeps it for the next."""

    def __init__(self, folder: Path, stack: ExitStack, smg: str | None, receipts: int) -> None:
        self.folder, self.stack, self.smg, self.receipts = folder, stack, smg, receipts
        self.run = stack.enter_context(asyncio.Runner(loop_factory=uvloop.new_event_loop)).run
        self.chance = random.Random(0)
        self._kept: dict[object, Any] = {}

    def keep(self, name: object, make: Callable[[], Any]) -> Any:
        if name not in self._kept:
            self._kept[name] = make()
        return self._kept[name]

    def start(self, command: list[str], health: str = "/health") -> Server:
        return self.stack.enter_context(started(command, self.folder, health))

    @cached_property
    def provider(self) -> Server:
        return self.start(contenders.instant_provider())

    def config(self, **settings: Any) -> Path:
        """A settings file, with a data folder of its own. Its model "m" is the instant provider's."""

        def write() -> Path:
            name = f"rienda-{len(self._kept)}"
            contenders.rienda(self.folder, name, self.provider.url, **settings)
            return self.folder / f"{name}.yaml"

        return self.keep(json.dumps(settings), write)

    def gateway(self, **settings: Any) -> Server:
        config = self.config(**settings)
        return self.keep(config, lambda: self.start([*RIENDA, "serve", "--config", str(config), "--port", "{port}"]))

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        async def connect() -> aiohttp.ClientSession:
            return aiohttp.ClientSession(headers=HEADERS)

        session = self.run(connect())
        self.stack.callback(lambda: self.run(session.close()))
        return session

    def over_http(self, server: Server, client: Client, name: str = "", clients: int = CLIENTS) -> Side:
        """Several copies of a client talk to a server. Each request is one job."""
        session, sent = self._session, 0

        async def send(path: str, body: object = None, headers: dict | None = None, expect: dict | None = None):
            nonlocal sent
            method, data = ("GET", None) if body is None else ("POST", msgspec.json.encode(body))
            async with session.request(method, server.url + path, data=data, headers=headers) as response:
                answer = await response.read()
            assert response.status == 200, (name, path, answer[:500])
            assert all(response.headers.get(each) == value for each, value in (expect or {}).items()), response.headers
            sent += 1
            return answer

        async def work() -> int:
            before = sent
            await asyncio.gather(*(client(send, self.chance) for _ in range(clients)))
            return sent - before

        return Side(lambda: self.run(work()), name, server)
