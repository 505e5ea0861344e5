import asyncio
from contextlib import AsyncExitStack
from random import Random

import pytest

from rienda.dashboard import finding
from rienda.policy import load_policy
from rienda.services import Services
from rienda.store import run_search
from rienda.store.rollups import DAY, MINUTE, NAMES_A_DAY, OTHER, Rollups
from rienda.store.run_search import NEWEST
from rienda.telemetry.follower import Follower
from tests.support import write_policy
from tests.telemetry.books import book, settlement

NOW = 1_800_000_000


@pytest.mark.parametrize("seed", range(3))
def test_any_period_sums_to_its_receipts_however_many_processes_follow(tmp_path, seed):
    random, policy = Random(seed), load_policy(write_policy(tmp_path))
    booked = [
        settlement(NOW, random.random() * 3 * DAY, random.random(), department=random.choice("abc")) for _ in range(300)
    ]

    async def check():
        async with AsyncExitStack() as stack:
            processes = [await stack.enter_async_context(Services(policy)) for _ in range(3)]
            await asyncio.gather(*[random.choice(processes).ledger.settle(each) for each in booked])
            await asyncio.gather(*[Follower(each).catch_up(None, random.randint(5, 50)) for each in processes])
            for _ in range(30):
                start, end = sorted(NOW - random.randrange(3 * DAY // MINUTE) * MINUTE for _ in range(2))
                inside = [each.receipt for each in booked if start <= each.receipt.at < end]
                found = await Rollups(processes[0].database).by_name("department", start, end)
                assert {name: figures.cost for name, figures in found.items()} == {
                    each.department: sum(other.cost for other in inside if other.department == each.department)
                    for each in inside
                }

    asyncio.run(check())


def test_names_past_the_limit_are_summed_together_and_old_sums_are_deleted(serve):
    gateway = serve()
    rollups = Rollups(gateway.services.database)
    book(gateway, [{"department": f"d{number}", "cost": 1} for number in range(NAMES_A_DAY + 5)], NOW)
    found = gateway.wait_for(rollups.by_name("department", NOW - DAY))
    assert (len(found), found[OTHER].calls) == (NAMES_A_DAY + 1, 5)

    gateway.wait_for(rollups.prune(NOW + 100 * DAY))
    assert gateway.wait_for(rollups.total(0)).calls == NAMES_A_DAY + 5
    assert gateway.wait_for(rollups.over_time(MINUTE, 0)) == {}
    gateway.wait_for(rollups.prune(NOW + 500 * DAY))
    assert gateway.wait_for(rollups.total(0)).calls == 0


def search(gateway, text, state="all", find=finding.find_runs):
    names, cursor = [], NEWEST
    while cursor:
        runs, cursor = gateway.wait_for(find(gateway.services, text, state, 4, cursor))
        names += [run.id for run in runs]
    return names


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("invoice", ["nightly-invoice-7", "Invoices_2027"]),
        ("INVOICE-7", ["nightly-invoice-7"]),
        ("facturacion", ["Invoices_2027"]),
        ("보고", ["주간 보고서"]),
        ("gpt-4o night", ["nightly-invoice-7"]),
        ("read_inbox", ["주간 보고서"]),
        ("%", []),
        ("invoice inbox", []),
    ],
)
def test_runs_are_found_by_the_words_that_people_type(serve, text, expected):
    gateway = serve()
    rows = [
        {"run_id": "Invoices_2027", "department": "Facturación"},
        {"run_id": "nightly-invoice-7", "model": "gpt-4o"},
    ]
    book(gateway, [*rows, {"run_id": "주간 보고서", "kind": "tool", "tool": "read_inbox"}])
    assert search(gateway, text) == expected


@pytest.mark.parametrize("find", [finding.find_runs, finding.walk])
def test_paging_finds_every_match_once_even_when_a_search_has_to_pause(serve, monkeypatch, find):
    monkeypatch.setattr(finding, "READ_AT_ONCE", 5)
    monkeypatch.setattr(finding, "MAX_READ", 15)
    monkeypatch.setattr(run_search, "MAX_STEPS", 7)
    gateway, random = serve(), Random(1)
    rows = [{"run_id": f"r{n}", "key": random.choice("ab"), "department": random.choice("xyz")} for n in range(80)]
    book(gateway, rows)
    assert search(gateway, "a x", find=find) == [
        row["run_id"] for row in rows[::-1] if row["key"] + row["department"] == "ax"
    ]


@pytest.mark.parametrize("find", [finding.find_runs, finding.walk])
def test_runs_are_found_by_their_state(serve, find):
    gateway = serve()
    for name in ("first", "second", "third"):
        gateway.ask(run=name)
    gateway.wait_for(gateway.services.runs.stop(gateway.wait_for(gateway.services.ledger.run("/second"))))
    assert search(gateway, "", "stopped", find) == ["second"]
    assert search(gateway, "", "running", find) == ["third", "first"]
    assert search(gateway, "first", "running", find) == ["first"]
