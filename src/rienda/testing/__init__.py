"""A simulated provider, for testing agents and Rienda itself with no API key."""

from rienda.testing.provider import Received, Reply, SimulatedProvider

__all__ = ["Received", "Reply", "SimulatedProvider"]
