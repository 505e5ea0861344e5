"""`embedder` and `knowledge`."""

from rienda.policy.section import Section


class Embedder(Section, frozen=True):
    pass


class Knowledge(Section, frozen=True):
    pass
