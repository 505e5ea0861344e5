"""The other stores that processes share."""

import asyncio
import time
from collections import Counter
from pkgutil import resolve_name

import pytest
from msgspec import structs

from rienda.core.errors import Refusal, SetupError
from rienda.policy import load_policy
from rienda.services import Services
from rienda.store.approvals import Approval, Approvals
from rienda.store.cache import CacheStore, Entry
from rienda.store.keys import Key
from rienda.store.routes import RoutedRuns
from rienda.store.state import REDIS_TWINS
from rienda.store.unknowns import StillRunning, Unknown, Unknowns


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
