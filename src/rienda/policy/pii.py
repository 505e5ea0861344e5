"""`pii`."""

from rienda.policy.section import Section


class Pii(Section, frozen=True):
    enabled: bool = True
