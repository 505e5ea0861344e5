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
