"""The ledger and its runs."""

import asyncio
import random
import time
from collections import Counter

import pytest
from msgspec import structs

from rienda.core.call import Caller
from rienda.core.errors import Reason, Refusal, Stop
from rienda.core.ledger import Busy, Claim, Grant, Settlement
from rienda.core.receipt import Receipt
from rienda.core.run import Checkpoint, Limits
from rienda.policy import load_policy
from rienda.services import Services


def claim(services, run="r", amount=10, key="", parents=(), daily=None, cap=None):
    ref = services.run_ref(Caller(key=key, run_id=run, parents=parents, daily_cost=daily, limits=Limits(cap)))
    return Claim(ref, Receipt(f"rcpt_{random.getrandbits(64)}", time.time(), run, "model", "unknown", key=key), amount)


def settlement(claim, cost, **fields):
    return Settlement(claim.ref, structs.replace(claim.receipt, cost=cost, status="ok"), **fields)


@pytest.mark.parametrize("limit", ["run", "parent", "day"])
def test_racing_holds_fill_a_budget_exactly(on_two, limit):
    async def story(one, other):
        async def spend(services, number):
            terms = {
                "run": {"cap": 1000},
                "parent": {"run": f"child{number % 7}", "parents": ("r",)},
                "day": {"run": f"r{number}", "daily": 1000},
            }[limit]
            await asyncio.sleep(number % 10 / 500)
            while isinstance(verdict := await services.ledger.hold(asked := claim(services, **terms)), Busy):
                await asyncio.sleep(0.001)
            if isinstance(verdict, Grant):
                await services.ledger.settle(settlement(asked, 10))
            return type(verdict)

        await one.ledger.open(claim(one, cap=1000).ref)
        verdicts = await asyncio.gather(*[spend((one, other)[number % 2], number) for number in range(160)])
        assert Counter(verdicts) == {Grant: 100, Stop: 60}
        roots = [run for _, run in await other.runs.latest(1000) if not run.parent]
        assert [sum(getattr(run, name) for run in roots) for name in ("spent", "held", "in_flight")] == [1000, 0, 0]

    on_two(story)


def test_a_hold_is_settled_once_and_only_if_it_was_made(on_two):
    async def story(one, other):
        await one.ledger.hold(asked := claim(one))
        assert (await other.ledger.run("/r")).held == 10
        outcomes = await asyncio.gather(*[one.ledger.settle(settlement(asked, 4)) for _ in range(2)])
        assert [bool(each) for each in outcomes] == [True, False]
        assert await one.ledger.settle(settlement(asked, 4)) is None
        assert await one.ledger.settle(settlement(claim(one), 4)) is None
        assert ((run := await other.ledger.run("/r")).spent, run.held) == (4, 0)
        assert [receipt.cost for receipt in await one.receipts.latest(10)] == [4]

    on_two(story)


def test_what_a_closed_process_left_open_is_booked_at_its_worst_case(configure, monkeypatch):
    monkeypatch.setattr("rienda.store.redis.presence.STEADY_S", 0)

    async def story():
        async with Services(load_policy(configure())) as gone:
            await gone.ledger.hold(claim(gone))
        async with Services(load_policy(configure())) as heir:
            while not (receipts := await heir.receipts.latest(10)):
                await asyncio.sleep(0.1)
                await heir.ledger.recover()
            await heir.ledger.recover()
            assert [(receipt.cost, receipt.error) for receipt in receipts] == [(10, "process_died")]
            assert ((run := await heir.ledger.run("/r")).spent, run.held, run.in_flight) == (10, 0, 0)

    asyncio.run(story())


def test_runs_are_listed_found_stopped_and_resumed_from_anywhere(on_two):
    async def story(one, other):
        for name, key, parents in ("a", "", ()), ("{b}:ñ", "", ("a",)), ("a", "team", ()), ("c", "", ("{b}:ñ", "a")):
            await one.ledger.open(claim(one, name, key=key, parents=parents).ref)
        first = await other.runs.latest(3)
        assert [run.key for _, run in first + await other.runs.latest(3, first[-1][0])] == [
            *("/c", "team/a", "/{b}:ñ", "/a")
        ]
        mine, teams = sorted(await other.runs.named("a"), key=lambda run: run.owner)
        assert [run.id for run in await other.runs.tree(mine)] == ["a", "{b}:ñ", "c"]
        assert await other.runs.tree(teams) == [teams]
        with pytest.raises(Refusal, match="its own ancestor"):
            await other.ledger.open(claim(other, "a", parents=("c",)).ref)

        signal = await one.ledger.signal()
        await other.runs.stop(mine)
        assert await one.ledger.signal() != signal
        assert (await one.ledger.hold(claim(one, "c"))).reason is Reason.OPERATOR
        assert [run.key for run in await one.runs.stopped()] == ["/a"]
        await other.runs.resume(mine)
        assert isinstance(await one.ledger.hold(claim(one, "c")), Grant)
        assert (await one.ledger.recent("/a")).resumes == 1

        await other.runs.stop_all()
        assert (await one.ledger.hold(claim(one, "new", key="newcomer"))).reason is Reason.OPERATOR
        assert await one.runs.all_stopped()
        await other.runs.resume_all()
        assert isinstance(await one.ledger.hold(claim(one, "new", key="newcomer")), Grant)

    on_two(story)


def test_an_operators_stop_leaves_no_money_for_a_closing_answer(on_two):
    async def story(one, other):
        await one.ledger.hold(first := claim(one))
        await other.runs.stop((await one.ledger.settle(settlement(first, 1))).run)
        closing = structs.replace(claim(one, amount=0), exiting=Stop(Reason.LOOP, "a loop"))
        assert (await one.ledger.hold(structs.replace(closing, want=100, per_token=1))).reason is Reason.OPERATOR
        assert (await one.ledger.hold(closing)).amount == 0  # the marker alone

    on_two(story)


def test_conversations_that_were_alike_each_take_a_checkpoint(on_two):
    async def story(one, other):
        for name in "abc":
            await one.ledger.hold(asked := claim(one, name))
            await one.ledger.settle(settlement(asked, 0, anchors=[7], checkpoint=Checkpoint(name, notes={"n": b"\0"})))
        assert await other.ledger.checkpoint([5]) is None
        taken = [await services.ledger.checkpoint([5, 7]) for services in (other, one, other, one)]
        assert taken == [(1, Checkpoint(name, notes={"n": b"\0"})) for name in "cbaa"]

    on_two(story)


def test_a_hold_that_shares_a_commit_with_a_settlement_counts_everywhere(on_two):
    async def story(one, other):
        for services in (one, other, one, other):  # by the end, each listens to the other
            await services.ledger.hold(asked := claim(services, amount=0, cap=10))
            await services.ledger.settle(settlement(asked, 0))
            await services.ledger.recover()
        await one.ledger.hold(asked := claim(one, cap=10))
        await asyncio.gather(one.ledger.settle(settlement(asked, 0)), one.ledger.hold(claim(one, cap=10)))
        await asyncio.sleep(0.1)
        assert isinstance(await other.ledger.hold(claim(other, cap=10)), Busy)

    on_two(story)
