import pytest

from rienda.testing import Reply
from tests.support import STATUS_ERRORS, every_protocol, streamed_or_not

WARNING = "[Rienda: this looks like a loop"


@pytest.fixture(autouse=True)
def stuck_model(provider):
    provider.script = lambda received: Reply("I found nothing.", [("search", {"query": "the report", "page": 1})])


def nothing(name, arguments):
    return "No results."


@every_protocol
@streamed_or_not
def test_a_repeated_call_is_warned_of_then_stopped(serve, provider, protocol, stream):
    gateway = serve()
    agent = gateway.agent(protocol, stream)
    last = agent.work(nothing)
    assert last.text == "[Stopped by Rienda: loop. The task is not finished.]\n\nI found nothing."
    assert last.headers["x-rienda-stop"] == "loop"
    assert [WARNING in received.last_text for received in provider.received[:4]] == [False, False, False, True]
    assert len(agent.steps) - 1 <= 5
    assert gateway.run(last.headers["x-rienda-run"])["stop_reason"] == "loop"

    for before, after in zip(provider.received, provider.received[1:], strict=False):
        sent = [bytes(item) for item in before.request.items]
        assert [bytes(item) for item in after.request.items[: len(sent)]] == sent
    with pytest.raises(STATUS_ERRORS) as refusal:
        agent.step()
    assert refusal.value.status_code == 402
