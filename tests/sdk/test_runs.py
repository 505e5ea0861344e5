import asyncio
import inspect
import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import rienda
from rienda.core.errors import SetupError
from rienda.sdk import runtime
from tests import support
from tests.support import eventually
from tests.tools.support import statuses, unknowns


@rienda.tool
def note(text):
    return text


@rienda.tool
async def async_note(text):
    await asyncio.sleep(0)
    return text


def python(code):
    return subprocess.Popen([sys.executable, "-c", f"import rienda, time\n{code}"], stdout=subprocess.PIPE, text=True)


def cli(*args):
    done = support.rienda(*args, "--json")
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_importing_rienda_imports_nothing_else_and_every_name_resolves():
    loaded = python("import sys; print([m for m in sys.modules if m.startswith(('rienda.', 'asyncio', 'msgspec'))])")
    assert loaded.communicate()[0] == "[]\n"
    assert {"run", "tool", "NotReady", "http_client", "async_http_client"} <= set(rienda.__all__)
    assert all(callable(getattr(rienda, name)) for name in rienda.__all__)


def test_threads_and_pools_share_the_budget():
    with ThreadPoolExecutor(8) as pool:
        for _ in range(2):  # the second run gets threads that the first one started
            with rienda.run(max_tool_calls=20) as run:
                (thread := threading.Thread(target=note, args=("first",))).start()
                thread.join()
                outcomes = list(pool.map(note, range(60)))
            assert (sum(each.ok for each in outcomes), len(run.receipts)) == (19, 61)
        assert pool.submit(note, "outside").result().ok


def test_tasks_keep_to_their_own_runs():
    async def agent(limit):
        async with rienda.run(max_tool_calls=limit):
            return sum(each.ok for each in await asyncio.gather(*[async_note(n) for n in range(10)]))

    async def main():
        return await asyncio.gather(agent(3), agent(7))

    assert asyncio.run(main()) == [3, 7]


def test_processes_share_a_named_run_exactly():
    code = """
with rienda.run("shared", max_tool_calls=500):
    print(sum(rienda.tool(name="t")(lambda n: n)(n).ok for n in range(300)))"""
    assert sum(int(each.communicate()[0]) for each in [python(code), python(code)]) == 500
    assert len(cli("receipts", "--run", "shared")) == 600


def test_a_nested_run_draws_on_its_parent(clock):
    with rienda.run(max_tool_calls=3, deadline_ms=10_000) as parent:
        with rienda.run(max_tool_calls=1) as first:
            note(1), note(2)
        with rienda.run(max_tool_calls=50, deadline_ms=99_000) as second:
            note(3), note(4), note(5)
    assert statuses(first) == ["ok", "budget_exhausted"]
    assert statuses(second) == ["ok", "ok", "budget_exhausted"]
    assert (second.receipts[0].deadline_remaining_ms, len(parent.receipts)) == (9000, 5)


@pytest.mark.parametrize("beside_settings", [True, False])
def test_a_contract_file(tmp_path, scripted, beside_settings):
    if not beside_settings:
        (tmp_path / "rienda.yaml").unlink()
    contract = {"task_budget": {"max_tool_calls": 1}, "tools": {"pay": {"timeout_ms": 2000, "side_effects": False}}}
    (tmp_path / "contract.json").write_text(json.dumps(contract), "utf-8-sig")
    tool = scripted((5, "late"), timeout_ms=9000, max_attempts=1)
    with rienda.run(config="contract.json"):
        assert [tool().status, tool().status] == ["timeout", "budget_exhausted"]


def test_a_contract_keeps_the_limits_and_approvals_of_the_settings(tmp_path, configure):
    configure(task_budget={"max_tool_calls": 1}, tools={"note": {"approval": True}}, approvals={"timeout_ms": 1})
    (tmp_path / "contract.json").write_text('{"tools": {"note": {"approval": false}}}')
    other = rienda.tool(name="other")(lambda: 1)
    with rienda.run(config="contract.json"):
        assert [note(1).status, other().status, other().status] == ["denied", "ok", "budget_exhausted"]


def test_a_run_never_has_more_rights_than_its_key_or_its_parent():
    def rights(**identity):
        with rienda.run(**identity) as run:
            return run.caller().user, run.caller().department, run.caller().clearance

    plain, delegate = (
        cli("keys", "create", name, "--department", "sales", "--clearance", 2, *flags)[0]["key"]
        for name, *flags in (["plain"], ["bot", "--delegate"])
    )
    assert rights(key=plain) == ("", "sales", 2)
    assert rights(key=delegate, user="ana", clearance=9) == ("ana", "sales", 2)
    assert rights(key=delegate, user="ana") == ("ana", "sales", 0)
    with pytest.raises(ValueError, match="--delegate"):
        rights(key=plain, user="ana")
    with rienda.run(user="ana", department="hr", clearance=1):
        assert rights() == rights(clearance=5) == ("ana", "hr", 1)
        with pytest.raises(rienda.Refusal):
            rights(department="legal")


def test_bad_settings_are_named():
    with pytest.raises(ValueError, match="deadline_ms"):
        rienda.run(deadline_ms=-1)
    with pytest.raises(TypeError, match="Did you mean `timeout_ms`"):
        rienda.tool(timeout=3)
    with pytest.raises(SetupError, match=r"absent\.json"), rienda.run(config="absent.json"):
        pass


def test_a_misuse_is_named():
    with pytest.raises(RuntimeError, match="has not begun"):
        _ = rienda.run().cost
    with pytest.raises(TypeError, match="has a contract already"):
        rienda.tool(timeout_ms=5)(note)
    with pytest.raises(TypeError, match="SSL_CERT_FILE"):
        rienda.http_client(verify="ca.pem")
    never_awaited = rienda.tool(name="pay")(lambda: asyncio.sleep(0))()
    assert never_awaited.status == "error" and "async def" in never_awaited.text


def test_a_computed_time_and_a_numeric_name_are_taken():
    with rienda.run(7, deadline_ms=0.1 * 3 * 100_000) as run:
        assert rienda.tool(name="note", timeout_ms=9000.5)(lambda: 1)().ok
    assert (run.id, run.limits.deadline_ms) == ("7", 30_000)


def test_odd_calls_and_arguments():
    class Shop:
        @rienda.tool
        def buy(self, item: str, *extras, idempotency_key: str, **options):
            return item, extras, options

    cycle = []
    cycle.append(cycle)
    for value in (object(), {1: 2, (3,): 4}, cycle, b"\xff", "\ud800", {2, "a"}, float("nan"), 10**30):
        assert Shop().buy("hat", value, size=value).value == ("hat", (value,), {"size": value})
    assert "idempotency_key" not in inspect.signature(Shop.buy).parameters
    assert note().status == "error"


def test_an_operators_stop_refuses_the_next_call():
    with rienda.run() as run:
        assert note(1).ok
        cli("stop", run.id)
        assert note(2).status == "denied"


def test_like_writes_take_turns_so_a_doubt_stops_the_second():
    started, release, ran = threading.Event(), threading.Event(), []

    @rienda.tool
    def pay():
        ran.append(started.set())
        release.wait()
        raise ConnectionResetError

    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(pay) for _ in range(4)]
        started.wait()
        release.set()
    assert ([call.result().status for call in calls], len(ran)) == (["unknown"] * 4, 1)


@pytest.mark.parametrize("cost", [0, 0.01])
def test_a_cancelled_write_is_unknown_until_its_result_comes(cost):
    async def main():
        started, release = asyncio.Event(), asyncio.Event()

        @rienda.tool(cost=cost)
        async def pay():
            started.set()
            await release.wait()

        async with rienda.run() as run:
            call = asyncio.create_task(pay())
            await started.wait()
            call.cancel()
            await asyncio.wait([call])
            assert call.cancelled() and (await pay()).status == "unknown"
            release.set()
            await asyncio.to_thread(eventually, lambda: statuses(run)[0] == "ok")

    asyncio.run(main())


@pytest.mark.parametrize("turns", range(4))
def test_a_caller_cancelled_just_after_a_success_does_not_pay_again(turns):
    paid = []

    def cancel(call, turns):
        asyncio.get_running_loop().call_soon(cancel, call, turns - 1) if turns else call.cancel()

    async def main():
        @rienda.tool(cost=0.01)
        async def pay():
            paid.append(cancel(call, turns) if not paid else None)
            return "ch_1"

        async with rienda.run():
            await asyncio.wait([call := asyncio.create_task(pay())])
            while call.cancelled() and not (again := await pay()).ok:
                await asyncio.sleep(0.01)
            return again if call.cancelled() else call.result()

    assert (asyncio.run(main()).value, len(paid)) == ("ch_1", 1)


def test_a_tool_that_never_returns_keeps_no_process_alive():
    child = python("print(rienda.tool(name='hang', timeout_ms=50)(lambda: time.sleep(9999))().status)")
    assert (child.communicate(timeout=120)[0], child.returncode) == ("unknown\n", 0)


@pytest.mark.parametrize("cost", [0, 0.01])
def test_a_write_whose_process_is_killed_is_unknown(cost):
    child = python(f"""
with rienda.run("doomed"):
    rienda.tool(name="note", cost={cost})(lambda text: (print(flush=True), time.sleep(9999)))("pay")""")
    child.stdout.readline()
    assert unknowns() == []
    child.send_signal(signal.SIGKILL)
    child.communicate()
    assert [(row["status"], row["error"]) for row in cli("receipts", "--run", "doomed")] == [
        ("unknown", "process_died")
    ]
    assert note("pay").status == "unknown"
    (row,) = cli("unknowns", "list")
    assert support.rienda("unknowns", "resolve", row["id"], "--did-not", env={"RIENDA_RUN": "x"}).returncode == 1
    cli("unknowns", "resolve", row["id"], "--did-not")
    assert note("pay").ok


def test_a_process_killed_after_many_calls_loses_no_receipt_and_no_doubt():
    child = python("""
import os
with rienda.run("doomed", max_tool_calls=5000):
    note = rienda.tool(name="note")(lambda text: text == 300 and os.kill(os.getpid(), 9))
    for number in range(999):
        note(number)""")
    child.communicate()
    assert [note(300).status, note(299).status] == ["unknown", "ok"]
    assert [row["status"] for row in cli("receipts", "--run", "doomed")] == ["ok"] * 300 + ["unknown"]
    assert cli("runs", "doomed")[0]["tool_calls"] == 301


def test_two_busy_processes_never_have_one_effect_in_flight_together():
    code = """
import os, pathlib
def enter(door):
    os.mkdir(f"inside{door}"), time.sleep(0), os.rmdir(f"inside{door}")
with rienda.run():
    enter = rienda.tool(enter)
    pathlib.Path(f"ready{os.getpid()}").touch()
    while len(list(pathlib.Path().glob("ready*"))) < 2:
        time.sleep(0.001)
    print({enter(number % 2).status for number in range(200)})"""
    assert [each.communicate()[0] for each in [python(code), python(code)]] == ["{'ok'}\n"] * 2


def test_a_doubt_the_deadline_and_a_stop_apply_to_the_very_next_call(clock):
    @rienda.tool
    def pay(number):
        if number == 50:
            raise ConnectionResetError

    with rienda.run():
        outcomes = [pay(number).status for number in [*range(100), 50, 101]]
    assert [(place, each) for place, each in enumerate(outcomes) if each != "ok"] == [
        (50, "unknown"),
        (100, "unknown"),
    ]
    with rienda.run(deadline_ms=60_000):
        assert all(note(number).ok for number in range(100))
        clock.advance(55)
        assert note("late").status == "budget_exhausted"
    with rienda.run() as run:
        assert all(note(number).ok for number in range(100))
        runtime.call(lambda services, caller: services.runs.stop_all())
        assert note("next").status == "denied"
    assert statuses(run) == ["ok"] * 100 + ["denied"]


def test_a_forked_child_stays_in_the_run():
    child = python("""
import os
tool = rienda.tool(name="t")(lambda: 1)
with rienda.run(max_tool_calls=2):
    tool()
    if not (pid := os.fork()):
        print(tool().status, flush=True)
        os._exit(0)
    os.waitpid(pid, 0)
    print(tool().status)""")
    assert child.communicate(timeout=120)[0].split() == ["ok", "budget_exhausted"]


def test_limits_may_come_as_text_as_from_the_environment():
    look = rienda.tool(name="look", cost=0.01)(lambda: 1)
    with rienda.run(deadline_ms="60000", max_tool_calls="1", max_estimated_cost="0.04"):
        assert [look().status, look().status] == ["ok", "budget_exhausted"]
