"""Fits a router to a team's outcomes, and measures it on them without flattery."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from rienda.routing.router import FORMAT, Array, Router, features
from rienda.routing.shape import shape

PENALTIES = np.geomspace(3, 1000, 11)
# In an order that stays even when the first ones are dropped.
USUAL_QUANTILES = np.arange(1, 22) * 0.618034 % 1


class Curve(Struct):
    """Quality when the prompts with the highest scores go to the strong model."""

    apgr: float | None  # the share of the quality gap recovered, averaged over all strong shares; random is 0.5
    quality: list[float]  # at a strong share of 0%, 10%, … 100%
    share_for_95: float  # the least strong share that gives 95% of the strong model's quality


def curve(scores: Array, weak: Array, strong: Array) -> Curve:
    gains = (strong - weak)[np.argsort(-scores, kind="stable")]
    quality = weak.mean() + np.concatenate([[0], np.cumsum(gains)]) / len(gains)
    area = (quality[:-1] + quality[1:]).mean() / 2 - quality[0]
    return Curve(
        float(area / gains.mean()) if gains.sum() > 0 else None,
        quality[np.linspace(0, len(gains), 11).round().astype(int)].tolist(),
        float(np.argmax(quality >= 0.95 * quality[-1] - 1e-12) / len(gains)),
    )


def train(embedder: str, prompts: Sequence[str], vectors: NDArray[np.float32], gains: Array) -> tuple[Router, Array]:
    """Ridge regression on the gain from the strong model. Also gives each example's score from a fit without it."""
    shapes, count = np.array([shape(prompt) for prompt in prompts]), len(prompts)
    mean, spread = shapes.mean(axis=0), shapes.std(axis=0) + 0.01
    rows = features(prompts, vectors, (shapes - mean) / spread)
    centre, targets = rows.mean(axis=0), gains - gains.mean()
    rows -= centre

    # One decomposition gives the fit for every penalty, and the error of leaving each example out of it.
    basis, sizes, axes = np.linalg.svd(rows, full_matrices=False)
    turned, shrink = basis * sizes, 1 / (sizes[:, None] ** 2 + PENALTIES)
    fits = shrink * (targets @ turned)[:, None]
    errors = (targets[:, None] - turned @ fits) / (1 - 1 / count - turned**2 @ shrink)
    best = (errors**2).mean(axis=0).argmin()
    weights = fits[:, best] @ axes
    # Leaving out a high gain lowers the others' mean, which would rank that example lower than it deserves.
    unseen = gains - errors[:, best] + targets / (count - 1)

    usual = np.quantile(rows @ weights + gains.mean(), USUAL_QUANTILES)
    parts = mean, spread, weights, gains.mean() - centre @ weights, usual
    return Router(FORMAT, embedder, count, *(part.round(6).tolist() for part in parts)), unseen
