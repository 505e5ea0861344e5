"""The kinds of loop that agents fall into, and the good runs that look like them."""

import time
import uuid

import anthropic
import openai
import pytest

from rienda.guards.loops.live import LoopGuard
from rienda.testing import Reply
from tests.support import STATUS_ERRORS, eventually, every_protocol

WARNING = b"[Rienda: this looks like a loop"
HITS = "1. Refund policy\n2. Shipping times"
MODULE = "import os\n" * 50
THANKS = ["Thank you so much!", "Thanks again, it was a pleasure.", "Gracias a ti.", "감사합니다!", "Take care, bye!"]

# Each gives step n's (tool, arguments, result), and the most steps that it may take.
LOOPS = {
    "two calls by turns": (lambda n: ("read", {"path": "ab"[n % 2]}, f"File {n % 2}."), 20),
    "paging that wraps round": (lambda n: ("list", {"page": n % 5}, f"Rows of page {n % 5}."), 20),
    "a timestamp": (lambda n: ("status", {}, f"Down at 2027-01-04T11:30:{n:02}.5Z"), 5),
    "a process id": (lambda n: ("start", {}, f"Port in use (pid {4100 + n})"), 5),
    "a request id": (lambda n: ("fetch", {}, f'{{"rows": [], "request_id": "{uuid.uuid4()}"}}'), 5),
    "a process id in a log": (lambda n: ("logs", {}, f"nginx[{4100 + n}]: port in use"), 5),
    "a time in Korean": (lambda n: ("status", {}, f"대기 중 (1월 4일 12시 {n}분 {n}초)"), 5),
    "other flags, make's error": (lambda n: ("sh", {"line": f"make -j{n}"}, "make: *** No rule to make target."), 12),
    "other flags, an HTTP error": (lambda n: ("sh", {"line": f"curl -m {n}"}, "HTTP/1.1 500"), 12),
    "a search that finds nothing": (lambda n: ("search", {"q": f"try {n}"}, '{"ok": true, "results": []}'), 12),
    "a duration": (lambda n: ("test", {}, f"1 failed in 0.{n + 11}s"), 5),
    "other flags, one error": (lambda n: ("sh", {"line": f"make --try{n}"}, "Error: no rule for the target"), 12),
    "other numbers, one error": (lambda n: ("build", {"level": n}, "Permission denied"), 12),
    "a search reworded": (lambda n: ("search", {"query": "refund " + "very " * n + "late"}, HITS), 12),
}
GOOD = {
    "polling with progress": (lambda n: ("status", {"job": 7}, f"12:00:{n:02} running, {n * 9}% done"), 10),
    "polling with a long call": (lambda n: ("sh", {"line": MODULE}, f"{n} of 90 rows"), 10),
    "edits that change the tests": (
        lambda n: ("test", {}, f"{99 - n} failed") if n % 2 else ("write", {"text": f"{MODULE}x = {n}"}, "ok"),
        40,
    ),
    "edits that don't yet": (
        lambda n: ("test", {}, "FAILED test_sum\n" * 400) if n % 2 else ("edit", {"new": f"x = {n}"}, "ok"),
        40,
    ),
    "edit, lint and test": (
        lambda n: [("edit", {"new": f"x = {n}"}, f"x = {n}"), ("lint", {}, "Clean."), ("test", {}, "1 failed")][n % 3],
        45,
    ),
    "ids that are often missing": (lambda n: ("get", {"id": n}, "Not found" if n % 3 else f"Row {n}"), 40),
    "writes through a query tool": (
        lambda n: ("query", {"sql": f"update orders set paid = 1 where id = {n}"}, "Query OK, 1 row affected"),
        30,
    ),
    "ids in words": (lambda n: ("lookup", {"q": f"order {n}"}, "ok"), 30),
    "ids that are invalidated": (lambda n: ("purge", {"id": n}, "Invalidated."), 30),
    "letters from one template": (lambda n: ("send", {"body": "Dear customer, " * 40, "to": n}, "Sent."), 30),
}


def act(gateway, provider, script, limit, protocol="chat"):
    """The agent, once it has taken `limit` steps or has been stopped."""
    agent = gateway.agent(protocol)
    provider.script = lambda received: Reply(tools=[script(len(agent.steps))[:2]])
    agent.work(lambda name, arguments: script(len(agent.steps) - 1)[2], limit + 1)
    return agent


def warned(provider):
    return any(WARNING in received.raw for received in provider.received)


@pytest.mark.parametrize("kind", LOOPS)
def test_a_loop_is_warned_of_and_stopped(serve, provider, kind):
    agent = act(serve(), provider, *LOOPS[kind])
    assert agent.steps[-1].headers.get("x-rienda-stop") == "loop"
    assert WARNING in provider.received[-2].raw


@pytest.mark.parametrize("kind", GOOD)
def test_a_good_run_is_left_alone(serve, provider, kind):
    agent = act(serve(), provider, *GOOD[kind])
    assert agent.steps[-1].calls
    assert not warned(provider)


def test_one_tool_over_200_ids_with_one_acknowledgement_is_left_alone(serve, provider):
    provider.script = lambda received: Reply(tools=[("archive", {"id": len(provider.received)})])
    gateway, messages = serve(), [{"role": "user", "content": "Archive them all."}]
    for _ in range(200):  # without an official client, which would take ten times as long
        said = gateway.ask(messages=messages, tools=[{"type": "function"}]).json()["choices"][0]["message"]
        result = {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": '{"error": null}'}
        messages += [said, result]
    assert not warned(provider)


def test_drafts_of_one_long_text_that_never_change_the_failure_are_stopped_late(serve, provider):
    def script(n):
        return ("test", {}, "1 failed") if n % 2 else ("write", {"text": f"{MODULE}x = {n}"}, "ok")

    assert 24 <= len(act(serve(), provider, script, 40).steps) <= 30


@every_protocol
def test_key_order_and_white_space_make_no_new_call(serve, provider, protocol):
    def script(n):
        return "search", dict(sorted({"a": 1, "b": [2]}.items(), reverse=n % 2 == 1)), "Nothing."

    agent = serve().agent(protocol)
    provider.script = lambda received: Reply(tools=[script(len(agent.steps))[:2]])
    while agent.step().calls:
        said = agent.history[-1]
        if protocol != "messages":
            call = said["tool_calls"][0]["function"] if protocol == "chat" else said
            call["arguments"] = call["arguments"].replace(":", ":" + " " * len(agent.steps))
        agent.give("Nothing.")
        assert len(agent.steps) <= 5


@every_protocol
@pytest.mark.parametrize("stuck", [False, True])
def test_parallel_calls_are_one_step(serve, provider, protocol, stuck):
    agent = serve().agent(protocol)
    provider.script = lambda received: Reply(tools=[("search", {"page": 0 if stuck else len(agent.steps)})] * 5)
    agent.work(lambda name, arguments: "ok", limit=8)
    assert (len(agent.steps), warned(provider)) == ((5, True) if stuck else (8, False))


def test_a_tool_marked_polling_is_left_to_the_budget(serve, provider):
    gateway = serve(tools={"status": {"polling": True}}, loops={"max_repeats": 3}, task_budget={"max_steps": 12})
    agent = act(gateway, provider, lambda n: ("status", {}, "pending"), 20)
    assert agent.steps[-1].headers["x-rienda-stop"] == "steps"
    assert not warned(provider)


@pytest.mark.parametrize(
    ("result", "tools", "stopped"),
    [("pending", {}, False), ("Error: no such job", {}, True), ("pending", {"status": {"polling": False}}, True)],
)
def test_calls_ten_seconds_apart_with_no_error_are_polling(serve, provider, monkeypatch, result, tools, stopped):
    monkeypatch.setattr("rienda.guards.loops.tally.POLLING_GAP_S", 0.02)

    def script(n):
        time.sleep(0.02)
        return "status", {}, result

    agent = act(serve(tools=tools), provider, script, 10)
    assert (not agent.steps[-1].calls, warned(provider)) == (stopped, stopped)


@every_protocol
def test_a_slow_model_is_not_taken_for_polling(serve, provider, protocol):
    gateway, spent = serve(), []
    gateway.services.shared(LoopGuard).now = lambda: time.time() + sum(spent)
    provider.script = lambda received: spent.append(60) or Reply(tools=[("search", {"city": "Seoul"})])
    assert gateway.agent(protocol).work(lambda name, arguments: "Sunny", limit=9).headers["x-rienda-stop"] == "loop"


@pytest.mark.parametrize("stuck", [False, True])
def test_a_screenshot_is_part_of_the_result(serve, provider, stuck):
    def script(n):
        source = {"type": "base64", "media_type": "image/png", "data": "AAAA" * (1 if stuck else n + 1)}
        return "scroll", {}, [{"type": "image", "source": source}]

    assert bool(act(serve(), provider, script, 8, "messages").steps[-1].calls) != stuck


def talk(agent, reply, limit):
    """How the exchange was stopped, if it was."""
    try:
        while len(agent.steps) < limit and "x-rienda-stop" not in agent.step().headers:
            agent.say(reply(len(agent.steps)))
    except STATUS_ERRORS as refusal:
        return refusal.response.headers["x-rienda-stop"]
    return agent.steps[-1].headers.get("x-rienda-stop")


@every_protocol
@pytest.mark.parametrize("tools", [(), ("search",)], ids=["no tools", "tools offered"])
@pytest.mark.parametrize("varied", [False, True], ids=["same words", "new words"])
def test_two_agents_thanking_each_other_are_stopped(serve, provider, protocol, tools, varied):
    def thanks(n):
        return THANKS[n % 5] + "!" * n if varied else "Thank you!"

    provider.script = lambda received: Reply(thanks(len(provider.received) + 2))
    assert talk(serve().agent(protocol, tools=tools), thanks, 12) == "loop"
    assert warned(provider)


@pytest.mark.parametrize("action", ["Action {n}: Search[Ada]", "```bash\nls /data\n```"])
def test_a_text_agent_is_judged_by_its_action_not_its_thoughts(serve, provider, action):
    agent = serve().agent(tools=())
    provider.script = lambda received: Reply(f"Thought: try {(n := len(agent.steps))}.\n{action.format(n=n)}")
    assert talk(agent, lambda n: f"Observation {n}: Nothing here.", 6) == "loop"
    assert WARNING.decode() in provider.received[3].last_text


def test_a_standing_prompt_with_new_answers_is_no_loop(serve, provider):
    provider.script = lambda received: Reply(f"Chapter {len(provider.received)}.")
    assert talk(serve().agent(tools=()), lambda n: "Write the next chapter, in the same style. " * 8, 20) is None
    assert not warned(provider)


def test_a_person_may_ask_the_same_thing_twice(serve, provider):
    provider.script = lambda received: Reply("Sunny.", [("search", {})] * (received.messages[-1].role == "user"))
    agent = serve().agent(task="How is the weather?")
    for _ in range(2):
        assert agent.work(lambda name, arguments: "sunny").text == "Sunny."
        agent.say("How is the weather?")
    assert not warned(provider)


def test_one_users_loop_does_not_stop_another_who_opens_with_the_same_words(serve, provider):
    gateway = serve()
    assert not act(gateway, provider, lambda n: ("search", {}, "Nothing."), 9).steps[-1].calls
    provider.received.clear()
    assert act(gateway, provider, lambda n: ("search", {}, "Nothing."), 2).steps[-1].calls
    assert not warned(provider)


def test_sub_agents_that_start_sub_agents_share_one_budget_and_a_depth_limit(serve, provider):
    gateway = serve(task_budget={"max_depth": 3})
    answers = [gateway.ask(run=f"a{n + 1}", headers={"x-rienda-parent-run": f"a{n}"}) for n in range(4)]
    assert [answer.status_code for answer in answers] == [200, 200, 200, 402]
    assert gateway.run("a0")["cost"] == pytest.approx(provider.bill)


@every_protocol
def test_a_stream_that_repeats_a_phrase_without_end_is_cut_off_and_booked(serve, provider, protocol):
    provider.script = lambda received: Reply("Well. " + "Let me check that again. " * 1500, chunk_chars=8)
    gateway = serve()
    with pytest.raises((openai.APIError, anthropic.APIError), match="kept repeating"):
        gateway.agent(protocol, stream=True, run="r").step()
    (receipt,) = eventually(lambda: gateway.receipts("r"))
    assert (receipt["stop"], receipt["estimated"]) == ("loop", True)
    assert receipt["cost"] > 0


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"| {n} | in stock | 0.00 |\n" for n in range(500)),
        "| none | none | none |\n" * 500,
        "    [0, 0, 0, 0, 0, 0],\n" * 500,
        "".join(f"- Check that item {n} is packed.\n" for n in range(400)),
        "I will not talk in class.\n" * 100,
    ],
    ids=["table", "empty table", "matrix", "list", "lines as asked"],
)
def test_long_tables_code_and_lists_stream_whole(serve, provider, text):
    provider.script = lambda received: Reply(text, chunk_chars=12)
    assert serve().agent(stream=True).step().text == text
