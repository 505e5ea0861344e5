"""What one process has done with a tool, as another finds it."""

import asyncio
import subprocess
import sys

import pytest

import rienda
from rienda.core.call import Caller
from rienda.policy import load_policy
from rienda.sdk import runtime
from rienda.services import Services
from rienda.tools.call import ToolCall
from rienda.tools.contract import Contract
from rienda.tools.desk import Desk
from rienda.tools.execution import Execution
from rienda.tools.tasks import TaskHost
from tests import support
from tests.scale.redis_server import DURABLE, RedisServer
from tests.tools.support import statuses


@pytest.fixture(params=["embedded", "redis"])
def policy(request, configure, tmp_path):
    if request.param == "embedded":
        yield load_policy(configure())
    else:
        with RedisServer(tmp_path / "redis", *DURABLE) as server:
            yield load_policy(configure(stores={"state": server.url}))


@pytest.mark.parametrize("cancelled_at", ["receipt", "effect"])
def test_a_success_is_either_heard_or_kept_from_every_other_process(policy, cancelled_at):
    paid, repeats = [], []

    def pay(services):
        contract, ref = Contract(0.05 if paid else 60, 1, True, False, 0), services.run_ref(Caller())
        return Execution(services.shared(Desk), ToolCall("pay", b"{}", ref, contract, paid.append), TaskHost())

    async def main():
        async with Services(policy) as mine, Services(policy) as other:
            desk, between_writes, ended = mine.shared(Desk), asyncio.Lock(), asyncio.Event()
            desk.tab = None  # as when another process is writing
            settle = mine.cashier.settle

            def with_rival(write):
                async def then_cancel_and_repeat(*given, **options):
                    async with between_writes:
                        written = await write(*given, **options)
                        if len(paid) == 1 and (call.cancel() or call.cancelled()):
                            repeats.append(await pay(other).outcome())
                        if paid and write != settle:
                            ended.set()
                        return written

                return then_cancel_and_repeat

            desk.unknowns._write = with_rival(desk.unknowns._write)
            if cancelled_at == "receipt":
                mine.cashier.settle = with_rival(settle)
            await asyncio.wait([call := asyncio.create_task(pay(mine).outcome())])
            await ended.wait()
            return call.cancelled()

    was_cancelled = asyncio.run(main())
    assert len(paid) == 1
    assert [each.status for each in repeats] == (["unknown", "ok"] if was_cancelled else [])
    assert was_cancelled == (cancelled_at == "receipt")


def test_a_gateway_finds_the_money_that_a_tool_has_just_spent(serve):
    gateway = serve(pii={"enabled": False})
    with rienda.run(max_estimated_cost=1) as run:
        assert gateway.ask(run=run.id).status_code == 200
        assert rienda.tool(name="buy", cost=0.9 - run.cost)(lambda: 1)().ok
        assert gateway.ask(run=run.id).headers["x-rienda-stop"] == "cost"


def test_calls_outlive_a_transaction_that_moves_them_and_then_fails():
    async def fail(services, caller):
        with pytest.raises(ZeroDivisionError):
            await services.database.write(lambda connection: 1 / 0)

    with rienda.run(max_tool_calls=2) as run:
        for number in range(3):
            rienda.tool(name="note")(str.upper)(f"a{number}")
            runtime.call(fail)
    assert statuses(run) == ["ok", "ok", "budget_exhausted"]


@pytest.mark.parametrize("is_torn", [False, True])
def test_a_journal_that_a_power_cut_has_torn_is_dropped(tmp_path, is_torn):
    code = "import os, rienda\nwith rienda.run('cut'): rienda.tool(name='note')(lambda: 1)(), os._exit(0)"
    subprocess.run([sys.executable, "-c", code], check=True)
    if is_torn:
        journal = tmp_path / ".rienda/rienda.db-tab"
        journal.write_bytes(journal.read_bytes().replace(b"note", b"nope"))
    done = support.rienda("receipts", "--json")
    assert (done.returncode, done.stdout.count('"note"'), done.stdout.count('"nope"')) == (0, not is_torn, 0)
