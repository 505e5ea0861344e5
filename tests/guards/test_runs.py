"""Which calls make up one run."""

import asyncio
import json
from functools import partial

import pytest

from rienda.assembly import open_engine
from rienda.core.call import Caller
from rienda.core.outlet import Collector
from rienda.policy import load_policy
from rienda.testing import Reply
from rienda.wire import CHAT
from tests.support import STATUS_ERRORS, every_protocol, streamed_or_not, write_policy

TOOLS = [{"type": "function", "function": {"name": "search"}}]


def run_of(answer):
    return answer.headers["x-rienda-run"]


def runs_of(agent):
    return {run_of(step) for step in agent.steps}


def chat(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def busy(provider):
    provider.script = lambda received: Reply("Done so far.", [("search", {"page": len(provider.received)})])


def key(gateway, name, *options):
    return {"authorization": f"Bearer {gateway.cli('keys', 'create', name, *options)[0]['key']}"}


@pytest.mark.parametrize(
    ("path", "headers"),
    [
        ("/v1", {"x-rienda-run": "r"}),
        ("/runs/r/v1", {}),
        ("/v1", {"x-claude-code-session-id": "r"}),
        ("/v1", {"session-id": "r"}),
    ],
)
def test_a_name_or_a_known_clients_header_makes_one_run(serve, path, headers):
    gateway = serve()
    for text in ("one", "two"):
        assert (
            run_of(gateway.post({"model": "m", "messages": chat(text)}, f"{path}/chat/completions", None, headers))
            == "r"
        )
    assert gateway.run("r")["model_calls"] == 2


def test_identical_one_shot_calls_are_separate_runs(serve):
    gateway = serve(task_budget={"max_steps": 1})
    answers = [gateway.ask() for _ in range(30)]
    assert {answer.status_code for answer in answers} == {200}
    assert len(set(map(run_of, answers))) == 30


@every_protocol
@streamed_or_not
def test_tool_call_ids_and_earlier_answers_tie_a_run_together(serve, provider, protocol, stream):
    agent = serve().agent(protocol, stream)
    busy(provider)
    agent.work(limit=2)
    provider.script = lambda received: Reply(" Here it is.\n")
    for question in ("And then?", "Why?", "Really?"):
        agent.step()
        agent.say(question)
    assert len(runs_of(agent)) == 1


@pytest.mark.parametrize("kept", [slice(-2, None), slice(-1, None)], ids=["call and result", "result alone"])
def test_a_summary_that_keeps_a_tool_call_id_stays_in_its_run(serve, provider, kept):
    busy(provider)
    agent = serve().agent()
    agent.work(limit=3)
    agent.history[:] = [*chat("A summary."), *agent.history[kept]]
    agent.step()
    assert len(runs_of(agent)) == 1


def test_a_summary_that_keeps_no_anchor_starts_a_new_run(serve, provider):
    busy(provider)
    agent = serve().agent()
    agent.work(limit=2)
    agent.history[:] = chat("A summary.")
    agent.step()
    assert len(runs_of(agent)) == 2


def test_a_changing_system_prompt_makes_no_new_run(serve):
    gateway = serve()
    first = gateway.ask(messages=[{"role": "system", "content": "It is 9:00."}, *chat("hi")])
    second = gateway.ask(messages=[{"role": "system", "content": "It is 9:01."}, *chat("hi", "ok", "and?")])
    assert run_of(first) == run_of(second)


def test_an_answer_that_rienda_never_gave_after_those_words_proves_nothing(serve):
    gateway = serve()
    first = run_of(gateway.ask("hi"))
    assert run_of(gateway.ask(messages=chat("hi", "hello", "and?"))) != first
    assert run_of(gateway.ask(messages=chat("hey", "ok", "and?"))) != first


@pytest.mark.parametrize("link", ["previous_response_id", "conversation"])
def test_a_history_that_the_provider_keeps_is_one_run(serve, link):
    gateway, runs, fields = serve(), set(), {"conversation": "conv_1"} if link == "conversation" else {}
    for n in range(4):
        answer = gateway.post({"model": "m", "input": f"Question {n}"} | fields, "/v1/responses")
        fields = fields if link == "conversation" else {link: answer.json()["id"]}
        runs.add(run_of(answer))
    assert len(runs) == 1


@pytest.mark.parametrize("call_id", ["call_0", "functions.findReport:0", "findReport", "call_findReport1"])
def test_ids_that_a_server_gives_to_everyone_join_no_runs(serve, provider, call_id):
    use = {"id": call_id, "type": "function", "function": {"name": "findReport", "arguments": "{}"}}
    said = {"role": "assistant", "tool_calls": [use]}
    provider.script = lambda received: Reply(raw=json.dumps({"choices": [{"message": said}]}).encode())
    gateway, result = serve(), {"role": "tool", "tool_call_id": call_id, "content": "ok"}
    firsts = [run_of(gateway.ask(task)) for task in "ab"]
    assert [run_of(gateway.ask(messages=[*chat(task), said, result])) for task in "ab"] == firsts


def test_conversations_that_begin_alike_each_get_a_run_of_their_own(serve):
    gateway = serve()
    firsts = {run_of(gateway.ask("hi")) for _ in range(3)}
    count = {"model": "m", "messages": chat("hi", "ok", "a")}
    assert gateway.post(count, "/v1/messages/count_tokens").status_code == 200
    assert {run_of(gateway.ask(messages=chat("hi", "ok", question))) for question in "abc"} == firsts


def test_a_conversation_is_not_taken_for_a_named_runs_that_began_alike(serve):
    gateway = serve()
    own = run_of(gateway.ask("hi"))
    gateway.ask("hi", run="other")
    assert run_of(gateway.ask(messages=chat("hi", "ok", "and?"))) == own


def test_a_conversation_is_not_taken_for_one_that_began_alike_and_looped(serve):
    gateway = serve()
    looping = gateway.agent(task="hi", tools=())
    with pytest.raises(STATUS_ERRORS):
        for _ in range(9):
            looping.step()
            looping.say("Go on.")
    other = gateway.ask(messages=chat("hi", "ok", "What time is it?"))
    assert other.status_code == 200
    assert run_of(other) not in runs_of(looping)


def test_end_users_who_begin_alike_keep_their_own_runs(serve):
    gateway = serve()
    shop = key(gateway, "shop", "--delegate")
    users = [shop | {"x-rienda-user": name} for name in ("ana", "min")]
    firsts = [run_of(gateway.ask("hi", headers=user)) for user in users]
    assert [run_of(gateway.ask(messages=chat("hi", "ok", "and?"), headers=user)) for user in users] == firsts


def test_names_and_anchors_are_private_to_a_key(serve, provider):
    busy(provider)
    gateway = serve(task_budget={"max_steps": 1})
    mine, theirs = key(gateway, "mine"), key(gateway, "theirs")
    agent = gateway.agent(run="r", headers=mine)
    agent.work(limit=1)
    assert run_of(gateway.ask(messages=agent.history, headers=theirs)) != "r"
    assert gateway.ask(run="r", headers=theirs).status_code == 200
    assert gateway.ask(run="r", headers=mine).status_code == 402


@pytest.mark.parametrize("tools", [(), ("search",)])
def test_leaving_the_name_out_is_no_way_to_a_fresh_budget(serve, provider, tools):
    busy(provider)
    gateway = serve(task_budget={"max_steps": 1})
    agent = gateway.agent(run="r", tools=tools)
    agent.work(limit=1)
    answer = gateway.ask(messages=[*agent.history, *chat("More.")])
    assert (run_of(answer), answer.headers["x-rienda-stop"]) == ("r", "steps")


def test_a_sub_agent_draws_on_a_parent_that_has_made_no_call(serve):
    gateway = serve(task_budget={"max_steps": 2})
    answers = [gateway.ask(run=run, headers={"x-rienda-parent-run": "lead"}) for run in ("a", None, "c")]
    assert [answer.status_code for answer in answers] == [200, 200, 402]
    assert gateway.run("lead")["model_calls"] == 2


def test_in_a_named_run_a_text_agents_repeats_carry_over_a_trimmed_history(serve, provider):
    provider.script = lambda received: Reply(f"Try {len(provider.received)}.\n```bash\nls /data\n```")
    agent = serve().agent(tools=(), run="r")
    with pytest.raises(STATUS_ERRORS, match="loop"):
        for _ in range(6):
            agent.step()
            agent.say("Nothing here.")
            agent.history[1:] = agent.history[-2:]


@every_protocol
def test_a_persons_turn_starts_an_inferred_runs_budget_afresh(serve, provider, protocol):
    busy(provider)
    agent = serve(task_budget={"max_steps": 2}).agent(protocol)
    for task in ("Now the other one.", "And the third."):
        assert agent.work().headers["x-rienda-stop"] == "steps"
        agent.say(task)
    assert [bool(step.calls) for step in agent.steps] == [True, True, False] * 2
    assert len(runs_of(agent)) == 1


@pytest.mark.parametrize(
    ("client", "replies"),
    [({"run": "r", "tools": TOOLS}, ["one", "two"]), ({}, ["one", "two"]), ({"tools": TOOLS}, ["Continue."] * 3)],
    ids=["a named run", "no tools offered", "the same words again"],
)
def test_other_replies_reset_nothing(serve, client, replies):
    gateway, texts = serve(task_budget={"max_steps": 2}), ["hi"]
    answers = [gateway.ask("hi", **client)]
    for reply in replies:
        texts += ["ok", reply]
        answers.append(gateway.ask(messages=chat(*texts), **client))
    assert [answer.headers.get("x-rienda-stop") for answer in answers[-2:]] == [None, "steps"]


def test_the_same_words_again_are_no_persons_turn_after_they_were_trimmed_away(serve, provider):
    busy(provider)
    agent = serve(task_budget={"max_steps": 2}).agent()
    agent.work()
    agent.say("Continue.")
    assert agent.work().headers["x-rienda-stop"] == "steps"
    agent.history[1:] = agent.history[-3:]
    agent.say("Continue.")
    with pytest.raises(STATUS_ERRORS, match="steps"):
        agent.step()


def test_along_previous_response_id_the_same_words_again_are_no_persons_turn(serve, provider):
    busy(provider)
    create = partial(
        serve(task_budget={"max_steps": 2}).openai().responses.create,
        model="m",
        tools=[{"type": "function", "name": "search", "parameters": {}}],
    )

    def work(answer):
        while (use := answer.output[0]).type == "function_call":
            result = {"type": "function_call_output", "call_id": use.call_id, "output": "ok"}
            answer = create(input=[result], previous_response_id=answer.id)
        return answer

    answer = work(create(input="Continue.", previous_response_id=work(create(input="Find it.")).id))
    with pytest.raises(STATUS_ERRORS, match="steps"):
        create(input="Continue.", previous_response_id=answer.id)


@pytest.mark.parametrize(("run", "status"), [(None, 200), ("r", 402)])
def test_waiting_for_a_reply_uses_up_only_a_named_runs_deadline(provider, tmp_path, run, status):
    clock = [1e9]

    async def converse():
        async with open_engine(load_policy(write_policy(tmp_path, provider, **settings)), lambda: clock[0]) as services:
            for messages in (chat("hi"), chat("hi", "ok", "and?")):
                body, sink = json.dumps({"model": "m", "messages": messages}).encode(), Collector()
                await services.engine.handle(CHAT, body, Caller(run_id=run or ""), sink)
                clock[0] += 3600
            return sink.status

    settings = {"task_budget": {"deadline_ms": 60_000}}
    assert asyncio.run(converse()) == status
