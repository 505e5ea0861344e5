import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from rienda.cli import main
from rienda.core.errors import SetupError
from rienda.routing.share import Share
from rienda.testing import Reply
from rienda.testing.provider import PRICE
from tests.embedding.models import needs_default_model, tiny_bert
from tests.support import every_protocol, rienda, write_policy

EASY = "What is the capital of France?"
HARD = (
    "A tank holds 1,250 liters. Pipe A fills 3/8 of it in 45 minutes, and pipe B drains 12.5% every 20 minutes. "
    "If both run for 2 hours, then B is closed, how many more minutes than half the first period does it take "
    "to fill the rest?"
)
THINGS = ["tides", "bread", "glass", "bees", "rust", "kites", "salt", "moss", "rain", "silk"]


def models(**route):
    return {
        "big": {"provider": "main", "price": PRICE},
        "small": {"provider": "main", "price": {"input": 0.1, "output": 0.4}},
        "m": {"route": {"strong": "big", "weak": "small"} | route},
    }


@pytest.fixture
def routed(serve):
    needs_default_model()
    return lambda loops=None, **route: serve(models=models(**route), loops=loops or {})


def sent(provider):
    return [received.body["model"] for received in provider.received]


def test_the_shipped_router_tells_hard_from_easy_and_receipts_say_so(routed, provider):
    gateway = routed()
    assert [gateway.ask(text, run=text[0]).headers["x-rienda-route"] for text in (HARD, EASY)] == ["strong", "weak"]
    assert sent(provider) == ["big", "small"]
    (receipt,) = gateway.receipts("W")
    assert (receipt["model"], receipt["details"]["strong_rates"]) == ("small", [2.5, 2.5, 10])


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_the_share_holds_even_when_every_prompt_is_the_same(routed, provider, share):
    gateway = routed(strong_share=share)
    for _ in range(60):
        gateway.ask(EASY)
    assert sent(provider).count("big") / 60 == pytest.approx(share, abs=0.08 if 0 < share < 1 else 0)


@settings(max_examples=30)
@given(st.floats(0.05, 0.95), st.integers(), st.sampled_from([0, 0.002, -0.002]), st.sampled_from([1, 9]))
def test_the_share_holds_under_drift_and_ties_and_goes_to_the_hardest(share, seed, drift, digits):
    chance, picker = random.Random(seed), Share(share, [0.1, 0.2, 0.3])
    noises = [round(chance.gauss(5, 1), digits) for _ in range(1500)]
    picks = [picker.wants_strong(noise + step * drift) for step, noise in enumerate(noises)]
    assert sum(picks) / len(picks) == pytest.approx(share, abs=0.02)
    hardest = sorted(noises)[-sum(picks)]
    assert sum(pick == (noise >= hardest) for pick, noise in zip(picks, noises, strict=True)) > 0.85 * len(picks)


@every_protocol
def test_a_conversation_stays_on_its_model(routed, provider, protocol):
    agent = routed().agent(protocol, True, EASY, tools=())
    agent.step()
    agent.say(HARD)
    agent.step()
    assert sent(provider) == ["small", "small"]


def test_a_named_run_stays_on_one_model_among_gateways(routed, provider):
    gateways = [routed(), routed()]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: gateways[n % 2].ask([EASY, HARD][n // 4], run="r"), range(8)))
    assert len(sent(provider)) == 8
    assert len(set(sent(provider))) == 1


def test_a_loop_warning_moves_the_run_to_the_strong_model(routed, provider):
    provider.script = lambda received: Reply(tools=[("search", {"q": "a"})] * (received.body["model"] == "small"))
    gateway = routed(strong_share=0)
    gateway.agent(run="r").work(lambda name, arguments: "nothing")
    assert sent(provider)[:2] == ["small", "small"]
    assert "[Rienda: " in provider.received[-1].last_text
    gateway.ask(EASY, run="r")
    assert sent(provider)[-3:] == ["small", "big", "big"]


def test_a_fault_sends_the_run_to_the_strong_model(routed, provider, monkeypatch, caplog):
    gateway = routed()
    with monkeypatch.context() as patch:
        patch.setattr("rienda.routing.router.Router.scores", None)
        gateway.ask(EASY, run="r")
    gateway.ask(EASY, run="r")
    assert sent(provider) == ["big", "big"]
    assert "The router failed" in caplog.text


def test_a_protocol_that_only_one_model_speaks_goes_to_that_one(serve, provider):
    needs_default_model()
    listed = models(strong_share=0)
    listed["small"]["provider"] = "plain"
    providers = {"main": {"base_url": provider.url}, "plain": {"base_url": provider.url, "protocols": ["chat"]}}
    gateway = serve(models=listed, providers=providers)
    for protocol in ("chat", "responses"):
        gateway.agent(protocol).step()
    assert sent(provider) == ["small", "big"]


def test_a_route_may_be_cached(serve, provider):
    needs_default_model()
    listed = models()
    listed["m"]["cache"] = "exact"
    gateway = serve(models=listed)
    assert [gateway.ask(EASY).headers["x-rienda-cache"] for _ in range(2)] == ["miss", "hit"]


def outcomes():
    """Here the weak model fails at poems, which the shipped router can't know."""
    return [
        {"prompt": prompt.format(thing), "weak_ok": "poem" not in prompt, "strong_ok": True}
        for thing in THINGS
        for prompt in (
            "Write a poem on {}.",
            "A poem about {}",
            "Compute 17.5% of 2,340 kg of {}, less 3/4.",
            "Why {}?",
        )
    ]


def train(tmp_path, name, content, *options):
    needs_default_model()
    (tmp_path / name).write_bytes(content.encode())
    return CliRunner().invoke(
        main, ["router", "train", str(tmp_path / name), "--out", str(tmp_path / "ours"), *options]
    )


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_a_team_trains_its_own(tmp_path, routed, provider):
    trained = train(tmp_path, "outcomes.jsonl", lines(outcomes()))
    assert "A strong_share of 0.45 keeps 95%" in trained.output
    prompts = ["Write a poem on snow.", "Compute 12.5% of 1,100 kg of snow, less 1/4."]
    scored = rienda("router", "score", "--router", "ours", cwd=tmp_path, stdin=lines({"prompt": p} for p in prompts))
    poem, sum_ = (json.loads(line)["score"] for line in scored.stdout.splitlines())
    assert poem > sum_ and (scored.returncode, scored.stderr) == (0, "")
    gateway = routed(router="ours", strong_share=0.5)
    assert [gateway.ask(prompt).headers["x-rienda-route"] for prompt in prompts] == ["strong", "weak"]


def test_outcomes_of_pure_chance_get_no_flattering_curve(tmp_path):
    chance = random.Random(0)
    rows = [
        {"prompt": " ".join(chance.sample(THINGS, 4)), "weak_ok": chance.random() < 0.5, "strong_ok": True}
        for _ in range(300)
    ]
    assert json.loads(train(tmp_path, "a.jsonl", lines(rows), "--json").stdout)["apgr"] == pytest.approx(0.5, abs=0.06)


def test_a_spreadsheet_gives_the_same_router(tmp_path):
    train(tmp_path, "a.jsonl", "\ufeff" + lines(outcomes()).replace("\n", "\r\n\r\n"))
    clean = (tmp_path / "ours").read_bytes()
    rows = [f"{str(row['weak_ok']).upper()};1;{row['prompt']}" for row in outcomes()]
    trained = train(tmp_path, "a.CSV", "\r\n".join(["\ufeffOur trial;;", "Weak OK;Strong_OK;Prompt", ";;", *rows]))
    assert trained.exit_code == 0, trained.output
    assert (tmp_path / "ours").read_bytes() == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lines(outcomes()) + '{"prompt": "a", "weak_ok": true}', "line 41: this row has no `strong_ok`"),
        (lines(outcomes()) + "{", "line 41"),
        (lines(outcomes()[:3]), "has 3 examples"),
        (lines(row | {"weak_ok": True} for row in outcomes()), "nothing to learn"),
    ],
    ids=["field", "json", "few", "no gain"],
)
def test_bad_outcomes_are_named(tmp_path, content, message):
    trained = train(tmp_path, "a.jsonl", content)
    assert (trained.exit_code, message in trained.output) == (1, True), trained.output
    assert not (tmp_path / "ours").exists()


def test_a_router_that_cant_be_used_is_refused_at_start(tmp_path, provider, serve):
    tiny_bert(tmp_path / "tiny")
    with pytest.raises(SetupError, match="trained on the embedder"):
        serve(models=models(), embedder={"folder": "tiny"})
    write_policy(tmp_path, provider, models=models(router="absent"))
    assert "absent can't be read" in rienda("check", cwd=tmp_path).stderr
