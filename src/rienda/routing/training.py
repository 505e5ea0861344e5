"""Fits a router to a team's outcomes, and measures it on them without flattery."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from rienda.routing.router import FORMAT, Array, Router, standardise

PENALTIES = np.geomspace(3, 1000, 11)
SHAPE_SCALES = (0.07, 0.12, 0.2)  # of a standardised figure, beside an embedding of length 1
FOLDS = 10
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


def train(embedder: str, vectors: NDArray[np.float32], shapes: Array, gains: Array) -> tuple[Router, Array]:
    """Ridge regression on the gain from the strong model. Also gives each example's score from a fit without it."""
    mean, spread = shapes.mean(axis=0), shapes.std(axis=0) + 0.01
    standard = standardise(shapes, mean, spread)
    trials = []
    for scale in SHAPE_SCALES:
        rows = np.hstack([vectors, standard * scale])
        trials += [
            (error, scale, penalty) for error, penalty in zip(_left_out_errors(rows, gains), PENALTIES, strict=True)
        ]
    _, scale, penalty = min(trials)
    rows = np.hstack([vectors, standard * scale])

    unseen, folds = np.empty(len(gains)), np.arange(len(gains)) % FOLDS
    for fold in range(FOLDS):
        # Without the constant, which is lower for a fold whose own gains are higher.
        held = folds == fold
        unseen[held] = (rows[held] - rows.mean(axis=0)) @ _ridge(rows[~held], gains[~held], penalty)
    weights, size = _ridge(rows, gains, penalty), vectors.shape[1]
    constant = gains.mean() - rows.mean(axis=0) @ weights
    usual = np.quantile(rows @ weights + constant, USUAL_QUANTILES)
    parts = mean, spread, weights[size:] * scale, weights[:size], constant, usual
    return Router(FORMAT, embedder, len(gains), *(part.round(6).tolist() for part in parts)), unseen


def _ridge(rows: Array, gains: Array, penalty: float) -> Array:
    centred = rows - rows.mean(axis=0)
    return np.linalg.solve(centred.T @ centred + penalty * np.eye(rows.shape[1]), centred.T @ gains)


def _left_out_errors(rows: Array, gains: Array) -> Array:
    """The mean squared error of leaving each example out, for every penalty, from one decomposition."""
    basis, sizes, _ = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
    kept = sizes[:, None] ** 2 / (sizes[:, None] ** 2 + PENALTIES)
    residuals = (gains - gains.mean())[:, None] - basis @ (kept * (basis.T @ gains)[:, None])
    errors: Array = ((residuals / (1 - 1 / len(gains) - basis**2 @ kept)) ** 2).mean(axis=0)
    return errors
