"""Three real replicas under load, while they and Redis are killed and started again, and a disk fills."""

import random
import sqlite3
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from itertools import count

import httpx2
import psutil
import pytest

from rienda.store.receipts import decode_receipt
from rienda.testing import Reply
from tests.scale.redis_server import DURABLE, RedisServer
from tests.support import GatewayProcess, eventually, missing

RUN_CAP = 0.1  # about nine calls
CLIENTS = 9


class Load:
    """Clients that all spend one run's budget, at replicas chosen by chance, and then go on to the next run."""

    def __init__(self, replicas):
        self.replicas, self.run, self.ending = replicas, 0, False
        self.answered, self.statuses, self._calls = [], Counter(), count()
        self._threads = [threading.Thread(target=self._work, args=(random.Random(seed),)) for seed in range(CLIENTS)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *error):
        self.ending = True
        for thread in self._threads:
            thread.join()

    def _work(self, chance):
        while not self.ending:
            place, run, name = chance.randrange(3), self.run, f"call{next(self._calls)}"
            with suppress(httpx2.TransportError):
                # Each call is a sub-agent of its own, so that its receipt can be told from the others'.
                headers, stream = {"x-rienda-parent-run": f"run{run}"}, chance.random() < 0.5
                answer = self.replicas[place].ask(f"run{run} {name}", name, headers, max_tokens=1000, stream=stream)
                self.statuses[place, answer.status_code] += 1
                if answer.status_code == 200 and (not stream or "[DONE]" in answer.text):
                    self.answered.append((place, name))
                elif answer.status_code == 402:
                    self.run = max(self.run, run + 1)
            time.sleep(0.02)

    def until(self, place, status, times=3):
        wanted = self.statuses[place, status] + times
        eventually(lambda: self.statuses[place, status] >= wanted, 120)


def receipts_of(replica):
    with closing(sqlite3.connect(replica.folder / ".rienda" / "rienda.db")) as database:
        return [decode_receipt(body) for (body,) in database.execute("select body from receipts")]


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path / "redis", *DURABLE, "--appendfsync", "always") as server:
        yield server


def test_no_overshoot_and_no_answer_without_its_receipt(configure, redis, provider):
    if not hasattr(psutil, "RLIMIT_FSIZE"):
        missing("only Linux can limit another process's files")
    chance = random.Random(0)
    provider.script = lambda received: Reply(output_tokens=chance.randint(900, 1000), delay=chance.random() / 10)
    configs = [configure(task_budget={"max_estimated_cost": RUN_CAP}) for _ in range(3)]
    with ExitStack() as stack:
        replicas = [stack.enter_context(GatewayProcess(config)) for config in configs]

        def restart(place):
            replicas[place] = stack.enter_context(GatewayProcess(configs[place]))
            load.until(place, 200)

        def kill_in_flight(place):
            """Frozen first, to be sure that it dies with a call in flight."""
            process = psutil.Process(replicas[place].process.pid)
            name = next((replicas[place].folder / ".rienda" / "processes").iterdir()).name
            while True:
                process.suspend()
                time.sleep(0.05)
                if any(field.startswith(b"hold:") for field in redis.client.hkeys(f"rienda:{{@}}:desk:{name}")):
                    return process.kill()
                process.resume()
                time.sleep(0.02)

        with Load(replicas) as load:
            load.until(0, 200, 10)
            kill_in_flight(0)
            restart(0)
            for _ in range(2):
                redis.kill()
                load.until(1, 503)
                redis.start()
                load.until(1, 200, 10)
            # As on a full disk, every write to a file fails.
            full = psutil.Process(replicas[2].process.pid)
            limits = full.rlimit(psutil.RLIMIT_FSIZE)
            full.rlimit(psutil.RLIMIT_FSIZE, (0, limits[1]))
            load.until(2, 503, 10)
            full.rlimit(psutil.RLIMIT_FSIZE, limits)
            load.until(2, 200)
            full.rlimit(psutil.RLIMIT_FSIZE, (0, limits[1]))
            load.until(2, 503)
            full.kill()  # with receipts that only Redis has
            restart(2)
            kill_in_flight(1)  # and the others must book its holds
            load.until(0, 200, 10)
        eventually(lambda: not redis.open_holds(), 60)
        restart_idle = stack.enter_context(GatewayProcess(configs[1]))
        runs = {run["run_id"]: run["cost"] for run in restart_idle.cli("runs") if not run["parent_run_id"]}

    billed = Counter()
    parent_of = dict(reversed(received.last_text.split()) for received in provider.received)
    for received in provider.received:
        billed[received.last_text.split()[0]] += received.cost
    receipts = [receipts_of(replica) for replica in replicas]
    everyones = [receipt for own in receipts for receipt in own]
    print(f"\n{len(load.answered)} answers, {len(runs)} budgets; the most billed to one: {max(billed.values()):.5f}")
    print(Counter(receipt.error for receipt in everyones), load.statuses)

    assert load.run > 3 and RUN_CAP * 0.9 < max(billed.values()) <= RUN_CAP
    assert all(billed[name] <= cost + 1e-9 for name, cost in runs.items())
    written = [{receipt.run_id for receipt in own if receipt.status == "ok"} for own in receipts]
    assert all(name in written[place] for place, name in load.answered)
    attempts = Counter(receipt.run_id for receipt in everyones)
    assert all(attempts[name] == 1 for name in parent_of)
    assert sum(receipt.cost for receipt in everyones) / 1e9 == pytest.approx(sum(runs.values()))
