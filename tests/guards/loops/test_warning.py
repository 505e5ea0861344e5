from functools import partial
from itertools import pairwise
from operator import itemgetter

import pytest

from rienda.testing import Reply
from tests.support import STATUS_ERRORS, every_protocol, streamed_or_not

WARNING = "[Rienda: this looks like a loop"


@pytest.fixture(autouse=True)
def stuck_model(provider):
    provider.script = lambda received: Reply("I found nothing.", [("search", {"query": "the report", "page": 1})])


def nothing(name, arguments):
    return "No results."


def assert_each_extends_the_last(provider):
    for before, after in pairwise(provider.received):
        sent = [bytes(item) for item in before.request.items]
        assert [bytes(item) for item in after.request.items[: len(sent)]] == sent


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

    assert_each_extends_the_last(provider)
    with pytest.raises(STATUS_ERRORS) as refusal:
        agent.step()
    assert refusal.value.status_code == 402


def test_receipts_mark_the_warning_and_the_repeats(serve):
    gateway = serve()
    agent = gateway.agent(run="r")
    agent.work(nothing)
    details = [
        each["details"] for each in sorted(gateway.receipts("r"), key=itemgetter("at")) if each["kind"] == "model"
    ]
    assert [each.get("loop") for each in details] == [None, None, None, "warned", None]
    repeated = [call_id for each in details for call_id in each.get("repeated_calls", ())]
    assert repeated == [step.calls[0][0] for step in agent.steps[1:4]]


def test_the_stop_names_the_tool_and_the_shape_of_its_arguments(serve, provider):
    provider.script = lambda received: Reply(tools=[("search", {"query": "Ana Ruiz", "ana@example.com": 1})])
    gateway = serve()
    gateway.agent(run="r").work(nothing)
    (run,) = gateway.wait_for(gateway.services.runs.named("r"))
    assert (run.stop.tool, run.stop.pattern) == ("search", "{*: number, query: text}")
    assert "Ana" not in run.stop.detail


@every_protocol
def test_an_agent_that_heeds_the_warning_goes_on_and_the_warning_stays_in_place(serve, provider, protocol):
    def script(received):
        warned = WARNING.encode() in received.raw
        return Reply(tools=[("search", {"page": len(provider.received) if warned else 1})])

    provider.script = script
    agent = serve().agent(protocol)
    assert agent.work(lambda name, arguments: f"Page {arguments['page']}.", limit=12).calls
    assert [received.raw.count(WARNING.encode()) for received in provider.received] == [0] * 3 + [1] * 9
    assert_each_extends_the_last(provider)
    assert WARNING not in str(agent.history)


@every_protocol
@pytest.mark.parametrize("summary", [False, True], ids=["trimmed", "summarised"])
def test_repeats_and_spend_carry_over_when_the_client_keeps_only_its_last_step(serve, provider, protocol, summary):
    gateway = serve()
    agent = gateway.agent(protocol)
    while (last := agent.step()).calls:
        agent.give("No results.")
        opening = {"role": "user", "content": f"So far: {len(agent.steps)} searches."} if summary else agent.history[0]
        agent.history[:] = [opening, *agent.history[-2:]]
        assert len(agent.steps) <= 5
    assert last.headers["x-rienda-stop"] == "loop"
    assert WARNING in provider.received[3].last_text
    (run_id,) = {step.headers["x-rienda-run"] for step in agent.steps}
    assert gateway.run(run_id)["cost"] == pytest.approx(provider.bill)


def test_the_warning_moves_with_its_message(serve, provider):
    agent = serve().agent()
    agent.work(nothing, limit=3)
    agent.step()
    agent.give("Found it.")
    del agent.history[1:5]
    agent.step()
    assert [WARNING in str(message.results) for message in provider.received[-1].messages] == [0, 0, 1, 0, 0]


def test_repeats_carry_over_between_gateways(serve, provider):
    """Each is new to the conversation, as after a restart or with several workers."""
    agent = serve().agent()
    while (last := agent.step()).calls:
        agent.give("No results.")
        agent.history[1:] = agent.history[-2:]
        agent.client = serve().openai()
        assert len(agent.steps) <= 5
    assert last.headers["x-rienda-stop"] == "loop"


@pytest.mark.parametrize("stuck", [True, False])
def test_repeats_carry_along_previous_response_id(serve, provider, stuck):
    provider.script = lambda received: Reply(tools=[("search", {"id": 1 if stuck else len(provider.received)})])
    create = partial(
        serve().openai().responses.create, model="m", tools=[{"type": "function", "name": "search", "parameters": {}}]
    )
    answer = create(input="Find it.")
    while answer.output[0].type == "function_call" and len(provider.received) < 12:
        result = {"type": "function_call_output", "call_id": answer.output[0].call_id, "output": "ok"}
        answer = create(input=[result], previous_response_id=answer.id)
    assert answer.output_text.startswith("[Stopped by Rienda: loop") == stuck
    assert [WARNING in received.last_text for received in provider.received[:4]] == [False, False, False, stuck]


def made_up(steps):
    messages = [{"role": "user", "content": "Find it."}]
    for number in range(steps):
        call = {"id": f"c{number}", "type": "function", "function": {"name": "search", "arguments": "{}"}}
        messages += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": f"c{number}"}]
    return {"model": "m", "messages": messages, "tools": [{"type": "function", "function": {"name": "search"}}]}


@pytest.mark.parametrize("run", [None, "named"])
def test_a_client_that_makes_up_its_own_ids_is_warned_and_stopped(serve, provider, run):
    gateway = serve()
    stops = [gateway.post(made_up(steps), run=run).headers.get("x-rienda-stop") for steps in range(5)]
    assert stops == [None] * 4 + ["loop"]
    assert WARNING in provider.received[3].last_text


def last_steps(gateway, ids, run=None, kept=1):
    """The responses to a client that makes up its ids, and keeps only its last steps."""
    body = made_up(0)
    for call_id in ids:
        yield (response := gateway.post(body, run=run))
        if not (calls := response.json()["choices"][0]["message"].get("tool_calls")):
            return
        answer = {"role": "assistant", "tool_calls": [calls[0] | {"id": call_id}]}
        steps = [*body["messages"][1:], answer, {"role": "tool", "tool_call_id": call_id, "content": "No results."}]
        body["messages"][1:] = steps[-2 * kept :]


@pytest.mark.parametrize(
    ("run", "style", "kept"),
    [(None, "call_{}", 1), (None, "x{}Yk29fLq0zT", 1), (None, "x{}Yk29fLq0zT", 2), ("r", "c{}", 1), ("r", "call_0", 1)],
)
def test_a_client_that_makes_up_ids_and_trims_too_is_stopped_and_the_next_user_is_not(serve, run, style, kept):
    gateway = serve()
    for name in (run, run and "other"):
        responses = list(last_steps(gateway, map(style.format, range(9)), name, kept))
        assert [each.headers.get("x-rienda-stop") for each in responses] == [None] * 4 + ["loop"]
        assert len({each.headers["x-rienda-run"] for each in responses}) == 1


def test_one_step_that_is_sampled_again_and_again_is_no_loop(serve, provider):
    provider.script = lambda received: Reply(tools=[("search", {})])
    gateway = serve()
    assert not any("x-rienda-stop" in gateway.post(made_up(1)).headers for _ in range(8))


def test_a_history_that_we_never_saw_is_judged_by_where_it_ends(serve):
    gateway, recovered = serve(), made_up(30)
    assert gateway.post(made_up(30)).headers["x-rienda-stop"] == "loop"
    recovered["messages"][-1]["content"] = "Here it is."
    assert gateway.post(recovered).status_code == 200


def test_a_request_that_is_sent_again_counts_once(serve, provider):
    agent = serve().agent()
    agent.work(nothing, limit=2)
    for _ in range(6):
        assert agent.step().calls
        agent.history.pop()
    assert not any(WARNING in received.last_text for received in provider.received)


@every_protocol
@pytest.mark.parametrize("run", [None, "named"])
def test_a_persons_turn_lifts_the_stop_but_the_fingerprints_stay(serve, protocol, run):
    gateway = serve()
    agent = gateway.agent(protocol, run=run)
    agent.work(nothing)
    agent.say("Look once more, please.")
    first = agent.step().calls[0][0]
    agent.give("No results.")
    assert agent.work(nothing).headers["x-rienda-stop"] == "loop"
    assert any(first in each["details"].get("repeated_calls", ()) for each in gateway.receipts())

    agent.say("Look once more, please.")  # the same words again are a framework's
    with pytest.raises(STATUS_ERRORS):
        agent.step()


def test_a_resume_lifts_the_stop_once(serve):
    gateway = serve()
    agent = gateway.agent(run="r")
    agent.work(nothing)
    agent.history.pop()
    gateway.cli("resume", "r")
    before = len(agent.steps)
    assert agent.work(nothing).headers["x-rienda-stop"] == "loop"
    assert len(agent.steps) - before == 5


def test_nothing_is_spent_on_closing_a_loop_that_an_operator_has_stopped(serve, provider):
    gateway = serve()
    agent = gateway.agent(run="r")
    agent.work(nothing, limit=4)
    gateway.cli("stop", "r")
    assert agent.step().headers["x-rienda-stop"] == "operator"
    assert len(provider.received) == 4


@pytest.mark.parametrize(
    ("settings", "observed"), [({"mode": "observe"}, "loop"), ({"loops": {"enabled": False}}, None)]
)
def test_observed_or_switched_off_nothing_changes(serve, provider, settings, observed):
    gateway = serve(**settings)
    assert gateway.agent(run="r").work(nothing, limit=10).calls
    assert not any(WARNING.encode() in received.raw for received in provider.received)
    assert (gateway.run("r")["stop_reason"], gateway.run("r")["observed_stop"]) == (None, observed)


def test_max_repeats_stops_the_same_call_whatever_it_returns(serve, provider):
    agent = serve(loops={"max_repeats": 3}).agent()
    assert agent.work().headers["x-rienda-stop"] == "loop"
    assert len(agent.steps) - 1 == 3
    assert WARNING in provider.received[2].last_text
