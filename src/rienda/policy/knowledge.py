"""`embedder` and `knowledge`."""

from typing import Annotated

from msgspec import Meta

from rienda.policy.section import Section, Share

MAX_RESULTS = 100

HubName = Annotated[
    str, Meta(pattern=r"^[\w.-]+/[\w.-]+(@[\w./-]+)?$", description="a Hugging Face name, such as org/name")
]


class Embedder(Section, frozen=True):
    """At most one of the first three. With none, it is the default local model."""

    local: HubName | None = None
    folder: str | None = None
    model: str | None = None  # a provider's, by its name in the settings
    query_prefix: str = ""
    passage_prefix: str = ""

    def __post_init__(self) -> None:
        if sum(choice is not None for choice in (self.local, self.folder, self.model)) > 1:
            raise ValueError("takes only one of `local`, `folder` and `model`.")


class Knowledge(Section, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=MAX_RESULTS)] = 5
    review_below: Share = 0.6
