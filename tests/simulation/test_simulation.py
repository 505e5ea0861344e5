"""The promises hold on every seed, and the simulator notices when they don't."""

from functools import partial

import pytest
from msgspec.structs import replace

from rienda.core import accounting, limits
from rienda.guards import budget
from rienda.store import books, journal, ledger
from rienda.tools.execution import Execution
from tests.scale.redis_server import DURABLE, RedisServer
from tests.simulation.on_redis import RedisWorld
from tests.simulation.seeds import simulate, survey
from tests.simulation.world import World

SEEDS = 100


@pytest.mark.parametrize("first", [0, SEEDS, 2 * SEEDS])
def test_the_promises_hold_under_faults(first):
    seen, broken = survey(range(first, first + SEEDS))
    assert broken == {}
    faults = ["crashes", "hang-ups", "clock jumps", "full disks", "pauses", "operator's stops"]
    outcomes = ["process_died", "provider_cut_off", "provider_timeout", "rienda_cost", "earlier_call_unknown"]
    assert [name for name in [*faults, *(f"receipt: {each}" for each in outcomes)] if not seen[name]] == []


class FailingDisks(World):
    """Disks fill so often that it happens just as a caller hangs up, or as a late result arrives."""

    max_faults = 60

    def __init__(self, seed, folder):
        super().__init__(seed, folder)
        self.faults, self.hang_up_rate = [self._fill_disk], 0.6


@pytest.mark.parametrize("is_crowded", [False, True], ids=["in the journal", "in commits"])
def test_the_promises_hold_when_disks_fill_and_callers_hang_up(monkeypatch, is_crowded):
    if is_crowded:
        monkeypatch.setattr(ledger._Crowding, "may_open", lambda *_: False)
    assert survey(range(60), FailingDisks)[1] == {}


@pytest.fixture
def on_redis(tmp_path):
    with RedisServer(tmp_path, *DURABLE) as redis:
        yield partial(RedisWorld, redis=redis)


def test_the_promises_hold_on_redis(on_redis):
    seen, broken = survey(range(30), on_redis)
    assert broken == {} and seen["broken connections"] and seen["crashes"]


def test_commits_that_check_no_version_are_caught(on_redis, monkeypatch):
    from rienda.store.redis.draft import Draft  # which needs the `redis` extra

    def words(draft, *keys, real=Draft.words):
        draft._read.clear()
        return real(draft, *keys)

    monkeypatch.setattr(Draft, "words", words)
    with pytest.raises(AssertionError, match=r"^(balance|caps):"):
        for seed in range(40):
            simulate(seed, on_redis)


def test_a_seed_repeats_exactly():
    assert [simulate(seed) for seed in range(10)] == [simulate(seed) for seed in range(10)]


def overlook_holds(monkeypatch):
    purses = limits.purses
    monkeypatch.setattr(limits, "purses", lambda *terms: [replace(each, free=each.room) for each in purses(*terms)])


def book_nothing_for_a_hang_up(monkeypatch):
    monkeypatch.setattr(budget, "_estimate", lambda *figures: None)


def keep_the_hold_after_an_error(monkeypatch):
    def settle(books, settlement, held, now, real=accounting.settle):
        return real(books, settlement, 0 if settlement.receipt.status == "error" else held, now)

    monkeypatch.setattr(accounting, "settle", settle)


def lose_a_dead_process_s_receipts(monkeypatch):
    def write_out(connection, entries, real=books.write_out):
        real(connection, entries)
        connection.execute("delete from receipts where instr(body, 'process_died')")

    for module in (books, journal):
        monkeypatch.setattr(module, "write_out", write_out)


def retry_any_side_effect(monkeypatch):
    monkeypatch.setattr(Execution, "_safe_to_repeat", True)


@pytest.mark.parametrize(
    ("plant", "promise"),
    [
        (overlook_holds, "caps"),
        (book_nothing_for_a_hang_up, "caps"),
        (keep_the_hold_after_an_error, "balance"),
        (lose_a_dead_process_s_receipts, "one receipt"),
        (retry_any_side_effect, "side effects"),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, promise):
    plant(monkeypatch)
    with pytest.raises(AssertionError, match=f"^{promise}:"):
        for seed in range(3 * SEEDS):
            simulate(seed)
