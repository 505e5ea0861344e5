"""What two processes can count on, whether they share a data folder or a Redis."""

import asyncio
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from pkgutil import resolve_name

import httpx2
import openai
import pytest
from msgspec import structs

from rienda.core.call import Caller
from rienda.core.errors import Reason, Refusal, SetupError, Stop
from rienda.core.ledger import Busy, Claim, Grant, Settlement
from rienda.core.receipt import Receipt
from rienda.core.run import Checkpoint, Limits
from rienda.dashboard import sign_in_link
from rienda.policy import load_policy
from rienda.services import Services
from rienda.store.approvals import Approval, Approvals
from rienda.store.cache import CacheStore, Entry
from rienda.store.keys import Key
from rienda.store.routes import RoutedRuns
from rienda.store.state import REDIS_TWINS
from rienda.store.unknowns import StillRunning, Unknown, Unknowns
from rienda.testing import Reply
from tests.support import eventually


@pytest.fixture(params=["embedded", "redis"])
def stores(request):
    return {"state": request.getfixturevalue("redis").url} if request.param == "redis" else {}


@pytest.fixture
def on_two(configure):
    """Runs `async def story(one, other)` on two processes' stores."""

    def run(story, **settings):
        async def main():
            async with AsyncExitStack() as stack:
                policies = [load_policy(configure(**settings)) for _ in range(2)]
                await story(*[await stack.enter_async_context(Services(policy)) for policy in policies])

        asyncio.run(main())

    return run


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


def test_keys(on_two):
    async def story(one, other):
        token = await one.keys.create(Key("app", 1, daily_cost=5))
        with pytest.raises(SetupError, match="already a key"):
            await other.keys.create(Key("app", 2))
        assert (await other.keys.find(token)).daily_cost == 5
        assert [await other.keys.revoke(name) for name in ("app", "none", "")] == [True, False, False]
        assert await one.keys.find(token) is None
        renewed = await one.keys.create(Key("app", 3))
        assert await one.keys.find(token) is None
        assert [await other.keys.find(renewed)] == await other.keys.all() == [Key("app", 3)]

    on_two(story)


def test_an_approval_is_decided_collected_and_redeemed_once(on_two):
    async def story(one, other):
        mine, theirs, now = one.shared(Approvals), other.shared(Approvals), time.time()
        drafts = [Approval(name, "r", "app", "", "refund", "{}", now, now + 60) for name in ("a1", "a2")]
        await mine.ask("request", "first", drafts, b"the answer")
        assert await theirs.pending() == await theirs.join("request", "second") == drafts
        assert await mine.verdict("request", "first") == "superseded"
        assert await mine.collect("request", "first") is None
        await mine.decide("a1", True)
        assert await theirs.verdict("request", "second") == "pending"
        for name, by, status in ("a1", "", 409), ("a2", "app", 403), ("none", "", 404), ("", "", 404):
            with pytest.raises(Refusal) as refusal:
                await theirs.decide(name, True, by)
            assert refusal.value.status == status
        await theirs.decide("a2", True)
        assert await theirs.verdict("request", "second") == "approved"
        assert await theirs.collect("request", "second", hand_on=True) == b"the answer"
        redeemed = [each.redeem("app", "refund", lambda approval: True) for each in (mine, theirs) * 3]
        assert sum(await asyncio.gather(*redeemed)) == 2

        await mine.ask("old", "first", [structs.replace(drafts[0], expires=now - 601)], b"stale")
        assert await theirs.verdict("old", "first") == "expired"
        await theirs.prune()
        assert await mine.verdict("old", "first") == "superseded"

    on_two(story)


def unknown(name):
    return Unknown(f"unkn_{name}", "effect", "r", "app", "", "pay", "{}", time.time(), f"idem_{name}", [("r", name)])


def test_a_side_effect_runs_in_one_place_and_its_doubt_is_everyones(on_two):
    async def story(one, other):
        mine, theirs, first, second = one.shared(Unknowns), other.shared(Unknowns), unknown("1"), unknown("2")
        assert await mine.begin(first) is None
        with pytest.raises(StillRunning):
            await theirs.begin(second)
        await mine.end(first, succeeded=False)
        assert await theirs.begin(second) == first
        assert second.idempotency_key == "idem_1"
        await theirs.end(second, succeeded=False)
        (doubt,) = await mine.open()
        assert doubt.receipts == [("r", "1"), ("r", "2")]
        await theirs.resolve(doubt.id, happened=True)
        await mine.told("effect")
        await mine.prune()
        assert await mine.open() == []
        assert (await mine.find("effect")).happened
        await theirs.resolve(doubt.id, happened=False)
        assert await mine.find("effect") is None

    on_two(story)


def test_a_side_effect_whose_process_has_gone_is_unknown(configure):
    async def story():
        async with Services(load_policy(configure())) as gone:
            await gone.shared(Unknowns).begin(record := unknown("1"))
        async with Services(load_policy(configure())) as heir:
            assert await heir.shared(Unknowns).open() == [record]

    asyncio.run(story())


def test_the_caches_store(on_two):
    def entry(number, user="ana"):
        return Entry(number, b"k", "m:1", "app", user, number, number, 10, number, "¿q?", -8, b"\0\1", 5, "", b"a")

    async def story(one, other):
        mine, theirs, large = one.store(CacheStore), other.store(CacheStore), -(2**62) - 1
        assert [await mine.put(entry(number), 3, 1000) for number in (1, 2, 2, 3)] == [[]] * 4
        await theirs.count("m:1", {"exact_hits": 1, "wrong": True}, used=(9, 1))
        assert await theirs.put(entry(4, "bo"), 3, 1000) == [2]
        assert (await theirs.get(1, 0)).answer == b"a"
        assert await theirs.get(1, 1) is await theirs.get(2, 0) is None
        assert [(await mine.worded(-8, 0)).id, await mine.worded(-8, 4), await mine.worded(8, 0)] == [4, None, None]
        await mine.unite([large, 3, 4])
        await mine.unite([1, large])
        assert {each.id: each.family for each in (await theirs.asked([1, 2, 3, 4], 1)).values()} == {3: 1, 4: 1}
        assert await theirs.figures(1) == {"m:1": Counter(entries=2, bytes=20, exact_hits=1, wrong=1)}
        assert await theirs.put(structs.replace(entry(5), id=large), 9, 30) == [3]
        assert [await mine.purge(user="bo", model="m:1"), await mine.expire(1), await mine.purge()] == [
            [4],
            [1],
            [large],
        ]

        now = time.time()
        assert [await each.claim(b"k", now, now + 60) for each in (mine, theirs)] == [True, False]
        await mine.renew([b"k"], now, now + 90)
        assert await theirs.in_flight(b"k", now)
        await mine.release(b"k")
        assert not await theirs.in_flight(b"k", now)

        for audience, body in ("a", b"1"), ("ab", b"2"), ("a", b":3"), ("a", b"4"):
            await mine.add_lesson(audience, body)
        assert (await theirs.lessons("a", 2), await theirs.last_lesson("ab")) == ([b":3", b"4"], 2)
        await theirs.forget()
        assert (await mine.last_lesson("a"), await mine.figures()) == (0, {})

    on_two(story)


@pytest.mark.parametrize("names", REDIS_TWINS.items(), ids=REDIS_TWINS)
def test_a_twin_has_every_method_of_its_store(names):
    store, twin = map(resolve_name, names)
    assert {name for name in dir(store) if not name.startswith("_")} <= set(dir(twin))


def test_a_routed_run_stays_on_its_model_until_it_is_escalated(on_two):
    async def story(one, other):
        mine, theirs = one.store(RoutedRuns), other.store(RoutedRuns)
        assert await mine.is_strong("/r", "auto", 1) is None
        assert [await mine.place("/r", "auto", False, 1), await theirs.place("/r", "auto", True, 1)] == [False, False]
        await theirs.place("/r", "auto", True, 1, escalate=True)
        assert await mine.is_strong("/r", "auto", 1) is True

    on_two(story)


def take_turns(agent, gateways, tool, limit=30):
    for turn in range(limit):
        agent.client = gateways[turn % len(gateways)].openai()
        if not (step := agent.step()).calls:
            return step
        agent.give(tool())


def test_a_loop_is_stopped_though_its_turns_go_to_different_processes(replica, provider):
    provider.script = lambda received: Reply("I gave up.", [("search", {"q": "report"})])
    one, other = replica(), replica()
    agent = one.agent()
    assert take_turns(agent, [one, one, other], lambda: "Nothing found.").headers["x-rienda-stop"] == "loop"
    (run_id,) = {step.headers["x-rienda-run"] for step in agent.steps}
    assert other.run(run_id)["cost"] == pytest.approx(provider.bill)
    with pytest.raises(openai.APIStatusError, match="loop"):
        agent.step()
    other.wait_for(other.services.runs.resume(*other.wait_for(other.services.runs.named(run_id))))
    agent.client = one.openai()
    assert agent.step().calls


def test_a_chain_of_responses_keeps_its_masked_values(replica, provider):
    one, other = replica(pii={}), replica(pii={})
    first = one.openai().responses.create(model="m", input="Write to ana.perez@example.com")
    placeholder = provider.received[0].last_text.removeprefix("Write to ")
    assert "ana.perez" not in placeholder
    provider.script = lambda received: Reply(f"Sent to {placeholder}")
    second = other.openai().responses.create(model="m", input="To whom?", previous_response_id=first.id)
    assert second.output_text == "Sent to ana.perez@example.com"


def test_an_answer_that_one_has_cached_is_served_by_the_other(replica, provider):
    models = {"m": provider.settings()["models"]["m"] | {"cache": "exact"}}
    one, other = replica(models=models), replica(models=models)
    provider.script = lambda received: Reply(delay=0.2)
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda gateway: gateway.ask("Where is my order?"), [one, other, other]))
    assert sorted(answer.headers["x-rienda-cache"] for answer in answers) == ["hit", "hit", "miss"]
    assert len(provider.received) == 1


def test_a_sign_in_link_works_once_and_its_session_everywhere(replica):
    one, other = replica(auth="keys"), replica(auth="keys")
    link = one.wait_for(sign_in_link(one.services, other.url))
    with httpx2.Client(verify=False, trust_env=False) as browser, httpx2.Client(verify=False, trust_env=False) as thief:
        browser.get(link), thief.get(link)
        statuses = [each.get(f"{one.url}/dashboard/runs").status_code for each in (browser, thief)]
    assert statuses == [200, 401]


def test_an_operators_stop_ends_a_call_in_flight_elsewhere(replica, provider):
    provider.script = lambda received: Reply(delay=60)
    one, other = replica(), replica()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(one.ask, run="r")
        eventually(lambda: provider.received)
        other.cli("stop", "r")
        assert call.result().headers["x-rienda-stop"] == "operator"


@pytest.mark.parametrize("run", [None, "named"])
def test_every_tool_call_has_its_receipt_though_its_result_comes_to_another_process(replica, provider, run):
    provider.script = lambda received: Reply(tools=[("search", {"page": len(provider.received)})])
    gateways = [replica(), replica()]
    agent = gateways[0].agent()
    for turn in range(8):
        agent.client = gateways[turn % 2].openai(run)
        agent.work(limit=1)
    written = {each["tool_call_id"] for gateway in gateways for each in gateway.receipts() if each["kind"] == "tool"}
    assert written == {step.calls[0][0] for step in agent.steps[:-1]}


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
