"""Runs on Redis, for an operator. One sorted set lists them all, by the microsecond in which each began."""

import asyncio
from collections.abc import Callable
from functools import partial

from rienda.core.accounting import Books
from rienda.core.run import Run, run_key
from rienda.store.redis.books import RedisBooks, children_key
from rienda.store.redis.draft import Draft
from rienda.store.redis.names import RUN_INDEX, of_owner, of_run
from rienda.store.redis.state import RedisState
from rienda.store.retention import DAY_S, NAMED_RUN_DAYS
from rienda.store.runs import Runs

PAGE = 500
PRUNER = "rienda:pruner"
PRUNER_FOR_S = 1800


class RedisRuns(Runs):
    def __init__(self, state: RedisState, now: Callable[[], float], kept_s: int) -> None:
        self._state, self._link, self._now, self._kept_s = state, state.link, now, kept_s

    async def _read(self, keys: list[str]) -> list[Run]:
        pages = [await self._state.read_runs(keys[start : start + PAGE]) for start in range(0, len(keys), PAGE)]
        return [run for page in pages for run in page]

    async def _members(self, sets: list[tuple[str, str]]) -> list[Run]:
        """Of these (owner, key of a set of run ids)."""
        found = await self._link.ask_all([("SMEMBERS", key) for _, key in sets])
        keys = [run_key(owner, each.decode()) for (owner, _), ids in zip(sets, found, strict=True) for each in ids]
        return sorted(await self._read(keys), key=lambda run: run.started)

    async def named(self, run_id: str) -> list[Run]:
        return await self._read([run_key(owner, run_id) for owner in await self._state.presence.owners()])

    async def _listed(self, *span: str | int | float) -> dict[str, int]:
        flat = await self._link.ask("ZRANGE", RUN_INDEX, *span, "WITHSCORES")
        return {key.decode(): int(float(score)) for key, score in zip(flat[::2], flat[1::2], strict=True)}

    async def latest(self, limit: int, before: int = 2**62) -> list[tuple[int, Run]]:
        found: list[tuple[int, Run]] = []
        while len(found) < limit:
            if not (page := await self._listed(f"({before}", "-inf", "BYSCORE", "REV", "LIMIT", 0, limit - len(found))):
                break
            found += [(page[run.key], run) for run in await self._read(list(page))]
            before = min(page.values())
        return found

    async def tree(self, run: Run) -> list[Run]:
        found = level = await self._read([run.key])
        while level := await self._members([(run.owner, children_key(run.owner, each.id)) for each in level]):
            found = found + level
        return found

    async def stopped(self) -> list[Run]:
        return await self._members(
            [(owner, of_owner(owner, "stopped")) for owner in await self._state.presence.owners()]
        )

    async def all_stopped(self) -> bool:
        return (await self._state.switches.read()).all_stopped_at is not None

    async def _change(self, owner: str, change: Callable[[Books], None]) -> None:
        def work(draft: Draft) -> None:
            change(books := RedisBooks(draft, self._state.switches))
            books.save()

        await self._state.lane_of(owner).change(work)

    async def _announce(self) -> None:
        await self._state.switches.throw()

    async def _set_all_stopped(self, at: float | None) -> None:
        await self._state.switches.throw("" if at is None else at)

    async def prune(self) -> None:
        """Drops the runs that have been idle for long. One replica at a time does it."""
        if not await self._link.ask("SET", PRUNER, 1, "NX", "EX", PRUNER_FOR_S):
            return
        before, after = self._now() - self._kept_s, 0
        while page := await self._listed(f"({after}", before * 1e6, "BYSCORE", "LIMIT", 0, PAGE):
            runs, after = {run.key: run for run in await self._read(list(page))}, max(page.values())
            old = [run for run in runs.values() if self._is_old(run)]
            lanes = [self._state.lane_of(run.owner).change(partial(self._drop, run.key)) for run in old]
            dropped = [run.key for run, is_gone in zip(old, await asyncio.gather(*lanes), strict=True) if is_gone]
            if gone := dropped + [key for key in page if key not in runs]:
                await self._link.ask("ZREM", RUN_INDEX, *gone)

    def _drop(self, key: str, draft: Draft) -> bool:
        if not (run := RedisBooks(draft, self._state.switches).run(key)) or not self._is_old(run):
            return False
        draft.put(of_run(key), "", b"")
        draft.commands += [
            ("SREM", of_owner(run.owner, "stopped"), run.id),
            ("SREM", children_key(run.owner, run.parent), run.id),
            ("DEL", children_key(run.owner, run.id)),
        ]
        return True

    def _is_old(self, run: Run) -> bool:
        kept_s = max(self._kept_s, NAMED_RUN_DAYS * DAY_S) if run.named else self._kept_s
        return run.updated < self._now() - kept_s and not run.in_flight
