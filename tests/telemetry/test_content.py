import asyncio
import json
import time

import pytest

from rienda.policy import load_policy
from rienda.services import Services
from rienda.store import contents
from rienda.store.contents import Content, Contents
from rienda.telemetry.steps import MASKED_BEYOND, MAX_TEXT
from rienda.testing import Reply
from tests.support import every_protocol, streamed_or_not
from tests.telemetry.commands import rienda, rows_of

ADDRESS = "ana.ruiz@example.com"


def recorded(folder):
    """The (label, text) parts of each receipt, in order."""

    async def read():
        async with Services(load_policy(folder / "rienda.yaml")) as services:
            ids = [receipt.id for receipt in await services.receipts.latest(100)]
            found = await Contents(services.database).of(ids)
            return [found[each].parts() for each in ids if each in found]

    return asyncio.run(read())


def everything_kept(folder, receiver):
    return b"".join(
        [path.read_bytes() for path in (folder / ".rienda").glob("*.db*")] + [post[2] for post in receiver.posts]
    )


def test_nothing_is_kept_by_default(gateway_with, tmp_path, receiver):
    with gateway_with() as gateway:
        gateway.ask("a plain question")
    assert recorded(tmp_path) == []
    assert b"a plain question" not in everything_kept(tmp_path, receiver)


@every_protocol
@streamed_or_not
def test_each_step_keeps_what_is_new_in_it(gateway_with, provider, tmp_path, protocol, stream):
    provider.script = lambda got: Reply("Done.", [("search", {"n": 1})] if len(got.messages) == 1 else [])
    with gateway_with(record="content") as gateway:
        gateway.agent(protocol, stream).work(lambda name, arguments: "shelf 4")
    assert [[(label, text.replace('": ', '":')) for label, text in step] for step in recorded(tmp_path)] == [
        [("user", "Find the report."), ("calls search", '{"n":1}')],
        [("arguments", '{"n":1}'), ("result", "shelf 4")],
        [("tool result", "shelf 4"), ("assistant", "Done.")],
    ]


def test_instructions_reasoning_and_embedded_text_are_kept(gateway_with, provider, tmp_path):
    blocks = [{"type": "thinking", "thinking": "They greet me.", "signature": "s"}, {"type": "text", "text": "Hello."}]
    answer = {
        "id": "msg_1",
        "content": blocks,
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 5, "output_tokens": 5},
    }
    with gateway_with(record="content") as gateway:
        gateway.post({"model": "m", "input": "a passage"}, "/v1/embeddings")
        provider.script = lambda received: Reply(raw=json.dumps(answer).encode())
        gateway.anthropic(run="job").messages.create(
            model="m",
            max_tokens=100,
            system=[{"type": "text", "text": "Be kind."}],
            messages=[{"role": "user", "content": "hi"}],
        )
    assert recorded(tmp_path) == [
        [("user", "a passage")],
        [("system", "Be kind."), ("user", "hi"), ("reasoning", "They greet me."), ("assistant", "Hello.")],
    ]
    assert "They greet me." in rienda("runs", "job", cwd=tmp_path).stdout


@pytest.mark.parametrize("self_hosted", [False, True])
def test_no_personal_data_is_kept_or_exported(gateway_with, provider, receiver, tmp_path, self_hosted):
    def script(received):  # it hands on the placeholder, which Rienda restores, and writes an address of its own
        calls = [("search", {"for": received.last_text})] if len(received.messages) == 1 else []
        return Reply("Try luis.gil@example.org.", calls)

    provider.script = script
    settings = {"providers": {"main": {"base_url": provider.url, "self_hosted": self_hosted}}}
    with gateway_with(record="content", telemetry={"otlp_endpoint": receiver.url}, **settings) as gateway:
        agent = gateway.agent(task=f"Find {ADDRESS}")
        agent.work(lambda name, arguments: f"{ADDRESS} lives here")
        assert agent.steps[0].calls[0][2] == {"for": f"Find {ADDRESS}"}
        rows_of(gateway, "stop", agent.steps[0].headers["x-rienda-run"])
        assert gateway.ask(f"Refuse {ADDRESS}", run=agent.steps[0].headers["x-rienda-run"]).status_code == 402
        gateway.post({"model": "m", "input": [f"Embed {ADDRESS}"]}, "/v1/embeddings")
    kept = everything_kept(tmp_path, receiver)
    assert b"Find EMAIL_ADDRESS_" in kept
    assert b"ana.ruiz" not in kept
    assert b"luis.gil" not in kept


def test_an_end_user_named_by_an_address_leaves_as_a_pseudonym(gateway_with, receiver):
    with gateway_with(telemetry={"otlp_endpoint": receiver.url}) as gateway:
        (key,) = rows_of(gateway, "keys", "create", "app", "--delegate")
        gateway.ask(headers={"x-rienda-key": key["key"], "x-rienda-user": ADDRESS})
    (user,) = {span.attributes["user.id"] for span in receiver.spans()}
    assert user.startswith("user_")


@pytest.mark.parametrize("at", [MAX_TEXT - 10, MAX_TEXT + MASKED_BEYOND - 10])
def test_a_long_text_is_cut_but_never_through_an_unmasked_value(gateway_with, provider, tmp_path, at):
    text = f"{'a very long.name@a-very-long-domain.example.com ' * 1000:.{at - 2}}  {ADDRESS} and more."
    provider.script = lambda received: Reply(text)
    with gateway_with(record="content") as gateway:
        gateway.ask()
    kept = recorded(tmp_path)[0][-1][1]
    assert kept.endswith(f"[cut; {len(text):,} characters in all]")
    assert "ana.ruiz" not in kept
    assert len(kept) < MAX_TEXT + 50


def test_content_goes_after_a_week_or_when_there_is_too_much(serve, monkeypatch):
    gateway, now = serve(), time.time()
    store, names = Contents(gateway.services.database), ["old", "a", "b", "c"]
    for name in names:
        gateway.wait_for(store.keep({name: Content(result="x" * 1000)}, now - (7.1 if name == "old" else 6.9) * 86_400))
    gateway.wait_for(store.prune(now))
    assert sorted(gateway.wait_for(store.of(names))) == ["a", "b", "c"]
    monkeypatch.setattr(contents, "MAX_BYTES", 1500)
    gateway.wait_for(store.prune(now))
    assert sorted(gateway.wait_for(store.of(names))) == ["b", "c"]
