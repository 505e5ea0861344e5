"""Learns from lessons which cases may be served, so that no more than a stated share of hits is wrong."""

from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Array = NDArray[np.float64]

LEAST_LESSONS = 40
LEAST_SPREAD = 0.02
PENALTY = 1.5
NEWTON_STEPS = 8
CONFIDENCE = 0.8  # that the rate holds. It is a ceiling: aiming at it would break it half the time
MOST_RISK = 2.5  # one hit's chance of being wrong, as a multiple of the stated rate
WRONG_SURE_HITS = 3  # before near-certain matches are doubted

# A score's chance of a wrong answer is a logistic curve, above a floor of mistakes that no figure foretells. Each
# row is the curve for one floor, and the lessons, audits above all, tell which floors are likely.
_STEP = 0.25
_SCORES = np.arange(-4, 12, _STEP)
_FLOORS = np.geomspace(1e-6, 0.1, 24)[:, None]
_CURVES = _FLOORS + (1 - _FLOORS) / (1 + np.exp(_SCORES + _STEP / 2))


class Outcome(IntEnum):
    """Which stored answer the provider's proved to be."""

    SAME = 0
    RIVAL = 1  # another neighbour's
    NEW = 2
    UNCLEAR = 3  # it may be the same one in other words


class Lesson(Struct, array_like=True, gc=False):
    figures: list[float]
    sure: bool
    outcome: Outcome
    weight: float  # an audit stands for all the hits since the last one


class Rule(Struct):
    """As it is made, it serves only near-certain matches."""

    trusts_sure: bool = True
    weights: Array | None = None  # a column for each way to be wrong; the last row is the constant
    least_score: float = 0

    def serves(self, figures: Sequence[float], sure: bool) -> bool:
        if sure and self.trusts_sure:
            return True
        return self.weights is not None and _together(np.array([*figures, 1]) @ self.weights) >= self.least_score


def _together(scores: Array) -> Any:
    """The log odds of being right, from those against each way to be wrong. The weaker one decides."""
    return -np.logaddexp(-scores[0], -scores[1])


def learn(lessons: Sequence[Lesson], error_rate: float) -> Rule:
    # Unclear lessons are set aside. They might all be mistakes, so the clear ones must meet a rate that allows for it.
    counts = Counter([lesson.outcome for lesson in lessons])
    mistakes = counts[Outcome.RIVAL] + counts[Outcome.NEW] + 1
    error_rate *= mistakes / (mistakes + counts[Outcome.UNCLEAR])
    lessons = [lesson for lesson in lessons if lesson.outcome is not Outcome.UNCLEAR]
    sure = [lesson.outcome is Outcome.SAME for lesson in lessons if lesson.sure]
    rule = Rule(sure.count(False) < WRONG_SURE_HITS + error_rate * len(sure))
    if len(lessons) < LEAST_LESSONS:
        return rule
    figures, outcomes = np.array([each.figures for each in lessons]), np.array([each.outcome for each in lessons])
    mean, spread = figures.mean(axis=0), figures.std(axis=0) + LEAST_SPREAD
    rows, same = np.column_stack([(figures - mean) / spread, np.ones(len(lessons))]), outcomes == Outcome.SAME
    fits = [_regress(rows, same, same | (outcomes == wrong)) for wrong in (Outcome.RIVAL, Outcome.NEW)]
    weights, scores = map(np.array, zip(*fits, strict=True))
    traffic = np.array([0 if each.sure and rule.trusts_sure else each.weight for each in lessons])
    if (least := _least_score(_together(scores), same, traffic, error_rate)) is not None:
        slopes = weights[:, :-1] / spread
        rule.weights, rule.least_score = np.vstack([slopes.T, weights[:, -1] - slopes @ mean]), least
    return rule


def _regress(rows: Array, same: Array, used: Array) -> tuple[Array, Array]:
    """Logistic regression on the `used` rows: its weights, and the score of each row had it been left out."""
    weights = np.zeros(rows.shape[1])
    penalty = np.append(np.full(len(weights) - 1, PENALTY), 0.1)
    for _ in range(NEWTON_STEPS):
        scores = rows @ weights
        chance = (1 + np.tanh(scores / 2)) / 2
        variance, error = chance * (1 - chance) * used, (chance - same) * used
        inverse = np.linalg.inv((rows.T * variance) @ rows + np.diag(penalty))
        weights = weights - inverse @ (rows.T @ error + penalty * weights)
    leverage = ((rows @ inverse) * rows).sum(axis=1)
    return weights, scores + leverage * error / (1 - leverage * variance)


def _least_score(scores: Array, same: Array, counted: Array, error_rate: float) -> float | None:
    """The lowest score above which the share of wrong answers is likely to be within the rate."""
    bins = np.clip(np.searchsorted(_SCORES, scores, "right") - 1, 0, None)
    right, wrong, traffic = (np.bincount(bins, each, len(_SCORES)) for each in (same, 1 - same, counted))
    fit = np.log1p(-_CURVES) @ right + np.log(_CURVES) @ wrong
    belief = np.exp(fit - fit.max())
    belief /= belief.sum()
    served = np.cumsum(traffic[::-1])[::-1]
    errors = np.cumsum((_CURVES * traffic)[:, ::-1], axis=1)[:, ::-1]
    holds = (belief @ (errors < error_rate * served) >= CONFIDENCE) & (belief @ _CURVES <= MOST_RISK * error_rate)
    return float(_SCORES[holds.argmax()]) if holds.any() else None
