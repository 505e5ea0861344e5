"""`context`."""

from typing import Annotated

from msgspec import Meta

from rienda.policy.section import Positive, Section


class Context(Section, frozen=True):
    max_tokens: Positive | None = None
    keep_turns: Annotated[int, Meta(ge=1, le=100)] = 3
