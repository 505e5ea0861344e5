"""The exact and semantic cache."""

from rienda.core.call import Guard
from rienda.services import Services


def guard(services: Services) -> Guard | None:
    return None
