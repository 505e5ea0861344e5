"""What reaches the agent."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rienda.core.conversation import ToolCall
from rienda.core.money import Usage
from rienda.core.placeholder import HASH_CHARS
from rienda.core.request import Answer
from rienda.privacy.masker import Masker
from rienda.privacy.restorer import Restorer, Shapes
from rienda.store.shadow import ShadowPairs
from rienda.testing import Reply
from rienda.testing.streams import in_pieces
from rienda.wire import sse
from rienda.wire.base import encode
from tests.privacy.helpers import answer_of, detector, echo, placeholders, sent
from tests.support import STATUS_ERRORS, eventually, every_protocol, http, streamed_or_not

TEXT = "Tell 김민수 and José García (jose@example.com) about Ana Ruiz, please"
STRAY = "PERSON_0123456789ab"
AWKWARD = {"entities": {"LOGIN": {"pattern": r'CORP\\\w+ "\w+"'}}}

PIECES = [
    *["Maria Lopez", "MARIA LOPEZ", "김민수에게", "ana@example.com", "０１０-１２３４-５６７８", "4111 1111 1111 1111"],
    *['{"full_name": "', "Jos\\u00e9 Garc\\u00eda", "José García", 'Al \\"Bo\\" Day', '"}', '"', "\\", "\\n", "\n"],
    *[" ", " ", ", ", "My name is ", "PERSON_", "person", "EMAIL\\_", "_", "0123abc", STRAY, "\u200b", "%40", "😀"],
]
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=14).map("".join)


@settings(max_examples=400)
@given(texts, st.lists(st.integers(1, 30), min_size=1))
def test_any_text_comes_back_however_it_is_cut(text, sizes):
    masker = Masker(detector(), b"key")
    rest = masker.text(text)
    flow = Restorer(Shapes(detector().entities), masker.values, has_escapes=True).flow()
    restored = ""
    while rest:
        sizes.append(size := sizes.pop(0))
        restored, rest = restored + flow.feed(rest[:size]), rest[size:]
        assert len(flow.end()) <= len("EMAIL\\_ADDRESS\\_") + HASH_CHARS
    assert restored + flow.end() == text


@settings(max_examples=200)
@given(st.dictionaries(st.sampled_from(["full_name", "text", "to"]), texts), st.booleans())
def test_masked_arguments_are_valid_json(arguments, ascii_only):
    masked = Masker(detector(), b"key").json(json.dumps(arguments, ensure_ascii=ascii_only))
    assert len(json.loads(masked)) == len(arguments)


@every_protocol
def test_any_text_comes_back_through_the_gateway(serve, provider, protocol):
    gateway = serve()

    @settings(max_examples=20)
    @given(texts.filter(str.strip), st.integers(1, 25))
    def check(text, size):
        provider.script = lambda received: Reply(received.last_text, chunk_chars=size)
        assert gateway.agent(protocol, stream=True, task=text).step().text == text

    check()


@every_protocol
@streamed_or_not
def test_text_is_restored(serve, provider, protocol, stream):
    provider.script = lambda received: Reply(received.last_text, chunk_chars=2, chunk_delay=0.001)
    agent = serve().agent(protocol, stream, task=TEXT)
    first = agent.step()
    assert first.text == TEXT
    assert len(placeholders(sent(provider))) == 4
    agent.say("And again")
    assert agent.step().headers["x-rienda-run"] == first.headers["x-rienda-run"]
    assert provider.received[-1].messages[1].text == provider.received[0].last_text


def test_a_responses_stream_says_the_same_in_its_deltas_and_at_its_end(serve, provider):
    provider.script = echo
    events = list(serve().openai().responses.create(model="m", input=TEXT, stream=True))
    assert "".join(event.delta for event in events if event.type == "response.output_text.delta") == TEXT
    assert not placeholders("".join(event.model_dump_json() for event in events))
    numbers = [event.sequence_number for event in events]
    assert numbers == sorted(numbers)


@streamed_or_not
def test_a_citation_is_restored(serve, provider, stream):
    def script(received):
        cited = {"type": "char_location", "cited_text": received.last_text, "document_index": 0}
        wire = received.request.wire
        plain = wire.render(received.request, Answer("Yes.", usage=Usage(9, 9)))
        if not stream:
            return Reply(raw=plain.replace(b'"text":"Yes."', b'"text":"Yes.","citations":[%b]' % encode(cited)))
        events = list(sse.events_of(plain))
        delta = {"type": "content_block_delta", "index": 0, "delta": {"type": "citations_delta", "citation": cited}}
        return Reply(raw=wire.frames([*events[:2], delta, *events[2:]], last=True))

    provider.script = script
    agent = serve().agent("messages", stream, task=TEXT)
    agent.step()
    assert agent.history[-1]["content"][0]["citations"][0]["cited_text"] == TEXT


def test_text_is_not_held_until_the_end(serve, provider):
    provider.script = lambda received: Reply(
        f"{received.last_text}. " * 3, chunk_chars=5, chunk_delay=0.005, cut_after=30
    )
    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "I am Maria Lopez"}]}
    events = http.post(f"{serve().url}/v1/chat/completions", json=body).text.split("\n\n")
    chunks = [json.loads(event[6:]) for event in events if '"choices"' in event]
    assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks).startswith(
        "I am Maria Lopez. I"
    )


@every_protocol
@streamed_or_not
def test_arguments_with_a_quote_and_a_backslash_are_restored(serve, provider, protocol, stream):
    provider.script = lambda received: Reply(tools=[("search", {"who": placeholders(received.last_text), "n": 1})])
    agent = serve(pii=AWKWARD).agent(
        protocol, stream, task='Find CORP\\ana "Nita" and {"full_name": "Al \\"Bo\\" Day"}'
    )
    ((_, _, arguments),) = agent.step().calls
    assert arguments == {"who": ['CORP\\ana "Nita"', 'Al "Bo" Day'], "n": 1}
    first = placeholders(provider.received[0].last_text)
    agent.give("nobody")
    agent.step()
    assert placeholders(provider.received[1].messages[1].calls[0].arguments) == first


def test_a_structured_answer_stays_valid_json(serve, provider):
    provider.script = lambda received: Reply(json.dumps({"who": placeholders(received.last_text)[0]}))
    assert json.loads(answer_of(serve(pii=AWKWARD).ask('Find CORP\\ana "Nita"'))) == {"who": 'CORP\\ana "Nita"'}


def test_an_escaped_name_is_plain_in_prose(serve, provider):
    provider.script = lambda received: Reply(f'It is "{placeholders(received.last_text)[0]}".')
    assert answer_of(serve().ask(json.dumps({"full_name": "José García"}))) == 'It is "José García".'


@every_protocol
def test_a_file_is_edited_by_exact_match(serve, provider, protocol):
    key = "sk-" + "proj-Zx81kLmQ0pRt7VbN3cYw5HgA"
    file = f'# Author: José García <jose@example.com>\r\nKEY = "{key}"\n'
    file += 'OWNER = {"full_name": "Zo\\u00eb Day"}\nRETRIES = 1\n'

    def script(received):
        if len(received.messages) == 1:
            return Reply(tools=[("read", {})])
        return Reply(tools=[("edit", {"old": received.last_text, "new": received.last_text.replace("= 1", "= 2")})])

    provider.script = script
    agent = serve().agent(protocol, task="Raise the retries.", tools=("read", "edit"))
    agent.step()
    agent.give(file)
    ((_, _, edit),) = agent.step().calls
    assert len(placeholders(sent(provider))) == 4
    assert file.replace(edit["old"], edit["new"]) == file.replace("= 1", "= 2")


@streamed_or_not
@pytest.mark.parametrize("change", [str.lower, str.upper, str.title, lambda text: text.replace("_", "\\_")])
def test_a_placeholder_that_the_model_respelled_is_restored(serve, provider, stream, change):
    def script(received):
        written = change(placeholders(received.last_text)[0])
        return Reply(f"**{written}**", [("search", {"to": written})], chunk_chars=1)

    provider.script = script
    gateway, task = serve(), "Write to ana@example.com"
    assert gateway.agent(stream=stream, task=task, tools=()).step().text == "**ana@example.com**"
    assert gateway.agent(stream=stream, task=task).step().calls[0][2] == {"to": "ana@example.com"}


def test_another_customers_placeholder_is_not_restored(serve, provider):
    provider.script = echo
    gateway = serve()
    gateway.ask("I am Maria Lopez.")
    text = f"I am Peter Novak. Who is {placeholders(sent(provider))[0]}?"
    assert answer_of(gateway.ask(text)) == text


@every_protocol
@streamed_or_not
def test_a_call_with_a_stray_placeholder_is_asked_for_again(serve, provider, protocol, stream):
    def script(received):
        who = STRAY if len(provider.received) == 1 else placeholders(received.messages[0].text)[0]
        return Reply(tools=[("search", {"who": who})])

    provider.script = script
    step = serve().agent(protocol, stream, task="Find Maria Lopez.").step()
    assert [call[2] for call in step.calls] == [{"who": "Maria Lopez"}]
    assert STRAY in provider.received[1].last_text and "Lopez" not in sent(provider)


@every_protocol
def test_a_stream_that_has_begun_goes_on_with_the_second_answer(serve, provider, protocol):
    def script(received):
        (who,) = placeholders(received.messages[0].text)
        if len(provider.received) > 1:
            return Reply(tools=[("search", {"who": who}), ("search", {"n": 2})])
        stray = ToolCall("call_first12345", "search", json.dumps({"who": STRAY}))
        first = Answer(f"Looking for {who} here", [stray], "calls", Usage(9, 9))
        wire = received.request.wire
        events = [
            piece for event in sse.events_of(wire.render(received.request, first)) for piece in in_pieces(event, 20)
        ]
        return Reply(raw=wire.frames(events, last=True), chunk_delay=0.02)

    provider.script = script
    step = serve().agent(protocol, stream=True, task="Find Maria Lopez.").step()
    assert (step.text, [call[2] for call in step.calls]) == (
        "Looking for Maria Lopez here",
        [{"who": "Maria Lopez"}, {"n": 2}],
    )


@every_protocol
@streamed_or_not
def test_a_second_stray_is_an_error(serve, provider, protocol, stream):
    provider.script = lambda received: Reply(tools=[("search", {"who": STRAY})])
    with pytest.raises(STATUS_ERRORS, match="stands for nothing"):
        serve().agent(protocol, stream, retries=2).step()
    assert len(provider.received) == 2


def test_a_shadow_copy_may_use_the_live_calls_placeholders(serve, provider):
    provider.script = lambda received: Reply(tools=[("search", {"who": placeholders(received.last_text)})])
    model = provider.settings()["models"]["m"]
    gateway = serve(models={"m": model | {"shadow": {"model": "small", "share": 1}}, "small": model})
    gateway.agent(task="Find Maria Lopez.").step()
    store, trial = ShadowPairs(gateway.services.database), gateway.services.policy.models["m"].shadow.trial("m")
    (pair,) = eventually(lambda: gateway.wait_for(store.pairs(trial)))
    assert pair.agrees
    assert [each.request.model for each in provider.received] == ["m", "small"]


def test_an_identifier_that_looks_like_a_placeholder_passes(serve, provider):
    arguments = {"pay": "credit_card_9513926", "who": "person_4e1f09a2b7c3", "constant": "EMPLOYEE_ID_123456"}
    provider.script = lambda received: Reply(tools=[("search", arguments)])
    assert serve().agent(task="Use the record person_4e1f09a2b7c3.").step().calls[0][2] == arguments


def test_values_follow_a_response_chain_and_no_other(serve, provider):
    provider.script = echo
    first = serve().openai().responses.create(model="m", input='{"last_name": "Stone"}')
    (stone,) = placeholders(sent(provider))
    provider.script = lambda received: Reply(f"Hello {stone}")
    gateway = serve()  # another process would do as well
    create = gateway.openai().responses.create
    second = create(model="m", input="Open Stone_report.txt", previous_response_id=first.id)
    assert provider.received[-1].last_text == f"Open {stone}_report.txt"
    assert create(model="m", input="Again", previous_response_id=second.id).output_text == "Hello Stone"
    assert create(model="m", input="Again").output_text == f"Hello {stone}"

    key = gateway.cli("keys", "create", "shop", "--delegate")[0]["key"]
    mine, theirs = (serve().openai(key=key, headers={"x-rienda-user": user}).responses for user in ("a", "b"))
    provider.script = echo
    first = mine.create(model="m", input="I am Maria Lopez.")
    (maria,) = placeholders(sent(provider))
    assert theirs.create(model="m", input=maria, previous_response_id=first.id).output_text == maria
    assert mine.create(model="m", input=maria, previous_response_id=first.id).output_text == "Maria Lopez"
