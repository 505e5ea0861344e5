import pytest

from tests.vectors.backends import needs


@pytest.fixture
def traffic():
    """`traffic(count, noise)` gives lessons whose first figure tells how likely the answer is the same."""
    needs("numpy")
    import numpy as np

    from rienda.cache.learner import Lesson, Outcome

    chance = np.random.default_rng(0)

    def make(count, noise=0.0, wrong=Outcome.NEW):
        figures = chance.normal(size=(count, 4))
        same = chance.random(count) < (1 - noise) / (1 + np.exp(-1 - 4 * figures[:, 0]))
        pairs = zip(figures.tolist(), same, strict=True)
        return [Lesson(row, False, Outcome.SAME if is_same else wrong, 1) for row, is_same in pairs]

    return make


def served(lessons, rate, later):
    """The share of `later` that is served, and the share of that which is wrong."""
    from rienda.cache.learner import learn

    rule = learn(lessons, rate)
    hits = [bool(each.outcome) for each in later if rule.serves(each.figures, each.sure)]
    return len(hits) / len(later), sum(hits) / (len(hits) or 1)


@pytest.mark.parametrize("rate", [0.005, 0.01, 0.05])
def test_the_stated_rate_holds_on_later_traffic(traffic, rate):
    share, wrong = served(traffic(2000), rate, traffic(10_000))
    assert share > 0.1
    assert wrong <= rate


def test_nothing_is_served_on_little_evidence(traffic):
    assert served(traffic(30), 0.01, traffic(500)) == (0, 0)


def test_nothing_is_served_when_mistakes_cant_be_foretold(traffic):
    assert served(traffic(3000, noise=0.04), 0.01, traffic(500)) == (0, 0)


def test_mistakes_that_are_all_unclear_are_not_taken_for_none(traffic):
    from rienda.cache.learner import Outcome

    assert served(traffic(2000, wrong=Outcome.UNCLEAR), 0.01, traffic(500)) == (0, 0)
