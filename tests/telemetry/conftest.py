import pytest

from tests.support import Gateway, write_policy
from tests.telemetry.receivers import Receiver


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture
def gateway_with(provider, tmp_path):
    """A gateway for a `with` block. When the block ends, all that the gateway had queued has been sent."""
    return lambda **settings: Gateway(write_policy(tmp_path, provider, **settings))
