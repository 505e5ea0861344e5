"""What a caller sees of two gateways."""

from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest

from rienda.dashboard import sign_in_link
from rienda.testing import Reply
from tests.support import eventually


def take_turns(agent, gateways, tool, limit=30):
    for turn in range(limit):
        agent.client = gateways[turn % len(gateways)].openai()
        if not (step := agent.step()).calls:
            return step
        agent.give(tool())


def test_a_loop_is_stopped_though_its_turns_go_to_different_processes(replica, provider):
    provider.script = lambda received: Reply("I gave up.", [("search", {"q": "report"})])
    one, other = replica(), replica()
    agent = one.agent()
    assert take_turns(agent, [one, one, other], lambda: "Nothing found.").headers["x-rienda-stop"] == "loop"
    (run_id,) = {step.headers["x-rienda-run"] for step in agent.steps}
    assert other.run(run_id)["cost"] == pytest.approx(provider.bill)
    with pytest.raises(openai.APIStatusError, match="loop"):
        agent.step()
    other.wait_for(other.services.runs.resume(*other.wait_for(other.services.runs.named(run_id))))
    agent.client = one.openai()
    assert agent.step().calls


def test_a_chain_of_responses_keeps_its_masked_values(replica, provider):
    one, other = replica(pii={}), replica(pii={})
    first = one.openai().responses.create(model="m", input="Write to ana.perez@example.com")
    placeholder = provider.received[0].last_text.removeprefix("Write to ")
    assert "ana.perez" not in placeholder
    provider.script = lambda received: Reply(f"Sent to {placeholder}")
    second = other.openai().responses.create(model="m", input="To whom?", previous_response_id=first.id)
    assert second.output_text == "Sent to ana.perez@example.com"


def test_an_answer_that_one_has_cached_is_served_by_the_other(replica, provider):
    models = {"m": provider.settings()["models"]["m"] | {"cache": "exact"}}
    one, other = replica(models=models), replica(models=models)
    provider.script = lambda received: Reply(delay=0.2)
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda gateway: gateway.ask("Where is my order?"), [one, other, other]))
    assert sorted(answer.headers["x-rienda-cache"] for answer in answers) == ["hit", "hit", "miss"]
    assert len(provider.received) == 1


def test_a_sign_in_link_works_once_and_its_session_everywhere(replica):
    one, other = replica(auth="keys"), replica(auth="keys")
    link = one.wait_for(sign_in_link(one.services, other.url))
    with httpx2.Client(verify=False, trust_env=False) as browser, httpx2.Client(verify=False, trust_env=False) as thief:
        browser.get(link), thief.get(link)
        statuses = [each.get(f"{one.url}/dashboard/runs").status_code for each in (browser, thief)]
    assert statuses == [200, 401]


def test_an_operators_stop_ends_a_call_in_flight_elsewhere(replica, provider):
    provider.script = lambda received: Reply(delay=60)
    one, other = replica(), replica()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(one.ask, run="r")
        eventually(lambda: provider.received)
        other.cli("stop", "r")
        assert call.result().headers["x-rienda-stop"] == "operator"


@pytest.mark.parametrize("run", [None, "named"])
def test_every_tool_call_has_its_receipt_though_its_result_comes_to_another_process(replica, provider, run):
    provider.script = lambda received: Reply(tools=[("search", {"page": len(provider.received)})])
    gateways = [replica(), replica()]
    agent = gateways[0].agent()
    for turn in range(8):
        agent.client = gateways[turn % 2].openai(run)
        agent.work(limit=1)
    written = {each["tool_call_id"] for gateway in gateways for each in gateway.receipts() if each["kind"] == "tool"}
    assert written == {step.calls[0][0] for step in agent.steps[:-1]}
