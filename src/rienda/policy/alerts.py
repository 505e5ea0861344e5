"""`alerts`."""

from rienda.policy.section import Section, Url


class Alerts(Section, frozen=True):
    webhook: Url | None = None
