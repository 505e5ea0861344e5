from itertools import count

import pytest

from rienda.testing import Reply
from tests.support import STATUS_ERRORS, every_protocol, streamed_or_not


@pytest.fixture(autouse=True)
def busy_model(provider):
    pages = count()
    provider.script = lambda received: Reply(
        "I read some pages.", [("search", {"page": next(pages)})], output_tokens=200
    )


@every_protocol
@streamed_or_not
@pytest.mark.parametrize(
    ("budget", "reason"),
    [({"max_steps": 3}, "steps"), ({"max_tool_calls": 3}, "tool_calls"), ({"max_estimated_cost": 0.1}, "cost")],
)
def test_a_stopped_agent_gets_one_closing_answer_then_a_402(serve, provider, protocol, stream, budget, reason):
    gateway = serve(task_budget=budget)
    agent = gateway.agent(protocol, stream)
    last = agent.work()
    assert last.text == f"[Stopped by Rienda: {reason}. The task is not finished.]\n\nI read some pages."
    assert last.headers["x-rienda-stop"] == reason
    assert not provider.received[-1].allows_tools
    (run_id,) = {step.headers["x-rienda-run"] for step in agent.steps}
    run = gateway.run(run_id)
    assert (run["status"], run["stop_reason"]) == ("stopped", reason)
    assert run["cost"] == pytest.approx(provider.bill)
    assert run["tool_calls"] == len(agent.steps) - 1
    assert provider.bill <= 0.1 if reason == "cost" else run["tool_calls"] == 3

    sent = len(provider.received)
    with pytest.raises(STATUS_ERRORS) as refusal:
        agent.step()
    assert refusal.value.status_code == 402
    assert len(provider.received) == sent


@every_protocol
@streamed_or_not
def test_tool_calls_past_the_limit_never_reach_the_agent(serve, provider, protocol, stream):
    provider.script = lambda received: Reply(tools=[("search", {"n": n}) for n in range(5)])
    agent = serve(task_budget={"max_tool_calls": 7}).agent(protocol, stream)
    agent.work()
    assert [[arguments["n"] for _, _, arguments in step.calls] for step in agent.steps] == [[0, 1, 2, 3, 4], [0, 1], []]


@pytest.mark.parametrize(
    "fields",
    [
        {"tool_choice": "required"},
        {"tool_choice": {"type": "function", "function": {"name": "search"}}},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": {}}}},
    ],
)
def test_where_text_cannot_answer_the_stop_is_a_402(serve, fields):
    with pytest.raises(STATUS_ERRORS, match=r"402.*max_steps"):
        serve(task_budget={"max_steps": 2}).agent().work(**fields)


def test_past_the_daily_budget_the_stop_is_a_402(serve):
    with pytest.raises(STATUS_ERRORS, match="daily budget"):
        serve(key_budget={"daily_cost": 0.02}).agent().work()


def test_the_marker_stands_alone_if_the_model_cannot_give_its_account(serve, provider):
    busy = provider.script
    provider.script = lambda received: busy(received) if received.allows_tools else Reply(status=500)
    last = serve(task_budget={"max_steps": 2}).agent().work()
    assert last.text == "[Stopped by Rienda: steps. The task is not finished.]"


def test_each_attempt_and_tool_call_has_a_receipt_with_no_content(serve):
    gateway = serve(task_budget={"max_steps": 2})
    agent = gateway.agent(task="The secret plan is zanahoria.", run="r")
    agent.work(lambda name, arguments: f"zanahoria {arguments}")
    receipts = gateway.cli("receipts", "--run", "r")
    assert [receipt["kind"] for receipt in receipts] == ["model", "tool", "model", "tool", "model"]
    assert [receipt["tool_call_id"] for receipt in receipts[1::2]] == [step.calls[0][0] for step in agent.steps[:2]]
    assert len({receipt["input_hash"] for receipt in receipts}) == 5
    assert b"zanahoria" not in gateway.stored_bytes()
