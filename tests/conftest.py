import os
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from rienda.testing import SimulatedProvider
from tests.support import Gateway, write_policy

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    """No test sees the developer's keys, settings or state."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "OTEL_")) or name in (
            "RIENDA_CONFIG",
            "RIENDA_RUN",
            "RIENDA_SECRET",
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def provider():
    """Set `provider.script` to change what it answers."""
    with SimulatedProvider() as running:
        yield running


@pytest.fixture
def serve(provider, tmp_path):
    """`serve(**settings)` starts a gateway in `tmp_path`, whose model "m" is the simulated provider's."""
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(Gateway(write_policy(tmp_path, provider, **settings)))
