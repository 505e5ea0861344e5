"""A trained router, and its file: JSON, so that loading one runs no code."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from rienda import embedding
from rienda.core.errors import SetupError
from rienda.policy import Policy
from rienda.policy.cache import Route
from rienda.routing.shape import shape, vocabulary

DEFAULT = Path(__file__).with_name("default.json")
FORMAT = 1  # raise it when `features` changes
WORDS_SCALE, SHAPE_SCALE = 1.4, 0.12  # beside an embedding of length 1
MOST_DEVIATIONS = 4  # a prompt unlike any in training must not get a wild score

Array = NDArray[np.float64]


class Router(Struct, dict=True):
    format: int
    embedder: str
    examples: int
    shape_mean: list[float]
    shape_spread: list[float]
    weights: list[float]
    constant: float
    usual: list[float]  # a spread of the examples' scores

    @cached_property
    def _weights(self) -> Array:
        return np.array(self.weights)

    def scores(self, prompts: Sequence[str], vectors: NDArray[np.float32]) -> Array:
        """How much likelier the strong model is to be right than the weak one."""
        shapes = np.array([shape(prompt) for prompt in prompts])
        rows = features(prompts, vectors, (shapes - self.shape_mean) / self.shape_spread)
        if rows.shape[1] != len(self.weights):
            raise SetupError(f"The router was trained on vectors of another size than {self.embedder} gives now.")
        return rows @ self._weights + self.constant

    def save(self, path: Path) -> None:
        try:
            path.write_bytes(msgspec.json.encode(self) + b"\n")
        except OSError as error:
            raise SetupError(f"Can't write {path}: {error.strerror}.") from None


def features(prompts: Sequence[str], vectors: NDArray[np.float32], standard_shapes: Array) -> Array:
    words = np.array([vocabulary(prompt) for prompt in prompts])
    return np.hstack(
        [vectors, WORDS_SCALE * words, SHAPE_SCALE * standard_shapes.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)]
    )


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
    if router.embedder.rpartition("/")[2] != (ours := embedding.model_name(policy)).rpartition("/")[2]:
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
