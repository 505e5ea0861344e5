"""The journal, as processes die, fork, fill the disk and lose their database."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

import rienda
from rienda.sdk import runtime
from rienda.store import database
from tests import support
from tests.tools.support import configure, unknowns

__all__ = ["configure"]

PRELUDE = "import os, sys, time, rienda\nnote = rienda.tool(name='note')(lambda: 1)\n"
DIES_AFTER_A_CALL = PRELUDE + "with rienda.run('cut'): note(), os._exit(0)"


def python(code):
    return subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True, timeout=60)


def receipts():
    done = support.rienda("receipts", "--json")
    assert done.returncode == 0, done.stderr
    return done.stdout.count('"note"')


def test_a_side_effect_stays_taken_between_its_failed_attempt_and_its_doubt():
    python(f"""{PRELUDE}
@rienda.tool(side_effects=True, max_attempts=1, status_check=lambda: os._exit(0))
def pay():
    raise TimeoutError
with rienda.run(): pay()
""")
    paid = []
    with rienda.run():
        assert rienda.tool(name="pay", side_effects=True)(lambda: paid.append(1))().status == "unknown"
    assert (paid, len(unknowns())) == ([], 1)


@contextmanager
def orphan_of(code):
    """`code` forks a child, which prints its id."""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        child = int(parent.stdout.readline())
        try:
            yield parent
        finally:
            os.kill(child, signal.SIGKILL)


def test_a_forked_child_keeps_no_lock_of_a_parent_that_died_in_mid_step():
    with orphan_of(f"""{PRELUDE}
with rienda.run('parent'):
    note()
    if not os.fork():
        print(os.getpid(), flush=True), time.sleep(60)
    rienda.core.accounting.hold = lambda *terms: os._exit(0)
    note()
""") as parent:
        parent.wait()
        assert receipts() == 1


def test_a_forked_child_goes_on_booking_after_its_parent_has_left():
    with orphan_of(f"""{PRELUDE}
with rienda.run('parent'): note()
ready, told = os.pipe()
if os.fork():
    os.read(ready, 1), sys.exit()
with rienda.run('child') as run:
    note(), print(os.getpid(), flush=True), os.write(told, b'.'), input()
    note(), run.receipts, print(flush=True), time.sleep(60)
""") as parent:
        parent.wait()
        parent.stdin.write(b"\n"), parent.stdin.flush(), parent.stdout.readline()
        assert receipts() == 3


def test_an_amount_too_large_for_sqlite_spoils_no_other_call(serve):
    gateway = serve(mode="observe")
    with rienda.run(), pytest.raises(OverflowError):
        list(map(rienda.tool(name="buy", cost=1e9)(lambda item: 1), range(10)))
    assert gateway.ask(run="next").status_code == 200
    assert len(gateway.receipts("next")) == 1


def test_a_new_database_takes_nothing_from_the_old_one_s_journal(tmp_path):
    python(DIES_AFTER_A_CALL)
    for name in ("rienda.db", "rienda.db-wal", "rienda.db-shm"):
        (tmp_path / ".rienda" / name).unlink()
    assert receipts() == 0


def test_a_restored_database_is_as_it_was(tmp_path):
    python(code := PRELUDE + "with rienda.run(): note()")
    shutil.copy(tmp_path / ".rienda/rienda.db", "backup")
    python(code)
    shutil.copy("backup", tmp_path / ".rienda/rienda.db")
    assert receipts() == 1


def test_what_is_written_can_be_read_while_nothing_can_be_written(serve, monkeypatch, caplog):
    monkeypatch.setattr(database, "BUSY_S", 0.05)
    gateway = serve()
    gateway.ask(run="first"), gateway.receipts(), gateway.ask(run="second")
    with closing(sqlite3.connect(gateway.services.database.path)) as other:
        other.execute("begin immediate")
        assert serve().run("first")["model_calls"] == 1
    assert "The latest calls may be missing" in caplog.text


def test_a_tool_that_outlives_its_engine_gives_its_result():
    with rienda.run():
        assert rienda.tool(name="note")(lambda: runtime.close() or 7)().value == 7
