"""`outage` and `context`."""

from rienda.policy.section import Positive, Section


class Outage(Section, frozen=True):
    message: str | None = None


class Context(Section, frozen=True):
    max_tokens: Positive | None = None
