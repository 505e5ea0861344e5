import random
from collections import Counter
from itertools import product
from pathlib import Path

import pytest

from rienda.core.errors import SetupError
from rienda.testing import Reply
from rienda.testing.provider import PRICE
from tests.cache.asking import figures, hit, text
from tests.embedding.models import tiny_bert
from tests.support import eventually, every_protocol
from tests.vectors.backends import needs, stores  # noqa: F401

ASKED, REWORDED = "How do I reset my password?", "How can I reset my password, please?"
LINES = Path(__file__).with_name("questions.txt").read_text("utf-8").splitlines()


def hits(gateway, sign):
    """Whether the second question of each pair is answered from the first, when nothing else is near."""
    found = {}
    for seed, line in enumerate(LINES):
        if sign in line and not line.startswith("#"):
            first, second = line.split(sign)
            gateway.ask(first, seed=seed)
            found[line] = hit(gateway.ask(second, seed=seed))
    return found


def test_a_cold_cache_serves_rewordings_and_no_look_alikes(cached):
    gateway = cached("semantic")
    assert [line for line, served in hits(gateway, " ≠ ").items() if served] == []
    rewordings = hits(gateway, " = ")
    assert sum(rewordings.values()) > len(rewordings) / 2


@every_protocol
def test_a_rewording_is_served_as_a_stream(cached, protocol):
    gateway = cached("semantic")
    gateway.agent(protocol, False, ASKED).step()
    step = gateway.agent(protocol, True, REWORDED, run="r").step()
    assert (step.text, step.headers["x-rienda-cache"]) == ("This is answer 1.", "hit")
    assert gateway.receipts("r")[0]["details"]["match"] == "semantic"


def test_every_vector_store_serves_and_purges(cached, stores):  # noqa: F811
    gateway = cached("semantic", stores=stores)
    gateway.ask(ASKED)
    assert not hit(gateway.ask(REWORDED, user="another"))
    assert hit(gateway.ask(REWORDED))
    if "qdrant" not in str(stores):  # whose local mode is for one process
        assert gateway.cli("cache", "purge") == [{"purged": 2}]
        assert not hit(gateway.ask(REWORDED))


def test_the_verifier_stands_even_at_the_lowest_threshold(cached):
    gateway = cached("semantic", cache={"threshold": 0.5})
    long = "Read this report. " + "The committee met and discussed the budget at length. " * 16
    gateway.ask("How can I close my account?")
    assert hit(gateway.ask("I'd like to terminate my account"))
    for first, second in [
        ("What do 3 months cost?", "What do 3 years cost?"),
        (long + "Was it approved?", long + "Was it postponed?"),
        (f"Summarise this:\n{long} It passed.", f"Summarise this:\n{long} It failed."),
        ("Write to ana@example.org about it", "Write to bea@example.org about it"),
    ]:
        assert not hit(gateway.ask(first))
        assert not hit(gateway.ask(second))
    assert hit(gateway.ask(f"Please summarise this:\n{long} It passed."))


def test_no_personal_data_is_kept_in_the_clear_and_a_hit_is_restored(cached, provider):
    gateway = cached("semantic")
    provider.script = lambda received: Reply(f"I have noted {received.last_text.split()[-1]}.")
    gateway.ask("Please remember ana.ruiz@clinica.es")
    served = gateway.ask("Could you remember ana.ruiz@clinica.es")
    assert (hit(served), text(served)) == (True, "I have noted ana.ruiz@clinica.es.")

    provider.script = lambda received: Reply("Write to luis.vega@clinica.es.")
    gateway.ask("Whom do I write to?")
    served = gateway.ask("Whom do I write to?")
    assert (hit(served), text(served)) == (True, "Write to luis.vega@clinica.es.")
    kept = b"".join(path.read_bytes() for path in gateway.folder.rglob("*.db*"))
    assert b"Whom do I write to?" in kept
    assert b"clinica" not in kept


def test_vectors_of_another_embedder_are_never_compared(cached, tmp_path):
    for seed in (0, 1):
        tiny_bert(tmp_path / f"model{seed}", seed)
    before = cached("semantic", embedder={"folder": "model0"}, cache={"threshold": 0})
    before.ask("red")
    assert hit(before.ask("green"))
    after = cached("semantic", embedder={"folder": "model1"}, cache={"threshold": 0})
    assert hit(after.ask("red"))  # word for word
    assert not hit(after.ask("green"))


def test_a_providers_embeddings_are_used_and_their_failure_fails_open(cached, provider):
    needs("faiss")
    models = {"embed": {"provider": "main", "price": {"input": 1}}}
    gateway = cached("semantic", embedder={"model": "embed"}, models=models, cache={"threshold": 0})
    gateway.ask(ASKED)
    assert hit(gateway.ask(REWORDED))
    provider.script = lambda received: Reply("Fresh", status=400 if "embeddings" in received.path else 200)
    assert text(gateway.ask(REWORDED)) == "Fresh"
    assert eventually(lambda: figures(gateway).faults) == 1


def test_the_same_main_words_need_no_embedding(cached, provider):
    needs("faiss")
    gateway = cached(
        "semantic", embedder={"model": "embed"}, models={"embed": {"provider": "main", "price": {"input": 1}}}
    )
    gateway.ask(ASKED)
    assert hit(gateway.ask(REWORDED))
    assert [received.path for received in provider.received] == ["/v1/embeddings", "/v1/chat/completions"]


def test_a_missing_extra_fails_at_start(serve, monkeypatch):
    monkeypatch.setattr("rienda.core.extras.find_spec", lambda name: None)
    with pytest.raises(SetupError, match=r"\[semantic\]"):
        serve(models={"m": {"provider": "main", "price": PRICE, "cache": "semantic"}})


def test_audits_count_wrong_hits_and_stop_them(cached, provider):
    gateway = cached("semantic", cache={"audit_share": 0.5})
    topics = ["password", "router", "watch", "modem", "phone", "printer", "tablet", "alarm", "camera", "laptop"]
    served = []
    for seed, topic in enumerate(topics):  # every answer here is a new one, so each audit finds a wrong hit
        gateway.ask(f"How do I reset my {topic}?")
        served.append(hit(gateway.ask(f"How can I reset my {topic}?")))
        eventually(lambda: figures(gateway).audits == min((seed + 1) // 2, 4) or seed > 7)  # noqa: B023
    assert served[:4] == [True, False, True, False]
    eventually(
        lambda: not any(hit(gateway.ask(f"{word} how can I reset my password?")) for word in ("Hi,", "Hey,", "So"))
    )
    found = figures(gateway)
    assert found.wrong == found.audits >= 4
    assert found.error_rate == 1


@pytest.mark.parametrize("trouble", ["money", "error"])
def test_an_audit_that_cant_be_made_is_a_hit(cached, provider, trouble):
    gateway = cached("semantic", cache={"audit_share": 0.5}, key_budget={"daily_cost": 0.01})
    provider.script = lambda received: Reply("Use the link.", output_tokens=900 if trouble == "money" else 1)
    gateway.ask(ASKED)
    provider.script = lambda received: Reply("No", status=400)
    assert [text(gateway.ask(REWORDED)) for _ in range(2)] == ["Use the link."] * 2
    assert len(provider.received) == (1 if trouble == "money" else 2)


def test_a_long_answer_is_embedded_beside_two_neighbours_at_most(cached, provider, monkeypatch):
    needs("faiss")
    chance, compared = random.Random(0), Counter()
    words = ["".join(letters) for letters in product("bdkmp", "aiou", "lnrt")]

    async def unlike(new, old, embed):
        compared[new] += 1
        return 0

    monkeypatch.setattr("rienda.cache.sameness._cosine", unlike)
    provider.script = lambda received: Reply(" ".join(chance.sample(words, 40)))
    models = {"embed": {"provider": "main", "price": {"input": 1}}}
    gateway = cached("semantic", embedder={"model": "embed"}, models=models)
    for number in range(8):
        gateway.ask(f"What is in box {number}?")
    eventually(lambda: len(compared) == 7)
    assert max(compared.values()) == 2


SUBJECTS = {
    "password": (["forgot my password", "lost my password", "need a new password"], "a link resets the password"),
    "refund": (["want a refund", "want my money back", "need a refund"], "the refund goes back to the bank card"),
    "parcel": (
        ["am waiting for my parcel", "want to track my parcel", "wonder about my parcel"],
        "the courier tracks parcels",
    ),
    "account": (
        ["want to close my account", "need my account closed", "am closing my account"],
        "settings can close an account",
    ),
}
OPENINGS = ["", "Sorry, ", "Well, ", "Listen, ", "Dear team, ", "Quick thing: "]
ENDINGS = ["", ", any advice?", ", it is urgent", ", help", ", kind regards", ", what now?"]
ANSWERS = ["In short, {} within the app.", "Sure! Within the app, {}.", "You will find that {} within the app."]


def test_it_learns_from_reworded_answers_what_a_cold_cache_would_not_serve(cached, provider):
    chance = random.Random(0)
    questions = [
        (f"{opening}I {wish}{ending}", answer)
        for wishes, answer in SUBJECTS.values()
        for opening, wish, ending in product(OPENINGS, wishes, ENDINGS)
    ]
    chance.shuffle(questions)
    answers = dict(questions)
    provider.script = lambda received: Reply(chance.choice(ANSWERS).format(answers[received.last_text]))
    gateway, served = cached("semantic", pii={"enabled": False}), []
    for question, answer in questions[:250]:
        response = gateway.ask(question)
        assert answer in text(response)
        served.append(hit(response))
    assert sum(served[:40]) < 5
    assert sum(served[-50:]) > 20
    # What it has learnt outlives it, is no reason to pass over the verifier, and is for that application alone.
    restarted = cached("semantic", pii={"enabled": False})
    later = iter(questions[250:])
    eventually(lambda: all(hit(restarted.ask(next(later)[0])) for _ in range(3)))
    provider.script = lambda received: Reply("Another answer.")
    assert not hit(restarted.ask("Sorry, I do not want a refund, help"))
    assert not any(hit(restarted.ask(question, temperature=0)) for question, _ in questions[:12])
