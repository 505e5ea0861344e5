"""What reaches the provider."""

import json
import logging
import threading
from itertools import pairwise

import pytest

from rienda.privacy.detector import Detector
from rienda.testing import Reply
from tests.privacy.helpers import answer_of, echo, placeholders, sent
from tests.support import every_protocol

NAME, EMAIL = "Maria Lopez", "maria.lopez@example.com"
TEXT = f"Write to {NAME} at {EMAIL}."
ARGUMENTS = {"to": EMAIL, "note": TEXT}
CITING = {"type": "text", "text": "Yes.", "citations": [{"type": "char_location", "cited_text": TEXT}]}
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA4111111111111111"}}


def user(content):
    return {"role": "user", "content": content}


def chat_call(arguments):
    use = {"id": "call_1", "type": "function", "function": {"name": "send", "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [use]}


PLACES = {
    "chat/completions": [
        {"messages": [{"role": "system", "content": TEXT}]},
        {"messages": [user([{"type": "text", "text": TEXT}])]},
        {"messages": [{"role": "tool", "tool_call_id": "call_1", "content": json.dumps(ARGUMENTS)}]},
        {"messages": [chat_call(json.dumps(ARGUMENTS))]},
        {"messages": [user([{"type": "next_years_part", "caption": TEXT}])]},
        {"messages": [user("hi")], "user": EMAIL, "metadata": {"name": TEXT}},
        {"messages": [{"role": "tool", "tool_call_id": "call_1", "content": [{"name": NAME, "id": EMAIL}]}]},
        {"messages": [user("hi")], "metadata": {"customer": {"name": NAME, "id": EMAIL}}},
        {"messages": [user("hi")], "documents": [{"name": NAME, "text": EMAIL}]},
        {"messages": [user("hi")], "chat_template_kwargs": {"name": TEXT, "enable_thinking": False}},
        {"messages": [user("hi")], "prediction": {"type": "content", "content": TEXT}},
        {"messages": [user("hi")], "next_years_field": {"customer_name": NAME, "notes": [EMAIL], "depth": 2}},
    ],
    "messages": [
        {"messages": [user("hi")], "system": TEXT},
        {"messages": [user("hi")], "system": [{"type": "text", "text": TEXT, "cache_control": {"type": "ephemeral"}}]},
        {
            "messages": [
                {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "send", "input": ARGUMENTS}]}
            ]
        },
        {
            "messages": [
                user([{"type": "tool_result", "tool_use_id": "t", "content": [{"type": "text", "text": TEXT}]}])
            ]
        },
        {
            "messages": [
                user([{"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": TEXT}}])
            ]
        },
        {"messages": [{"role": "assistant", "content": [CITING]}]},
    ],
    "messages/count_tokens": [{"messages": [user(TEXT)]}],
    "responses": [
        {"input": TEXT},
        {"input": "hi", "instructions": TEXT},
        {"input": [user([{"type": "input_text", "text": TEXT}])]},
        {"input": [{"type": "function_call", "call_id": "c", "name": "send", "arguments": json.dumps(ARGUMENTS)}]},
        {"input": [{"type": "function_call_output", "call_id": "c", "output": TEXT}]},
        {"input": [{"type": "custom_tool_call", "call_id": "c", "name": "patch", "input": TEXT}]},
        {"input": [{"type": "shell_call_output", "call_id": "c", "output": [{"stdout": TEXT}]}]},
    ],
    "embeddings": [{"input": TEXT}, {"input": ["hi", TEXT]}],
}


def test_personal_data_is_masked_wherever_it_is_and_nothing_else_changes(serve, provider):
    gateway = serve()
    for path, bodies in PLACES.items():
        for body in bodies:
            response = gateway.post({"model": "m", "max_tokens": 50} | body, f"/v1/{path}")
            assert (response.status_code, response.headers["x-rienda-masked"]) == (200, "2"), body
            masked = json.dumps({name: provider.received[-1].body[name] for name in body})
            assert NAME not in masked and EMAIL not in masked
            for placeholder in placeholders(masked):
                masked = masked.replace(placeholder, NAME if placeholder.startswith("PERSON") else EMAIL)
            assert masked == json.dumps(body)


def test_a_speakers_name_is_masked_as_openai_wants_it_written(serve, provider):
    serve().ask(messages=[user("hi") | {"name": name} for name in ("Maria_Lopez", "user_proxy")])
    person, program = [message["name"] for message in provider.received[-1].body["messages"]]
    assert ([person], program) == (placeholders(person), "user_proxy")


def test_tools_thinking_and_images_are_untouched(serve, provider):
    gateway = serve()
    tools = [{"name": "Maria", "description": TEXT, "input_schema": {"type": "object", "title": NAME}}]
    thought = {"role": "assistant", "content": [{"type": "thinking", "thinking": TEXT, "signature": "c2ln"}]}
    image = user([{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "+14155550132"}}])
    messages = [user(TEXT), thought, image]
    gateway.post({"model": "m", "max_tokens": 9, "tools": tools, "messages": messages}, "/v1/messages")
    body = provider.received[-1].body
    assert (body["tools"], body["messages"][1:]) == (tools, [thought, image])
    assert NAME not in body["messages"][0]["content"]


def test_an_unknown_field_keeps_the_providers_credentials_addresses_and_options(serve, provider):
    source = {"endpoint": "https://93.184.216.34/v1", "authentication": {"user": EMAIL}, "voice": "Emma"}
    fields = {"data_sources": [source], "api_key": "sk-" + "Zx81kLmQ0pRt7VbN3cYw5HgA", "seed": 4111111111111111}
    serve().ask(TEXT, **fields)
    assert fields.items() <= provider.received[-1].body.items()


def test_a_number_in_earlier_arguments_leaves_them_valid(serve, provider):
    gateway = serve(pii={"entities": {"SECRET": {"pattern": r"secret=\S+"}}})
    arguments = '{"card":4111111111111111,"price":1.10,"url":"x?secret=abc","n":"1"}'
    gateway.ask(messages=[chat_call(arguments)])
    masked = provider.received[-1].messages[0].calls[0].arguments
    assert json.loads(masked)["card"].startswith("CREDIT_CARD_")
    assert '"price":1.10' in masked and "abc" not in masked


@every_protocol
def test_each_person_keeps_one_placeholder_and_each_request_extends_the_last(serve, provider, protocol):
    agent = serve().agent(protocol, task=f"Nightingale is the project. My name is {NAME}.")
    for text in ("My colleague is Peter Novak.", '{"last_name": "Nightingale"}', f"Tell {NAME} and Peter Novak."):
        agent.step()
        agent.say(text)
    agent.step()
    histories = [[bytes(item) for item in each.request.items] for each in provider.received]
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(histories))
    first, _, second, *_, last = [placeholders(message.text) for message in provider.received[-1].messages]
    assert last == [first[-1], *second] and len(set(last)) == 2


def test_a_placeholder_outlives_a_restart_and_is_private_to_a_key(serve, provider):
    first = serve()
    first.ask(TEXT)
    serve().ask(TEXT)
    key = first.cli("keys", "create", "other")[0]["key"]
    serve().ask(TEXT, headers={"x-rienda-key": key})
    one, again, others = (placeholders(sent(provider, index)) for index in range(3))
    assert one == again and not set(one) & set(others)


def test_a_value_is_masked_again_where_the_detector_would_miss_it(serve, provider):
    gateway = serve()
    later = {"role": "assistant", "content": "Saved as /tmp/Stone_report.txt, by the Stonehenge job."}
    gateway.ask(messages=[later])
    assert "Stone_report" in sent(provider)
    gateway.ask(messages=[user('{"last_name": "Stone"}'), later])
    first, second = (message.text for message in provider.received[-1].messages)
    assert second == later["content"].replace("Stone_", f"{placeholders(first)[0]}_")


def test_operators_patterns_and_the_allow_list(serve, provider):
    entities = {
        "EMPLOYEE_ID": {"operator": "mask"},
        "phone_number": {"operator": "mask", "keep_first": 3},
        "EMAIL_ADDRESS": {"operator": "redact"},
        "CASE": {"pattern": "case (?P<value>[A-Z]{2}-[0-9]+)"},
        "IP_ADDRESS": False,
    }
    provider.script = echo
    gateway = serve(pii={"entities": entities, "allow": ["ada lovelace"]})
    text = f"My name is Ada Lovelace, EMP-123456, 415-555-0132, {EMAIL}, 93.184.216.34, case AB-12"
    shown = "My name is Ada Lovelace, ******3456, 415*********, [EMAIL_ADDRESS], 93.184.216.34, case "
    assert answer_of(gateway.ask(text, run="r")) == f"{shown}AB-12"
    assert provider.received[-1].last_text.startswith(f"{shown}CASE_")
    (receipt,) = gateway.receipts("r")
    assert receipt["details"]["masked"] == {"EMPLOYEE_ID": 1, "PHONE_NUMBER": 1, "EMAIL_ADDRESS": 1, "CASE": 1}


def test_a_pattern_that_would_backtrack_takes_linear_time(serve):
    assert serve(pii={"entities": {"SLOW": {"pattern": "(a+)+b"}}}).ask("a" * 100_000).status_code == 200


def test_block_refuses_without_quoting_the_value(serve, provider):
    gateway = serve(pii={"entities": {"CREDIT_CARD": {"operator": "block"}}})
    for _ in range(2):
        response = gateway.ask("Charge 4111 1111 1111 1111")
        assert (response.status_code, response.json()["error"]["code"]) == (400, "rienda_pii_blocked")
        assert "CREDIT_CARD" in response.text and "4111" not in response.text
    assert not provider.received
    assert gateway.wait_for(gateway.services.mask("Charge 4111 1111 1111 1111")) == "Charge [CREDIT_CARD]"


def test_attachments_can_be_refused(serve, provider):
    assert serve().ask([PICTURE]).status_code == 200
    assert provider.received.pop().body["messages"] == [user([PICTURE])]
    assert serve(pii={"attachments": "refuse"}).ask([PICTURE]).json()["error"]["code"] == "rienda_attachment_refused"
    assert not provider.received


def test_a_failed_detection_refuses_the_call(serve, provider, monkeypatch, caplog):
    def fail(self, text):
        raise ValueError(text)

    monkeypatch.setattr(Detector, "find", fail)
    with caplog.at_level(logging.ERROR):
        response = serve().ask(TEXT)
    assert (response.status_code, response.json()["error"]["code"]) == (500, "rienda_masking_failed")
    assert not provider.received
    assert "ValueError" in caplog.text and NAME not in caplog.text + response.text


def test_others_are_served_while_a_large_prompt_is_read(serve, provider, monkeypatch):
    reading, served, find = threading.Event(), threading.Event(), Detector.find

    def slow(self, text):
        if len(text) > 10_000:
            reading.set()
            assert served.wait(60)
        return find(self, text)

    monkeypatch.setattr(Detector, "find", slow)
    gateway = serve()
    large = threading.Thread(target=gateway.ask, args=["All is well. " * 8000 + TEXT])
    large.start()
    assert reading.wait(60) and gateway.ask(TEXT).status_code == 200
    served.set()
    large.join()
    assert len(provider.received) == 2 and EMAIL not in sent(provider)


def test_what_is_remembered_of_a_long_history_changes_nothing(serve, provider):
    provider.script = lambda received: Reply(" ".join(placeholders(received.messages[2].text)))
    gateway = serve()
    texts = [f"Write to p{n % 17}@example.com. {'Nothing more. ' * 40}" if n % 3 else "Fine." for n in range(50)]
    for length in (*range(3, 50, 4), 50):
        response = gateway.ask(messages=[user(text) for text in texts[:length]])
        assert answer_of(response) == "p2@example.com"
    fresh = serve().ask(messages=[user(text) for text in texts])
    assert provider.received[-1].raw == provider.received[-2].raw and "@" not in sent(provider)
    assert response.headers["x-rienda-masked"] == fresh.headers["x-rienda-masked"] == "17"


@pytest.mark.parametrize("names", [True, False])
def test_a_message_that_was_left_alone_is_masked_once_an_earlier_part_has_its_value(serve, provider, names):
    gateway = serve(pii={"entities": {"PERSON": names}})
    messages = [user("Hello."), {"role": "assistant", "content": "I noted 4155550132."}, user("Thanks.")]
    for system, is_sent in [("Be brief.", True), ("Our phone is 4155550132.", False), ("Be brief.", True)]:
        gateway.post({"model": "m", "max_tokens": 9, "system": system, "messages": messages}, "/v1/messages")
        assert ("4155550132" in sent(provider)) == is_sent


def test_a_resent_history_is_not_read_again(serve, monkeypatch):
    read, find = [], Detector.find
    monkeypatch.setattr(Detector, "find", lambda self, text: read.append(text) or find(self, text))
    agent = serve().agent(task=TEXT)
    agent.step()
    agent.say("Thanks.")
    agent.step()
    assert read == [TEXT, "ok", "Thanks."]


@pytest.mark.parametrize("status", [200, 500])
def test_nothing_that_is_kept_holds_a_value(serve, provider, tmp_path, caplog, status):
    provider.script = lambda received: Reply(received.last_text, status=status)
    models = {"m": provider.settings()["models"]["m"] | {"cache": "exact"}}
    gateway = serve(record="content", models=models)
    with caplog.at_level(logging.DEBUG, "rienda"):
        answers = [gateway.post({"model": "m", "input": TEXT}, "/v1/responses") for _ in range(2)]
    assert all((TEXT in answer.text) == (status == 200) for answer in answers)
    kept = b"".join(path.read_bytes() for path in (tmp_path / ".rienda").rglob("*") if path.is_file())
    assert b"Lopez" not in kept and EMAIL.encode() not in kept and "Lopez" not in caplog.text
