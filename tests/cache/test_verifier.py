import asyncio
from functools import cache
from itertools import combinations
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from rienda.cache.reading import read
from rienda.cache.verifier import conflict, surely_same
from tests.embedding.models import needs_default_model

WORDS = """how to from not a an the and 3 -4 1,000 months year Paris may May lock unlock by ' " ? + de el no 안 서울에서
    부산까지 세 명 일곱시에 말고 can't PERSON_0123456789ab ﬁ ² İ 😀 next week tell me"""
TEXTS = st.lists(st.sampled_from(WORDS.split()), max_size=10).map(" ".join) | st.text(max_size=30)


@pytest.mark.parametrize(
    ("a", "b", "reason"),
    [
        ("Interest for 3 months", "Interest for 3 years", "number"),
        ("A table for two", "A table for 3", "number"),
        ("두 명 예약", "세 명 예약", "number"),
        ("How many days?", "How many hours?", "unit"),
        ("Open on Monday?", "Open on Sunday?", "date"),
        ("la semana que viene", "la semana pasada", "date"),
        ("The capital of Austria", "The capital of Australia", "name"),
        ("Mail PERSON_0123456789ab", "Mail PERSON_0123456789ac", "placeholder"),
        ("PERSON_0123456789ab에게 보내", "PERSON_ba9876543210에게 보내", "placeholder"),
        ("What is x + y?", "What is x * y?", "symbol"),
        ("Why can I pay?", "Why can’t I pay?", "negation"),
        ("Lock my card", "Unlock my card", "negation"),
        ("결제가 되나요?", "결제가 안 되나요?", "negation"),
        ("Before meals", "After meals", "opposite"),
        ("from savings to checking", "to savings from checking", "direction"),
        ("Vuelos a Lima", "Vuelos de Lima", "direction"),
        ("서울에서 부산까지", "부산에서 서울까지", "direction"),
        ("Does smoking cause stress?", "Does stress cause smoking?", "direction"),
        ("When was it built?", "Why was it built?", "question"),
        ("How do I pay?", "¿Cómo pago?", "language"),
        ("Translate: the cat", "Translate: a cat", "wording"),
        ("It costs $1,000 for three weeks", "For 1000 dollars, 3 weeks", None),
        ("Who won (2018)?", "Who won in 2018?", None),
        ("３ months", "three months", None),
        ("the difference between TCP and UDP", "the difference between UDP and TCP", None),
    ],
)
def test_what_sets_two_questions_apart(a, b, reason):
    assert conflict(read(a), read(b)) == conflict(read(b), read(a)) == reason


@given(TEXTS, TEXTS)
def test_any_text_agrees_with_itself_and_a_verdict_is_mutual(a, b):
    first, second = read(a), read(b)
    assert conflict(first, first) is None
    assert bool(conflict(first, second)) == bool(conflict(second, first))
    assert surely_same(first, second) == surely_same(second, first)


def test_reworded_answers_are_the_same_and_close_topics_are_not():
    needs_default_model()
    from rienda.cache.sameness import gist, same_answer
    from rienda.models.embedder import LocalEmbedder

    model = LocalEmbedder.load()
    remembered = cache(model.embed)

    async def embed(texts):
        return remembered(tuple(texts))

    groups = yaml.safe_load(Path(__file__).with_name("answers.yaml").read_text("utf-8"))
    answers = [(number, gist(text)) for number, group in enumerate(groups) for text in group]
    verdicts = {True: [], False: []}
    for (one, a), (other, b) in combinations(answers, 2):
        verdicts[one == other].append(asyncio.run(same_answer(a, b, embed)))
    assert True not in verdicts[False]
    assert False not in verdicts[True]
    assert verdicts[True].count(True) > 0.7 * len(verdicts[True])
