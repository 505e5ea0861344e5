"""`stores`."""

from rienda.policy.section import Section


class Stores(Section, frozen=True):
    vectors: str | None = None
