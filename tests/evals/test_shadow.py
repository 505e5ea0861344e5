import asyncio
import random

import pytest

from rienda.store.shadow import ShadowPairs
from rienda.testing import Reply, SimulatedProvider
from rienda.testing.provider import PRICE
from tests.evals.judging import MODELS, need_deepeval, verdict, with_deepeval
from tests.prompts.files import named, write_prompt
from tests.support import eventually, every_protocol, streamed_or_not


@pytest.fixture
def shadowed(serve):
    def start(shadow=None, models=None, live=None, **settings):
        shadow = {"model": "next", "share": 1} | (shadow or {})
        own = {"m": MODELS["m"] | {"shadow": shadow} | (live or {})}
        gateway = serve(models=MODELS | (models or {}) | own, **settings)
        store, trial = ShadowPairs(gateway.services.database), gateway.services.policy.models["m"].shadow.trial("m")

        def pairs(count):
            return eventually(lambda: len(found := gateway.wait_for(store.pairs(trial))) == count and found)

        gateway.pairs, gateway.skips = pairs, lambda: gateway.wait_for(store.skips(trial))
        gateway.unjudged = lambda: gateway.wait_for(store.unjudged(trial))
        return gateway

    return start


def sent_to(provider, model):
    return [each for each in provider.received if each.request.model == model]


@every_protocol
@streamed_or_not
def test_a_masked_copy_is_sent_and_its_answer_reaches_nobody(shadowed, provider, cli, protocol, stream):
    provider.script = lambda received: Reply("Live.", [("refund", {})] * (received.request.model == "next"))
    gateway = shadowed(tools={"refund": {"approval": True}})
    step = gateway.agent(protocol, stream, "Refund eva@corp.es", ["refund"], run="r").step()
    assert (step.text, step.calls) == ("Live.", [])
    (pair,) = gateway.pairs(1)
    live, copy = provider.received
    assert (copy.request.model, copy.messages) == ("next", live.messages)
    assert b"eva@" not in copy.raw
    assert (pair.agrees, pair.live.cost / 1e9, pair.copy.cost / 1e9) == pytest.approx((False, live.cost, copy.cost))
    assert gateway.run("r")["cost"] == pytest.approx(live.cost)
    assert sorted((each["key"], "shadow" in each["details"]) for each in gateway.receipts()) == [
        ("", False),
        ("(shadow of m)", True),
    ]
    assert cli("approvals", "list", "--json").rows == []


def test_only_the_share_is_copied_and_a_copy_is_never_copied(shadowed, provider, monkeypatch):
    monkeypatch.setattr("rienda.evals.shadow.random", random.Random(1).random)
    gateway = shadowed({"share": 0.25}, {"next": MODELS["next"] | {"shadow": {"model": "judge", "share": 1}}})
    for number in range(80):
        gateway.ask(str(number))
    dice = random.Random(1)
    gateway.pairs(sum(dice.random() < 0.25 for _ in range(80)))
    assert not sent_to(provider, "judge")


def test_a_candidate_that_hangs_holds_up_no_caller_and_fills_only_its_queue(shadowed, provider):
    released = asyncio.Event()

    async def script(received):
        if received.request.model == "next":
            await released.wait()
        elif received.last_text == "release":
            released.set()
        return Reply()

    provider.script = script
    gateway = shadowed({"concurrency": 2, "queue": 3})
    assert [gateway.ask(str(number)).status_code for number in range(20)] == [200] * 20
    eventually(lambda: gateway.skips() == {"queue_full": 15})
    eventually(lambda: len(sent_to(provider, "next")) == 2)
    gateway.ask("release")
    gateway.pairs(5)


def test_a_candidates_faults_are_counted_and_touch_nothing_live(shadowed, provider, cli):
    def script(received):
        is_copy = received.request.model == "next" and received.last_text != "direct"
        return Reply(status=500 if is_copy else 200, delay=60 * (is_copy and received.last_text == "0"))

    provider.script = script
    gateway = shadowed({"timeout_ms": 2000}, {"next": MODELS["next"] | {"fallback": ["judge"]}})
    assert {gateway.ask(str(number)).status_code for number in range(12)} == {200}
    gateway.pairs(12)
    (row,) = cli("shadow", "--json").rows
    assert (row["candidate"]["errors"], row["live"]["errors"]) == ({"http_500": 11, "timeout": 1}, {})
    assert gateway.ask("direct", model="next").headers["x-rienda-tier"] == "1"
    assert not sent_to(provider, "judge")
    assert cli("tickets", "list", "--json").rows == []


def test_a_live_failure_is_compared_too(shadowed, provider):
    provider.script = lambda received: Reply(status=500 if received.request.model == "m" else 200)
    gateway = shadowed(live={"fallback": ["judge"]})
    assert gateway.ask().status_code == 200
    (pair,) = gateway.pairs(1)
    assert (pair.live.error, pair.copy.error, pair.agrees) == ("fell_back", "", None)


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_copies_have_a_budget_of_their_own(shadowed, provider, mode):
    provider.script = lambda received: Reply(output_tokens=1000)
    gateway = shadowed({"daily_cost": 0.035}, key_budget={"daily_cost": 0.115}, mode=mode)
    assert {gateway.ask(str(number), max_tokens=1000).status_code for number in range(10)} == {200}
    eventually(lambda: gateway.skips() == {"budget": 7})
    gateway.pairs(3)
    assert sum(each.cost for each in sent_to(provider, "next")) <= 0.035


@pytest.mark.parametrize("by_prompt", [False, True])
def test_a_callers_credential_goes_to_its_own_provider_alone(shadowed, provider, tmp_path, by_prompt):
    write_prompt(tmp_path)
    write_prompt(tmp_path, "2", model="next", draft=True)
    headers = {"authorization": "Bearer sk-mine", "x-api-key": "sk-mine", "x-vendor-token": "sk-mine"}
    shadow = {"model": None, "prompt": "support@2"} if by_prompt else {}
    with SimulatedProvider() as other:
        providers = {"main": {"base_url": provider.url}, "other": {"base_url": other.url}}
        gateway = shadowed(shadow, {"next": {"provider": "other", "price": PRICE}}, providers=providers)
        gateway.post({"prompt": named(user_input="x")}, headers=headers)
        gateway.pairs(1)
        assert "sk-mine" not in str(other.received[0].headers)
    gateway = shadowed(shadow)
    gateway.post({"prompt": named(user_input="x")}, headers=headers)
    gateway.pairs(2)
    assert sent_to(provider, "next")[0].headers["authorization"] == "Bearer sk-mine"


def test_a_request_on_which_the_provider_would_act_is_not_copied(shadowed, provider):
    gateway = shadowed()
    for fields in (
        {"tools": [{"type": "mcp", "server_label": "shop"}]},
        {"tools": [{"type": "invented_next_month"}]},
        {"conversation": "conv_1"},
        {"prompt": {"id": "pmpt_1"}},
        {},
    ):
        assert gateway.post({"model": "m", "input": "x"} | fields, "/v1/responses").status_code == 200
    gateway.pairs(1)
    eventually(lambda: gateway.skips() == {"provider_side_effects": 4})
    assert [each.body["store"] for each in sent_to(provider, "next")] == [False]


def test_a_prompt_version_can_be_the_candidate(shadowed, provider, tmp_path, cli):
    write_prompt(tmp_path, "1", "Old.")
    write_prompt(tmp_path, "2", "New.", draft=True)
    provider.script = lambda received: Reply(received.last_text)
    gateway = shadowed({"model": None, "prompt": "support@2"})
    gateway.ask("names no prompt")
    gateway.post({"prompt": named(user_input="I am eva@corp.es")})
    assert gateway.pairs(1)[0].agrees  # though each side had its own placeholder
    assert [each.messages[0].text for each in provider.received[1:]] == ["Old.", "New."]
    assert not any(b"eva@" in each.raw for each in provider.received)

    write_prompt(tmp_path, "2", "Newer.", draft=True)
    eventually(lambda: gateway.post({"prompt": named("2", user_input="x")}) and b"Newer" in provider.received[-1].raw)
    gateway.post({"prompt": named(user_input="x")})
    gateway.pairs(2)
    assert cli("shadow", "--json").rows[0]["pairs"] == 1  # the edit began a new comparison


def test_the_gate_passes_only_what_the_intervals_prove(shadowed, provider, cli):
    def script(received):
        copy, number = received.request.model == "next", int(received.last_text)
        if number % 2:
            return Reply(tools=[("find", {"a": 1, "b": 2} if copy else {"b": 2, "a": 1})])
        return Reply("No." if copy and number >= 40 else "yes" if copy else "Yes.")

    def send(numbers):
        for number in numbers:
            gateway.ask(str(number), tools=[{"type": "function", "function": {"name": "find"}}])
        gateway.pairs(numbers.stop)

    provider.script = script
    gateway = shadowed(models={"next": {"price": {name: rate / 2 for name, rate in PRICE.items()}}})
    assert cli("shadow", "--gate").exit_code == 1
    send(range(5))
    assert cli("shadow").exit_code == 0
    assert "more pairs are needed" in cli("shadow", "--gate").stdout
    send(range(5, 40))
    assert cli("shadow", "m", "--gate", "--max-cost-ratio", 0.6).exit_code == 0
    assert cli("shadow", "--max-cost-ratio", 0.4).exit_code == 1
    send(range(40, 60))
    done = cli("shadow", "--gate", "--json")
    assert (done.exit_code, done.rows[0]["agreement"]["value"]) == (1, 50 / 60)
    assert done.rows[0]["cost_ratio"]["value"] == pytest.approx(0.5, abs=0.02)
    assert gateway.unjudged() == []  # without a judge, no text is kept
    assert cli("shadow", "--reset", "--json").rows[0]["pairs"] == 0


@with_deepeval
def test_a_judge_scores_both_sides_and_their_text_is_then_dropped(shadowed, provider, cli):
    need_deepeval()
    judge_is_up = False

    def script(received):
        if received.request.model != "judge":
            return Reply("Splendid, says luis@corp.es" if received.request.model == "m" else "Rubbish")
        return verdict(received, 0.9 if "Splendid" in received.last_text else 0.2) if judge_is_up else Reply(status=400)

    provider.script = script
    gateway = shadowed({"judge": "judge"})
    for number in range(10):
        gateway.ask(f"{number} eva@corp.es")
    gateway.pairs(10)
    assert "corp.es" not in str(gateway.unjudged())
    assert "the judge failed on 10 pairs" in cli("shadow", "--min-agreement", 0).stdout
    judge_is_up = True
    done = cli("shadow", "--gate", "--json")
    assert (done.exit_code, done.rows[0]["judged"]) == (1, 10)
    assert done.rows[0]["quality_change"]["value"] == pytest.approx(-0.7)
    assert gateway.unjudged() == []


def test_old_pairs_and_their_text_expire(shadowed):
    need_deepeval()
    gateway = shadowed({"judge": "judge"})
    gateway.ask()
    gateway.pairs(1)
    store, now = ShadowPairs(gateway.services.database), gateway.services.now()
    for days, left in ((6, (1, 1)), (8, (1, 0)), (91, (0, 0))):
        gateway.wait_for(store.prune(now + days * 86_400, 90))
        assert (len(gateway.wait_for(store.pairs("m -> next"))), len(gateway.unjudged())) == left
