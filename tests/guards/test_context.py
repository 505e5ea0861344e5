import asyncio
import json
from itertools import count, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rienda.core.call import Answer, Caller, ModelCall
from rienda.core.engine import Engine
from rienda.core.outlet import Collector
from rienda.guards.context import guard
from rienda.guards.context.fitting import CLEARED, GAP
from rienda.guards.context.tokens import message_tokens, text_tokens
from rienda.policy import load_policy
from rienda.services import Services
from rienda.testing import Reply
from rienda.wire import CHAT, MESSAGES, RESPONSES
from tests.support import every_protocol, write_policy

LIMIT = {"max_tokens": 4000}
TASK = "Find the report."


def words(tokens, tag="word"):
    return f"{tag} " + "the " * tokens


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def step(wire, ids, thought="", result="ok", signed=False):
    """An answer that calls a tool once for each id, and the results."""
    if wire is CHAT:
        calls = [{"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}} for id in ids]
        results = [{"role": "tool", "tool_call_id": id, "content": result} for id in ids]
        return [assistant(thought) | {"tool_calls": calls}, *results]
    if wire is RESPONSES:
        return [
            *[{"type": "reasoning", "id": f"rs_{ids[0]}", "summary": []}] * signed,
            assistant(thought),
            *({"type": "function_call", "call_id": id, "name": "f", "arguments": "{}"} for id in ids),
            *({"type": "function_call_output", "call_id": id, "output": result} for id in ids),
        ]
    thinking = [{"type": "thinking", "thinking": "Hm.", "signature": ids[0]}] * signed
    uses = [{"type": "tool_use", "id": id, "name": "f", "input": {}} for id in ids]
    results = [{"type": "tool_result", "tool_use_id": id, "content": result} for id in ids]
    return [assistant([*thinking, {"type": "text", "text": thought}, *uses]), user(results)]


def work(wire, steps, thought=0, result=0, **options):
    return [
        item
        for number in range(steps)
        for item in step(wire, [f"c{number}"], words(thought), words(result, f"result-{number}"), **options)
    ]


def assert_paired(messages):
    assert [call.id for each in messages for call in each.calls] == [r.id for each in messages for r in each.results]


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    """`worker()` is a new process's context guard: give it a history, and it returns the call that it would send."""
    with asyncio.Runner() as runner:

        async def open_services():
            return Services(load_policy(write_policy(tmp_path_factory.mktemp("context"), context=LIMIT)))

        services = runner.run(open_services())

        def start():
            calls: list[ModelCall] = []

            async def send(call):
                calls.append(call)
                return Answer()

            engine = Engine([guard(services)], send, services.run_ref, services.secret)

            def fit(wire, items, **fields):
                body = json.dumps({"model": "m", wire.items_field: items} | fields).encode()
                assert runner.run(engine.handle(wire, body, Caller(), Collector()))
                return calls.pop()

            return fit

        yield start
        runner.run(services.closing.aclose())


def sent(call):
    return [json.loads(bytes(item)) for item in call.request.items]


@every_protocol
def test_a_long_run_stays_in_bounds_with_a_steady_prefix(serve, provider, protocol):
    pages = count()
    provider.script = lambda received: Reply(tools=[("search", {"page": next(pages)})])
    gateway = serve(context={"max_tokens": 6000})
    agent = gateway.agent(protocol, task=TASK)
    agent.work(lambda name, arguments: words(200, "qwertyuiop"[arguments["page"] % 10] * arguments["page"]), 70)

    assert len(provider.received) == 70
    assert max(len(received.raw) // 4 for received in provider.received) <= 6000
    for received in provider.received[1:]:
        assert_paired(received.messages)
        assert received.messages[0].text == TASK
        assert "the the" in received.last_text
    histories = [list(map(bytes, received.request.items)) for received in provider.received]
    assert 60 <= sum(later[: len(earlier)] == earlier for earlier, later in pairwise(histories)) < 69
    assert len({step.headers["x-rienda-run"] for step in agent.steps}) == 1

    last = max((each for each in gateway.receipts() if each["kind"] == "model"), key=lambda each: each["at"])
    figures, messages = last["details"]["context"], provider.received[-1].messages
    assert figures["tokens_after"] <= 6000 < figures["tokens_before"]
    assert figures["results_cleared"] == sum(r.text == CLEARED for each in messages for r in each.results) > 0
    assert figures["messages_dropped"] == len(agent.history) - 2 - len(messages)


def test_without_the_setting_nothing_is_cut(serve, provider):
    history = [user(TASK), *work(CHAT, 50, result=1000)]
    serve().post({"model": "m", "messages": history})
    assert len(provider.received[0].body["messages"]) == len(history)
    assert CLEARED.encode() not in provider.received[0].raw


def test_the_limit_holds_for_the_masked_text_which_may_be_longer(serve, provider):
    history = [user(TASK)]
    for turn in range(12):
        history += step(CHAT, [f"c{turn}"], result=" ".join(f"{a}{b}@me.io" for a in "abcdefgh" for b in "uvwxyz"))
    serve(context=LIMIT, loops={"enabled": False}).post({"model": "m", "messages": history})
    (received,) = provider.received
    assert b"@me.io" not in received.raw
    assert sum(map(message_tokens, received.messages)) <= LIMIT["max_tokens"]


def test_the_hold_still_covers_what_is_sent_once_a_large_image_is_cut(serve, provider):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * 400_000}}
    history = [user(TASK), *step(MESSAGES, ["shot"], result=[image]), *work(MESSAGES, 3, result=900)]
    gateway = serve(context=LIMIT)
    gateway.post({"model": "m", "max_tokens": 10, "messages": history}, "/v1/messages")
    assert b"AAAA" not in provider.received[0].raw
    assert [receipt["excess"] for receipt in gateway.receipts()] == [0]


@pytest.mark.parametrize("wire", [CHAT, RESPONSES, MESSAGES])
def test_old_results_go_before_any_turn_does(worker, wire):
    history = [user(TASK), *work(wire, 10, thought=10, result=400)]
    call = worker()(wire, history)
    assert len(sent(call)) == len(history)
    gone = [result.text == CLEARED for item in call.request.items for result in wire.message(item).results]
    assert gone == sorted(gone, reverse=True) and gone[0] and not any(gone[-3:])


def test_system_messages_the_task_and_the_users_latest_words_stay(worker):
    system, reminder = {"role": "system", "content": "Be kind."}, {"role": "developer", "content": "Be brief."}
    early = [system, user(TASK), *work(CHAT, 5, thought=300), reminder, assistant("Found."), user("Now mail it.")]
    history = [*early, *work(CHAT, 30, thought=300)]
    kept = sent(worker()(CHAT, history))
    assert kept[:5] == [system, user(TASK), reminder, assistant(GAP), user("Now mail it.")]
    assert kept[5:] == history[5 - len(kept) :]


def test_a_chat_without_tools_keeps_its_roles_alternating(worker):
    chat = [each for n in range(30) for each in (assistant(words(200, f"answer-{n}")), user(f"question {n}"))]
    kept = sent(worker()(MESSAGES, [user(TASK), *chat]))
    assert [each["role"] for each in kept] == ["user", "assistant"] * (len(kept) // 2) + ["user"]
    assert kept[2:] == chat[2 - len(kept) :] and len(kept) < 40


def test_the_signed_thinking_that_opened_the_answer_stays(worker):
    opening = step(MESSAGES, ["first"], signed=True)
    call = worker()(MESSAGES, [user(TASK), *opening, *work(MESSAGES, 30, thought=300)])
    assert sent(call)[1:3] == opening
    assert call.details["context"]["messages_dropped"]


def test_tools_and_instructions_count_against_the_limit(worker):
    history, fit = [user(TASK), *work(MESSAGES, 6, result=300)], worker()
    assert "context" not in fit(MESSAGES, history).details
    assert fit(MESSAGES, history, system=words(2000)).details["context"]["results_cleared"]


def test_a_last_turn_that_is_too_large_goes_whole_and_the_receipt_says_so(worker):
    huge = step(CHAT, ["huge"], result=words(9000))
    call = worker()(CHAT, [user(TASK), *work(CHAT, 5, result=100), *huge])
    assert sent(call) == [user(TASK), *huge]
    assert call.details["context"]["tokens_after"] > 9000


def test_an_output_whose_shape_is_fixed_is_never_cleared(worker):
    shot = {"type": "computer_screenshot", "image_url": "data:image/png;base64," + "A" * 90_000}
    history = [user(TASK)]
    for id in "abcdef":
        history += [
            {"type": "computer_call", "call_id": id},
            {"type": "computer_call_output", "call_id": id, "output": shot},
        ]
    assert sent(worker()(RESPONSES, history[:5])) == history[:5]
    kept = sent(worker()(RESPONSES, history))
    assert kept[1:] == history[1 - len(kept) :] and len(kept) < len(history)


def test_a_history_that_the_provider_keeps_is_left_alone(worker):
    items = work(RESPONSES, 10, result=900)
    assert sent(worker()(RESPONSES, items, previous_response_id="resp_1")) == items


def test_a_very_long_history_is_planned_in_one_pass(worker):
    call = worker()(CHAT, [user(TASK), *work(CHAT, 10_000)])
    assert call.details["context"]["tokens_after"] <= LIMIT["max_tokens"]


def test_dense_text_counts_for_more_than_prose_of_its_size():
    for dense in ("4f9a0c7e-", "3.14,159,", "주문번호"):
        text = dense.encode() * 100
        assert text_tokens(text) > 1.2 * text_tokens(b"the " * (len(text) // 4))


sizes = st.sampled_from([0, 30, 250, 700])
turns = st.tuples(st.integers(0, 3), sizes, sizes, st.booleans(), st.sampled_from([None] * 4 + ["user", "system"]))


@settings(max_examples=40)
@given(st.sampled_from([CHAT, RESPONSES, MESSAGES]), st.lists(turns, min_size=8, max_size=25))
def test_any_history_is_cut_validly_and_the_same_by_every_worker(worker, wire, script):
    fit, history, earlier = worker(), [user(TASK)], [user(TASK)]
    for number, (calls, thought, result, signed, follower) in enumerate(script):
        ids = [f"c{number}-{n}" for n in range(calls)]
        turn = step(wire, ids, words(thought), words(result), signed) if ids else [assistant(words(thought))]
        turn += [{"role": follower, "content": f"note {number}"}] if follower else []
        turn += [user(f"question {number}")] if not ids and follower != "user" else []
        history += turn
        call = fit(wire, history)
        kept, messages = sent(call), [wire.message(item) for item in call.request.items]
        assert_paired(messages)
        assert kept[0] == user(TASK) and kept[-len(turn) :] == turn
        assert [each for each in kept if each.get("role") == "system"] == [
            each for each in history if each.get("role") == "system"
        ]
        size = sum(map(message_tokens, messages))
        assert size <= LIMIT["max_tokens"]
        if sum(message_tokens(wire.message(json.dumps(each))) for each in earlier + turn) < 3900:
            assert kept == earlier + turn
        earlier = kept
    assert sent(worker()(wire, history)) == kept
