"""Callers choose models' names, so looking prices up must have its bounds."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from rienda.providers import prices
from tests.support import eventually


@pytest.fixture
def lookups(monkeypatch):
    """The processes that have read the price list."""
    started = []

    class Noted(subprocess.Popen):
        def __init__(self, command, **options):
            super().__init__(command, **options)
            if "rienda.providers.price_list" in command:
                started.append(self)

    monkeypatch.setattr(subprocess, "Popen", Noted)
    return started


def test_many_unknown_names_share_one_process_and_a_miss_is_remembered(serve, lookups):
    gateway, names = serve(pii={"enabled": False}), [f"nobody-knows\n{number}" for number in range(40)]
    with ThreadPoolExecutor(8) as pool:
        assert {answer.status_code for answer in pool.map(lambda name: gateway.ask(model=name), names)} == {402}
    (process,) = lookups
    process.kill(), process.wait()
    assert gateway.ask(model=names[0]).status_code == 402 and len(lookups) == 1
    assert gateway.ask(model="gpt-4o").status_code == 200 and len(lookups) == 2


def test_kept_prices_are_few_and_never_another_models(serve, lookups, monkeypatch, tmp_path):
    monkeypatch.setattr(prices, "MAX_KEPT", 1)
    monkeypatch.setattr(prices, "IDLE_S", 0.5)
    gateway = serve(pii={"enabled": False})
    dear, cheap = (gateway.ask(model=name).headers["x-rienda-cost"] for name in ("gpt-4o", "gpt-4o-mini"))
    assert float(dear) > 10 * float(cheap)
    assert len(list((tmp_path / ".rienda" / "prices").iterdir())) == 1
    eventually(lambda: all(process.returncode is not None for process in lookups))
    lookups.clear()
    assert serve(pii={"enabled": False}).ask(model="gpt-4o-mini").headers["x-rienda-cost"] == cheap
    assert not lookups
