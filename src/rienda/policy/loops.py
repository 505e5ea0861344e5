"""`loops`."""

from rienda.policy.section import Positive, Section


class Loops(Section, frozen=True):
    enabled: bool = True
    max_repeats: Positive | None = None  # calls in a row with one tool and its arguments, whatever they return
