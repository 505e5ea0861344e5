"""The evaluation gate and shadow traffic."""

from rienda.core.call import Guard
from rienda.evals.trial import trial_guard
from rienda.services import Services

__all__ = ["guard", "trial_guard"]


def guard(services: Services) -> Guard | None:
    return None
