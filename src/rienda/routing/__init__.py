"""Sends each request to a strong or a weak model."""

from rienda.core.call import Guard
from rienda.services import Services


def guard(services: Services) -> Guard | None:
    return None
