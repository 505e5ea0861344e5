import pytest

from tests.clickhouse.server import ClickHouse, Engine
from tests.support import http, missing


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    running = Engine(tmp_path_factory.mktemp("clickhouse"))
    yield running
    running.close()


@pytest.fixture
def clickhouse(engine):
    if not engine.is_here:
        missing("this needs chdb, or a server at $RIENDA_TEST_CLICKHOUSE")
    with ClickHouse(engine, http) as server:
        yield server


@pytest.fixture
def shipping_by_hand(monkeypatch):
    monkeypatch.setattr("rienda.store.clickhouse.receipts.SHIP_EVERY_S", 3600)
