"""Keeps a history within its limit."""

from rienda.core.call import Guard
from rienda.services import Services


def guard(services: Services) -> Guard | None:
    if (limit := services.policy.context.max_tokens) is None:
        return None
    from rienda.guards.context.fitting import FitContext

    return FitContext(services, limit)
