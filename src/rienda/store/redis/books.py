"""The accounts, as one change in a draft sees them."""

from time import time_ns

import msgspec

from rienda.core.money import Nano
from rienda.core.run import Day, Run
from rienda.store.redis.draft import Draft
from rienda.store.redis.names import RUN_INDEX, of_owner, of_run
from rienda.store.redis.switches import Switches

unpack_run = msgspec.msgpack.Decoder(Run).decode
_pack = msgspec.msgpack.Encoder().encode


def children_key(owner: str, parent: str) -> str:
    return of_owner(owner, f"children:{parent}")


class RedisBooks:
    __slots__ = ("_day", "_draft", "_runs", "all_stopped_at", "signal")

    def __init__(self, draft: Draft, switches: Switches) -> None:
        self._draft, self.signal, self.all_stopped_at = draft, switches.signal, switches.all_stopped_at
        self._runs: dict[str, tuple[Run, str | None, bool]] = {}  # with its parent and whether it was stopped
        self._day: tuple[Day, str, Nano, Nano] | None = None

    def run(self, key: str) -> Run | None:
        if known := self._runs.get(key):
            return known[0]
        if not (body := self._draft.get(of_run(key))):
            return None
        run = unpack_run(body)
        self._runs[key] = run, run.parent, bool(run.stop)
        return run

    def add(self, run: Run) -> Run:
        self._runs[run.key] = run, None, False
        return run

    def day(self, owner: str, number: int) -> Day:
        spent, held = self._draft.sum(key := of_owner(owner, f"day:{number}"))
        self._day = Day(owner, number, spent, held), key, spent, held
        return self._day[0]

    def save(self, daily_cost: Nano | None = None, announce: bool = False) -> None:
        """If the rules found that a hold fits in `daily_cost`, the commit is made only if it still does."""
        draft = self._draft
        for key, (run, parent, was_stopped) in self._runs.items():
            draft.put(name := of_run(key), "", _pack(run))
            if announce:
                draft.announced_runs.add(name)
            if parent is None:
                draft.beside.append(("ZADD", RUN_INDEX, "NX", time_ns() // 1000, key))
            if run.parent and run.parent != parent:
                draft.commands.append(("SADD", children_key(run.owner, run.parent), run.id))
            if was_stopped != bool(run.stop):
                draft.commands.append(("SADD" if run.stop else "SREM", of_owner(run.owner, "stopped"), run.id))
        if self._day:
            day, key, spent, held = self._day
            fits = daily_cost is not None and day.held > held and day.spent + day.held <= daily_cost
            draft.add(key, day.spent - spent, day.held - held, daily_cost if fits else None)
