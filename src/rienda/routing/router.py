"""A trained router, and its file: JSON, so that loading one runs no code."""

from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from rienda import embedding
from rienda.core.errors import SetupError
from rienda.models import source
from rienda.policy import Policy
from rienda.policy.cache import Route
from rienda.policy.schema import UNLISTED

DEFAULT = Path(__file__).with_name("default.json")
FORMAT = 1  # raise it when `shape` changes
MOST_DEVIATIONS = 4  # a prompt unlike any in training must not get a wild score

Array = NDArray[np.float64]


class Router(Struct):
    format: int
    embedder: str
    examples: int
    shape_mean: list[float]
    shape_spread: list[float]
    shape_weights: list[float]
    vector_weights: list[float]
    constant: float
    usual: list[float]  # a spread of the examples' scores

    def scores(self, vectors: NDArray[np.float32], shapes: Array) -> Array:
        """How much likelier the strong model is to be right than the weak one."""
        if vectors.shape[1] != len(self.vector_weights):
            raise SetupError(f"The router was trained on vectors of another size than {self.embedder} gives now.")
        standard = standardise(shapes, np.array(self.shape_mean), np.array(self.shape_spread))
        scores: Array = vectors @ np.array(self.vector_weights) + standard @ self.shape_weights + self.constant
        return scores

    def save(self, path: Path) -> None:
        try:
            path.write_bytes(msgspec.json.encode(self) + b"\n")
        except OSError as error:
            raise SetupError(f"Can't write {path}: {error.strerror}.") from None


def standardise(shapes: Array, mean: Array, spread: Array) -> Array:
    return np.clip((shapes - mean) / spread, -MOST_DEVIATIONS, MOST_DEVIATIONS)


def embedder_name(policy: Policy) -> str:
    if model := policy.embedder.model:
        return policy.models.get(model, UNLISTED).name or model
    return source.identify(embedding.local_source(policy))[0]


def load(policy: Policy, path: Path | None) -> Router:
    """The shipped router if there is no `path`. It must have been trained on the embedder of the settings."""
    label = f"The router {path}" if path else "The shipped router"
    try:
        router = msgspec.json.decode((path or DEFAULT).read_text("utf-8-sig"), type=Router)
    except OSError as error:
        raise SetupError(f"{label} can't be read: {error.strerror}.") from None
    except ValueError as error:
        raise SetupError(f"{label} is not a file from `rienda router train`: {error}.") from None
    if router.format != FORMAT:
        raise SetupError(f"{label} is from another version of Rienda. Train it again with `rienda router train`.")
    # A folder that holds a copy of a model is named after it, without its maker.
    if router.embedder.rpartition("/")[2] != (ours := embedder_name(policy)).rpartition("/")[2]:
        raise SetupError(
            f"{label} was trained on the embedder {router.embedder}, not on {ours}. "
            "Train one with `rienda router train`."
        )
    return router


def router_for(policy: Policy, name: str, route: Route) -> Router:
    try:
        return load(policy, policy.path(route.router) if route.router else None)
    except SetupError as error:
        policy.fail(("models", name, "route"), f"can't be used. {error}")
