import asyncio
import json
from email.utils import formatdate
from itertools import pairwise

import httpx2
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rienda
from rienda.core.cashier import Cashier
from rienda.sdk import runtime
from tests.support import eventually
from tests.tools.support import resolve, statuses, unknowns


def http_error(status, **headers):
    request = httpx2.Request("POST", "http://127.0.0.1/pay")
    response = httpx2.Response(status, headers={k.replace("_", "-"): v for k, v in headers.items()}, request=request)
    return httpx2.HTTPStatusError(f"HTTP {status}", request=request, response=response)


def pydantic_error():
    with pytest.raises(pydantic.ValidationError) as caught:
        pydantic.TypeAdapter(int).validate_python("x")
    return caught.value


def test_an_attempt_leaves_a_receipt_with_no_content(scripted):
    with rienda.run(deadline_ms=60_000) as run:
        outcome = scripted((2, {"code": 1234}))(to="ana@example.com")
    assert (outcome.status, outcome.value, outcome.text) == ("ok", {"code": 1234}, '{"code":1234}')
    (receipt,) = run.receipts
    assert (receipt.kind, receipt.tool, receipt.attempt, receipt.run_id) == ("tool", "pay", 1, run.id)
    assert (receipt.duration_ms, receipt.deadline_remaining_ms) == (2000, 54_000)
    assert receipt.tool_call_id == outcome.tool_call_id and receipt.input_hash
    assert "example.com" not in json.dumps(receipt)


@pytest.mark.parametrize("error", [ValueError("bad"), TypeError("bad"), pydantic_error(), http_error(422), KeyError()])
def test_a_validation_error_is_not_retried(scripted, error):
    tool = scripted(error, side_effects=False, max_attempts=5)
    outcome = tool()
    assert (outcome.status, outcome.error, len(tool.began)) == ("error", error, 1)
    assert type(error).__name__ in outcome.text


def test_passing_failures_are_retried_after_1_2_4_seconds_under_one_id(scripted):
    failures = [TimeoutError(), ConnectionResetError(), http_error(429), http_error(503), http_error(408)]
    tool = scripted(*failures, rienda.NotReady(), "done", side_effects=False, max_attempts=7)
    with rienda.run(max_tool_calls=1) as run:
        assert tool().value == "done"
    for power, (earlier, later) in enumerate(pairwise(tool.began)):
        assert 2**power <= later - earlier + 1e-6 <= 1.25 * 2**power
    assert [receipt.attempt for receipt in run.receipts] == [1, 2, 3, 4, 5, 6, 7]
    assert len({receipt.tool_call_id for receipt in run.receipts}) == 1


def test_defaults(scripted):
    reads, writes = scripted((61, "late"), side_effects=False), scripted(rienda.NotReady())
    with rienda.run() as run:
        assert reads().status == "timeout" and writes().status == "error"
    assert (len(reads.began), len(writes.began)) == (3, 1)
    assert run.receipts[0].duration_ms == 60_000


def test_retry_after_is_honoured_as_seconds_or_a_date(scripted, clock):
    date = formatdate(clock.now() + 40, usegmt=True)
    tool = scripted(http_error(429, retry_after="9"), http_error(503, retry_after=date), "ok", side_effects=False)
    assert tool().ok
    assert tool.began == pytest.approx([0, 9, 40])


def test_it_never_sleeps_past_the_deadline(scripted, clock):
    tool = scripted(http_error(429, retry_after="30"), side_effects=False)
    with rienda.run(deadline_ms=20_000):
        outcome = tool()
    assert (outcome.status, clock.elapsed) == ("budget_exhausted", 0)
    assert "no time left" in outcome.text


def test_an_attempt_gets_what_is_left_after_the_exit_reserve(scripted, clock):
    tool = scripted((50, "late"), side_effects=False, timeout_ms=30_000)
    with rienda.run(deadline_ms=10_000) as run:
        assert tool().status == "timeout"
        assert clock.elapsed == 9
        refused = tool()
    assert (refused.status, len(tool.began)) == ("budget_exhausted", 1)
    assert "of its 10 s" in refused.text
    assert (statuses(run), run.stop_reason) == (["timeout", "budget_exhausted"], "deadline")


@pytest.mark.parametrize("limit", [{"max_tool_calls": 2}, {"max_estimated_cost": 0.025}])
def test_with_no_calls_or_money_left_the_tool_is_not_run(scripted, limit):
    tool = scripted("ok", cost=0.01)
    with rienda.run(**limit) as run:
        assert [tool().status for _ in range(3)] == ["ok", "ok", "budget_exhausted"]
    assert (len(tool.began), run.cost, unknowns()) == (2, 0.02, [])


@pytest.mark.parametrize("cost", [0, 0.01])
@pytest.mark.parametrize("failure", [(99, "paid"), http_error(502), ConnectionResetError()])
def test_a_payment_that_may_have_gone_through_is_made_once(scripted, failure, cost):
    pay = scripted(failure, "paid", max_attempts=3, timeout_ms=5000, cost=cost)
    with rienda.run() as run:
        assert pay(10, "ana").status == "unknown"
        again = pay(to="ana", amount=10.0)
    runtime.close()
    assert again.status == pay(10).status == "unknown"
    assert "Do not repeat" in again.text and "rienda" not in again.text.lower()
    assert (len(pay.began), statuses(run)) == (1, ["unknown", "unknown"])
    assert [json.loads(each.arguments) for each in unknowns()] == [{"amount": 10, "to": "ana"}]
    assert pay(11).ok
    with rienda.run(user="another"):
        assert pay(10).ok


@pytest.mark.parametrize("failure", [ConnectionRefusedError(), http_error(429), rienda.NotReady()])
def test_a_write_that_surely_did_nothing_is_retried(scripted, failure):
    assert scripted(failure, "paid", max_attempts=2)().value == "paid"
    assert unknowns() == []


def test_an_unknown_blocks_for_24_hours(scripted, clock):
    pay = scripted(http_error(502), "paid")
    pay()
    clock.advance(86_399)
    assert pay().status == "unknown"
    clock.advance(2)
    assert unknowns() == [] and pay().ok


@pytest.mark.parametrize(("happened", "attempts", "status"), [(True, 1, "ok"), (False, 2, "error")])
def test_a_person_resolves_an_unknown(scripted, happened, attempts, status):
    pay = scripted(http_error(502), "paid")
    with rienda.run() as run:
        pay()
    resolve(*unknowns(), happened)
    assert (pay().status, len(pay.began), statuses(run), unknowns()) == ("ok", attempts, [status], [])


def test_a_late_result_updates_the_receipt_and_answers_the_repeat(scripted, clock):
    pay = scripted((30, "ch_1"), "ch_2", timeout_ms=5000)
    with rienda.run() as run:
        assert pay().status == "unknown"
        clock.advance(25)
        eventually(lambda: statuses(run) == ["ok"])
        assert run.receipts[0].details == {"late": "ok", "late_ms": 30_000}
        assert (pay().value, len(pay.began), unknowns()) == ("ch_1", 1, [])
        clock.advance(901)
        assert pay().value == "ch_2"


def test_a_late_rejection_frees_the_call(scripted, clock):
    pay = scripted((30, http_error(402)), "paid", timeout_ms=5000)
    with rienda.run() as run:
        pay()
        clock.advance(25)
        eventually(lambda: statuses(run) == ["error"])
        assert pay().value == "paid"


def test_the_idempotency_key_is_the_same_until_the_call_is_settled(clock):
    keys = []

    @rienda.tool(max_attempts=2)
    def pay(amount, idempotency_key, note=""):
        keys.append(idempotency_key)
        if len(keys) < 4:
            raise http_error(502)

    assert pay(5, "rent").status == "unknown"
    runtime.close()
    assert pay(5, note="rent").ok and unknowns() == []
    assert pay(5, "rent").ok
    assert len(set(keys[:4])) == 1 and keys[4] not in keys[:4]


@pytest.mark.parametrize(
    ("found", "status", "value", "attempts"),
    [("ch_1", "ok", "ch_1", 1), (None, "ok", "paid", 2), (False, "ok", "paid", 2), (OSError(), "unknown", None, 1)],
)
def test_the_status_check_is_asked_before_a_retry(scripted, found, status, value, attempts):
    asked = []

    def check(amount):
        asked.append(amount)
        if isinstance(found, Exception):
            raise found
        return found

    pay = scripted(http_error(502), "paid", max_attempts=3, status_check=check)
    outcome = pay(7)
    assert (outcome.status, outcome.value, len(pay.began), asked) == (status, value, attempts, [7])
    assert len(unknowns()) == (status == "unknown")


def test_the_status_check_is_asked_when_the_model_asks_again(scripted):
    answers = iter([None, "ch_1"])

    async def check():
        return next(answers)

    pay = scripted(http_error(502), status_check=check)
    assert [pay().status, pay().value, len(pay.began), unknowns()] == ["unknown", "ch_1", 1, []]


def test_the_policy_overrides_the_decorator(configure, scripted):
    configure(tools={"pay": {"max_attempts": 2, "side_effects": False}})
    tool = scripted((9, "late"), max_attempts=5, side_effects=True, timeout_ms=1000)
    assert (tool().status, len(tool.began)) == ("timeout", 2)


def test_whatever_happens_a_write_is_never_repeated_after_a_doubt_nor_past_the_deadline(scripted, clock):
    harmless, doubtful = [rienda.NotReady(), http_error(429), ValueError()], [http_error(500), TimeoutError()]
    amounts = iter(range(10**6))

    @settings(max_examples=25)
    @given(st.lists(st.sampled_from([*harmless, *doubtful, "ok"]), min_size=6, max_size=6), st.integers(1, 20))
    def check(steps, seconds):
        pay, amount, began = scripted(*steps, max_attempts=3), next(amounts), clock.elapsed
        with rienda.run(deadline_ms=seconds * 1000) as run:
            pay(amount), pay(amount)
        assert not any(step in doubtful for step in steps[: len(pay.began) - 1])
        assert sum(receipt.details.get("ran", True) for receipt in run.receipts) == len(pay.began)
        assert clock.elapsed - began <= seconds

    check()


def test_a_fault_before_a_call_begins_does_not_block_its_repeat(monkeypatch):
    pay = rienda.tool(name="pay", timeout_ms=5000)(lambda: "paid")
    with rienda.run():
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr("rienda.store.tab.Tab.hold", lambda *given: 1 / 0)
            pay()
        assert pay().value == "paid"


def test_a_success_that_is_neither_heard_nor_written_down_stays_in_doubt(monkeypatch):
    paid = []

    async def full_disk(*given, **options):
        raise rienda.Refusal(503, "rienda_store", "The disk is full.")

    async def cancelled(*given):
        raise asyncio.CancelledError

    @rienda.tool
    async def pay():
        paid.append(1)

    with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
        patch.setattr("rienda.store.tab.Tab.succeed", lambda *given: None)
        patch.setattr("rienda.store.unknowns.Unknowns._write", full_disk)
        patch.setattr("rienda.core.cashier.Cashier.settle", cancelled)
        asyncio.run(pay())
    runtime.close()
    assert (asyncio.run(pay()).status, paid) == ("unknown", [1])


def test_one_call_that_needs_the_ledger_does_not_slow_those_after_it(monkeypatch):
    pay, holds, hold = rienda.tool(name="pay")(lambda: "paid"), [], Cashier.hold
    with rienda.run():
        with monkeypatch.context() as patch:
            patch.setattr("rienda.store.tab.Tab.succeed", lambda *given: None)
            pay()
        monkeypatch.setattr(Cashier, "hold", lambda *given: holds.append(1) or hold(*given))
        assert all(pay().ok for _ in range(100))
    assert len(holds) < 50
