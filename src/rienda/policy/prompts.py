"""`evals`, and a model's `shadow`."""

from rienda.policy.section import Section, Share


class Evals(Section, frozen=True):
    pass


class Shadow(Section, frozen=True):
    model: str | None = None
    share: Share = 0.05
