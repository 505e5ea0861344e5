"""The validated, immutable contents of rienda.yaml. Each section has its own module."""

from rienda.policy.load import load_policy
from rienda.policy.schema import Policy

__all__ = ["Policy", "load_policy"]
