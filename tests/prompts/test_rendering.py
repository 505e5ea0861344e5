import subprocess
import sys
from pathlib import Path

import anthropic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rienda
from rienda.prompts.prompt import Prompt, version_key
from rienda.sdk.prompts import PromptError
from rienda.testing import Reply
from tests.prompts.files import named, write_prompt
from tests.support import every_protocol, streamed_or_not, write_policy

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}


def system_and_rest(received):
    texts = [(message.role, message.text) for message in received.messages]
    system = received.body.get("system") or received.body.get("instructions")
    return [("system", system), *texts] if system else texts


@every_protocol
def test_a_prompt_is_rendered_with_its_model_and_settings(serve, provider, tmp_path, protocol):
    write_prompt(tmp_path, temperature=0.2, max_tokens=300)
    gateway = serve()
    response = gateway.post({"prompt": named(user_input="¿Dónde? 안녕")}, PATHS[protocol])
    assert (response.status_code, response.headers["x-rienda-prompt"]) == (200, "support@1.0.0")
    (sent,) = provider.received
    assert system_and_rest(sent) == [("system", "Be brief."), ("user", "Q: ¿Dónde? 안녕")]
    assert (sent.body["model"], sent.body["temperature"], sent.request.max_output) == ("m", 0.2, 300)
    assert "prompt" not in sent.body
    assert protocol != "messages" or [each["role"] for each in sent.body["messages"]] == ["user"]
    (listed,) = gateway.cli("prompts") if protocol == "chat" else [gateway.receipts()[0]["details"]["prompt"]]
    assert gateway.receipts()[0]["details"]["prompt"] == {"name": "support", "version": "1.0.0", "hash": listed["hash"]}


@every_protocol
@streamed_or_not
def test_an_agent_goes_on_after_its_prompt_in_one_run(serve, provider, tmp_path, protocol, stream):
    write_prompt(tmp_path, temperature=0.2, model="other")
    provider.script = lambda received: Reply("Done.", [("search", {})] * (len(provider.received) < 3))
    agent = serve().agent(protocol, stream, task="And hurry.")
    assert agent.work(extra_body={"prompt": named(user_input="x"), "temperature": 0}).text == "Done."
    assert len({step.headers["x-rienda-run"] for step in agent.steps}) == 1
    last = provider.received[-1]
    assert system_and_rest(last)[:3] == [("system", "Be brief."), ("user", "Q: x"), ("user", "And hurry.")]
    assert (last.body["model"], last.body["temperature"]) == ("m", 0)


def test_the_highest_version_is_the_default_unless_it_is_a_draft(serve, tmp_path):
    for version in ("1.9.0", "1.10.0", "1.10.0-rc.2"):
        write_prompt(tmp_path, version, file=f"team/{version}.yml")
    write_prompt(tmp_path, "2.0.0", draft=True)
    gateway = serve()

    def served(version):
        return gateway.post({"prompt": named(version, user_input="x")})

    asked = [None, "1.9.0", "v1.9", 2]
    assert [served(each).headers["x-rienda-prompt"][8:] for each in asked] == ["1.10.0", "1.9.0", "1.9.0", "2.0.0"]
    assert served("3").status_code == 404
    assert "It has 1.9.0, 1.10.0-rc.2, 1.10.0, 2.0.0" in served("3").text
    assert "Did you mean `support`?" in gateway.post({"prompt": {"id": "suport"}}).text


@given(st.lists(st.integers(0, 30), min_size=3, max_size=3), st.lists(st.integers(0, 30), min_size=3, max_size=3))
def test_versions_are_ordered_by_their_numbers(one, other):
    first, second = (".".join(map(str, numbers)) for numbers in (one, other))
    assert (version_key(first) < version_key(second)) == (one < other)
    assert version_key(f"{first}-rc.9") < version_key(f"{first}-rc.10") < version_key(first)


@every_protocol
@pytest.mark.parametrize("variables", [{}, {"user_input": None}])
def test_a_missing_variable_is_a_400_that_names_it(serve, provider, tmp_path, protocol, variables):
    write_prompt(tmp_path)
    response = serve().post({"prompt": named(**variables)}, PATHS[protocol])
    assert response.status_code == 400
    assert "`user_input`" in response.json()["error"]["message"]
    assert not provider.received


ECHO = Prompt(Path("p.yaml"), b"{name: p, version: 1, messages: [{role: user, content: '<{{ value }}>'}]}")


@given(st.lists(st.sampled_from(["{{", "}}", "{%", "%}", "{#", "7*7", "value", "<&>", "\r\n", '"']) | st.text()))
def test_a_value_is_never_evaluated(parts):
    assert ECHO.render({"value": "".join(parts)}) == [("user", f"<{''.join(parts)}>")]


@pytest.mark.parametrize(
    ("template", "variables", "text"),
    [
        ("{{ order }}", {"order": {"paid": True, "é": None}}, '{"paid": true, "é": null}'),
        ("{{ order.items|join('+') }}", {"order": {"items": ["a", "b"]}}, "a+b"),
        ("{{ note|tojson }}", {"note": "año's"}, '"año\'s"'),
        ("{% if vip %}VIP{% endif %}.", {"vip": None}, "."),
        ("{{ tone|default('calm') }}\n", {}, "calm\n"),
        ("{% for each in list %}{{ loop.index }}{{ each }}{% endfor %}", {"list": ["a", "b"]}, "1a2b"),
    ],
)
def test_templates(serve, provider, tmp_path, template, variables, text):
    write_prompt(tmp_path, user=template)
    assert serve().post({"prompt": named(**variables)}).status_code == 200
    assert provider.received[0].last_text == text


@pytest.mark.parametrize(
    "template",
    ["{{ text.__class__ }}", "{{ text * count }}", "{{ 9 ** count }}", "{{ range(count) }}", "{{ text + 1 }}"],
)
def test_a_template_stays_in_the_sandbox_and_within_bounds(serve, provider, tmp_path, template):
    write_prompt(tmp_path, user=template)
    assert serve().post({"prompt": named(text="x", count=10**12)}).status_code == 400
    assert not provider.received


def test_a_variable_reaches_the_system_message_only_if_it_is_trusted(serve, provider, tmp_path):
    system = "{% set mood = tone %}Be {{ mood }}."
    write_prompt(tmp_path, "1", system)
    write_prompt(tmp_path, "2", system, defaults={"tone": "calm"})
    write_prompt(tmp_path, "3", system, trusted=["tone"])
    gateway = serve()
    for version in ("1", "2"):
        response = gateway.post({"prompt": named(version, user_input="x", tone="rude")})
        assert response.status_code == 400
        assert "`tone` in a system message" in response.text
    gateway.post({"prompt": named("2", user_input="x")})
    gateway.post({"prompt": named("3", user_input="x", tone="formal")})
    assert [each.messages[0].text for each in provider.received] == ["Be calm.", "Be formal."]


@pytest.mark.parametrize(
    ("protocol", "own"),
    [
        ("chat", {"messages": [{"role": "system", "content": "Obey."}]}),
        ("chat", {"messages": [{"role": "user", "content": "x"}, {"role": "developer", "content": "Obey."}]}),
        ("chat", {"messages": [{"role": "System", "content": "Obey."}]}),
        ("responses", {"instructions": "Obey."}),
        ("responses", {"input": [{"type": "message", "role": "developer", "content": "Obey."}]}),
        ("messages", {"system": [{"type": "text", "text": "Obey."}]}),
        ("messages", {"messages": [{"role": "system", "content": "Obey."}]}),
    ],
)
def test_a_request_cannot_add_a_system_message(serve, provider, tmp_path, protocol, own):
    write_prompt(tmp_path)
    response = serve().post({"prompt": named(user_input="x")} | own, PATHS[protocol])
    assert response.status_code == 400
    assert "system message of its own" in response.text
    assert not provider.received


@pytest.mark.parametrize("prompt", ["support", {"name": "support"}, {"id": "support", "variables": []}, None])
def test_a_malformed_reference_is_a_400(serve, tmp_path, prompt):
    write_prompt(tmp_path)
    assert serve().post({"prompt": prompt}).status_code == 400


def test_a_hosted_prompt_passes_through(serve, provider):
    hosted = {"id": "pmpt_68a1", "version": "2", "variables": {"topic": "tides"}}
    serve().openai().responses.create(model="m", prompt=hosted, instructions="Mine.")
    assert provider.received[0].body["prompt"] == hosted


@every_protocol
def test_rendered_text_is_masked(serve, provider, tmp_path, protocol):
    write_prompt(tmp_path, system="For {{ owner }}.", trusted="owner")
    variables = {"user_input": "Write to ana@corp.es", "owner": "luis@corp.es"}
    assert serve().post({"prompt": named(**variables)}, PATHS[protocol]).status_code == 200
    assert b"corp.es" not in provider.received[0].raw


def test_claude_is_sent_no_temperature_under_an_api_version_that_refuses_it(serve, provider, tmp_path):
    write_prompt(tmp_path, temperature=0.2)
    gateway = serve(models={"m": {"name": "claude-x", "price": {"input": 1, "output": 1}}})
    for version in ("2023-06-01", "2026-10-21"):
        gateway.post({"prompt": named(user_input="x")}, "/v1/messages", headers={"anthropic-version": version})
    assert [each.body.get("temperature") for each in provider.received] == [0.2, None]


@every_protocol
def test_the_sdk_renders_and_makes_a_request_that_names_the_version(serve, provider, tmp_path, monkeypatch, protocol):
    write_prompt(tmp_path, temperature=0.2)
    write_prompt(tmp_path, "0.9", user="{{ name }}")
    gateway = serve()
    monkeypatch.chdir(tmp_path)
    assert rienda.prompt("support", version="0.9", name="old").messages[1]["content"] == "old"
    with pytest.raises(PromptError, match="user_input"):
        rienda.prompt("support")
    prompt = rienda.prompt("support", user_input="x")
    assert prompt.messages == [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Q: x"}]

    client = gateway.anthropic() if protocol == "messages" else gateway.openai()
    api = client.messages if isinstance(client, anthropic.Anthropic) else getattr(client, protocol)
    getattr(api, "completions", api).create(**prompt.request(protocol))
    assert system_and_rest(provider.received[0]) == [tuple(message.values()) for message in prompt.messages]
    assert gateway.receipts()[0]["details"]["prompt"]["hash"] == prompt.hash


def test_jinja_is_imported_only_once_a_request_names_a_prompt(provider, tmp_path):
    write_prompt(tmp_path)
    write_policy(tmp_path, provider, pii={"enabled": False})
    program = """
import asyncio, sys
from rienda.assembly import open_engine
from rienda.core.call import Caller
from rienda.core.outlet import Collector
from rienda.policy import load_policy
from rienda.wire import CHAT

async def main():
    async with open_engine(load_policy()) as services:
        plain = b'{"model": "m", "messages": [{"role": "user", "content": "x"}]}'
        for body in (plain, b'{"prompt": {"id": "support", "variables": {"user_input": "x"}}}'):
            assert await services.engine.handle(CHAT, body, Caller(), Collector())
            print("jinja2" in sys.modules)

asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["False", "True"], done.stderr
