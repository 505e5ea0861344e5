import sqlite3
import time
from contextlib import closing

from rienda.store import database
from rienda.store.retention import DAY_S, prune
from tests.support import rienda


def test_retention_deletes_old_records_but_a_named_runs_budget_stays(serve):
    gateway = serve(task_budget={"max_steps": 1})
    gateway.ask(), gateway.ask(run="named")
    gateway.wait_for(prune(gateway.services.database, time.time() + 29 * DAY_S, 30))
    assert len(gateway.receipts()) == 2
    gateway.wait_for(prune(gateway.services.database, time.time() + 31 * DAY_S, 30))
    assert gateway.receipts() == []
    assert [run["run_id"] for run in gateway.cli("runs")] == ["named"]
    assert gateway.ask(run="named").status_code == 402


def test_a_ledger_that_cannot_be_written_refuses_calls_until_it_can(serve, provider, monkeypatch):
    monkeypatch.setattr(database, "BUSY_S", 0.1)
    gateway = serve()
    with closing(sqlite3.connect(gateway.services.database.path)) as other:
        other.execute("begin immediate")
        assert gateway.ask().status_code == 503
        assert not provider.received
    assert gateway.ask().status_code == 200


def test_the_data_folder_is_private_and_a_newer_one_is_left_alone(serve):
    gateway = serve()
    folder = gateway.services.folder
    assert (folder.stat().st_mode & 0o777, (folder / ".gitignore").read_text()) == (0o700, "*\n")
    with closing(sqlite3.connect(folder / "rienda.db")) as other, other:
        other.execute("insert into migrations values ('999_future')")
    assert "newer Rienda" in rienda("runs", cwd=gateway.folder).stderr
