"""The promises hold on every seed, and the simulator notices when they don't."""

import pytest

from rienda.core import accounting, limits
from rienda.guards import budget
from rienda.store import ledger
from rienda.tools.execution import Execution
from tests.simulation.seeds import simulate, survey

SEEDS = 100


@pytest.mark.parametrize("first", [0, SEEDS, 2 * SEEDS])
def test_the_promises_hold_under_faults(first):
    seen, broken = survey(range(first, first + SEEDS))
    assert broken == {}
    faults = ["crashes", "hang-ups", "clock jumps", "full disks", "pauses", "operator's stops"]
    outcomes = ["process_died", "provider_cut_off", "provider_timeout", "rienda_cost", "earlier_call_unknown"]
    assert [name for name in [*faults, *(f"receipt: {each}" for each in outcomes)] if not seen[name]] == []


@pytest.mark.parametrize("seed", [1822, 7039, 8597])
def test_a_seed_that_once_broke_a_promise(seed):
    """In each, the disk is full just as a caller hangs up or a late result arrives."""
    assert simulate(seed)["full disks"]


def test_a_seed_repeats_exactly():
    assert [simulate(seed) for seed in range(10)] == [simulate(seed) for seed in range(10)]


def overlook_holds(monkeypatch):
    purses = limits.purses
    monkeypatch.setattr(limits, "purses", lambda *terms: [each._replace(free=each.room) for each in purses(*terms)])


def book_nothing_for_a_hang_up(monkeypatch):
    monkeypatch.setattr(budget, "_estimate", lambda *figures: None)


def keep_the_hold_after_an_error(monkeypatch):
    def settle(books, settlement, held, now, real=accounting.settle):
        return real(books, settlement, 0 if settlement.receipt.status == "error" else held, now)

    monkeypatch.setattr(accounting, "settle", settle)


def lose_a_dead_process_s_receipts(monkeypatch):
    def insert(connection, receipt, real=ledger.insert_receipt):
        if receipt.error != "process_died":
            real(connection, receipt)

    monkeypatch.setattr(ledger, "insert_receipt", insert)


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
