"""Warns an agent that repeats itself, and stops it if it goes on."""

from rienda.core.call import Guard
from rienda.services import Services


def guard(services: Services) -> Guard | None:
    if not services.policy.loops.enabled:
        return None
    from rienda.guards.loops.live import LoopGuard

    return services.shared(LoopGuard)
