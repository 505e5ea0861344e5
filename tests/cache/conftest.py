from itertools import count

import pytest

from rienda.testing import Reply
from rienda.testing.provider import PRICE
from tests.embedding.models import needs_default_model


@pytest.fixture(autouse=True)
def numbered_answers(provider):
    """No two answers are alike, so an answer shows which call it came from."""
    numbers = count(1)
    provider.script = lambda received: Reply(f"This is answer {next(numbers)}.")


@pytest.fixture
def cached(serve):
    """`cached(mode, **settings)` starts a gateway whose models "m" and "other" have that cache."""

    def start(mode="exact", model=None, **settings):
        if mode == "semantic" and "embedder" not in settings:
            needs_default_model()
        listed = {"provider": "main", "price": PRICE, "cache": mode}
        models = {"m": listed | (model or {}), "other": listed, "plain": listed | {"cache": "off"}}
        return serve(models=models | settings.pop("models", {}), **settings)

    return start
