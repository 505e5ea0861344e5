from contextlib import ExitStack, closing
from itertools import count

import pytest

from tests.scale.redis_server import DURABLE, RedisServer
from tests.scale.relay import Relay
from tests.support import Gateway, write_policy


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path / "redis", *DURABLE) as server:
        yield server


@pytest.fixture
def relay(redis):
    with closing(Relay(redis.port)) as relay:
        yield relay


@pytest.fixture
def stores(redis):
    return {"state": redis.url}


@pytest.fixture
def configure(stores, provider, tmp_path):
    """`configure(**settings)` writes one more replica's settings. On Redis, each has a data folder of its own."""
    numbers = count()

    def configure(**settings):
        folder = tmp_path / f"replica{next(numbers) if stores else ''}"
        return write_policy(folder, provider, **{"stores": stores, "pii": {"enabled": False}} | settings)

    return configure


@pytest.fixture
def replica(configure):
    """`replica(**settings)` starts one more."""
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(Gateway(configure(**settings)))
